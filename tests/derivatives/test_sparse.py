"""Sparse Jacobians and Hessians against dense ones, and the patterns against the graph."""

import numpy as np
import pytest
from scipy import sparse

import graphad as ga

backends = pytest.mark.parametrize("backend", ["numpy", "native"])
RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.integers(0, 40, 90)
DATA = {"g": GROUPS, "t": RANDOM.normal(size=90), "design": np.eye(40)[GROUPS]}


def model_of(expression, backend="numpy"):
    spec = f"""
    dtype: float64
    inputs: {{g: {{shape: [batch], dtype: int}}, t: [batch], design: [batch, 40]}}
    params: {{a: {{shape: [40], init: normal}}, k: 0.3}}
    blocks:
      step(c, item): tanh(c * a + item * k)
      settle(z): tanh(z / 4 + a)
    vertices:
      m: reshape(a, [10, 2, 2])
      y: '{expression}'
      total: sum(sin(y))
    loss: total
    """
    return ga.loads(spec.replace("'", '"'), backend=backend)


@pytest.mark.filterwarnings("ignore:the gradient of")
@pytest.mark.parametrize(
    ("expression", "most"),  # entries of the Jacobian by `a`
    [
        ("a[g] * exp(-k * t)", 90),
        ("(design @ a) * t + (a @ transpose(design))", 90),
        ("a[1:] * a[:-1] + k", 78),
        ("concat([a ** 2, sum(a * k, keepdims=true)])", 80),
        ("scatter_add(zeros([40]), g, a[g] ** 2 * t)", 40),
        ("where(arange(40) < 10, a * k, flip(a)) * (arange(40) > 4)", 35),
        ("where(a > 0, a, k * flip(a))", 80),
        ("sum(pad(m, [[1, 0], [0, 2], [0, 0]]), axis=1) * k", 40),
        ("softmax(m * k) + cumsum(m, axis=2)", 80),
        ("solve(m + 3 * eye(2), m) @ m", 160),
        ("sort(a * k)", 1600),
        ("scan(step, zeros([40]), over=t[:3])", 120),
        ("scan(step, a, over=transpose(design * a)[:3, :40] * 0 + a)[-1]", 40),
        ("fixed_point(settle, zeros([40])) * k", 40),
        ("conv1d(a[none, none], 1, weight=[[[1.0, 2.0, 3.0]]], bias=false) * k", 114),
        ("t * k", 0),
    ],
)
def test_sparse_is_dense_without_its_zeros(expression, most):
    model = model_of(expression)
    dense, found = (model.jacobian(DATA, of="y", sparse=each) for each in (False, True))
    for path, block in found.items():
        assert isinstance(block, sparse.csr_array)
        expected = dense[path].reshape(-1, model.params[path].size)
        np.testing.assert_allclose(block.toarray(), expected, 1e-9, 1e-12)
    assert found["a"].nnz <= most
    dense, found = (model.hessian(DATA, sparse=each) for each in (False, True))
    for a, b in ("aa", "ak", "ka", "kk"):
        expected = dense[a][b].reshape(found[a][b].shape)
        np.testing.assert_allclose(found[a][b].toarray(), expected, 1e-9, 1e-11)


@backends
def test_the_pattern_follows_the_data_and_inputs_may_be_variables(backend):
    model = model_of("a[g] * t", backend)
    for groups in (GROUPS, GROUPS[::-1], GROUPS[:7]):
        data = {"g": groups, "t": np.zeros(len(groups))}
        found = model.jacobian(data, ["t", "a"], of="y", sparse=True)
        np.testing.assert_allclose(found["t"].toarray(), np.diag(model.params["a"][groups]))


@backends
def test_a_hessian_far_too_large_to_be_dense(backend):
    x, k = ga.param("x", np.linspace(0, 1, 50_000)), ga.param("k", 2.0)
    loss = ga.sum((x[1:] - x[:-1]) ** 2) + k * ga.sum(x**2)
    found = ga.Model(ga.Graph(loss=loss), backend=backend).hessian(sparse=True)
    assert found["x"]["x"].nnz == 3 * 50_000 - 2
    np.testing.assert_allclose(found["x"]["x"].diagonal()[1:-1], 8)
    np.testing.assert_allclose(found["k"]["x"].toarray()[0], 2 * np.linspace(0, 1, 50_000))
