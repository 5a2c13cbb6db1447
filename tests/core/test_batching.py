"""A batched function has the values and the derivatives of a loop over the original."""

import numpy as np
import pytest

import graphad as ga
from graphad.graph.lowering import Watch
from graphad.ir.leaves import full_like, leaf
from graphad.ir.transforms import modes
from graphad.ir.transforms.batching import batched
from graphad.model.jit import Jitted
from graphad.model.stages import Computation, Outputs


def _forward_rule(x, w):
    op = ga.op(_product)
    op.forward(lambda d, y, a, b: 3 * d[0] * b + 5 * a * d[1])
    return op(x, w)


def _reverse_rule(x, w):
    op = ga.op(_product)
    op.reverse(lambda dy, y, a, b: (3 * dy * b, 5 * dy * y))
    return op(x, w)


def _external(x, w):
    op = ga.external(_product)
    op.reverse(lambda dy, y, a, b: (3 * dy * b, 5 * dy * y))
    return op(x, w)


def _product(a, b):
    return a * b


def _matrix(x, w):
    return ga.outer(x, x) + ga.diag(1 + w * w)


FUNCTIONS = {
    "stop_gradient": lambda x, w: ga.stop_gradient(x * w) * x * w,
    "forward rule": _forward_rule,
    "reverse rule": _reverse_rule,
    "external": _external,
    "built-in rule": lambda x, w: ga.layernorm(x * w, weight=w, bias=False) * ga.norm(x - x),
    "softmax": lambda x, w: ga.log(ga.softmax(x * w)) * w,
    "checkpoint": lambda x, w: ga.checkpoint(lambda a: ga.sin(a * w), x),
    "sort": lambda x, w: ga.sort(x * w) * w,
    "shared table": lambda x, w: w[ga.argsort(x)] * x,
    "scatter": lambda x, w: ga.scatter_add(w, ga.argsort(x) // 2, x * w) ** 2,
    "matrices": lambda x, w: ga.slogdet(_matrix(x, w))[1] * ga.solve(_matrix(x, w), w),
    "branch": lambda x, w: ga.cond(x[0] > 0, lambda a: a * w, lambda a: ga.sin(a + w), x),
    "loop": lambda x, w: ga.scan(lambda h, item: ga.tanh(h * w + item), w, over=x),
    "fixed point": lambda x, w: ga.fixed_point(lambda z: 0.3 * ga.cos(z + w) + x, x),
}


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_batching_keeps_the_derivative(name, backend):
    x, w = ga.input("x", [4]), ga.param("w", [4], init=[0.5, -1.0, 1.5, 2.0])
    model = ga.Model(ga.Graph(loss=ga.sum(FUNCTIONS[name](x, w)), dtype="float64"), backend="numpy")
    graph, rows = model.graph, np.random.default_rng(3).normal(size=(5, 4))
    x, w, loss = graph["x"], graph["w"], graph[graph.loss]

    def build(lowering):
        one = lowering.anchors[x]
        many = leaf(key="rows", shape=rows.shape, dtype=one.dtype)
        (values,) = batched([lowering.values[loss]], {one: many}, len(rows))
        slopes = modes.vjp([values], [full_like(values, 1)], [many, lowering.anchors[w]])
        return Outputs([values, *slopes])

    computation = Computation([loss], Watch({loss}, {x, w}), build)
    params = ga.Model(graph, model.params, backend=backend).params
    jitted = Jitted(graph, computation, params, training=False, backend=backend)
    (values, by_row, by_w), _ = jitted({"x": rows[0]}, 0, 0, extras={"rows": rows})
    single = [model.value_and_grad({"x": row}, ["x", "w"]) for row in rows]
    np.testing.assert_allclose(values, [value for value, _ in single], 1e-9)
    np.testing.assert_allclose(by_row, [each["x"] for _, each in single], 1e-8, 1e-10)
    np.testing.assert_allclose(by_w, sum(each["w"] for _, each in single), 1e-8, 1e-10)
