"""An edit does what the manual says, or warns that it cannot."""

import numpy as np
import pytest
from editable_graphs import IMAGE, SEQUENCE, net, noting, outputs

import graphad as ga
from graphad.model.samples import random_inputs

edit, FLAT = ga.edit, "[batch, 3]"


@pytest.mark.parametrize(
    ("x", "line", "words"),
    [
        (FLAT, "tanh(a + b)", ""),
        (FLAT, "a + b + dense(x, 4) + b", ""),
        (FLAT, "tanh(b - a) + (a - b)", ""),
        (FLAT, "tanh(JOINED)", ""),
        (FLAT, "sigmoid(JOINED)", ""),
        (FLAT, "dense(cos(JOINED), 3) + dense(exp(concat([a, a], 1)), 3)", ""),
        (FLAT, "dense(relu(JOINED), 2, bias=false)", ""),
        (FLAT, "sum(JOINED, 1, true)", ""),
        (IMAGE, "max_pool2d(softplus(JOINED), 2)", ""),
        (IMAGE, "conv2d(sigmoid(JOINED), 2)", ""),
        (IMAGE, "conv2d(relu(JOINED), 2, padding=same)", ""),
        (IMAGE, "groupnorm(JOINED, 2)", ""),
        (SEQUENCE, "gru(sigmoid(concat([b, a], -1)), 2)", ""),
        (FLAT, "batchnorm(JOINED)", "dense in 'out' .line 7. in training"),
        (FLAT, "dropout(sigmoid(JOINED))", "in training"),
        (IMAGE, "conv2d(sigmoid(JOINED), 2, padding=1)", "padded borders of conv2d in 'c'"),
        (FLAT, "dense(sigmoid(JOINED), 2, bias=false)", "dense in 'c'"),
        (FLAT, "layernorm(JOINED)", "layernorm in 'c'"),
        (FLAT, "softmax(JOINED)", "softmax in 'c'"),
        (FLAT, "mean(JOINED, 1, true)", "mean in 'c'"),
        (FLAT, "relu(JOINED + dense(x, 8))", "add in 'c'"),
        (FLAT, "sigmoid(JOINED) * mean(x, 1, true)", "dense in 'out'"),
        ("[batch, time, 3]", "mean(JOINED, 1)", "gets shorter"),
    ],
)
def test_disconnecting_equals_zeros_on_the_edge(x, line, words):
    layer = "conv2d(x, 4, 1)" if x == IMAGE else "dense(x, 4)"
    line = line.replace("JOINED", "concat([b, a], 1)")
    model = net(f"a: {layer}", f"b: {layer}", f"c: {line}", x=x)
    if words:
        with pytest.warns(edit.FunctionChangedWarning, match=words):
            cut = edit.disconnect(model, "b", "c")
    else:
        cut = edit.disconnect(model, "b", "c")
    assert "b" not in cut.graph and "b.weight" not in cut.params
    data, zero = random_inputs(model.graph, 1), ga.Hook(lambda _, value: 0 * value, match="b")
    for training in (False, True):
        expected = model.run(data, hooks=[zero], training=training)["out"]
        is_kept = not words or (words.endswith("in training") and not training)
        assert np.allclose(cut.run(data, training=training)["out"], expected, 1e-10) == is_kept


@pytest.mark.parametrize(
    ("line", "is_kept"),
    [
        ("relu(c - x[..., :1])", False),
        ("relu(c + x[..., :1] - 3)", False),
        ("where(x[..., :1] > 0, c, 1)", False),
        ("maximum(c, -x[..., :1])", False),
        ("c - mean(x)", False),
        ("sigmoid(c) * relu(dense(c, 8) - 2)", False),
        ("sum(sigmoid(c), 1)", False),
        ("sigmoid(c) * time", False),
        ("c * dense(x, 8)", True),
        ("tanh(c) / (1 + mean(x) ** 2)", True),
        ("where(x[..., :1] > 0, c, 0)", True),
        ("sum(tanh(c), 1)", True),
        ("mean(sigmoid(c), 1)", True),
        ("concat([sigmoid(c), x], -1)", True),
        ("c + param([8], init=normal)", True),
    ],
)
def test_disconnecting_does_not_trust_a_sample(line, is_kept):
    lines = "a: dense(x, 4)", "b: dense(x, 4)", "c: concat([b, a], -1)", f"d: dense({line}, 2)"
    model = net(*lines, "e: reshape(mean(d), [1, 1])", x="[batch, time, 3]")
    cut, claim = noting(edit.disconnect, model, "b", "c")
    data = {"x": 5 * np.random.default_rng(0).normal(size=(9, 7, 3))}
    expected = model.run(data, hooks=[ga.Hook(lambda _, value: 0 * value, match="b")])["out"]
    assert claim == is_kept == np.allclose(cut.run(data)["out"], expected, 1e-10)


def test_disconnecting_sees_a_rare_dropout():
    lines = "a: dense(x, 4)", "b: dense(x, 4)", "c: dropout(sigmoid(concat([b, a], 1)), 1e-12)"
    with pytest.warns(edit.FunctionChangedWarning, match="in training"):
        edit.disconnect(net(*lines), "b", "c")


@pytest.mark.parametrize(
    "branch", ["param([4], init=zeros) * dense(_, 4)", "dense(_, 4) * sigmoid(dense(_, 4))"]
)
def test_a_gated_branch_starts_silent_and_learns(branch):
    model, data = net("a: dense(x, 4)"), {"x": np.eye(3)}
    new = edit.insert(model, "a", f"_ + {branch}")
    np.testing.assert_allclose(new.run(data)["out"], model.run(data)["out"])
    assert any(each.any() for each in new.value_and_grad(data, "added.*")[1].values())


def test_inserting_knows_no_sign_of_a_custom_op_and_can_call_one():
    @ga.op
    def less_mean(x):
        return x - ga.mean(x, -1, keepdims=True)

    less_mean.reverse(lambda dy, y, x: less_mean(dy))
    model = net("a: less_mean(relu(dense(x, 4)))")
    with pytest.warns(edit.FunctionChangedWarning):
        edit.insert(model, "a", "relu(dense(_, 4))")
    assert "less_mean(a)" in edit.insert(model, "a", "_ + dense(less_mean(_), 4)").graph.to_yaml()


def test_inserting_sees_a_slice_that_is_longer_than_any_probe():
    model = net("a: dense(x, 4)", "b: mean(a, 1)", x="[batch, time, 3]")
    with pytest.warns(edit.FunctionChangedWarning, match="for all sizes"):
        edit.insert(model, "a", "_[:, :64]")


def test_inserting_sees_the_dropout_inside_a_custom_op():
    @ga.op
    def thinned(x):
        return ga.dropout(x, 0.5)

    thinned.reverse(lambda dy, y, x: dy)
    with pytest.warns(edit.FunctionChangedWarning, match="in training"):
        edit.insert(net("a: dense(x, 4)"), "a", thinned)


@pytest.mark.parametrize(
    "layer", ["clip(_, -1e6, 1e6)", "where(abs(_) < 1e-9, 0, _)", "_ - relu(_ - 1e6)"]
)
def test_inserting_sees_a_threshold_that_no_probe_meets(layer):
    with pytest.warns(edit.FunctionChangedWarning, match="for all values"):
        edit.insert(net("a: dense(x, 4)"), "a", layer)


def test_a_threshold_before_the_zeros_of_a_branch_changes_nothing():
    assert noting(edit.insert, net("a: dense(x, 4)"), "a", "_ + dense(relu6(_), 4)")[1]


def test_a_term_that_broadcasts_the_other_stays():
    model = net("a: dense(x, 1)", "b: dense(x, 4)", "c: sum(a + b, 1, true)")
    with pytest.raises(ga.GraphadError, match="could lose 'a'"):
        edit.disconnect(model, "b", "c")


@pytest.mark.parametrize("op", ["layernorm", "rmsnorm", "softmax", "log_softmax"])
def test_shrinking_through_a_statistic_is_announced(op):
    model = net("a: dense(x, 4)", f"b: {op}(a)")
    for shrink in (lambda: edit.resize(model, "a", 3), lambda: ga.prune(model, 0.5)):
        with pytest.warns(edit.FunctionChangedWarning, match=f"dropped channels from {op} in 'b'"):
            shrink()


@pytest.mark.parametrize(
    "options",
    [
        "freeze='b.*'",
        "freeze=['a.bias', 'b.weight']",
        "groups=group('b.*', lr=1)",
        "groups=[group(['b.bias', 'a.bias'], lr=0), group('b.weight', lr=1)]",
    ],
)
def test_globs_go_with_what_they_name(options, tmp_path):
    more = f'train:\n  optimizer: sgd(lr=0.1, {options})\nsearch:\n  protect: ["b*", a]'
    model = net("a: dense(x, 3)", "b: dense(a, 3)", more=more)
    data = random_inputs(model.graph)
    trainer = ga.Trainer(model, eval(f"sgd(lr=0.1, {options})", vars(ga.optim).copy()))
    trainer = edit.remove(trainer, "b")
    trainer.step(data)
    saved = ga.loads(edit.remove(model, "b").graph.to_yaml(), backend="numpy")
    saved.params.update({path: model.params[path] for path in saved.params})
    ga.train(saved, data, out=tmp_path, epochs=1, progress=False, plot=False)
    assert saved.graph.settings["search"] == {"protect": ["a"]}
    for each in (trainer.model, saved):
        assert (each.params["a.bias"] == model.params["a.bias"]).all() == ("a.bias" in options)
        assert (each.params["a.weight"] != model.params["a.weight"]).all()


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ("freeze='c.*'", lambda m: edit.resize(m, "a", 5)),
        ("groups=group('c.weight', lr=0)", lambda m: edit.resize(m, "a", 5)),
        ("freeze='c.weight'", lambda m: edit.connect(m, "x", "b")),
        ("freeze='c.weight'", lambda m: edit.set_kernel(m, "c", 3)),
        ("freeze='c*'", lambda m: edit.insert(m, "c", "_ + conv2d(_, 2, 1)", name="c2")),
        ("", lambda m: edit.insert(m, "c", "_ + relu(conv2d(_, 2, 1))")),
    ],
)
def test_what_cannot_learn_is_announced(options, call):
    lines = "a: conv2d(x, 4, 1)", "b: concat([a, a], 1)", "c: conv2d(b, 2, 1)"
    stated = net(*lines, x=IMAGE, more=f"train:\n  optimizer: sgd(lr=0.1, {options})")
    optimizer = eval(f"sgd(lr=0.1, {options})", vars(ga.optim).copy())
    for subject in (stated, ga.Trainer(net(*lines, x=IMAGE), optimizer)):
        with pytest.warns(ga.GraphadWarning, match="cannot learn"):
            call(subject)


def test_one_reader_that_trains_is_enough():
    model = net("a: dense(x, 4)", "b: dense(a, 2)", "c: b + dense(a, 2)")
    trainer = edit.resize(ga.Trainer(model, ga.optim.sgd(lr=0.1, freeze="b.*")), "a", 5)
    trainer.step(data := random_inputs(model.graph))
    assert trainer.model.value_and_grad(data)[1]["a.weight"][4].all()


def test_tied_weights_without_a_bias_cannot_learn():
    with pytest.warns(ga.GraphadWarning, match="(?s)cannot learn.*bias"):
        edit.resize(net("a: tanh(dense(x, 2, bias=false))", "b: a @ a.weight"), "a", 3)


def test_a_constant_in_a_concat_may_be_negative():
    model = net("a: concat([relu(x), [[-1.0]]], 1)", x="[1, 3]")
    new, is_kept = noting(edit.insert, model, "a", "relu(_)")
    data = random_inputs(model.graph)
    assert not is_kept and not np.allclose(outputs(new, data), outputs(model, data))


def test_rounding_has_no_say_in_new_units():
    models = [net("a: tanh(dense(x, 4))") for _ in range(2)]
    models[1].params["a.weight"] = np.nextafter(models[1].params["a.weight"], 9)
    first, second = (edit.resize(each, "a", 6).params["a.weight"][4:] for each in models)
    np.testing.assert_array_equal(first, second)


def test_the_same_growth_again_brings_other_units():
    model = net("a: tanh(dense(x, 4))")
    model.params["a.weight"][0] = model.params["out.weight"][:, 0] = 0
    grown = edit.resize(model, "a", 5)
    again = edit.resize(edit.resize(grown, "a", 4), "a", 5).params["a.weight"]
    np.testing.assert_array_equal(again[3], grown.params["a.weight"][4])
    assert len(np.unique(again, axis=0)) == 5
