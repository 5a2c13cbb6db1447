"""`while_loop`, `vmap`, whole Jacobians and long loops, against spelt-out forms and closed ones."""

import numpy as np
import pytest

import graphad as ga
from graphad.ir.analysis import footprint
from graphad.ir.analysis.cost import work
from graphad.ir.primitives import loops
from graphad.model import derivatives
from graphad.model.jit import Jitted
from tests.core.test_batching import FUNCTIONS
from tests.native.plans import program_of

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "native"])
RNG = np.random.default_rng(2)


def derivatives_of(f, backend, **values):
    """The value, and first and second derivatives in both modes."""
    params = {name: ga.param(name, value) for name, value in values.items()}
    graph = ga.Graph(loss=ga.sum(ga.sin(f(**params))), dtype="float64")
    model = ga.Model(graph, backend=backend)
    value, slopes = model.value_and_grad()
    along = {name: np.cos(value) for name, value in values.items()}
    blocks = [block for row in model.hessian().values() for block in row.values()]
    return [value, *slopes.values(), model.jvp(None, along)[1], *blocks]


def assert_same(f, g, backend, **values):
    pairs = zip(
        derivatives_of(f, backend, **values), derivatives_of(g, "numpy", **values), strict=True
    )
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, 1e-8, 1e-9)


def _step(carry, w):
    return carry[0] + 1, ga.tanh(carry[1] * w + 0.3)


@BACKENDS
@pytest.mark.parametrize("size", [3, 70])
@pytest.mark.parametrize("steps", [0, 1, 7])
def test_while_loop_is_its_steps(steps, size, backend):
    def spelt_out(x, w):
        carry = (0, x)
        for _ in range(steps):
            carry = _step(carry, w)
        return carry[1] * w

    def looped(x, w):
        return (
            ga.while_loop(
                lambda c: c[0] < steps, _step, (0, x), max_steps=max(steps, 1) + size % 2, w=w
            )[1]
            * w
        )

    assert_same(looped, spelt_out, backend, x=RNG.normal(size=size), w=np.array(0.8))


def _root(a, max_steps=10000):
    return ga.while_loop(
        lambda z: abs(z * z - a) > 1e-14 * a, lambda z: (z + a / z) / 2, a, max_steps
    )


@BACKENDS
def test_while_loop_to_the_third_order(backend):
    a = ga.param("a", 2.0)
    orders = [_root(a)]
    for index in range(3):
        orders.append(ga.jvp(orders[-1], a, 1.0) if index == 1 else ga.grad(orders[-1], a))
    found = ga.Model(ga.Graph(orders), backend=backend).run().values()
    np.testing.assert_allclose(list(found), [2**0.5, 2**-1.5, -(2**-3.5), 3 * 2**-5.5], 1e-7)


@BACKENDS
@pytest.mark.parametrize("is_derivative", [False, True])
def test_reaching_max_steps_is_an_error(is_derivative, backend):
    a = ga.param("a", 2.0)
    y = _root(a, 3).named("root")
    model = ga.Model(ga.Graph([ga.grad(y, a) if is_derivative else y]), backend=backend)
    with pytest.raises(ga.GraphadError, match="'root' is a while_loop that has not ended after 3"):
        model.run()


@BACKENDS
def test_a_limit_far_beyond_the_memory_costs_nothing(backend):
    model = ga.Model(ga.Graph(loss=_root(ga.param("a", 4.0), 10**12)), backend=backend)
    value, slopes = model.value_and_grad()
    assert value == pytest.approx(2) and slopes["a"] == pytest.approx(0.25)


@BACKENDS
def test_while_loops_nest_and_each_item_takes_its_own_steps(backend):
    x = np.array([0.5, 1.5, 90.0])
    assert_same(lambda x: ga.vmap(_root, x), lambda x: ga.sqrt(x), backend, x=x)
    assert_same(
        lambda x: ga.scan(lambda c, a: _root(c + a), 0.0, over=x)[1],
        lambda x: ga.sqrt(ga.sqrt(x[0]) + x[1]),
        backend,
        x=x,
    )
    assert_same(
        lambda x: ga.vmap(lambda a: ga.grad(_root(a), a), x),
        lambda x: 0.5 / ga.sqrt(x),
        backend,
        x=x,
    )


@BACKENDS
@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"external", "built-in rule"}))
def test_vmap_is_a_stack_of_calls(name, backend):
    f, values = FUNCTIONS[name], {"x": RNG.normal(size=(3, 4)), "w": np.array([0.5, -1, 1.5, 2])}
    assert_same(
        lambda x, w: ga.vmap(lambda row: f(row, w), x),
        lambda x, w: ga.stack([f(x[i], w) for i in range(3)]),
        backend,
        **values,
    )


@BACKENDS
def test_vmap_nests_and_takes_axes_tuples_and_keywords(backend):
    def pair(a, b, scale):
        return a * b * scale, ga.sum(a)

    def mapped(x, y):
        products, sums = ga.vmap(pair, x, y, axis=1, scale=y[0, 0])
        return products * sums + ga.vmap(lambda a: ga.vmap(lambda b: a @ b, y), x) @ x

    def plain(x, y):
        return x * y * y[0, 0] * ga.sum(x, axis=0) + x @ ga.transpose(y) @ x

    assert_same(mapped, plain, backend, x=RNG.normal(size=(2, 3)), y=RNG.normal(size=(2, 3)))


def test_vmap_shares_parameters_and_shows_its_inside_stacked():
    x = ga.input("x", ["batch", 3])
    y = ga.vmap(lambda row: ga.dropout(ga.dense(row, 40, name="h")), x, name="y")
    model, data = ga.Model(ga.Graph([y], ga.sum(y))), {"x": np.ones((5, 3))}
    assert list(model.params) == ["y.h.weight", "y.h.bias"]
    found = model.run(data, ["y", "y.h"], training=True)
    assert found["y.h"].shape == (5, 40) and len(np.unique(found["y"] == 0, axis=0)) == 5
    np.testing.assert_array_equal(model.value_and_grad(data, "y.h")[1]["y.h"], np.ones((5, 40)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: ga.vmap(ga.add, x, x[:2]), r"arrays of the lengths \[3, 2\]"),
        (lambda x: ga.vmap(ga.sin), "maps over no array"),
        (lambda x: ga.while_loop(lambda c: c > 0, ga.sin, x), "needs one boolean"),
        (lambda x: ga.while_loop(ga.any, ga.sum, x), "carry of shape"),
        (lambda x: ga.while_loop(ga.any, ga.sin, x, max_steps=0), "for 'max_steps'"),
        (lambda x: ga.hessian(x, x), "grad needs one number"),
    ],
)
def test_bad_calls(make, message):
    with pytest.raises(ga.GraphadError, match=message):
        make(ga.input("x", [3]))


@BACKENDS
@pytest.mark.parametrize("length", [16, 23])
def test_a_loop_in_chunks_has_the_same_derivatives(length, backend, monkeypatch):
    def f(x, w):
        stack = ga.scan(lambda h, item: ga.tanh(h * w + item), w, over=x)
        until = ga.while_loop(lambda c: c[0] < length - 3, _step, (0, stack[-1]), length, w=w)
        return stack * until[1]

    values = {"x": RNG.normal(size=length), "w": RNG.normal(size=2)}
    expected = derivatives_of(f, "numpy", **values)
    monkeypatch.setattr(loops, "MOST_STORED_BYTES", 0)
    for found, each in zip(derivatives_of(f, backend, **values), expected, strict=True):
        np.testing.assert_allclose(found, each, 1e-9, 1e-10)


def test_a_million_steps_fit():
    w = ga.param("w", np.ones(1000))
    graph = ga.Graph(loss=ga.sum(ga.scan(lambda h: ga.sin(h * w), w, times=10**6)[-1]))
    assert footprint.peak(program_of(graph).function) < 100e6  # all the carries would be 8 GB


NETS = {
    "dense": ([6], "dense(layernorm(relu(dense(x, 9))), 3)"),
    "convolutional": ([2, 6, 6], "dense(flatten(max_pool2d(relu(conv2d(x, 4, 3)), 2)), 3)"),
    "attention": ([5, 4], "mean(dense(attention(dense(x, 4), x, x, heads=2), 3), axis=1)"),
    "recurrent": ([5, 4], "dense(lstm(dense(x, 3), 6)[:, -1], 3)"),
    "embedding": ([4], "sum(embedding(cast(x > 0, int), 16, 3), axis=1)"),
    "picking": ([6], "dense(take_along_axis(dense(x, 4), cast(x > 0, int)), 3)"),
    "indexing": ([6], "dense(dense(x, 4)[arange(batch), -cast(x[:, 0] > 0, int), none], 3)"),
    "mixing": ([6], "dense(x - mean(dense(x, 6), axis=0), 3)"),
}


@BACKENDS
@pytest.mark.parametrize("of", ["y", "losses"])
@pytest.mark.parametrize("name", NETS)
def test_per_example_gradients(name, of, backend):
    shape, line = NETS[name]
    text = f"""
    dtype: float64
    inputs: {{x: {["batch", *shape]}}}
    vertices:
      y: {line}
      losses: logsumexp(y, axis=1)
    outputs: [losses]
    """
    model, data = ga.loads(text, backend=backend), {"x": RNG.normal(size=(4, *shape))}
    wrt = [*model.params, *["x"] * (name != "embedding")]
    found = model.jacobian(data, wrt, of=of)
    weights = RNG.normal(size=(4, 3) if of == "y" else 4)
    for path, expected in model.vjp(data, weights, wrt, of=of)[1].items():
        np.testing.assert_allclose(
            np.tensordot(weights, found[path], weights.ndim), expected, 1e-9, 1e-12
        )

    def flops(rows):
        computation = derivatives.jacobian(model.graph, ["losses"], None)
        jitted = Jitted(model.graph, computation, model.params, training=False, backend="numpy")
        return work(jitted.simplify(((rows, *shape),)).program.function).flops

    assert (flops(16) < 2.1 * flops(8)) == (name != "mixing")


@BACKENDS
def test_jacobian_and_hessian_as_ops(backend):
    a, at = RNG.normal(size=(2, 3)), RNG.normal(size=3)
    x = ga.param("x", at)
    slopes = ga.jacobian(ga.sin(a @ x), x).named("slopes")
    curvature = ga.hessian(ga.sum(x**4) + x[0] * x[1], x).named("curvature")
    graph = ga.Graph([slopes, curvature], ga.trace(curvature) + ga.sum(slopes), dtype="float64")
    model, coupling = ga.Model(graph, backend=backend), np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(model.run()["slopes"], np.cos(a @ at)[:, None] * a)
    np.testing.assert_allclose(model.run()["curvature"], np.diag(12 * at**2) + coupling)
    expected = 24 * at - (np.sin(a @ at) * a.sum(1)) @ a
    np.testing.assert_allclose(model.value_and_grad()[1]["x"], expected)


SPEC = """
dtype: float64
inputs: {x: [batch, 3]}
params: {k: 0.3}
blocks:
  row(v):
    inner: relu(dense(v, 5))
    return: sum(dense(inner, 2))
  going(state): state[0] < 2
  step(state):
    a, n: state
    return: (a * (1 + k) + 0.1, n + 1)
vertices:
  y: vmap(row, x)
  grown, steps: while_loop(going, step, (mean(y) ** 2 / 9, 0))
  loss: grown + sum(y)
loss: loss
"""


def test_the_forms_are_written_edited_and_drawn():
    model, data = ga.loads(SPEC), {"x": RNG.normal(size=(4, 3))}
    expected = model.run(data)
    assert expected["steps"] > 1
    wider = ga.edit.resize(model, "y.inner", 8)
    assert wider.graph["y.inner"].shape[-1] == 8
    for other in ga.loads(model.graph.to_yaml(), params=model.params), wider:
        assert other.run(data)["loss"] == pytest.approx(float(expected["loss"]))
    assert ga.draw(model, depth=3).dot.count("next step") == 2


def test_running_statistics_in_a_while_loop_are_refused():
    start = 0, ga.input("x", ["batch", 2])
    last = ga.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, ga.batchnorm(c[1])), start)
    trainer = ga.Trainer(ga.Model(ga.Graph(loss=ga.sum(last[1] ** 3))), ga.optim.adam())
    with pytest.raises(ga.GraphadError, match="running statistics"):
        trainer.step({"x": RNG.normal(size=(4, 2))})
