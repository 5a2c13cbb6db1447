"""What `odeint` and `root` promise, against closed forms."""

import numpy as np
import pytest
from scipy import linalg, special

import graphad as ga
from graphad.ops.solvers.tableaux import TABLEAUX

backends = pytest.mark.parametrize("backend", ["numpy", "native"])
methods = pytest.mark.parametrize("method", ["nonstiff", "stiff"])


def load(text, backend="native", **options):
    return ga.loads(f"dtype: float64\n{text}", backend=backend, **options)


def one(expression, blocks="", params="{k: 1.0}", backend="native"):
    """A model whose vertex `y` is the expression, and whose loss is its sum."""
    lines = "".join(f"  {line}\n" for line in blocks.split("; ") if line)
    vertices = f"vertices:\n  y: {expression}\n  total: sum(y)\noutputs: [y]\nloss: total"
    return load(f"params: {params}\nblocks:\n{lines}{vertices}", backend)


def test_the_stiff_method_has_its_published_times():
    published = [0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664]
    np.testing.assert_allclose(TABLEAUX["stiff"].c, [*published, 1, 1, 1], 0, 1e-13)


DRIVEN = """
params: {a: [[-0.3, 2.0], [-1.5, -0.1]], y0: [1.0, -0.5], times: [0.2, 0.2, 1.0, 2.5, 4.0, 4.0]}
vars: {how: auto}
blocks:
  f(y, t): a @ y + stack([t, 0])
vertices:
  y: odeint(f, y0, times, rtol=1e-8, atol=1e-11, method=how)
  shift: solve(a, [1, 0])
  offset: solve(a, shift)
  spans: (times - times[0])[:, none, none]
  exact: expm(spans * a) @ (y0 + times[0] * shift + offset) - times[:, none] * shift - offset
  solved: sum(sin(y + arange(2)))
  known: sum(sin(exact + arange(2)))
"""


@methods
@pytest.mark.parametrize("sign", [1, -1], ids=["forwards", "backwards"])
def test_derivatives_by_parameters_start_and_times(method, sign):
    model = load(DRIVEN, vars={"how": method})
    model.params["times"] = sign * model.params["times"]
    found = model.run(outputs=["y", "exact"])
    np.testing.assert_allclose(found["y"], found["exact"], 0, 1e-6)
    ours, theirs = (model.value_and_grad(of=name)[1] for name in ("solved", "known"))
    for path, gradient in theirs.items():
        np.testing.assert_allclose(
            ours[path], gradient, 0, 1e-6 * abs(gradient).max(), err_msg=path
        )


@methods
def test_higher_derivatives_in_both_modes(method):
    spec = f"""
params: {{k: 0.7}}
blocks:
  f(y, t): -k * y ** 2
vertices:
  y: odeint(f, 1, [0, 2], rtol=1e-9, method={method})[1]
  first: jvp(y, k, 1)
  second: grad(first, k)
outputs: [first, second]
"""
    expected = {"first": -2 / 2.4**2, "second": 8 / 2.4**3}
    assert load(spec).run() == pytest.approx(expected, 1e-6)


@pytest.mark.slow
def test_a_third_derivative():
    third = "grad(grad(grad(odeint(f, 1, [0, 2], 1e-9, method=nonstiff)[1], k), k), k)"
    found = one(third, "f(y, t): -k * y ** 2", "{k: 0.7}").run()["y"]
    assert found == pytest.approx(-48 / 2.4**4, 1e-5)


@pytest.mark.parametrize("method", ["auto", "stiff"])
def test_derivatives_at_an_equilibrium(method):
    """The state stays at 0, so by itself it would allow any step."""
    model = one(
        f"odeint(f, y0, [0, 10], method={method})[1, 0]",
        "f(y, t): stack([9 * y[1], k * cos(t) - sin(y[0]) - 0.2 * y[1]])",
        "{k: 0.0, y0: [0.0, 0.0]}",
    )
    system = [[0, 9, 0, 0], [-1, -0.2, 1, 0], [0, 0, 0, -1], [0, 0, 1, 0]]
    gradients = model.value_and_grad()[1]
    found = [*gradients["y0"], gradients["k"]]
    np.testing.assert_allclose(found, linalg.expm(10 * np.array(system))[0, :3], 0, 3e-5)


DOSES = """
inputs: {times: [3, n]}
params:
  rate: [0.3, 2000.0, 1.1]
  at: [[3.0, 0.0, 1.5], [1.0, 2.0, 9.0], [0.5, 0.5, 4.0]]
  amounts: [1.0, 2.0, 4.0]
blocks:
  clear(y, t, k): -k * (y - 1)
  give(y, i): y + amounts[i]
  subject(k, when, times): odeint(clear, 1, times, 1e-9, 1e-12, jumps=when, jump=give, k=k)
vertices:
  y: vmap(subject, rate, at, times)
  since: times[:, :, none] - at[:, none]
  left: exp(-rate[:, none, none] * where(since >= 0, since, 0))
  exact: 1 + sum(where(since >= 0, amounts * left, 0), axis=2)
  solved: sum(y[:, 1:] ** 2)
  known: sum(exact[:, 1:] ** 2)
"""


def test_doses_in_subjects_that_take_their_own_steps():
    """They are unsorted, at the start, at a time of output, twice at once and after the end."""
    model = load(DOSES)
    data = {"times": [[0, 1, 3, 5], [0, 1.001, 2.002, 3], [0, 0.2, 0.7, 4]]}
    found = model.run(data, ["y", "exact"])
    np.testing.assert_allclose(found["y"], found["exact"], 1e-7)
    ours, theirs = (model.value_and_grad(data, of=name)[1] for name in ("solved", "known"))
    for path, gradient in theirs.items():
        np.testing.assert_allclose(ours[path], gradient, 1e-6, 1e-7, err_msg=path)


@methods
def test_an_event_that_depends_on_parameters_and_time(method):
    """A tank fills at the rate k, and is emptied on reaching `level - t / 4`."""
    model = one(
        f"odeint(fill, 0, [0, 1.2], method={method}, event=room, reset=empty)[1]",
        "fill(y, t): k; room(y, t): level - t / 4 - y; empty(y, t): 0 * y",
        "{k: 1.0, level: 1.0}",
    )
    value, gradients = model.value_and_grad()  # of k * (1.2 - level / (k + 1 / 4))
    assert (value, gradients) == (pytest.approx(0.4), pytest.approx({"k": 1.04, "level": -0.8}))


@backends
def test_a_tuple_of_matrices_and_complex_numbers(backend):
    def slope(state, t, rate):
        wave, matrix = state
        return 1j * rate * wave, -matrix @ matrix

    wave, matrix = ga.odeint(slope, (1.0, np.eye(2)), [0, 1, 3], rate=2.0)
    found = ga.Model(
        ga.Graph([wave.named("w"), matrix.named("m")], dtype="float32"), backend=backend
    ).run()
    assert (found["w"].dtype, found["m"].dtype) == ("complex64", "float32")
    np.testing.assert_allclose(found["w"], np.exp([0, 2j, 6j]), 0, 1e-5)
    np.testing.assert_allclose(found["m"], np.multiply.outer([1, 1 / 2, 1 / 4], np.eye(2)), 0, 1e-5)


@backends
@pytest.mark.parametrize(
    ("expression", "blocks", "words"),
    [
        ("odeint(f, 1, [0, 2])", "f(y, t): k * y ** 2", r"beyond t = (1|0\.9999).*without bound"),
        ("odeint(f, 1, [0, 2])", "f(y, t): sqrt(k - t)", r"t = 1, where y = 1\.6666.*not finite"),
        ("odeint(f, 1, [0, 99], max_steps=20)", "f(y, t): k * cos(9 * t)", "taken 20 steps"),
        ("odeint(f, 1, k * [0, 2, 1, 3])", "f(y, t): y", "only rise or only fall, but comes to 1"),
        ("odeint(f, 1, [1, 2], jumps=k * [0], jump=f)", "f(y, t): y", "a jump at 0"),
        (
            "odeint(f, [1, 0], [0, 9], event=low, reset=up)",
            "f(y, t): stack([y[1], -2 * k]); low(y, t): y[0]; up(y, t): y * [1, -0.1]",
            r"beyond t = 1\.22222.*ever faster",
        ),
        ("odeint(f, 1, [0, 2], event=e, reset=f)", "f(y, t): -k; e(y, t): 1 + sqrt(y)", "is NaN"),
        ("root(f, 1)", "f(z): z ** 2 + k", "finds no root"),
        ("root(f, -k)", "f(z): log(z)", "at z = -1, the function is nan"),
    ],
)
def test_a_failure_names_the_place_and_the_cause(expression, blocks, words, backend):
    with pytest.raises(ga.GraphadError, match=f"(?s)<spec>:\\d+.*vertex 'y'.*{words}"):
        one(expression, blocks, backend=backend).run()


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("odeint(f, [1, 2], [0, 1])", r"state of shape \(2,\), but its f gives \(\)"),
        ("odeint(f, 1, [0, 1], event=f)", "needs both 'event' and 'reset'"),
        ("odeint(f, 1, [[0, 1]])", "one list of real numbers"),
        ("odeint(f, 1, none)", "vertex 'y'"),
        ("odeint(f, 1, [0, 1], rtol=-1)", "0 or more, for 'rtol'"),
        ("odeint(f, 1, [0, 1], method='rk4')", "nonstiff"),
    ],
)
def test_bad_arguments(expression, words):
    with pytest.raises(ga.GraphadError, match=words):
        one(expression, "f(y, t): k * t")


def test_a_fit_steps_back_from_where_the_solution_blows_up():
    spec = """
inputs: {t: [n], seen: [n]}
params: {k: 0.1}
blocks:
  f(y, t): k * y ** 2
vertices:
  error: mse(odeint(f, 1, t, 1e-8), seen)
loss: error
"""
    t = np.linspace(0, 1, 9)
    seen = 1 / (1 - 0.97 * t) + np.random.default_rng(0).normal(0, 0.01, 9)
    fit = ga.fit(load(spec), {"t": t, "seen": seen})
    assert fit.converged
    assert fit.params["k"] == pytest.approx(0.97, abs=1e-4)


@backends
def test_keplers_equation_to_second_order(backend):
    spec = """
params: {e: 0.95}
blocks:
  kepler(z, m): z - e * sin(z) - m
vertices:
  z: root(kepler, zeros(3), m=[0.01, 1, 3])
  first: jvp(z, e, 1)
  second: grad(sum(first), e)
outputs: [z, first, second]
"""
    found = load(spec, backend).run()
    z, slope = found["z"], 1 - 0.95 * np.cos(found["z"])
    np.testing.assert_allclose(z - 0.95 * np.sin(z), [0.01, 1, 3], 1e-13)
    np.testing.assert_allclose(found["first"], first := np.sin(z) / slope, 1e-12)
    second = (2 * np.cos(z) * first - 0.95 * np.sin(z) * first**2) / slope
    assert found["second"] == pytest.approx(second.sum(), 1e-11)


@pytest.mark.parametrize(
    ("expression", "blocks", "expected"),
    [
        ("root(f, 30)", "f(z): arctan(z - k)", 1),  # where Newton's own steps grow
        ("root(f, 9)", "f(z): log(z / k)", 1),  # or leave the domain
        ("root(f, 0)", "f(z): z ** 2 - 4 * k", 2),  # or have no slope to follow
        ("root(f, 1)", "f(z): z * exp(z) - k", special.lambertw(1).real),
        ("root(f, 1)", "f(z): z ** 2 - 1e-30 * k", 1e-15),
        ("sum(root(f, (0, 1))[1])", "f(z): (1e9 * (z[0] - k), z[1] ** 3 - 8 * z[0])", 2),
        ("imag(root(f, 1 + 1j))", "f(z): z ** 2 + 9 * k", 3),
    ],
)
def test_hard_roots(expression, blocks, expected):
    assert one(expression, blocks).run()["y"] == pytest.approx(expected, 1e-13, 0)


@pytest.mark.parametrize("spec", [DRIVEN, DOSES], ids=["driven", "doses"])
def test_a_written_spec_is_the_same_model(spec):
    model = load(spec, "numpy")
    again = ga.loads(model.graph.to_yaml(), backend="numpy")
    data = {"times": [[0, 1], [0, 1e-3], [0, 1]]} if model.graph.inputs else {}
    np.testing.assert_equal(again.run(data, ["y"]), model.run(data, ["y"]))


@pytest.mark.parametrize("near", [1e-16, 1e-9, 1e-6])
def test_derivatives_beside_an_equilibrium(near):
    swing = "f(y, t): stack([y[1], -9 * y[0]])"
    model = one("odeint(f, y0, [0, 10])[1, 0]", swing, f"{{y0: [{near:.1e}, 0.0]}}")
    np.testing.assert_allclose(
        model.value_and_grad()[1]["y0"], [np.cos(30), np.sin(30) / 3], 0, 2e-5
    )


@pytest.mark.parametrize("params", ["{base: 300.0, k: 0.001}", "{base: 1.0e6, k: 0.0}"])
def test_a_small_force_on_a_large_baseline(params):
    model = one("odeint(f, base, [0, 50])[1]", "f(y, t): base - y + k * sin(5 * t)", params)
    slope = (np.sin(250) - 5 * np.cos(250)) / 26
    assert model.value_and_grad()[1]["k"] == pytest.approx(slope, abs=2e-5)


def test_an_event_that_barely_happens():
    blocks = "f(y, t): stack([y[1], -9.81]); e(y, t): 1 - y[0]; r(y, t): y * [1, -1]"
    model = one("odeint(f, stack([0, k]), [0, 10], event=e, reset=r)[1, 1]", blocks)
    for speed in np.linspace(4.4295, 4.5, 50):
        model.params["k"], left = speed, np.sqrt(speed**2 - 2 * 9.81)
        assert model.run()["y"] == pytest.approx(speed - 2 * left - 98.1, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "blocks", "expected"),
    [
        ("0, [0, 5000.2]", "f(y, t): 0 * k; e(y, t): sin(2 * pi * t); r(y, t): y + 1", 5000),
        ("1, [0, 3]", "f(y, t): -k; e(y, t): log(y / 0.01); r(y, t): 1", 0.97),
        (
            "[1, 1], [0, 3.5]",
            "f(y, t): k * [-1, -0.5]; e(y, t): min(y); r(y, t): where(y <= 0, 1, y)",
            [0.5, 0.25],
        ),
    ],
    ids=["many", "undefined beyond", "coinciding"],
)
def test_awkward_events(arguments, blocks, expected):
    found = one(f"odeint(f, {arguments}, event=e, reset=r)[1]", blocks).run()["y"]
    np.testing.assert_allclose(found, expected, 1e-9)


@pytest.mark.parametrize("slope", ["where(y < 1, k, 3)", "where(t < k, k, 3)"])
def test_a_switch_that_moves_has_a_value_but_no_derivative(slope):
    model = one("odeint(f, 0, [0, 2])[1]", f"f(y, t): {slope}")
    assert model.run()["y"] == pytest.approx(4, abs=1e-4)
    with pytest.raises(ga.GraphadError, match=r"t = (1|0\.9999).*slope jumps there"):
        model.value_and_grad()


@pytest.mark.parametrize(
    ("slope", "expected"),
    [("where(t < 1, k, 3)", 1), ("maximum(k, y)", np.e), ("k + 2 * sigmoid((y - 1) * 1e4)", 4)],
)
def test_what_only_looks_like_such_a_switch(slope, expected):
    gradient = one("odeint(f, 0, [0, 2], 1e-9)[1]", f"f(y, t): {slope}").value_and_grad()[1]["k"]
    assert gradient == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize("at", [0.0, 2.0])
def test_the_second_derivative_by_a_jump_at_either_end(at):
    dosed = "hessian(odeint(f, 1, [0, 2], 1e-9, jumps=stack([k]), jump=j)[1], k)"
    found = one(dosed, "f(y, t): -y; j(y, i): y + 1", f"{{k: {at}}}").run()["y"]
    assert found == pytest.approx(np.exp(at - 2), 1e-6)


@pytest.mark.parametrize("second", ["exp(z[1]) - 2 * k", "abs(z[1]) + k"])
def test_a_large_unknown_hides_no_failure_of_a_small_one(second):
    with pytest.raises(ga.GraphadError, match="finds no root"):
        one("root(f, [1e18, 200])", f"f(z): stack([z[0] - 1e18, {second}])").run()


def test_scipys_order_of_arguments_is_refused():
    with pytest.raises(ga.GraphadError, match="The state comes first"):
        one("odeint(f, 1, [0, 1])", "f(t, y): -k * y")
