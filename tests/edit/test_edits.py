"""Each edit on small nets: what it keeps, what it says, and what it refuses."""

import numpy as np
import pytest
from editable_graphs import masked, outputs, shaken

import graphad as ga
from graphad.model.samples import random_inputs

edit = ga.edit


def net(*lines, x="[batch, 3]", more=""):
    """The last line feeds a dense layer, which is the output."""
    last = lines[-1].partition(":")[0]
    lines = (*lines, f"out: dense(flatten({last}), 2)", "error: mean((out - 1) ** 2)")
    body = "".join(f"  {line}\n" for line in lines)
    text = f"dtype: float64\ninputs: {{x: {x}}}\nvertices:\n{body}outputs: [out]\nloss: error\n"
    return shaken(ga.loads(text + more, backend="numpy"), np.random.default_rng(0))


def assert_alike(a, b):
    data = random_inputs(a.graph)
    np.testing.assert_allclose(outputs(a, data), outputs(b, data), rtol=1e-10)


IMAGE, SEQUENCE = "[batch, 2, 4, 4]", "[batch, 5, 3]"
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


@pytest.mark.parametrize("line", ["a + b", "concat([b, a], axis=1)"])
def test_disconnecting_equals_a_zero(line):
    model = net("a: dense(x, 4)", "b: dense(x, 4)", f"c: tanh({line})")
    cut, data = edit.disconnect(model, "b", "c"), random_inputs(model.graph)
    zero = ga.Hook(forward=lambda _, value: 0 * value, match="b")
    np.testing.assert_allclose(cut.run(data)["out"], model.run(data, hooks=[zero])["out"])
    assert "b" not in cut.graph and "b.weight" not in cut.params


def test_removing_fits_the_source_to_a_reader_that_is_fixed():
    model = net("a: dense(x, 6)", "b: dense(a, 3)", "c: b + x")
    assert edit.remove(model, "b").graph["a"].shape[1] == 3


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
        ("a", lambda m: edit.resize(m, "outt", 4), "Did you mean 'out'"),
        ("a", lambda m: edit.resize(m, "error", 4), "one number"),
        ("a", lambda m: edit.resize(m.graph, "a", 4), "Model or a Trainer"),
        ("a + x", lambda m: edit.insert(m, "a", "dense(_, 5)"), "width of 5, but needs 3.*'x'"),
        ("a", lambda m: edit.insert(m, "a", "dense(x, 5)"), "'x'"),
        ("a", lambda m: edit.insert(m, "a", "relu(_)", name="out"), "already taken"),
        ("a", lambda m: edit.insert(m, "a", "_[:, ::2]"), "'out.weight' would need"),
        ("a", lambda m: edit.remove(m, "error"), "is the loss"),
        ("a", lambda m: edit.remove(m, "x"), "reads nothing"),
        ("grad(sum(sin(a)), a)", lambda m: edit.remove(m, "a"), "derivative with respect"),
        ("-a", lambda m: edit.connect(m, "b", "a"), "cycle"),
        ("-a", lambda m: edit.disconnect(m, "a", "b"), "no sum or concat"),
        ("a", lambda m: edit.set_kernel(m, "a", 3), "no convolution"),
        ("conv1d(a[:, none], 2)", lambda m: edit.set_kernel(m, "b", 1), "keep its shape"),
        ("a", lambda m: edit.set_activation(m, "a", "relu"), "no activation on"),
        ("relu(a)", lambda m: edit.set_activation(m, "b", "rellu"), "Did you mean 'relu'"),
    ],
)
def test_impossible_edits(line, call, words):
    with pytest.raises(ga.GraphadError, match=words):
        call(net("a: dense(x, 3)", f"b: {line}"))
