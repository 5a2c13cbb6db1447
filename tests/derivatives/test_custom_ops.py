import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import graphad as ga
from graphad.graph.vertex import CUSTOM_OPS
from tests.derivatives.expressions import backends, check_to_second_order, model_of


@pytest.fixture(autouse=True)
def _forget_ops():
    yield
    CUSTOM_OPS.clear()


def scaled_sine(*modes, factor=1):
    @ga.op
    def wave(x, w, phase=0.0):
        return ga.sin(w * x + phase)

    if "forward" in modes:

        @wave.forward
        def _(tangents, y, x, w, phase):
            return ga.cos(w * x + phase) * (tangents[0] * w + tangents[1] * x) * factor

    if "reverse" in modes:

        @wave.reverse
        def _(dy, y, x, w, phase):
            inner = dy * ga.cos(w * x + phase)
            return inner * w, ga.sum(inner * x)

    return wave


def bessel(*modes):
    @ga.external
    def j0(x):
        return scipy.special.j0(x)

    for mode in modes:
        getattr(j0, mode)(lambda d, y, x: -d * scipy.special.j1(x))
    return j0


@backends
@pytest.mark.parametrize("modes", [(), ("forward",), ("reverse",), ("forward", "reverse")])
@pytest.mark.parametrize("use", ["wave(x, w, phase=0.3)", "scan(step, x, times=2)"])
def test_any_rule_made_of_ops_serves_both_modes_twice(modes, use, backend):
    scaled_sine(*modes)
    model = model_of(use, backend, "step(h): wave(h, w)", x=[0.5, 1.5], w=0.7)
    check_to_second_order(model)
    assert ga.loads(model.graph.to_yaml()).graph == model.graph
    assert pickle.loads(pickle.dumps(model)).value_and_grad()[0] == model.value_and_grad()[0]


def test_without_a_rule_an_op_is_a_block_that_may_own_parameters():
    @ga.op
    def gated(x, units):
        return ga.dense(x, units) * ga.sigmoid(ga.dense(x, units, name="gate"))

    model = model_of("gated(x, 3)", "numpy", x=[1, 2])
    assert set(model.params) == {"x", "f.weight", "f.bias", "f.gate.weight", "f.gate.bias"}
    assert "gated" not in model.graph.to_yaml()


@backends
def test_a_rule_is_obeyed_even_if_it_is_not_the_derivative_or_not_linear(backend):
    @ga.op
    def rounded(x):
        return ga.round(x)

    rounded.reverse(lambda dy, y, x: ga.clip(dy, -1, 1))
    model = model_of("rounded(x) * [0.5, 7]", backend, x=[0.2, 1.7])
    value, gradients = model.value_and_grad()
    assert (value, gradients["x"].tolist()) == (14, [0.5, 1])
    with pytest.raises(ga.GraphadError, match=r"rounded .* 'x', for which it has no forward rule"):
        model.jvp(None, {"x": [1, 1]})


@backends
def test_a_rule_may_differentiate_a_subgraph(backend):
    def residual(z, a):
        return z**3 + z - a

    @ga.op
    def cubic_root(a):
        def newton(z):
            return z - residual(z, a) / (3 * z**2 + 1)

        return ga.stop_gradient(ga.scan(newton, a, times=30)[-1])

    @cubic_root.reverse
    def _(dz, z, a):
        z, a = ga.identity(z), ga.identity(a)
        error = residual(z, ga.stop_gradient(a))
        return -ga.vjp(residual(ga.stop_gradient(z), a), a, dz / ga.grad(ga.sum(error), z))

    model = model_of("cubic_root(a)", backend, a=[2, 10])
    np.testing.assert_allclose(model.value_and_grad()[1]["a"], [1 / 4, 1 / 13])
    np.testing.assert_allclose(np.diag(model.hessian()["a"]["a"]), [-6 / 4**3, -12 / 13**3])


@backends
def test_a_rule_neither_spreads_what_is_discarded_nor_guesses_zero_times_infinity(backend):
    @ga.op
    def root(x):
        return ga.sqrt(x)

    root.reverse(lambda dy, y, x: ga.vjp(ga.sqrt(x), x, dy))
    ga.external(np.log).reverse(lambda dy, y, x: dy / x)
    model = model_of("where(x > 0, root(x) + log(x), x)", backend, x=[0, 4])
    assert model.value_and_grad()[1]["x"].tolist() == [1, 0.5]
    with pytest.warns(ga.GraphadWarning, match="root has an infinite slope"):
        model_of("root(x) ** 2", backend, x=0).value_and_grad()


@pytest.mark.parametrize("place", ["body", "layer", "rule"])
def test_a_rule_cannot_hide_a_parameter(place):
    x, hidden = ga.param("x", [1.0, 2.0]), ga.param("hidden", 2.0)

    @ga.op
    def scaled(x):
        return {"body": lambda: hidden * x, "layer": lambda: ga.dense(x, 2)}.get(place, x.__neg__)()

    scaled.reverse(lambda dy, y, x: hidden * dy)
    with pytest.raises(ga.GraphadError, match=r"uses the parameter '\w+' inside scaled"):
        ga.Model(ga.Graph(loss=ga.sum(scaled(x)))).value_and_grad()


@backends
def test_a_missing_rule_is_an_error_only_when_it_is_needed(backend):
    @ga.external
    def jv(order, x):
        return scipy.special.jv(order, x)

    jv.reverse("x")(lambda dy, y, order, x: dy * scipy.special.jvp(order, x))
    model = model_of("jv(n, x)", backend, n=1, x=[0.5, 2])
    expected = scipy.special.jvp(1, [0.5, 2])
    np.testing.assert_allclose(model.value_and_grad(wrt="x")[1]["x"], expected)
    np.testing.assert_allclose(model.jacobian(wrt="x", of="f")["x"], np.diag(expected))
    for call, message in (
        (model.value_and_grad, "vertex 'f' needs the derivative of jv .* argument 'order'"),
        (lambda: model.jvp(None, {"x": [1, 1]}), "'x', for which it has no forward rule"),
        (lambda: model.hessian(wrt="x"), "second derivative of jv"),
    ):
        with pytest.raises(ga.GraphadError, match=message):
            call()


@backends
@pytest.mark.parametrize("modes", [("forward",), ("reverse",), ("forward", "reverse")])
def test_an_external_function_passes_gradcheck_with_either_rule(modes, backend):
    bessel(*modes)
    model = model_of("scan(j0, 2 * x, times=2)", backend, x=[0.5, 1.5])
    result = ga.gradcheck(model)
    assert result.ok
    assert not result.entries[0].skipped


@backends
def test_an_external_function_with_a_shape_of_its_own(backend):
    @ga.external(shape=lambda signal, taps: [signal[0] + taps[0] - 1])
    def convolve(signal, taps):
        result = np.convolve(signal, taps)
        signal[:] = np.nan  # its arrays are its own
        return result

    @convolve.reverse
    def _(dy, y, signal, taps):
        return np.correlate(dy, taps), np.correlate(dy, signal)

    assert ga.gradcheck(model_of("convolve(x, k) ** 2", backend, x=[1, 2, 3], k=[4, 5])).ok


def test_gradcheck_finds_a_wrong_rule_in_one_mode_only():
    scaled_sine("forward", "reverse", factor=1.01)
    result = ga.gradcheck(model_of("a: 2 * x; b: wave(a, w); f: b ** 2", "numpy", x=[1, 2], w=0.7))
    assert (result.ok, result.vertex) == (False, "b")


@pytest.mark.parametrize("define", [ga.op, ga.external])
def test_a_rule_that_gives_the_wrong_shape(define):
    @define
    def twice(x):
        return 2 * x

    twice.reverse(lambda dy, y, x: dy[:1])
    with pytest.raises(ga.GraphadError, match=r"rule of twice returned the shape \(1,\) in place"):
        model_of("twice(x)", "native", x=[1, 2]).value_and_grad()


PLUGIN = """
import graphad as ga

@ga.op
def thrice(x):
    return x

@thrice.reverse
def _(dy, y, x):
    return 3 * dy
"""


@pytest.mark.parametrize("way", ["option", "entry point", "none"])
def test_specs_get_ops_from_plugins(way, tmp_path):
    (tmp_path / "my_ops.py").write_text(PLUGIN)
    (tmp_path / "m.yaml").write_text("params: {w: 1}\nvertices: {y: thrice(w)}\nloss: y")
    if way == "entry point":
        (info := tmp_path / "my_ops-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: my_ops\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[graphad.plugins]\nmine = my_ops\n")
    command = [sys.executable, "-m", "graphad", "grad", "m.yaml", "--json"]
    command += ["--plugin", "my_ops.py"] * (way == "option")
    paths = {"PYTHONPATH": str(Path(ga.__file__).parent.parent)}
    done = subprocess.run(command, cwd=tmp_path, env=paths, capture_output=True, text=True)
    if way == "none":
        assert done.returncode == 2
        assert "--plugin" in done.stderr
    else:
        assert '"max": 3.0' in done.stdout, done.stderr


def model_on(function, **values):
    params = [ga.param(name, value) for name, value in values.items()]
    return ga.Model(ga.Graph(loss=ga.sum(function(*params)), dtype="float64"), backend="numpy")


def test_a_missing_rule_is_missing_at_higher_orders_too():
    @ga.external
    def unruled(x):
        return np.exp(x)

    @ga.op
    def half_ruled(a, b):
        return a * b * b

    half_ruled.reverse("a")(lambda dy, y, a, b: dy * b * b)
    model = model_on(half_ruled, a=2.0, b=3.0)
    assert model.hvp(None, {"b": 1}, wrt="a")["a"] == 6
    questions = [
        model.hessian,
        lambda: model.hvp(None, {"b": 1}, wrt="b"),
        model_on(unruled, x=1.0).hessian,
        model_on(lambda x: ga.jvp(unruled(x), x, 1.0), x=1.0).jacobian,
        model_on(lambda x: ga.grad(ga.grad(unruled(x), x), x), x=1.0).jacobian,
    ]
    for question in questions:
        with pytest.raises(ga.GraphadError, match=r"has no \w+ rule"):
            question()


def test_mistakes_in_rules_are_reported():
    @ga.op
    def grown(x, rate=1.0):
        return ga.exp(rate * x)

    with pytest.raises(ga.GraphadError, match=r"must take \(dy, y, x, rate\)"):
        grown.reverse(lambda dy, x: dy)
    grown.reverse(lambda dy, y, x, rate: ga.vjp(grown(x), x, dy))
    with pytest.raises(ga.GraphadError, match="never ends"):
        model_on(grown, x=1.0).value_and_grad()
    grown.reverse(lambda dy, y, x, rate: ga.vjp(y, x, dy))
    with pytest.warns(ga.GraphadWarning, match="not computed from"):
        model_on(grown, x=1.0).value_and_grad()
    grown.reverse(lambda dy, y, x, rate: rate * y)  # forgets dy
    assert not ga.gradcheck(model_on(grown, x=1.0))


@pytest.mark.parametrize("suffix", [".safetensors", ".yaml"])
def test_a_saved_model_keeps_custom_and_built_in_ops_apart(suffix, tmp_path):
    spec = "params: {w: 1}\nvertices: {y: gelu(w)}"
    built_in = ga.loads(spec)
    built_in.save(tmp_path / "before.safetensors")

    @ga.op
    def gelu(x):
        return 3 * x

    gelu.reverse(lambda dy, y, x: 3 * dy)
    built_in.save(tmp_path / f"built_in{suffix}")
    ga.loads(spec).save(tmp_path / f"custom{suffix}")
    assert ga.load(tmp_path / f"custom{suffix}").run()["y"] == 3
    for file in ("before.safetensors", f"built_in{suffix}"):
        assert ga.load(tmp_path / file).run()["y"] == pytest.approx(scipy.special.ndtr(1))
    with pytest.raises(ga.GraphadError, match="both the built-in and the custom op 'gelu'"):
        ga.Graph([gelu(ga.gelu(ga.input("x", [])))]).to_yaml()
    CUSTOM_OPS.clear()
    with pytest.raises(ga.GraphadError, match="needs the custom op 'gelu'"):
        ga.load(tmp_path / f"custom{suffix}")


def test_a_first_rule_that_comes_too_late_says_so():
    @ga.op
    def fivefold(x):
        return 5 * x

    fivefold(ga.input("x", [1]))
    with pytest.warns(ga.GraphadWarning, match="used before it had a rule"):
        fivefold.reverse(lambda dy, y, x: dy)
