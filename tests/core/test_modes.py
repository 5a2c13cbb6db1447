"""Jacobians, Hessians and their products, against PyTorch, closed forms and differences."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import torch

import graphad as ga
from graphad.ir.transforms import jacobians
from tests.core.random_graphs import as_graph, random_data, random_lines

pytestmark = pytest.mark.parametrize("backend", ["numpy", "native"])

NET = """
dtype: float64
inputs: {x: [batch, 3]}
vertices:
  hidden: tanh(dense(x, 4))
  out: dense(hidden, 2)
  error: mean(out ** 4)
outputs: [out]
loss: error
"""
DEEP = """
inputs: {image: [batch, 2, 5, 5]}
blocks:
  cell(h, row): tanh(dense(h, 3) + row)
vertices:
  seen: batchnorm(conv2d(image, 3, padding=1))
  rows: transpose(mean(seen, axis=3), [2, 0, 1])
  states: scan(cell, zeros([batch, 3]), over=rows)
  error: mean(states ** 2)
loss: error
"""


def scalar_model(expression, backend, **params):
    listed = ", ".join(f"{name}: {value}" for name, value in params.items())
    text = f'dtype: float64\nparams: {{{listed}}}\nvertices:\n  f: "{expression}"\nloss: f'
    return ga.loads(text, backend=backend)


def torch_out(x, w1, b1, w2, b2):
    return torch.tanh(x @ w1.T + b1) @ w2.T + b2


def net(backend, batch):
    model = ga.loads(NET, backend=backend)
    data = {"x": np.random.default_rng(0).normal(size=(batch, 3))}
    return model, data, {path: torch.tensor(x) for path, x in (data | dict(model.params)).items()}


@pytest.mark.parametrize("batch", [0, 1, 40])
@pytest.mark.parametrize("most", [100, 10**8], ids=["in rounds", "at once"])
def test_the_jacobian_in_either_mode_matches_pytorch(backend, batch, most, monkeypatch):
    monkeypatch.setattr(jacobians, "_MOST_ELEMENTS", most)
    model, data, tensors = net(backend, batch)
    if not batch:
        with pytest.warns(ga.GraphadWarning, match="no effect"):
            assert model.jacobian(data, of="out")["out.bias"].shape == (0, 2, 2)
        return
    blocks = torch.autograd.functional.jacobian(torch_out, tuple(tensors.values()))
    expected = dict(zip(tensors, blocks, strict=True))
    for wrt in (None, ["x"], "out.bias"):
        for path, block in model.jacobian(data, wrt, of="out").items():
            np.testing.assert_allclose(block, expected[path], atol=1e-13, strict=True)


def test_products_and_the_hessian_match_pytorch(backend):
    model, data, tensors = net(backend, 5)
    paths, args, functional = list(tensors), tuple(tensors.values()), torch.autograd.functional
    generator = torch.Generator().manual_seed(0)
    along = tuple(torch.randn(x.shape, dtype=x.dtype, generator=generator) for x in args)
    directions = dict(zip(paths, along, strict=True))

    def loss(*args):
        return (torch_out(*args) ** 4).mean()

    def check(found, expected):
        assert set(found) == set(paths)
        for path, each in zip(paths, expected, strict=True):
            np.testing.assert_allclose(found[path], each, atol=1e-12)

    value, tangent = functional.jvp(torch_out, args, along)
    np.testing.assert_allclose(model.jvp(data, directions, of="out"), [value, tangent])
    check(model.vjp(data, tangent, paths, of="out")[1], functional.vjp(torch_out, args, tangent)[1])
    check(model.hvp(data, directions), functional.hvp(loss, args, along)[1])
    hessian = model.hessian(data, paths)
    for path, row in zip(paths, functional.hessian(loss, args), strict=True):
        check(hessian[path], row)


@pytest.mark.filterwarnings("ignore:the gradient of .* is zero")
@pytest.mark.parametrize("seed", range(6))
def test_a_jacobian_of_any_graph_is_its_products_stacked(backend, seed):
    inputs, lines = random_lines(seed, 8)
    model = ga.Model(as_graph(inputs, lines, "float64"), backend=backend)
    data, random = random_data(inputs, seed), np.random.default_rng(seed)
    for wrt in ("x", "last.bias"):
        blocks = model.jacobian(data, wrt, of="last")[wrt]
        weights = random.normal(size=blocks.shape[:2])
        expected = model.vjp(data, weights, wrt, of="last")[1][wrt]
        np.testing.assert_allclose(np.tensordot(weights, blocks), expected, atol=1e-12)


def test_derivatives_nest_without_confusion(backend):
    third = scalar_model("grad(grad(sin(x), x), x)", backend, x=1).value_and_grad()[1]["x"]
    assert third == pytest.approx(-np.cos(1), rel=1e-15)
    model = scalar_model("x * grad(x + y, y)", backend, x=3, y=5)
    assert model.value_and_grad(wrt="x") == (3, {"x": 1})


def test_a_hessian_product_through_convolution_batch_norm_and_scan(backend):
    random = np.random.default_rng(0)
    data = {"image": random.normal(size=(4, 2, 5, 5))}
    objective = ga.loads(DEEP, backend=backend).objective(data, training=True)
    x, v, step = objective.x0, random.normal(size=objective.x0.shape), 1e-6
    ahead, behind = (objective.value_and_grad(x + each * v)[1] for each in (step, -step))
    difference = (ahead - behind) / (2 * step)
    np.testing.assert_allclose(objective.hvp(x, v), difference, atol=1e-8)
    np.testing.assert_allclose(objective.hessian(x) @ v, difference, atol=1e-8)


def test_a_parameter_under_two_names_is_in_the_flat_vector_once(backend):
    spec = """
    params: {a: [1, 2], b: [3, 4]}
    vertices: {first: a, second: a, f: 3 * sum(first) + 13 * sum(second)}
    loss: f
    """
    objective = ga.loads(spec, backend=backend).objective()
    with pytest.warns(ga.GraphadWarning, match="'b': unused"):
        assert objective.value_and_grad(objective.x0)[1].tolist() == [16, 16, 0, 0]


def test_scipy_minimises_an_objective_and_the_model_is_left_alone(backend):
    model = scalar_model("100 * (y - x ** 2) ** 2 + (1 - x) ** 2", backend, x=-1.2, y=1)
    objective = pickle.loads(pickle.dumps(model.objective()))
    found = scipy.optimize.minimize(
        objective.value_and_grad, objective.x0, jac=True, hessp=objective.hvp, method="trust-ncg"
    )
    assert objective.unflatten(found.x) == pytest.approx({"x": 1, "y": 1}, abs=1e-4)
    assert model.params["x"] == -1.2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d: m.jvp(d, {"x": np.ones(3)}), r"direction of 'x' needs the shape \(2, 3\)"),
        (lambda m, d: m.jvp(d, {"hiden": 1}), "Did you mean 'hidden'"),
        (lambda m, d: m.hvp(d, np.ones(3)), "maps paths to arrays"),
        (lambda m, d: m.vjp(d, 1, of="out"), r"cotangent needs the shape \(2, 2\)"),
        (lambda m, d: m.hessian(d, of="out"), "must be one number"),
        (lambda m, d: m.objective(d).value_and_grad([1, 2]), r"needs the shape \(26,\)"),
    ],
)
def test_bad_arguments(backend, call, message):
    with pytest.raises(ga.GraphadError, match=message):
        call(*net(backend, 2)[:2])
