"""Ops far from 1: at zeros, infinities and NaN, and where a plain formula would overflow."""

from math import inf, nan

import numpy as np
import pytest
import scipy.special

import graphad as ga
from tests.ops.oracles import NUMPY
from tests.ops.trial import GRAPHAD

pytestmark = pytest.mark.parametrize("backend", ["numpy", "native"])
dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])

UNARY = {
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "ceil", "round", "sqrt")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "log10")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "arctan", "tanh")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "arcsinh", "arccosh", "arctanh")},
    **{name: getattr(np, name) for name in ("arcsin", "arccos", "cbrt", "trunc", "exp2")},
    "erf": scipy.special.erf,
    "log_sigmoid": scipy.special.log_expit,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": scipy.special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
}
BINARY = ("divide", "floor_divide", "remainder", "power", "maximum", "minimum")
BINARY += ("logaddexp", "xlogy", "xlog1py", "hypot")


def assert_within_a_few_ulps(actual, exact, what):
    precision = np.finfo(actual.dtype)
    np.testing.assert_allclose(
        actual, exact.astype(actual.dtype), 8 * precision.eps, precision.tiny, err_msg=what
    )


@dtypes
@pytest.mark.parametrize("name", UNARY)
def test_unary_ops_are_accurate_over_their_whole_range(name, dtype, backend):
    sizes = [0, 1, inf, *np.geomspace(1e-30, 1e30, 61), *np.geomspace(0.01, 800, 150)]
    x = np.array([nan, *sizes, *np.negative(sizes)], dtype)
    y = GRAPHAD[name](ga.input("x", x.shape), name="y")
    found = ga.Model(ga.Graph([y], dtype=dtype), backend=backend).run({"x": x})
    with np.errstate(all="ignore"):
        assert_within_a_few_ulps(found["y"], UNARY[name](x.astype("float64")), name)


@dtypes
def test_binary_ops_treat_zeros_infinities_and_nan_as_ieee_does(dtype, backend):
    values = np.array([nan, -inf, -3, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, inf])
    x = ga.input("x", values.shape)
    outputs = [GRAPHAD[name](x[:, None], x, name=name) for name in BINARY]
    found = ga.Model(ga.Graph(outputs, dtype=dtype), backend=backend).run({"x": values})
    with np.errstate(all="ignore"):
        for name in BINARY:
            exact = NUMPY[name](values[:, None], values)
            assert_within_a_few_ulps(found[name], exact, name)


def test_integer_division_at_the_ends_of_the_range(backend):
    values = np.array([-(2**63), -7, -1, 0, 2, 2**63 - 1])
    x, y = (ga.input(name, [name], "int") for name in "nm")
    outputs = [(x[:, None] // y[None]).named("quotient"), (x[:, None] % y[None]).named("remainder")]
    model, divisors = ga.Model(ga.Graph(outputs), backend=backend), values[[0, 1, 4, 5]]
    found = model.run({"n": values, "m": divisors})
    np.testing.assert_array_equal(found["quotient"], values[:, None] // divisors)
    np.testing.assert_array_equal(found["remainder"], values[:, None] % divisors)
    for output in ("quotient", "remainder"):
        with pytest.raises(ga.GraphadError, match=f"'{output}' divides the integer -7 by 0"):
            model.run({"n": [-7], "m": [3, 0]}, output)
    with pytest.raises(ga.GraphadError, match="does not fit in 64 bits"):
        model.run({"n": values, "m": [-1]})


@dtypes
def test_reductions_and_pooling_pass_on_nan(dtype, backend):
    x = ga.input("x", [37, 37])
    pooled = ga.max_pool1d(x[None], 37)[0, :, 0]
    outputs = [pooled, *(reduce(x, axis) for reduce in (ga.max, ga.min) for axis in (0, 1))]
    model = ga.Model(ga.Graph(outputs, dtype=dtype), backend=backend)
    for result in model.run({"x": np.where(np.eye(37), nan, 1)}).values():
        assert np.isnan(result).all()


@pytest.mark.parametrize(
    ("expression", "at", "value", "gradient"),
    [
        ("norm(x)", [3e200, 4e200], 5e200, [0.6, 0.8]),
        ("norm(x)", [3e-200, 4e-200], 5e-200, [0.6, 0.8]),
        ("norm(x, ord=3)", [3e200, 4e200, 5e200], 6e200, [9 / 36, 16 / 36, 25 / 36]),
        ("norm(x)", [0, 0], 0, [0, 0]),
        ("norm(x) ** 2", [0, 0], 0, [0, 0]),
        ("norm(x, ord=3)", [0, 0], 0, [0, 0]),
        ("std(x)", [0.1, 0.1, 0.1], 0, [0, 0, 0]),
        ("var(x)", [1e9 + 1, 1e9 + 3], 1, [-1, 1]),
        ("logsumexp(x)", [-inf, -inf], -inf, [0, 0]),
        ("logsumexp(x)", [1000, -inf], 1000, [1, 0]),
        ("softmax(x) * [1, 2]", [-inf, -inf], 0, [0, 0]),
        ("softmax(x) * [1, 2, 3]", [1000, -inf, 1000], 2, [-0.5, 0, 0.5]),
        ("log_softmax(x)[0]", [0, 1000], -1000, [1, -1]),
        ("cross_entropy(x, 0)", [0, 1000, -inf], 1000, [-1, 1, 0]),
        ("cross_entropy(x, [1.0, 0.0])", [5, -inf], 0, [0, 0]),
        ("kl_div(x, [1.0, 0.0])", [-1, -inf], 0.5, [-0.5, 0]),
        ("bce_with_logits(x, [0, 1])", [1000, -1000], 1000, [0.5, -0.5]),
        ("bce_with_logits(x, [1, 0])", [inf, -inf], 0, [0, 0]),
        ("huber(x, [0, 0])", [1e200, -1e200], 1e200, [0.5, -0.5]),
        ("softplus(x)", [1000, -1000], 1000, [1, 0]),
        ("sigmoid(x)", [1000, -1000], 1, [0, 0]),
        ("elu(x)", [1000, -1000], 999, [1, 0]),
        ("mish(x) + silu(x) + gelu(x)", [1000, -1000], 3000, [3, 0]),
        ("gelu(x, approximate='tanh')", [1e200, -1e200], 1e200, [1, 0]),
        ("xlogy([0, 1], x)", [0, 1], 0, [0, 1]),
        ("logaddexp(x, -inf)", [-inf], -inf, [0]),
        ("logaddexp(x[0], x[1])", [1000, -1000], 1000, [1, 0]),
        ("hypot(x[0], x[1])", [0, 0], 0, [0, 0]),
        ("arcsinh(x)", 1e200, np.log(2e200), 1e-200),
        ("prod(x)", [2, 0, 3], 0, [0, 6, 0]),
        ("cumprod(x)", [2, 0, 3], 2, [1, 8, 0]),
        ("det(x)", [[1, 2], [2, 4]], 0, [[4, -2], [-2, 1]]),
        ("eigvalsh(x) ** 2", [[3, 0], [0, 3]], 18, [[6, 0], [0, 6]]),
        ("maximum(x[0], x[1]) + max(x)", [2, 2], 4, [1, 1]),
        ("x ** [0, 1, 2]", 0, 1, 1),
        ("0 ** x", 2, 0, 0),
        ("clip(x, 0, 1)", [0, 0.5, 1], 1.5, [0, 1, 0]),
        ("attention(x, x, x, mask=[[False, False], [False, True]])", [[[1], [2]]], 2, [[[0], [1]]]),
    ],
)
def test_closed_forms(expression, at, value, gradient, backend):
    x = ga.input("x", np.shape(at))
    loss = ga.sum(eval(expression, GRAPHAD | {"x": x}))
    model = ga.Model(ga.Graph(loss=loss, dtype="float64"), backend=backend)
    found, gradients = model.value_and_grad({"x": at}, wrt="x")
    np.testing.assert_allclose(found, value, rtol=1e-12)
    np.testing.assert_allclose(gradients["x"], gradient, rtol=1e-12)


@pytest.mark.parametrize("exponent", ["0.5", "x[-1] / 2"])
def test_a_power_of_one_half_follows_ieee(exponent, backend):
    model = ga.loads(f"inputs: {{x: [n]}}\nvertices:\n  y: x ** ({exponent})", backend=backend)
    np.testing.assert_array_equal(model.run({"x": [-inf, 4, 1]})["y"], [inf, 2, 1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_does_not_depend_on_the_width_of_vectors(dtype, backend):
    spec = f"dtype: {dtype}\ninputs: {{x: [n]}}\nvertices:\n  y: prod(x)"
    model = ga.loads(spec, backend=backend)
    assert model.run({"x": [2.0**100, 2.0**-100] * 200})["y"] == 1
    assert model.run({"x": [-(2.0**100)] * 33})["y"] == -inf
