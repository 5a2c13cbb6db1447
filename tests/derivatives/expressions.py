"""Small models from one expression, whose sum is the loss."""

import numpy as np
import pytest

import graphad as ga

backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def model_of(expression, backend, blocks="", dtype="float64", **params):
    """`expression` may be several lines, of which the last is `f: ...`."""
    lines = expression.split("; ") if ": " in expression else [f"f: {expression}"]
    spec = [
        f"dtype: {dtype}",
        "params:",
        *(f"  {name}: {value}" for name, value in params.items()),
        *["blocks:", *(f"  {line}" for line in blocks.split("; "))] * bool(blocks),
        "vertices:",
        *('  {}: "{}"'.format(*line.split(": ")) for line in lines),
        "  total: sum(f)",
        "loss: total",
    ]
    return ga.loads("\n".join(spec), backend=backend)


def gradients_in_both_modes(model, path):
    """By the reverse pass, and by a forward pass for each element."""
    value = model.params[path]
    units = np.eye(value.size).reshape(value.size, *value.shape)
    forward = [model.jvp(None, {path: unit})[1] for unit in units]
    return model.value_and_grad(wrt=path)[1][path], np.reshape(forward, value.shape)


def check_to_second_order(model, data=None, **options):
    """Both modes against differences of the loss, and each mix of modes against the gradient's."""
    result = ga.gradcheck(model, data, **options)
    assert result.ok, result
    assert not any(entry.skipped for entry in result.entries), result
    objective, step = model.objective(data, **options), 1e-5
    x = objective.x0
    v = np.random.default_rng(0).normal(size=x.shape)
    ahead, behind = (objective.value_and_grad(x + each * v)[1] for each in (step, -step))
    expected = (ahead - behind) / (2 * step)
    np.testing.assert_allclose(objective.hvp(x, v), expected, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(objective.hessian(x) @ v, expected, rtol=1e-6, atol=1e-6)

    graph = model.graph
    loss, along = graph[graph.loss], objective.unflatten(v)
    pairs = [(graph[path], direction) for path, direction in along.items()]
    by_reverse = sum(ga.sum(ga.grad(loss, param) * direction) for param, direction in pairs)
    by_forward = sum(ga.jvp(loss, param, direction) for param, direction in pairs)
    for slope in (by_reverse, by_forward):
        outer = ga.Graph(loss=slope.named("slope"), dtype="float64")
        outer = ga.Model(outer, model.params, backend=model.backend)
        found = objective.flatten(outer.value_and_grad(data, **options)[1])
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
        assert outer.jvp(data, along, **options)[1] == pytest.approx(expected @ v, 1e-6, 1e-6)
