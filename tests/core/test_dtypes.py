"""A vertex is computed in the dtype that it declares, even if its operands turn out constant."""

import numpy as np
import pytest
import scipy.special

import graphad as ga
from tests.derivatives.expressions import backends


def run(result, data, backend, dtype="float32"):
    graph = ga.Graph([result.named("result")], dtype=dtype)
    found = ga.Model(graph, backend=backend).run(data)["result"]
    assert found.dtype == graph["result"].dtype
    return found


@backends
def test_constants_of_float64_widen_what_they_meet(backend):
    x = ga.input("x", [2])
    sums = ga.scan(lambda c: c + 1e-9, ga.zeros([2], "float64") + x, times=1000)
    np.testing.assert_allclose(run(sums[-1] - x, {"x": [1, 2]}, backend), 1e-6, rtol=1e-6)


def test_a_constant_vertex_keeps_its_precision_and_a_written_number_does_not():
    x, data = ga.cast(ga.input("x", [1]), "float32"), {"x": [1]}
    assert run(x + ga.full([1], 1e-10), data, "numpy", "float64") == 1 + 1e-10
    assert run(x + ga.cast(1e-10, "float64"), data, "numpy", "float64") == 1 + 1e-10
    assert run(x + 1e-10, data, "numpy", "float64") == 1
    assert run(ga.ones_like(x) + 1e-10, data, "numpy", "float64") == 1


@backends
def test_a_constant_tangent_of_float32_stays_so_in_a_graph_of_float64(backend):
    a, values = ga.cast(ga.input("a", [5, 5]), "float32"), np.arange(25.0).reshape(5, 5)
    change = ga.jvp(ga.maximum(a, 2) @ a, a, ga.ones_like(a))
    expected = np.heaviside(values - 2, 0.5) @ values + np.maximum(values, 2) @ np.ones((5, 5))
    np.testing.assert_allclose(run(change, {"a": values}, backend, "float64"), expected)


def test_an_integer_raised_to_a_vertex_or_a_size_is_a_float():
    k, data = ga.input("k", ["batch"], int), {"k": [10, 2, 3]}
    expected = np.array([10.0, 2, 3]) ** 30
    for exponent in (ga.identity(30), 10 * k.shape[0]):
        np.testing.assert_allclose(run(k**exponent, data, "numpy"), expected, rtol=1e-6)
    thirds = ga.scan(lambda c: c / 3, k ** ga.identity(2), times=1)
    np.testing.assert_allclose(run(thirds, data, "numpy"), [[100 / 3, 4 / 3, 3]], rtol=1e-6)
    assert run(k**18, data, "numpy").tolist() == [10**18, 2**18, 3**18]


@backends
def test_betaln_of_large_counts_in_float32(backend):
    counts = np.array([1e3, 1e6, 1e8])
    found = run(ga.betaln(ga.input("n", [3]), 2), {"n": counts}, backend)
    np.testing.assert_allclose(found, scipy.special.betaln(counts, 2), rtol=1e-6)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_float32_products_stay_in_range_where_numpy_does(backend):
    x = np.array([1e30, 1, 2e-30, 3e-30], "float32")
    model = ga.loads(
        "dtype: float32\ninputs: {x: [4]}\nvertices: {each: cumprod(x), all: prod(x)}",
        backend=backend,
    )
    found = model.run({"x": x})
    np.testing.assert_allclose(found["each"], np.cumprod(x), 1e-6, strict=True)
    np.testing.assert_allclose(found["all"], np.prod(x), 1e-6, strict=True)


@backends
def test_betaln_where_its_terms_cancel_even_in_float64(backend):
    """The beta function of `n` and 2 is `1 / (n * (n + 1))`."""
    n = np.array([0.5, 999, 1001, 1e8, 1e16])
    x = ga.input("n", [5])
    for result in (ga.betaln(x, 2), ga.betaln(2, x)):
        model = ga.Model(ga.Graph([result.named("y")], dtype="float64"), backend=backend)
        value, slopes = model.vjp({"n": n}, np.ones(5), "n")
        np.testing.assert_allclose(value, -np.log(n * (n + 1)), 1e-12)
        np.testing.assert_allclose(slopes["n"], -1 / n - 1 / (n + 1), 1e-10)


@backends
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_zeros_have_numpys_signs(dtype, backend):
    """A quotient or an angle makes much of them."""
    a, b = np.meshgrid(*[np.array([-2, -1, -0.0, 0, 1, 2], dtype)] * 2)
    x, y = ga.input("x", [6, 6]), ga.input("y", [6, 6])
    with np.errstate(all="ignore"):
        pairs = [(x % y, a % b), (x // y, a // b), (ga.log1p(x), np.log1p(a))]
        pairs += [(ga.relu(x), np.where(a > 0, a, 0))]
        for result, expected in pairs:
            found = run(result, {"x": a, "y": b}, backend, dtype)
            np.testing.assert_allclose(1 / found, 1 / expected, 1e-6)


@backends
def test_gammaln_at_the_infinities(backend):
    ends = np.array([-np.inf, np.inf], "float32")
    found = run(ga.gammaln(ga.input("x", [2])), {"x": ends}, backend)
    np.testing.assert_array_equal(found, scipy.special.gammaln(ends))
