"""What is discarded contributes nothing, and any other zero times infinity is reported."""

from math import inf, nan

import numpy as np
import pytest

import graphad as ga
from tests.derivatives.expressions import backends, gradients_in_both_modes, model_of

pytestmark = backends

BLOCKS = (
    "root(x): sqrt(x); same(x): x; safe(x): where(x > 0, sqrt(x), x); "
    "gather_roots(h, x): h + where(x > 0, sqrt(x), 0); halve(z, a): z / 2 + sqrt(a)"
)


@pytest.mark.parametrize(
    ("expression", "at", "gradient"),
    [
        ("where(x > 0, sqrt(x), x)", [-1, 4], [1, 0.25]),
        ("where(x < 10, exp(x), x)", [1000], [1]),
        ("where(~isnan([3, nan]), (x * [1, 2] - [3, nan]) ** 2, 0)", 1, -4),
        ("where([true, false], [[1, 2], [nan, 1]] @ x, 0)", [1, 1], [1, 2]),
        ("sqrt(x)[1]", [0, 4], [0, 0.25]),
        ("([0, 1] / x) ** 0.5", 1, -0.5),
        ("[0, 1] ** x", 0.5, 0),
        # Behind other ways to select
        ("log(x)[[1, 1]]", [0, 4], [0, 0.5]),
        ("take_along_axis(log(x), [1])", [-1, 4], [0, 0.25]),
        ("max(log(x))", [0, 4], [0, 0.25]),
        ("maximum(log(x), 0)", [0, 4], [0, 0.25]),
        ("clip(1 / x, -9, 9)", [0, 2], [0, -0.25]),
        ("relu(log(x))", [0, 4], [0, 0.25]),
        ("sort(log(x))[-1]", [0, 4], [0, 0.25]),
        ("tril(sqrt(x))", [[1, 0], [4, 1]], [[0.5, 0], [0.25, 0.5]]),
        ("max_pool1d(log(x)[none, none], 2)", [0, 4], [0, 0.25]),
        ("nansum(x * [nan, 2])", 1, 2),
        ("cumsum(sqrt(x))[0]", [4, 0], [0.25, 0]),
        ("concat([sqrt(x), x])[1:]", [0], [1]),
        ("softmax(where([true, true, false], log(x), -inf))[0]", [1, 1, -1], [0.25, -0.25, 0]),
        # Behind other ways to multiply by a zero that stays one
        ("sqrt(x) * [0, 1]", [0, 4], [0, 0.25]),
        ("sqrt(x) * (x > 0)", [0, 4], [0, 0.25]),
        ("sqrt(x) @ [0, 1]", [0, 4], [0, 0.25]),
        ("sqrt([[0, 0], [1, 3]] @ x)", [1, 1], [0.25, 0.75]),
        ("sqrt(x * [0, 4])", 1, 1),
        ("sqrt(relu(x))", [-1, 4], [0, 0.25]),
        ("sqrt(sum((x[:, none] * [0, 1]) ** 2, axis=0))", [3, 4], [0.6, 0.8]),
        ("sqrt(x[0]) * (x[1] * 0)", [0, 1], [0, 0]),
        ("sqrt(softmax(x + [0, 0, -inf]))", [0, 0, 0], [0, 0, 0]),
        ("conv1d(sqrt(x)[none, none], 1, 2, bias=false, weight=[[[0, 1]]])", [0, 4], [0, 0.25]),
        ("conv1d([[[1, 2, nan]]], 1, 2, bias=false, weight=x)[..., 0]", [[[1, 1]]], [[[1, 2]]]),
        ("det(x[:, none, none] * [[[1]], [[nan]]])[0]", [2, 2], [1, 0]),
        ("solve(x[:, none, none] * [[[1]], [[nan]]], [1])[0]", [2, 2], [-0.25, 0]),
        # Inside and behind forms
        ("scan(gather_roots, 0.0, over=x)[-1]", [-1, 4], [0, 0.25]),
        ("scan(root, x, times=2)[-1, 1]", [0, 16], [0, 1 / 32]),
        ("cond(x > 0, root, same, x)", -1, 1),
        ("cond(x[1] > 0, safe, root, x)", [-1, 4], [1, 0.25]),
        ("checkpoint(root, x)[1]", [0, 4], [0, 0.25]),
        ("fixed_point(halve, x, a=x)[1]", [0, 4], [0, 0.5]),
        ("grad(sum(safe(x)), x)", [-1, 4], [0, -1 / 32]),
        ("jvp(safe(x), x, [1, 1])", [-1, 4], [0, -1 / 32]),
        # A zero that is firm for the inner derivative moves for the outer one.
        ("a: x[0]; b: x[1:]; f: grad(a * b[0] ** 2 + sqrt(b)[0], b)", [0, 1, 0], [2, -0.25, 0]),
    ],
)
def test_the_gradient_is_finite_and_right_in_both_modes(expression, at, gradient, backend):
    model = model_of(expression, backend, BLOCKS, x=at)
    for found in gradients_in_both_modes(model, "x"):
        np.testing.assert_allclose(found, gradient, rtol=1e-10, atol=1e-15)
    np.testing.assert_allclose(model.jacobian()["x"], gradient, rtol=1e-10, atol=1e-15)


def test_another_variable_is_a_constant(backend):
    assert model_of("([0, 1] / a) ** b", backend, a=1, b=0.5).value_and_grad()[1] == {
        "a": -0.5,
        "b": 0,
    }
    assert model_of("a * sqrt(b)", backend, a=0, b=0).value_and_grad()[1] == {"a": 0, "b": 0}
    with pytest.warns(ga.GraphadWarning):
        gradients = model_of("sqrt(c / a)", backend, a=1, c=[0, 1]).value_and_grad()[1]
    assert (gradients["a"], gradients["c"].tolist()) == (-0.5, [inf, 0.5])


def test_a_jacobian_is_infinite_only_where_it_should_be(backend):
    for rows in ("sqrt(x)", "sqrt(x)[:2]"):  # in forward and in reverse mode
        with pytest.warns(ga.GraphadWarning, match="sqrt has an infinite slope"):
            found = model_of(rows, backend, x=[0, 4, 1]).jacobian(of="f")["x"]
        np.testing.assert_array_equal(found, np.diag([inf, 0.25, 0.5])[: len(found)])


@pytest.mark.parametrize(
    ("lines", "at", "cause"),
    [
        ("root: sqrt(x); f: root ** 2", 0, "sqrt has an infinite slope"),
        ("root: sqrt(x); f: root * root", [1, 0], r"infinite slope at element \[1\]"),
        ("a: x ** 2; root: sqrt(a); f: tanh(root)", 0, "sqrt has an infinite slope"),
        ("a: abs(x); root: a ** 0.5; f: root", 0, "power has an infinite slope"),
        ("root: x ** x; f: root", 0, "power has an infinite slope"),
        ("root: cbrt(x); f: root ** 3", 0, "cbrt has an infinite slope"),
        ("root: sqrt(x); f: root @ root", [0, 1], "sqrt has an infinite slope"),
        ("root: sqrt(x); f: scan(square, root, times=1)", 0, "sqrt has an infinite slope"),
        ("root: scan(sqrt, x, times=3); f: root ** 8", 0, "sqrt has an infinite slope"),
        ("root: sqrt(x); f: grad(root ** 2, x)", 0, "sqrt has an infinite slope"),
        ("root: log(x); a: 2 * root; f: sin(a)", -1, "log gives nan for -1"),
        ("root: exp(x); f: root * root", 1000, "exp overflows float64"),
        ("root: eigh(x)[1]; f: root * [1, 2]", [[1, 0], [0, 1]], "eigh has an infinite slope"),
        ("root: norm(x); f: grad(root ** 2, x)", [0, 0], "norm has an infinite slope"),
        (
            "a: where(x > 0, log(x), 0); mask: log([1, 0]); root: sqrt(x[0] + 1); "
            "f: a + softmax(x + mask) + root",
            [-1, 1],
            "sqrt has an infinite slope",
        ),
    ],
)
def test_what_is_not_finite_is_reported_once_where_it_starts(lines, at, cause, backend):
    model = model_of(lines, backend, x=at)
    line = model.graph["root"].location.line
    pattern = f"<spec>:{line}:.*not finite; it starts at 'root', where .*{cause}"
    for call in (model.value_and_grad, lambda: model.jvp(None, {"x": np.ones(np.shape(at))})):
        with pytest.warns(ga.GraphadWarning, match=pattern) as caught:
            found = call()[1]
        assert [each.filename for each in caught] == [__file__]
        assert not np.isfinite(found["x"] if isinstance(found, dict) else found).all()


def test_a_weight_gradient_that_only_overflows_in_its_product_is_reported(backend):
    x = ga.input("x", [40, 30])
    loss = ga.sum(ga.dense(x, 20, bias=False, name="layer")) * 1e20
    model = ga.Model(ga.Graph(loss=loss), backend=backend)
    with pytest.warns(ga.GraphadWarning, match="'layer', where the derivative of dense overflows"):
        model.value_and_grad({"x": np.eye(40, 30, -10)[:, ::-1] * 1e20})


def test_bad_data_is_blamed_on_its_input(backend):
    x = ga.input("x", ["batch", 2])
    model = ga.Model(ga.Graph(loss=ga.sum(ga.dense(x, 3))), backend=backend)
    with pytest.warns(ga.GraphadWarning, match=r"'x', where the input holds nan at element \[1, 0"):
        model.value_and_grad({"x": [[1, 2], [nan, 3]]})


def test_hooks_are_called_once_and_never_see_a_discarded_nan(backend):
    model = model_of("a: 1 * x; root: sqrt(a); f: where(a > 0, root, a)", backend, x=[-1, 4])
    calls = []

    def doubled(vertex, array):
        calls.append((vertex.name, array.tolist()))
        return 2 * array

    hooks = [ga.Hook(doubled, match="f"), ga.Hook(backward=doubled, match=["a", "f"])]
    value, gradients = model.value_and_grad(hooks=hooks)
    assert calls == [("f", [-1, 2]), ("f", [1, 1]), ("a", [2, 0.5])]
    assert (value, gradients["x"].tolist()) == (2, [4, 1])


def test_an_update_is_made_once_and_only_if_it_is_finite(backend):
    w, y = ga.param("w", [1.0, 1.0]), ga.input("y", [2])
    other = ga.param("other", 1.0)
    loss = ga.sum(ga.where(ga.isnan(y), 0, (w - y) ** 2)) + other
    model = ga.Model(ga.Graph(loss=loss), backend=backend)
    trainer = ga.Trainer(model, ga.optim.sgd(lr=0.25))
    assert trainer.step({"y": [3, nan]}) == 5
    with pytest.warns(ga.GraphadWarning, match="step is skipped; it starts at 'y'"):
        trainer.step({"y": [3, inf]})
    assert (model.params["w"].tolist(), model.params["other"], trainer.steps) == ([2, 1], 0.75, 1)


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("y", "'x': unused"),
        ("cut: stop_gradient(x); f: cut * y", "cut by stop_gradient at vertex 'cut'"),
        ("cut: round(x); f: cut * y", "cut by round at vertex 'cut'"),
        ("cut: argmax(x); f: cut * y", "cut by argmax at vertex 'cut'"),
    ],
)
def test_a_gradient_that_is_zero_says_why_and_its_parameter_is_left_alone(
    expression, reason, backend
):
    model = model_of(expression, backend, x=[1, 2], y=3)
    with pytest.warns(ga.GraphadWarning, match=reason) as caught:
        assert model.value_and_grad()[1]["x"].tolist() == [0, 0]
    assert len(caught) == 1
    with pytest.warns(ga.GraphadWarning, match=reason):
        ga.Trainer(model, ga.optim.adamw(lr=0.1, weight_decay=1)).step()
    assert model.params["x"].tolist() == [1, 2]


def test_an_integer_has_no_gradient(backend):
    model = model_of("i: argmax(x); f: x[i]", backend, x=[1, 2])
    for call in (
        lambda: model.value_and_grad(wrt="i"),
        lambda: model.jvp(None, {"i": 1}),
        lambda: model.jacobian(of="i"),
    ):
        with pytest.raises(ga.GraphadError, match="'i' is int64, which has no gradient"):
            call()


@pytest.mark.parametrize(
    ("expression", "at", "diagonal"),
    [
        ("where(x > 0, log(x), 0)", [0, 2], [0, -0.25]),
        ("where(x > 0, x * log(x), 0)", [0, 2], [0, 0.5]),
        ("max(log(x))", [0, 2], [0, -0.25]),
        ("clip(1 / x, -3, 3)", [0, 1], [0, 2]),
        ("xlogy([0, 1], x)", [0, 1], [0, -1]),
        ("log(softmax(x))[0]", [0, 1000], [0, 0]),
    ],
)
def test_a_discarded_quotient_stays_discarded_at_second_order(expression, at, diagonal, backend):
    model = model_of(f"f: {expression}; g: sum(grad(sum(f), x))", backend, x=at)
    np.testing.assert_allclose(model.hessian()["x"]["x"], np.diag(diagonal))
    np.testing.assert_allclose(model.value_and_grad(of="g")[1]["x"], diagonal)


@pytest.mark.parametrize(
    ("derivative", "reason"),
    [
        ("grad(sum(sin(x)), x[0])", "is not computed from it"),
        ("jvp(sin(x), 2 * x, x)", "is not computed from it"),
        ("vjp(round(x), x, x)", "cut the gradient"),
    ],
)
def test_a_derivative_vertex_of_what_never_met_its_variable_warns(derivative, reason, backend):
    with pytest.warns(ga.GraphadWarning, match=reason):
        assert model_of(derivative, backend, x=[1, 2]).run(outputs="total")["total"] == 0


def test_a_high_derivative_is_zero_in_silence(backend):
    model = model_of("grad(grad(3 * x, x), x)", backend, x=1)
    assert model.run(outputs="total")["total"] == 0
