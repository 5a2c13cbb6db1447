"""Vertices in Python behave as NumPy's arrays do, and models in a loop as PyTorch's do."""

import math
import pickle

import numpy as np
import pytest
import torch

import graphad as ga

backends = pytest.mark.parametrize("backend", ["numpy", "native"])
X, Y = np.array([0.0, 1, 2, 3]), np.array([0.0, 5, 2, 1])


def value(vertex, **data):
    (found,) = ga.Model(ga.Graph([vertex])).run(data).values()
    return found


@pytest.mark.parametrize(
    "use",
    [
        lambda m, x, y: (x == y) * 1.0,
        lambda m, x, y: 1 - (x != y),
        lambda m, x, y: x == y,
        lambda m, x, y: m.where(x == 0, 7, x),
        lambda m, x, y: m.mean(np.arange(4.0) != y),
        lambda m, x, y: (x == [0, 9, 2, 9]) & ~(y == 2),
        lambda m, x, y: (x == (0.0, 1.0, 9.0, 9.0)) * 1.0,
        lambda m, x, y: (x == y) == (y != 1),
        lambda m, x, y: m.stack([x[0] == y[0], x[1] == y[1]]),
        lambda m, x, y: 2 == x + 1,  # noqa: SIM300
    ],
)
def test_equality_compares_elements(use):
    x, y = (ga.input(name, [4]) for name in "xy")
    np.testing.assert_array_equal(value(use(ga, x, y), x=X, y=Y), use(np, X, Y))


def test_a_comparison_takes_an_array_as_it_is_then():
    x, array = ga.input("x", [4]), np.ones(4)
    hit = x == array
    array[:] = 2
    np.testing.assert_array_equal(value(hit, x=X), X == 1)


def test_vertices_are_still_keys_and_members():
    x, y = ga.input("x", [4]), ga.input("y", [3])  # which do not even broadcast
    assert {x: 1, y: 2}[y] == 2
    assert [x, y].index(y) == 1 and x not in [y, None, "x"]
    with pytest.raises(ga.GraphadError, match="cannot branch"):
        bool(x == 0)


def test_a_comparison_belongs_where_it_was_written():
    x = ga.input("x", [4])
    hit = x == 2
    last = ga.scan(lambda c: c + hit, x, times=3)[-1]
    np.testing.assert_array_equal(value(last + hit, x=X), [0, 1, 6, 3])
    graph = ga.Graph([hit.named("hit")])
    assert pickle.loads(pickle.dumps(graph)) == graph == ga.loads(graph.to_yaml()).graph


@pytest.mark.parametrize("rows", [3, 5, 9])
@pytest.mark.parametrize(
    "use",
    [
        lambda m, x: m.sum(x[:5]) / x[:5].shape[0],
        lambda m, x: m.sum(x) / (m.exp(x[-5:]).shape[0] - 1),
        lambda m, x: x[0] * (1 / m.concatenate([x[1:6], x[:4]]).shape[0] ** 0.5),
        lambda m, x: m.sum(x[:5]) * (1.0 / x[:5].shape[0]) / (2.0 * (x[:5] * 2).shape[0]),
        lambda m, x: x[0] + math.prod(m.ravel(x[:8:2]).shape),
        lambda m, x: m.reshape(x[:5], [-1, x[:5].shape[1] // 2])[0] * x[:5].shape[1],
    ],
)
def test_the_length_of_a_slice_is_that_of_the_data(use, rows):
    data = np.arange(1.0, 1 + 2 * rows).reshape(rows, 2)
    graph = ga.Graph([use(ga, ga.input("x", ["batch", 2])).named("y")])
    for model in (ga.Model(graph), ga.loads(graph.to_yaml())):
        np.testing.assert_allclose(model.run({"x": data})["y"], use(np, data))


def test_the_length_of_a_slice_serves_as_an_option_but_not_as_a_float():
    last = ga.input("x", ["batch", "time"])[:, -8:]
    assert last.shape == ("batch", 8)
    assert ga.dense(last, 2 * last.shape[1]).shape == ("batch", 16)
    for function in (math.sqrt, np.prod):
        with pytest.raises(ga.GraphadError, match="comes from a slice"):
            function(last.named("last").shape[1])
    rows = ga.input("x", ["batch", 8])
    for fixed in (ga.dense(last, 16), rows[:, :4], rows[:5] * 2, rows[1:]):
        assert type(fixed.shape[-1]) is int


NET = """
inputs: {x: [batch, 6]}
vertices:
  norm: batchnorm(x)
  kept: dropout(norm, 0.5)
  error: sum(kept ** 2)
loss: error
"""


@backends
def test_a_loop_by_hand_draws_fresh_masks_and_moves_the_statistics(backend):
    model, reference = ga.loads(NET, backend=backend), torch.nn.BatchNorm1d(6)
    batches = np.random.default_rng(0).normal(3, 2, (4, 16, 6)).astype("float32")
    for x in batches:
        model.value_and_grad({"x": x}, training=True)
        reference(torch.tensor(x))
    for name in ("running_mean", "running_var"):
        np.testing.assert_allclose(model.params[f"norm.{name}"], getattr(reference, name), 1e-5)

    before, data = model.params["norm.running_mean"].copy(), {"x": batches[0]}
    masks = [model.run(data, "kept", training=True)["kept"] == 0 for _ in range(2)]
    assert (masks[0] != masks[1]).any()
    pure = [model.value_and_grad(data, training=True, step=7)[0] for _ in range(2)]
    assert pure[0] == pure[1]
    with pytest.warns(ga.GraphadWarning, match="the input holds nan"):
        model.value_and_grad({"x": batches[0] * np.nan}, training=True)
    np.testing.assert_array_equal(model.params["norm.running_mean"], before)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.run(data, training=True) == model.run(data, training=True)
