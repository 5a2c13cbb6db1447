"""Loops and linear algebra in native code, against the NumPy back end and SciPy."""

import numpy as np
import pytest
import scipy.special

import graphad as ga
from graphad.backends.native import executable
from graphad.backends.native.kernels import KERNELS
from graphad.backends.planning.steps import Repeat
from graphad.ir.node import PRIMITIVES
from graphad.ir.rules import Family
from tests.native.plans import steps_of

RNG = np.random.default_rng(5)


@pytest.fixture
def no_python(monkeypatch):
    def refuse(node, arrays):
        raise AssertionError(f"native code calls out for {node.prim}")

    monkeypatch.setattr(executable, "results_on_numpy", refuse)


def graph_of(f, dtype="float64", **values):
    params = {name: ga.param(name, value) for name, value in values.items()}
    return ga.Graph(loss=ga.sum(ga.sin(f(**params))), dtype=dtype)


def assert_as_numpy(graph, backend, tolerance=1e-9):
    (a, expected), (b, found) = (
        ga.Model(graph, backend=each).value_and_grad() for each in ("numpy", backend)
    )
    assert b == pytest.approx(a, tolerance, tolerance)
    for path, slope in expected.items():
        np.testing.assert_allclose(found[path], slope, 0, tolerance * max(abs(slope).max(), 1))


def test_every_built_in_primitive_has_a_kernel():
    declined = [p for p in PRIMITIVES.values() if KERNELS.meets(p) and not KERNELS.has_rule(p)]
    assert {p.family for p in declined} == {Family.OPAQUE, Family.COMPOSITE}


def _definite(a):
    return a @ ga.moveaxis(a, -1, -2) + ga.eye(a.shape[-1])


MATRIX_OPS = {
    "solve": lambda a, b: ga.solve(a + 3 * ga.eye(a.shape[-1])[::-1], b),
    "lower": lambda a, b: ga.solve_triangular(_definite(a), b, lower=True),
    "upper": lambda a, b: ga.solve_triangular(_definite(a), b),
    "cholesky": lambda a, b: ga.cholesky(_definite(a)) @ b,
    "det": lambda a, b: ga.det(a)[..., None, None] * b,
    "slogdet": lambda a, b: (ga.slogdet(a)[0] * ga.slogdet(a)[1])[..., None, None] * b,
    "eigh": lambda a, b: (ga.eigh(a)[1] ** 2 * ga.eigvalsh(a)[..., None, :]) @ b,
}


@pytest.mark.parametrize("backend", ["native"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1,), (2,), (3, 4), (5,), (2, 12)], ids=str)
@pytest.mark.parametrize("name", MATRIX_OPS)
def test_matrices(name, shape, dtype, backend, no_python):
    a, b = RNG.normal(size=(*shape, shape[-1])) / shape[-1] ** 0.5, RNG.normal(size=(*shape, 3))
    graph = graph_of(MATRIX_OPS[name], dtype, a=a, b=b)
    assert_as_numpy(graph, backend, 1e-9 if dtype == "float64" else 5e-3)


@pytest.mark.parametrize("size", [2, 7])
@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize(
    ("op", "message"), [(ga.inv, "singular matrix"), (ga.cholesky, "not positive definite")]
)
def test_a_bad_matrix_is_numpys_error(op, message, in_a_loop, size):
    a = ga.param("a", np.ones((size, size)) * (op is ga.inv) - np.eye(size) * (op is ga.cholesky))
    y = ga.scan(lambda x: op(x).named("bad"), a, times=3) if in_a_loop else op(a)
    model = ga.Model(ga.Graph([y.named("y")]), backend="native")
    with pytest.raises(ga.GraphadError, match=f"vertex 'y.*{message}"):
        model.run()


@pytest.mark.parametrize("size", [3, 6])
def test_a_singular_determinant_has_its_gradient(size):
    a = np.diag([0.0, *range(2, size + 1)])
    graph = ga.Graph(loss=ga.det(ga.param("a", a)))
    value, slopes = ga.Model(graph, backend="native").value_and_grad()
    assert value == 0 and slopes["a"][0, 0] == pytest.approx(np.prod(a.diagonal()[1:]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1,), (5,), (100,), (3, 37, 19)], ids=str)
def test_along_an_axis(shape, dtype, no_python):
    x = RNG.choice([-1.5, -0.0, 0.0, 0.75, 1.25, np.inf, -np.inf, np.nan], shape).astype(dtype)
    y = RNG.uniform(0.5, 1.5, shape).astype(dtype)
    a, b = ga.input("x", shape), ga.input("y", shape)
    for axis in range(len(shape)):
        keys = (a, a > 0, ga.cast(b * 9, "int") - 9)
        looped = ga.scan(lambda c: ga.argsort(a + 0.0 * c, axis), ga.zeros(shape, "int"), times=1)  # noqa: B023
        outputs = [*(ga.argsort(k, axis) for k in keys), ga.cumsum(b, axis), ga.cumprod(b, axis)]
        graph = ga.Graph([*outputs, looped], dtype=dtype)
        found = ga.Model(graph, backend="native").run({"x": x, "y": y}).values()
        orders = [np.argsort(k, axis, "stable") for k in (x, x > 0, (y * 9).astype(int))]
        sums = [f(y, axis, "float64") for f in (np.cumsum, np.cumprod)]
        for each, expected in zip(found, [*orders, *sums, orders[0][None]], strict=True):
            np.testing.assert_allclose(each, expected, 1e-6)


@pytest.mark.parametrize("n", [0, 1, 2, 5, 30])
def test_polygamma(n, no_python):
    x = np.r_[np.geomspace(1e-6, 1e12, 200), RNG.uniform(-30, 0, 200), 0, -1, -7, np.inf, np.nan]
    model = ga.Model(ga.Graph([ga.polygamma(n, ga.input("x", x.shape))]), backend="native")
    (found,) = model.run({"x": x}).values()
    np.testing.assert_allclose(found, scipy.special.polygamma(n, x), 2e-12, 1e-270 if n else 1e-14)


def test_erfinv(no_python):
    x = np.r_[np.linspace(-1.1, 1.1, 221), 1 - np.geomspace(1e-16, 1, 200), 1e-300, 1, -1, np.nan]
    model = ga.Model(ga.Graph([ga.erfinv(ga.input("x", x.shape))]), backend="native")
    np.testing.assert_allclose(model.run({"x": x})["output"], scipy.special.erfinv(x), 2e-15)


def _counting(step, start, times):
    return ga.scan(lambda c: (c[0] + 1, step(*c)), (0, start), times=times)[1][-1]


def _kalman(a, h, y):
    def step(state, seen):
        x, p = a @ state[0], a @ state[1] @ ga.transpose(a) + ga.eye(4)
        s = h @ p @ ga.transpose(h) + ga.eye(2)
        gain = ga.transpose(ga.solve(s, h @ p))
        return x + gain @ (seen - h @ x), p - gain @ h @ p, state[2] + ga.cholesky(s)[1, 1]

    return ga.scan(step, (ga.zeros([4]), ga.eye(4), 0.0), over=y)[2][-1] * y[0, 0]


LOOPS = {
    "reads w[t]": (lambda w: _counting(lambda t, h: ga.tanh(h + w[t]), 0.0, 90), {"w": [100]}),
    "reads twice": (
        lambda w: _counting(lambda t, h: h * w[t, 1] - w[t + 1, 0] * w[3, 2], 1.0, 60),
        {"w": [70, 3]},
    ),
    "reads a column": (
        lambda w: _counting(lambda t, h: ga.sin(h * w[:, t]), w[:, 0], 50),
        {"w": [3, 50]},
    ),
    "reads a long row": (
        lambda w: _counting(lambda t, h: ga.sin(h * w[t]), w[0], 6),
        {"w": [6, 90]},
    ),
    "writes x[t]": (
        lambda w: _counting(lambda t, x: ga.scatter_add(x, t + 1, ga.sin(x[t])), w, 99),
        {"w": [100]},
    ),
    "reads what it has just replaced": (
        lambda w: _counting(lambda t, x: ga.scatter_add(ga.scatter_add(x, t, 0.5), 7, x[t]), w, 9),
        {"w": [100]},
    ),
    "flips its carry": (
        lambda w: _counting(lambda t, x: ga.scatter_add(x, t, x[t + 1])[::-1], w, 9),
        {"w": [100]},
    ),
    "stacks what it writes": (
        lambda w: ga.scan(lambda x, i: ga.scatter_add(x, i, x[i - 1]), w, over=ga.arange(9)),
        {"w": [100]},
    ),
    "a small table": (
        lambda w: _counting(lambda t, h: ga.sort(h * w)[t % 5] + w, w, 9),
        {"w": [5]},
    ),
    "a branch": (
        lambda w: ga.scan(lambda h, x: ga.cond(x > 0, ga.sin, lambda y: y * x, h), w[:2], over=w),
        {"w": [30]},
    ),
    "nested": (
        lambda w: ga.scan(lambda h: ga.scan(lambda g, x: ga.sin(g + x), h, over=w)[-1], 0.0, 9),
        {"w": [7]},
    ),
    "a filter": (_kalman, {"a": [4, 4], "h": [2, 4], "y": [20, 2]}),
    "few elements of many": (lambda w: w[3] * w[5:9] - ga.exp(w)[7] * ga.sum(w), {"w": [100]}),
}


@pytest.mark.parametrize("backend", ["native"])
@pytest.mark.parametrize("name", LOOPS)
def test_loops(name, backend, no_python):
    f, shapes = LOOPS[name]
    values = {key: RNG.normal(0, 0.5, shape) for key, shape in shapes.items()}
    assert_as_numpy(graph_of(f, **values), backend)
    assert_as_numpy(graph_of(f, "float32", **values), backend, 2e-3)


@pytest.mark.parametrize(
    "name", ["reads w[t]", "reads twice", "reads a column", "writes x[t]", "a branch", "a filter"]
)
def test_a_small_loop_and_its_gradient_are_single_functions(name):
    f, shapes = LOOPS[name]
    graph = graph_of(f, **{key: np.ones(shape) for key, shape in shapes.items()})
    assert not any(isinstance(step, Repeat) for step in steps_of(graph))


def test_a_loop_adds_to_a_large_gradient_in_place():
    f, _ = LOOPS["reads a long row"]
    loops = [s for s in steps_of(graph_of(f, w=np.ones((1000, 90)))) if isinstance(s, Repeat)]
    written = [(step, ref) for loop in loops for step in loop.body for ref in step.targets()]
    assert [step.node.prim.name for step, ref in written if ref.footprint > 90] == ["add_to_rows"]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_an_index_out_of_range_in_a_loop_is_named(backend):
    graph = graph_of(lambda w: _counting(lambda t, h: h + w[t], 0.0, 101), w=np.ones(100))
    with pytest.raises(ga.GraphadError, match="index 100, which is out of range"):
        ga.Model(graph, backend=backend).value_and_grad()


def test_the_profile_names_the_vertices_inside_a_loop():
    model = ga.loads("""
    params: {k: 0.5}
    blocks:
      step(y):
        slope: tanh(k * y)
        return: y - slope / 9
    vertices:
      path: scan(step, 1.0, times=500)
      loss: sum(path)
    loss: loss
    """)
    timed = {(cost.vertex, cost.pass_) for cost in ga.profile(model).costs if cost.seconds}
    assert timed >= {("path.slope", "forward"), ("path.slope", "backward")}


@pytest.mark.parametrize(("dtype", "power"), [("float32", 22), ("float32", 25), ("float64", 200)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_determinant_whose_pivots_leave_the_range(dtype, power, sign):
    a = ga.param("a", np.diag(10.0 ** (sign * power * np.array([-1, -1, 1, 1]))))
    model = ga.Model(ga.Graph([ga.det(a).named("y")], dtype=dtype), backend="native")
    assert model.run()["y"] == pytest.approx(1, rel=1e-4)


RANK_TWO = np.arange(1.0, 10).reshape(3, 3)


@pytest.mark.skipif(np.linalg.det(RANK_TWO) != 0, reason="LAPACK decides, and here it rounds too")
def test_a_matrix_that_only_rounding_keeps_regular_is_singular():
    a = ga.param("a", RANK_TWO)
    with pytest.raises(ga.GraphadError, match="singular"):
        ga.Model(ga.Graph([ga.inv(a).named("y")]), backend="native").run()


def _rotated(points, axes):
    unit = axes / ga.sqrt(ga.sum(axes**2, axis=1, keepdims=True))
    turned = ga.cross(unit, points) * ga.cos(points[:, :1]) + unit
    return ga.concatenate([turned[:, 1:] - ga.mean(turned, axis=0)[:2], turned[:, :1]], axis=1)


ROW_PROGRAMS = {
    "rotation": (_rotated, [3], [3]),
    "matrices": (
        lambda a, b: ga.max(a @ ga.swapaxes(b, 1, 2), axis=2) + a[:, 0, ::-1],
        [3, 3],
        [3, 3],
    ),
    "table": (lambda a, b: ga.sum(b[:7][np.arange(a.shape[0]) % 7] * a, axis=1), [2], [2]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ROW_PROGRAMS)
def test_short_rows_become_one_loop(name, dtype):
    f, *shapes = ROW_PROGRAMS[name]
    a, b = (RNG.normal(size=(2051, *shape)) for shape in shapes)
    graph = graph_of(lambda a, b: f(a, b), dtype, a=a, b=b)
    assert any(step.node and step.node.prim.name == "scan" for step in steps_of(graph))
    assert_as_numpy(graph, "native", 1e-9 if dtype == "float64" else 2e-4)


def test_a_failure_in_one_of_many_independent_loops_is_reported():
    def halvings(x):
        return ga.while_loop(lambda y: y > 1, lambda y: y / 2, x, max_steps=50)

    x = ga.input("x", ["n"])
    model = ga.Model(ga.Graph([ga.vmap(halvings, x).named("y")]), backend="native")
    starts = RNG.uniform(1, 1e6, 5000)
    np.testing.assert_allclose(
        model.run({"x": starts})["y"], starts / 2 ** np.ceil(np.log2(starts))
    )
    starts[4000] = 1e300
    with pytest.raises(ga.GraphadError, match="max_steps"):
        model.run({"x": starts})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "width"), [(3, 1), (5, 3), (400, 2), (3, 45), (900, 17)])
def test_many_values_scatter_into_any_table(rows, width, dtype):
    places = RNG.integers(0, rows, 6000)
    scales = RNG.normal(size=(6000, width))
    graph = graph_of(lambda w: w[places] * scales, dtype, w=RNG.normal(size=(rows, width)))
    assert_as_numpy(graph, "native", 1e-9 if dtype == "float64" else 1e-4)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_keep_their_digits_near_their_zeros(name):
    turns = np.concatenate([np.arange(-50, 50), RNG.integers(0, 10**6, 500)]) * (np.pi / 2)
    x = np.concatenate(
        [turns, RNG.normal(size=500) * 10.0 ** RNG.integers(-300, 300, 500), RNG.normal(0, 9, 500)]
    )
    graph = ga.Graph([getattr(ga, name)(ga.input("x", ["n"])).named("y")])
    found = ga.Model(graph, backend="native").run({"x": x})["y"]
    np.testing.assert_allclose(found, getattr(np, name)(x), 5e-16)


@pytest.mark.parametrize("shape", [(40, 37), (30, 31, 29), (500,)], ids=str)
@pytest.mark.parametrize("backend", ["native"])
def test_the_gradient_of_a_stencil(shape, backend):
    random, edged = np.random.default_rng(0), ga.input("u", shape)
    corners = random.integers(0, 3, (6, len(shape))).tolist()
    parts = [edged[tuple(map(slice, at, np.add(at, shape) - 2))] for at in corners]
    loss = ga.sum(ga.sin(parts[0] + parts[1] - parts[2] + parts[3] + 2 * parts[4] + parts[5]))
    data, graph = {"u": random.normal(size=shape)}, ga.Graph(loss=loss)
    found, expected = (
        ga.Model(graph, backend=name).value_and_grad(data, "u")[1]["u"]
        for name in (backend, "numpy")
    )
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("backend", ["native"])
def test_carries_that_one_condition_keeps_or_replaces(backend):
    def step(state, x):
        is_better = ga.sum(x) > state[0]
        return ga.where(is_better, ga.sum(x), state[0]), ga.where(is_better, x, state[1])

    x = np.random.default_rng(0).normal(size=(50, 3))
    best = ga.scan(step, (-np.inf, np.zeros(3)), over=ga.input("x", x.shape))[1][-1]
    model = ga.Model(ga.Graph(loss=ga.sum(best**2)), backend=backend)
    is_best = np.arange(50)[:, None] == x.sum(1).argmax()
    np.testing.assert_allclose(model.value_and_grad({"x": x}, "x")[1]["x"], 2 * x * is_best)
