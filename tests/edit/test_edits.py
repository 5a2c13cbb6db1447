"""Each edit on small nets: what it keeps, what it says, and what it refuses."""

import numpy as np
import pytest
import torch
from editable_graphs import IMAGE, SEQUENCE, masked, net, outputs

import graphad as ga
from graphad.model.samples import random_inputs

edit = ga.edit


def assert_alike(a, b):
    data = random_inputs(a.graph)
    np.testing.assert_allclose(outputs(a, data), outputs(b, data), rtol=1e-10)


TIES = {
    "add": (["a: dense(x, 4)", "b: tanh(a + dense(x, 4))"], "[batch, 3]", 6, 3, "dense(x, 6))"),
    "one": (["a: dense(x, 1)", "b: concat([a, dropout(a)], 1)"], "[batch, 3]", 3, 1, "dense(x, 3)"),
    "split": (
        ["a: dense(x, 8)", "s: split(a, 2, axis=1)", "b: s[0] * tanh(s[1])"],
        *("[batch, 3]", 12, 4, "split(a, 2, axis=1)"),
    ),
    "slices": (["a: dense(x, 8)", "b: a[:, :4] * a[:, 4:]"], "[batch, 3]", 10, 6, "a[:, 5:]"),
    "depthwise": (["a: conv2d(x, 3)", "b: conv2d(a, 6, 1, groups=3)"], IMAGE, 5, 2, "groups=5"),
    "groups": (["a: conv2d(x, 6)", "b: conv2d(a, 4, 1, groups=2)"], IMAGE, 10, 4, "groups=2"),
    "groupnorm": (["a: conv2d(x, 6)", "b: groupnorm(a, 3)"], IMAGE, 10, 4, "groupnorm(a, 5)"),
    "transposed": (["a: conv2d(x, 3)", "b: conv_transpose2d(a, 3, groups=3)"], IMAGE, 4, 2, "=4"),
    "last": (["a: conv2d(x, 3)", "b: transpose(a, [0, 2, 3, 1])"], IMAGE, 5, 2, "conv2d(x, 5)"),
    "lstm": (["a: lstm(x, 4)", "b: gru(a, 2)"], SEQUENCE, 6, 2, "lstm(x, 6)"),
    "heads": (["a: dense(x, 6)", "b: attention(a, a, a, heads=3)"], SEQUENCE, 10, 4, "heads=5"),
    "own heads": (
        ["a: dense(x, 6)", "h: reshape(a, [batch, 5, 3, 2])", "b: softmax(h)"],
        *(SEQUENCE, 8, 4, "[batch, 5, 4, 2]"),
    ),
    "tie": (["a: dense(x, 4)", "b: dense(-x, 4, weight=a.weight)"], "[batch, 3]", 5, 2, "-x, 5"),
}


@pytest.mark.parametrize("case", TIES)
def test_tied_widths_follow(case):
    lines, x, wide, narrow, text = TIES[case]
    model = net(*lines, x=x)
    grown, shrunk = (edit.resize(model, "a", width) for width in (wide, narrow))
    assert wide in grown.graph["a"].shape and narrow in shrunk.graph["a"].shape
    assert text in grown.graph.to_yaml() and "params:" not in grown.graph.to_yaml()
    assert_alike(grown, model)
    assert_alike(shrunk, masked(model, shrunk))


def test_shrinking_equals_a_mask_on_the_activations():
    model = net("a: relu(batchnorm(conv2d(x, 5)))", x=IMAGE)
    model.params["a.0.weight"][[1, 3]] *= 1e-2
    model.params["a.1.weight"][[1, 3]] *= 1e-2
    mask = ga.Hook(forward=lambda _, a: a * np.reshape([1, 0, 1, 0, 1], (5, 1, 1)), match="a")
    data = random_inputs(model.graph)
    found = edit.resize(model, "a", 3).run(data)["out"]
    np.testing.assert_allclose(found, model.run(data, hooks=[mask])["out"])


def test_unequal_repeats_reach_an_exact_width():
    model = net("a: dense(x, 4)", "b: dense(x, 4)", "c: concat([a, a, b, b, b], axis=1)")
    grown, shrunk = edit.resize(model, "c", 27), edit.resize(model, "c", 13)
    widths = [[each.graph[path].shape[1] for path in "ab"] for each in (grown, shrunk)]
    assert widths == [[6, 5], [2, 3]]
    assert_alike(grown, model)
    assert_alike(shrunk, masked(model, shrunk))
    with pytest.raises(ga.GraphadError, match=r"(?s)'a', 'b'.*width of 20 or 22"):
        edit.resize(model, "c", 21)


@pytest.mark.parametrize("line", ["tanh(dense(x, 2))", "lstm(x, 2)", "batchnorm(conv1d(x, 2))"])
def test_new_units_learn_and_differ(line):
    trainer = ga.Trainer(edit.resize(net(f"a: {line}", x=SEQUENCE), "a", 4), ga.optim.sgd(lr=0.1))
    data = random_inputs(trainer.model.graph)
    trainer.step(data)
    _, gradients = trainer.model.value_and_grad(data)
    assert all(each.all() for each in gradients.values())
    outgoing = trainer.model.params["out.weight"]
    assert np.unique(outgoing, axis=1).shape == outgoing.shape


def test_the_optimisers_state_follows():
    """Units that nothing reads can go without a trace, but only if Adam's moments move too."""
    model = net("a: relu(dense(x, 5))")
    model.params["a.bias"][:] = [1, -99, 1, -99, 1]
    old, data = ga.Trainer(model, ga.optim.adam(lr=0.01)), random_inputs(model.graph)
    for _ in range(3):
        old.step(data)
    new = edit.resize(old, "a", 3, data=data)
    assert (type(new), new.steps) == (ga.Trainer, 3)
    np.testing.assert_allclose(*([each.step(data) for _ in range(5)] for each in (new, old)))
    wider = edit.set_activation(edit.insert(edit.resize(old, "a", 7), "a", "relu(_)"), "a", "relu")
    wider.step(data), old.step(data)
    np.testing.assert_allclose(wider.model.params["a.weight"][:5], model.params["a.weight"])


@pytest.mark.parametrize(
    ("line", "call", "words"),
    [
        ("layernorm(a)", lambda m: edit.resize(m, "a", 5), "layernorm in 'b'"),
        ("softmax(a)", lambda m: edit.resize(m, "a", 5), "softmax in 'b'"),
        ("a - mean(a, 1, true)", lambda m: edit.resize(m, "a", 5), "mean in 'b'"),
        ("a", lambda m: edit.insert(m, "a", "relu(dense(_, 4))"), "'added' cannot start"),
        ("relu(a)", lambda m: edit.insert(m, "b", "relu6(_)"), "cannot start"),
        ("a", lambda m: edit.insert(m, "a", "batchnorm(_)"), "in training"),
    ],
)
def test_a_changed_function_is_announced(line, call, words):
    with pytest.warns(edit.FunctionChangedWarning, match=words):
        call(net("a: dense(x, 4)", f"b: {line}"))


def test_a_sequence_of_structural_edits():
    model = net("a: relu(conv2d(x, 3, padding=1))", "b: concat([a, conv2d(a, 2, 1)], 1)", x=IMAGE)
    new = edit.insert(model, "a", "relu(conv2d(_, 5, padding=same))", name="more")
    new = edit.insert(new, "more", lambda v: v + ga.conv2d(ga.tanh(v), 5, 1), name="branch")
    new = edit.set_kernel(edit.connect(new, "x", "b"), "a", [5, 3])
    new = edit.connect(new, "x", "branch", name="skip")
    assert_alike(new, model)
    assert [each.name for each in new.graph["b"].inputs] == ["skip", "x"]
    assert new.params["a.weight"].shape == (3, 2, 5, 3)
    new = edit.set_kernel(edit.disconnect(new, "x", "b"), "a", 3)
    for path in ("skip", "branch"):
        new = edit.remove(new, path)
    assert_alike(new, model)
    assert edit.remove(new, "more").graph == model.graph


@pytest.mark.parametrize("op", ["gru", "lstm"])
def test_a_recurrent_branch_starts_silent_and_learns(op):
    model = net("a: dense(x, 4)", x=SEQUENCE)
    new = edit.insert(model, "a", f"_ + {op}(_, 4)")
    assert_alike(new, model)
    assert new.value_and_grad(random_inputs(model.graph))[1]["added.weight_ih"].any()


@pytest.mark.parametrize(
    "call",
    [
        lambda m, at: edit.resize(m, at("a"), 5),
        lambda m, at: edit.resize(m, at("a.weight"), 5),
        lambda m, at: edit.insert(m, at("a"), "relu(_)"),
        lambda m, at: edit.remove(m, at("b")),
        lambda m, at: edit.connect(m, at("x"), at("b")),
        lambda m, at: edit.disconnect(m, at("a"), at("c")),
        lambda m, at: edit.set_kernel(m, at("a"), 3),
        lambda m, at: edit.set_activation(m, at("a"), "gelu" if at is str else ga.gelu),
    ],
)
def test_a_vertex_stands_for_its_path(call):
    model = net("a: relu(conv2d(x, 3, 1))", "b: conv2d(a, 3, 1)", "c: a + b", x=IMAGE)
    assert call(model, model.graph.__getitem__).graph == call(model, str).graph != model.graph


def test_a_vertex_after_an_output_is_the_output():
    model = net("a: dense(x, 4)")
    new = edit.connect(model, "x", "out", name="better")
    assert (new.graph.outputs, new.graph.loss) == (("better",), "error")
    assert [each.name for each in new.graph["error"].inputs] == ["better"]
    assert model.params.keys() < new.params.keys() and "out" in new.graph


def test_a_split_has_the_width_of_all_its_parts():
    model = net("s: split(dense(x, 8), 2, axis=1)", "b: s[0] * s[1]")
    assert edit.resize(model, "s", 12).graph["b"].shape[1] == 6


def test_removing_fits_the_source_to_a_reader_that_is_fixed():
    model = net("a: dense(x, 6)", "b: dense(a, 3)", "c: b + x")
    assert edit.remove(model, "b").graph["a"].shape[1] == 3


@pytest.mark.parametrize(("path", "times"), [("body.1", 1), ("body", 0)])
def test_removing_a_block_takes_all_its_lines(path, times):
    blocks = "blocks:\n  pair(h):\n    mid: h + dense(h, 3)\n    return: mid + dense(mid, 3)"
    model = net("body: repeat(pair, x, times=2)", more=blocks)
    shorter = net(f"body: repeat(pair, x, times={times})" if times else "body: x", more=blocks)
    removed = edit.remove(model, path)
    assert removed.params.keys() == shorter.params.keys()
    shorter.params.update(removed.params)
    assert_alike(removed, shorter)


@pytest.mark.parametrize("scaled", ["a * s", "a / s", "a * sqrt(s)"])
def test_a_grown_factor_is_not_zero(scaled):
    model = net("a: tanh(dense(x, 3))", f"b: {scaled}", more="params: {s: {shape: [3]}}")
    model.params["s"] = [0.5, 1, 2]
    grown = edit.resize(model, "a", 5)
    assert_alike(grown, model)
    assert grown.value_and_grad(random_inputs(model.graph))[1]["out.weight"][:, 3:].all()


@pytest.mark.parametrize(("name", "every"), [("Adam", 1), ("NAdam", 1), ("Adamax", 1), ("Adam", 2)])
def test_a_new_layer_takes_the_first_steps_of_its_optimiser(name, every):
    model = net("a: tanh(dense(x, 3))")
    data = random_inputs(model.graph)
    trainer = ga.Trainer(model, getattr(ga.optim, name.lower())(lr=1e-3, accumulate=every))
    for _ in range(50):
        trainer.step(data)
    trainer = edit.insert(trainer, "a", "_ + dense(_, 3)", name="new")
    weight = torch.zeros(3, 3, dtype=torch.float64)
    peer = getattr(torch.optim, name)([weight], lr=1e-3)
    for _ in range(3):
        weight.grad = torch.tensor(trainer.model.value_and_grad(data)[1]["new.weight"])
        peer.step()
        for _ in range(every):
            trainer.step(data)
    np.testing.assert_allclose(trainer.model.params["new.weight"], weight, 1e-5)


def test_a_custom_op_fixes_its_widths():
    @ga.op
    def first_wins(x):
        return x * 2

    first_wins.reverse(lambda dy, y, x: dy * 2)
    with pytest.raises(ga.GraphadError, match=r"'b' \(line 5\) cannot change it through first_w"):
        edit.resize(net("a: dense(x, 4)", "b: first_wins(a)"), "a", 5)


@pytest.mark.parametrize(
    ("line", "call", "words"),
    [
        ("a + x", lambda m: edit.resize(m, "a", 4), r"'a' is fixed, since 'x' \(line 2\) is an in"),
        ("a", lambda m: edit.resize(m, "out", 4), "is an output"),
        ("cumsum(a, 1)", lambda m: edit.resize(m, "a", 4), "'b'.*through cumsum"),
        ("roll(a, 1, 1)", lambda m: edit.resize(m, "a", 4), "through roll"),
        ("a * [1, 2, 3]", lambda m: edit.resize(m, "a", 4), "has a constant"),
        ("concat([a, x], 1)", lambda m: edit.resize(m, "b", 3), "(?s)is an input.*width of 4"),
        ("a", lambda m: edit.resize(m, "a", 0), "whole number"),
        ("a", lambda m: edit.resize(m, "a", 4, axis=2), "no axis 2"),
        ("a", lambda m: edit.resize(m, "a", 4, axis=0), "the data gives that size"),
        ("a", lambda m: edit.resize(m, "a", 10**30), "Ask for less"),
        ("conv1d(a[:, none], 2)", lambda m: edit.set_kernel(m, "b", 10**15 + 1), "Ask for less"),
        ("a", lambda m: edit.resize(m, "outt", 4), "Did you mean 'out'"),
        ("a", lambda m: edit.resize(m, "error", 4), "one number"),
        ("a", lambda m: edit.resize(m.graph, "a", 4), "Model or a Trainer"),
        ("a + x", lambda m: edit.insert(m, "a", "dense(_, 5)"), "width of 5, but needs 3.*'x'"),
        ("a", lambda m: edit.insert(m, "a", "dense(x, 5)"), "'x'"),
        ("a", lambda m: edit.insert(m, "a", "relu(_)", name="out"), "already taken"),
        ("a", lambda m: edit.insert(m, "a", "_[:, ::2]"), "'out.weight' would need"),
        ("a", lambda m: edit.insert(m, "a", lambda v: v @ m.graph["a.weight"]), "cannot share"),
        ("a", lambda m: edit.resize(m, ["a"], 4), "one path or vertex"),
        ("a", lambda m: edit.remove(m, "error"), "is the loss"),
        ("a", lambda m: edit.remove(m, "x"), "reads nothing"),
        ("grad(sum(sin(a)), a)", lambda m: edit.remove(m, "a"), "derivative with respect"),
        ("-a", lambda m: edit.connect(m, "b", "a"), "cycle"),
        ("-a", lambda m: edit.disconnect(m, "a", "b"), "no sum or concat"),
        ("a", lambda m: edit.set_kernel(m, "a", 3), "no convolution"),
        ("conv1d(a[:, none], 2)", lambda m: edit.set_kernel(m, "b", 1), "keep its shape"),
        ("a", lambda m: edit.set_activation(m, "a", "relu"), "no activation on"),
        ("relu(a)", lambda m: edit.set_activation(m, "b", "rellu"), "Did you mean 'relu'"),
        ("relu(a)", lambda m: edit.set_activation(m, "b", np.tanh), "none of graphad's"),
        ("relu(-a)", lambda m: edit.remove(m, m.graph["b"].operands[0]), "has no path"),
    ],
)
def test_impossible_edits(line, call, words):
    with pytest.raises(ga.GraphadError, match=words):
        call(net("a: dense(x, 3)", f"b: {line}"))
