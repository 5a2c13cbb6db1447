"""Unstable spellings, against closed forms where a plain evaluation overflows or underflows."""

from math import exp, log

import numpy as np
import pytest
import torch

import graphad as ga
from tests.derivatives.expressions import (
    backends,
    check_to_second_order,
    gradients_in_both_modes,
    model_of,
)

pytestmark = backends

CASES = [
    ("log(1 + exp(x))", [1000], 1000, [1]),
    ("1 / (1 + exp(-x))", [-1000], 0, [0]),
    ("log(softmax(x))[0]", [0, 1000], -1000, [1, -1]),
    ("log(exp(x) + 1)", [1000, -1000], 1000, [1, 0]),
    ("log1p(exp(x))", [1000, -1000], 1000, [1, 0]),
    ("log(3 + 2 * exp(x / 2))", 2000, 1000 + log(2), 0.5),
    ("log(exp(x))", [1000, -3000], -2000, [1, 1]),
    ("log(exp(x) - 1)", 1000, 1000, 1),
    ("log(sigmoid(x))", -1000, -1000, 1),
    ("log(1 - sigmoid(x))", [1000, 50], -1050, [-1, -1]),
    ("log1p(-sigmoid(x))", 1000, -1000, -1),
    ("log(1 / (1 + exp(-x)))", -1000, -1000, 1),
    ("log(softplus(x))", -1000, -1000, 1),
    ("log(cosh(x))", -1000, 1000 - log(2), -1),
    ("log2(sqrt(exp(x)))", 2000, 1000 / log(2), 0.5 / log(2)),
    ("log(sum(exp(x)))", [1000, 1000], 1000 + log(2), [0.5, 0.5]),
    ("log(mean(exp(-x ** 2)))", [40, 50], -1600 - log(2), [-80, 0]),
    ("log(exp(x[0]) + exp(x[1]))", [-1000, -1000], -1000 + log(2), [0.5, 0.5]),
    ("log(sum(softmax(x) * [1, 0]))", [0, 1000], -1000, [1, -1]),
    ("log(softmax(x)[[0]])", [0, 1000], -1000, [1, -1]),
    ("p: softmax(x); chosen: p[0]; f: log(chosen)", [0, 1000], -1000, [1, -1]),
    ("e: exp(x); p: e / sum(e); f: log(p)[0]", [0, 1000], -1000, [1, -1]),
    ("(exp(x) / sum(exp(x)))[0]", [1000, 1000], 0.5, [0.25, -0.25]),
    ("(exp(x) / sum(exp(x)))[0]", [-1000, -1000], 0.5, [0.25, -0.25]),
    ("log(exp(x[0]) / sum(exp(x)))", [-100, -40], -60, [1, -1]),
    ("log(exp(x[0]) / sum(exp(x)))", [-740, -300], -440, [1, -1]),
    ("exp(x) / (1 + exp(x))", [1000, -1000], 1, [0, 0]),
    ("exp(x[0]) / exp(x[1])", [1000, 1001], exp(-1), [exp(-1), -exp(-1)]),
    ("(exp(x) - exp(-x)) / (exp(x) + exp(-x))", [1000, -1000], 0, [0, 0]),
    ("sinh(x) / cosh(x)", 1000, 1, 0),
    ("x[0] / (1 + exp(x[1])) ** 2", [5, 1000], 0, [0, 0]),
    ("(1 + exp(x)) ** -0.5", 4000, 0, 0),
    ("reciprocal(1 + exp(x))", 1000, 0, 0),
    ("x / (exp(x) - 1)", 1000, 0, 0),
    ("log(1 + 2 ** x)", 2000, 2000 * log(2), log(2)),
    ("1 / (1 + 10 ** (3 - x))", -400, 0, 0),
    ("log2(exp2(x))", -2000, -2000, 1),
    ("log(abs(sinh(x)))", -1000, 1000 - log(2), -1),
    ("log(cumsum(exp(x)))", [-1000, 0, 1000, 1000, 0], 2000 + log(4), [1, 1, 2, 1, 0]),
    ("log(cumsum(exp(x), 1))", [[-999, -999], [99, 0]], log(2) - 1800, [[1.5, 0.5], [2, 0]]),
    ("log(1 + x)", 1e-20, 1e-20, 1),
    ("exp(x) - 1", 1e-20, 1e-20, 1),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("expression", "at", "value", "gradient"), CASES)
def test_closed_forms(expression, at, value, gradient, dtype, backend):
    model = model_of(expression, backend, dtype=dtype, x=at)
    tolerance = 8 * float(np.finfo(dtype).eps)
    assert model.run(outputs="total")["total"] == pytest.approx(value, rel=tolerance, abs=1e-30)
    for found in gradients_in_both_modes(model, "x"):
        np.testing.assert_allclose(found, gradient, tolerance, tolerance)


def test_second_derivatives_far_out(backend):
    lines = "p: exp(x + 1000) / sum(exp(x + 1000)); f: log(p) * [1, 2, 3] + log(1 + exp(900 + x))"
    far = model_of(lines, backend, x=[0, 1, -1])
    near = model_of("log_softmax(x) * [1, 2, 3] + x", backend, x=[0, 1, -1])
    np.testing.assert_allclose(far.hessian()["x"]["x"], near.hessian()["x"]["x"], atol=1e-12)
    check_to_second_order(
        model_of(lines.replace("000", "").replace("900", "9"), backend, x=[0, 1, 2])
    )


def test_a_cox_likelihood_with_risks_far_apart(backend):
    risks = np.random.default_rng(0).normal(size=37) * 500
    tensor = torch.tensor(risks, requires_grad=True)
    expected = (torch.logcumsumexp(tensor, 0) - tensor).sum()
    expected.backward()
    value, gradients = model_of(
        "log(cumsum(exp(x))) - x", backend, x=risks.tolist()
    ).value_and_grad()
    assert value == pytest.approx(expected.item())
    np.testing.assert_allclose(gradients["x"], tensor.grad, atol=1e-10)


def test_a_zero_weight_on_the_largest_term_keeps_its_own_gradient(backend):
    model = model_of("log(sum(w * exp(x)))", backend, w=[0, 1], x=[1001, 1000])
    value, gradients = model.value_and_grad()
    assert value == 1000
    np.testing.assert_allclose([gradients["w"], gradients["x"]], [[exp(1), 1], [0, 1]])


def test_hooks_that_observe_change_nothing_and_hooks_that_replace_are_obeyed(backend):
    model = model_of(
        "p: softmax(x); q: 1 - sigmoid(x[1]); f: log(p)[0] + log(q)", backend, x=[0, 1000]
    )
    watcher = ga.Hook(lambda vertex, array: None, lambda vertex, array: None)
    value, gradients = model.value_and_grad(hooks=[watcher])
    assert (value, gradients["x"].tolist()) == (-2000, [1, -2])
    zeros = ga.Hook(lambda vertex, array: np.array([1e-305, 0]), match="p")
    assert model.run(outputs="f", hooks=[zeros])["f"] == pytest.approx(log(1e-305) - 1000)


def test_the_gradient_of_a_vertex_that_underflowed_is_reported_and_not_zero(backend):
    model = model_of("p: softmax(x); f: log(p)[0]", backend, x=[0, 1000])
    with pytest.warns(ga.GraphadWarning, match="not finite"):
        assert model.value_and_grad(wrt="p")[1]["p"].tolist() == [np.inf, 0]


@pytest.mark.parametrize(("expression", "at", "value", "gradient"), CASES)
def test_a_derivative_is_rewritten_where_the_value_is_not_asked_for(
    expression, at, value, gradient, backend
):
    lines = expression if ": " in expression else f"f: {expression}"
    along = np.ones(np.shape(at)).tolist()
    model = model_of(f"{lines}; slope: jvp(sum(f), x, {along})", backend, x=at)
    np.testing.assert_allclose(model.jacobian()["x"], gradient, 1e-14, 1e-14)
    assert model.run(outputs="slope")["slope"] == pytest.approx(np.sum(gradient), abs=1e-14)
