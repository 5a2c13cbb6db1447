"""Broken models get the right vertex first, and healthy ones get nothing."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import graphad as ga
from graphad.cli import main
from graphad.debug.diagnosis import doctor
from graphad.debug.diagnosis.figures import figures_of

SPECS = Path(__file__).parents[2] / "specs"
RANDOM = np.random.default_rng(0)
DATA = {
    "x": RANDOM.normal(size=(64, 16)),
    "y": RANDOM.normal(size=(64, 16)),
    "label": RANDOM.integers(0, 16, 64),
}
HEAD = "inputs: {x: [batch, 16], y: [batch, 16], label: {shape: [batch], dtype: int}}\n"


def ten_layers(usual="tanh(dense(_, 16))", loss="mse(h10, y)", more="", **lines):
    """`h1` to `h10`, with `hN` on line N + 2."""
    body = "".join(
        f"  h{n}: {lines.get(f'h{n}', usual).replace('(_', f'(h{n - 1}' if n > 1 else '(x')}\n"
        for n in range(1, 11)
    )
    return ga.loads(f"{HEAD}vertices:\n{body}  error: {loss}\n{more}loss: error\n", backend="numpy")


def rescaled(model, factor):
    for path in model.graph.trainable:
        model.params[path] *= factor
    return model


GAIN = "params: {gain: {shape: [16], init: 1.0e-7}}\n"
BROKEN = {
    "the root of zero": ("non_finite backward h6", {"h6": "sqrt(_ - h5)"}),
    "the root of a relu": ("non_finite backward h6", {"h6": "sqrt(relu(dense(_, 16)))"}),
    "the root of nothing": ("non_finite backward h6", {"h6": "(0 * dense(_, 16)) ** 0.5"}),
    "a logarithm below zero": ("non_finite forward h4", {"h4": "log(dense(_, 16))"}),
    "an overflow": ("non_finite forward h3", {"h3": "exp(1000 * dense(_, 16))"}),
    "zero over zero": ("non_finite forward h8", {"h8": "relu(_) / relu(h7)"}),
    "after a mask": (
        "non_finite forward h7",
        {"h2": "softmax(where(h1 > 0, h1, -inf))", "h7": "log(dense(_, 16))"},
    ),
    "stop_gradient": ("no_gradient backward h5", {"h5": "stop_gradient(_)"}),
    "rounding": ("no_gradient backward h3", {"h3": "round(10 * dense(x, 16) + h2)"}),
    "a skipped layer": ("no_gradient backward h7", {"h8": "tanh(dense(h6, 16))"}),
    "a clip that always binds": ("no_gradient backward h4", {"h4": "clip(_, 2, 3)"}),
    "sigmoids": ("vanishing_gradient backward h10", {"usual": "sigmoid(dense(_, 16))"}),
    "a tiny factor": ("vanishing_gradient backward h6", {"h6": "1e-7 * dense(_, 16)"}),
    "a huge factor": ("exploding_gradient backward h7", {"h7": "sin(1e7 * dense(_, 16))"}),
    "dead": ("dead_units forward h5", {"h5": "relu(dense(_, 16) - 10)"}),
    "dead within a line": ("dead_units forward h5", {"h5": "dense(gelu(dense(_, 16) - 10), 16)"}),
    "saturated": ("saturated_units forward h1", {"h1": "tanh(dense(100 * x, 16))"}),
    "saturated at the end": ("saturated_units forward h10", {"h10": "sigmoid(999 * dense(_, 16))"}),
    "softmax": (
        "not_logits forward h10",
        {"h10": "softmax(dense(_, 16))", "loss": "cross_entropy(h10, label)"},
    ),
    "softmax under checkpoint": (
        "not_logits forward h10",
        {"h10": "checkpoint(softmax, h9)", "loss": "cross_entropy(h10, label)"},
    ),
    "sigmoid": (
        "not_logits forward h9",
        {
            "h9": "sigmoid(dense(_, 16))",
            "h10": "h9[:, :1]",
            "loss": "bce_with_logits(h10, y[:, :1])",
        },
    ),
    "softmax plus a little": (
        "not_logits forward h10",
        {"h10": "softmax(dense(_, 16))", "loss": "cross_entropy((1e-7 + 0.9 * h10) / 1.1, label)"},
    ),
    "sigmoid for softmax": (
        "not_logits forward h10",
        {"h10": "sigmoid(dense(_, 16))", "loss": "cross_entropy(maximum(h10, 1e-7), label)"},
    ),
    "a tiny gain with no way round": (
        "vanishing_gradient backward h6",
        {"h6": "gain * dense(_, 16)", "more": GAIN},
    ),
    "a branch that is held tiny": (
        "vanishing_gradient backward h7",
        {"h7": "h5 + 1e-7 * h6"},
    ),
    "a tiny factor before a gain": (
        "vanishing_gradient backward h4",
        {"h4": "1e-7 * dense(_, 16)", "h7": "h5 + gain * dense(h5 + h6, 16)", "more": GAIN},
    ),
    "cumsum down the rows": ("mixed_rows forward h3", {"h3": "cumsum(_, axis=0) / 64"}),
    "sort down the rows": ("mixed_rows forward h3", {"h3": "sort(_, axis=-2)"}),
    "roll with no axis": ("mixed_rows forward h3", {"h3": "roll(_, 1)"}),
    "flip with no axis": ("mixed_rows forward h3", {"h3": "flip(_)"}),
    "diff down the rows": (
        "mixed_rows forward h3",
        {"h3": "diff(_, axis=0)", "loss": "mse(h10, y[1:])"},
    ),
    "a sum with no axis": ("mixed_rows forward h4", {"h4": "exp(_) / sum(exp(h3))"}),
    "a mean down the rows": ("mixed_rows forward h4", {"h4": "mean(_, axis=0)", "h5": "h3 - h4"}),
    "a softmax down the rows": ("mixed_rows forward h2", {"h2": "softmax(_, axis=0)"}),
    "reshape for transpose": (
        "mixed_rows forward h3",
        {"h3": "reshape(_, [16, batch])", "h4": "transpose(_)"},
    ),
    "a wrong way back": (
        "mixed_rows forward h5",
        {"h3": "reshape(_, [-1, 4])", "h4": "dense(_, 4)", "h5": "reshape(_, [4, batch, 4])"}
        | {"h6": "flatten(swapaxes(_, 0, 1))"},
    ),
    "squeeze": (
        "mixed_rows forward h10",
        {"h10": "squeeze(dense(_[:, none], 16))", "loss": "mean((h10 - y[:, none]) ** 2)"},
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_the_first_finding_is_the_origin(name):
    expected, lines = BROKEN[name]
    first = ga.diagnose(ten_layers(**lines), DATA).findings[0]
    assert f"{first.kind} {first.pass_} {first.vertex}" == expected
    assert first.line == int(first.vertex[1:]) + 2
    assert first.remedy


def test_large_weights_explode_step_by_step():
    (found,) = ga.diagnose(rescaled(ten_layers("dense(_, 16)"), 8), DATA).findings
    assert (found.kind, found.vertex, found.affected[-1]) == ("exploding_gradient", "h10", "h1")


def test_batch_norm_that_has_not_trained_is_named_as_a_likely_cause():
    model = ten_layers(h5="1e-7 * dense(_, 16)", h6="batchnorm(_, eps=1e-20)")
    assert "--training" in ga.diagnose(model, DATA).findings[0].remedy
    assert "--training" not in ga.diagnose(model, DATA, training=True).findings[0].remedy


def test_a_consequence_is_no_finding_of_its_own():
    for name in ("dead", "a logarithm below zero", "stop_gradient", "a clip that always binds"):
        assert len(ga.diagnose(ten_layers(**BROKEN[name][1]), DATA).findings) == 1, name


HEALTHY = {
    "tanh": {},
    "relu": {"usual": "relu(dense(_, 16))"},
    "a mask": {"h10": "where(y < 9, where(x > 1, -inf, h9), 0)", "loss": "mse(softmax(h10), y)"},
    "a discarded NaN": {"h5": "where(h4 > 0, sqrt(h4), h4)"},
    "a root of the data": {"h1": "dense(sqrt(relu(x)), 16)"},
    "batchnorm": {"h5": "batchnorm(dense(_, 16))"},
    "a zero start": {
        "h6": "h5 + dense(h5, 16) @ gate",
        "more": "params: {gate: {shape: [16, 16], init: zeros}}\n",
    },
    "LayerScale": {"h7": "h5 + gain * dense(h6, 16)", "more": GAIN},
    "LayerScale on a line of its own": {
        "h7": "dropout(_ * gain[none], 0.1)",
        "h8": "h7 + h4",
        "more": GAIN,
    },
    "capped logits": {"h10": "30 * sigmoid(dense(_, 16))", "loss": "cross_entropy(h10, label)"},
    "a gate on logits": {"h10": "sigmoid(_) + dense(h9, 16)", "loss": "cross_entropy(h10, label)"},
    "order within a row": {"h3": "flip(roll(sort(cumsum(_, axis=1) / 4), 1, axis=-1), axis=1)"},
    "a series": {"loss": "mse(cumsum(h10[:, 0]), y[:, 0])"},
    "a penalty on roughness": {"loss": "mse(h10, y) + mean(diff(h10, axis=0) ** 2)"},
    "rows shared with time": {"h3": "reshape(dense(reshape(_, [-1, 4]), 4), [batch, 16])"},
    "sums within a row": {"h4": "exp(_) / sum(exp(h3), axis=1, keepdims=true)"},
    "all pairs": {"loss": "mean(exp(-sum((h10[:, none] - h10) ** 2, axis=2)))"},
    "a correlation": {"loss": "-mean((h10 - mean(h10, axis=0)) * y)"},
    "a perfect fit": {"loss": "mse(h10, stop_gradient(h10))"},
    "a tiny loss": {"loss": "1e-12 * mse(h10, y)"},
    "a confident answer": {
        "h10": "sigmoid(dense(_, 16) + 99 * y)",
        "loss": "mse(h10, 1.0 * (y > 0))",
    },
    "log_softmax": {"h10": "log_softmax(dense(_, 16))", "loss": "cross_entropy(h10, label)"},
}


@pytest.mark.parametrize("name", HEALTHY)
def test_no_false_alarm(name):
    diagnosis = ga.diagnose(ten_layers(**HEALTHY[name]), DATA, training=True)
    assert diagnosis.ok, diagnosis


# Smaller, for speed, where the spec allows.
SMALLER = {
    "alphazero": {"filters": 16},
    "digits": {"filters": 6},
    "llama": {"vocab": 50, "width": 36, "depth": 2, "hidden": 24},
    "transformer": {"width": 32, "context": 16},
}


@pytest.mark.parametrize("spec", sorted(SPECS.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_bundled_specs_are_healthy(spec):
    backend = "auto" if spec.stem == "doses" else "numpy"  # a solver takes long on NumPy
    diagnosis = ga.diagnose(ga.load(spec, vars=SMALLER.get(spec.stem), backend=backend))
    assert diagnosis.ok, diagnosis


@pytest.mark.parametrize(
    ("op", "value", "which"), [("log", -1, "forward"), ("sqrt", 0, "backward")]
)
@pytest.mark.parametrize("most", [10**9, 10**4], ids=["at once", "in batches"])
def test_the_row_and_the_spread(monkeypatch, op, value, which, most):
    monkeypatch.setattr(doctor, "_MOST_ELEMENTS", most)
    model = ten_layers(h6=f"{op}(h5 - stop_gradient(h5) + y)", loss="mean(h10)")
    y = np.ones((64, 16))
    y[41, 3] = value
    (found,) = ga.diagnose(model, DATA | {"y": y}).findings
    assert (found.vertex, found.op, found.row, found.pass_) == ("h6", op, 41, which)
    layers = [path for path in found.affected if "." not in path]
    assert layers[:4] == (["h7", "h8", "h9", "h10"] if op == "log" else ["h5", "h4", "h3", "h2"])


def test_a_nan_in_the_data_or_in_a_parameter():
    model, x = ten_layers(), DATA["x"].copy()
    x[5, 2] = np.nan
    (found,) = ga.diagnose(model, DATA | {"x": x}).findings
    assert (found.vertex, found.row) == ("x", 5)
    model.params["h3.bias"][0] = np.nan
    (found,) = ga.diagnose(model, DATA).findings
    assert (found.vertex, found.row, found.affected[0]) == ("h3.bias", None, "h3")


def test_inside_a_loop():
    model = ga.loads("""
        params: {rate: 1.0}
        blocks:
          step(level):
            outflow: rate * sqrt(level)
            return: level - outflow
        vertices: {levels: "scan(step, 5.0, times=9)", error: sum(levels)}
        loss: error
    """)
    (found,) = ga.diagnose(model).findings
    assert (found.vertex, found.op, found.pass_) == ("levels.outflow", "sqrt", "forward")


def test_without_a_loss_only_values_are_examined():
    masked = ga.where(ga.input("x", [3]) > 0, 1.0, -np.inf, name="masked")
    data = {"x": [-1, 0, 1]}
    assert ga.diagnose(ga.Model(ga.Graph(masked)), data).ok
    (found,) = ga.diagnose(ga.Model(ga.Graph(ga.sin(masked, name="wave"))), data).findings
    assert found.kind == "non_finite"


def test_standardised_inputs_are_judged_as_training_would_see_them():
    model = ten_layers(more="data: {standardize: [x]}\n")
    before = {path: array.copy() for path, array in model.params.items()}
    assert ga.diagnose(model, DATA | {"x": 1000 * DATA["x"]}).ok
    assert all((model.params[path] == array).all() for path, array in before.items())


def test_ignoring():
    model = ten_layers(h4="stop_gradient(_)")
    assert ga.diagnose(model, DATA, ignore="no_gradient:h4").ok
    assert not ga.diagnose(model, DATA, ignore=["no_gradient:h5", "dead_units"]).ok
    with pytest.raises(ga.GraphadError, match="Did you mean 'no_gradient'"):
        ga.diagnose(model, DATA, ignore="no_gradients")


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_figures_against_numpy(scale):
    values = np.random.default_rng(1).normal(size=100)
    figures = figures_of(values * scale)
    expected = np.array([np.linalg.norm(values), values.mean(), values.std()])
    assert np.array([figures.norm, figures.mean, figures.std]) / scale == pytest.approx(expected)
    assert figures.histogram == tuple(np.histogram(values, 32)[0])


def test_the_command(tmp_path):
    file = tmp_path / "net.yaml"
    ten_layers().save(file)
    result = CliRunner().invoke(main, ["doctor", str(file)])
    assert (result.exit_code, result.stdout) == (0, "no findings\n")
    assert "random" in result.stderr
    ten_layers(h6="sqrt(dense(_, 16) * 0)").save(file)
    result = CliRunner().invoke(main, ["doctor", str(file), "--json"])
    first = json.loads(result.stdout)["findings"][0]
    assert (result.exit_code, first["vertex"]) == (1, "h6")
    assert "h6:" in file.read_text().splitlines()[first["line"] - 1]
    assert {"kind", "pass", "message", "remedy"} <= set(first)


def test_a_product_that_overflows_both_ways_is_an_overflow():
    model = ga.loads(
        "dtype: float32\ninputs: {x: [batch, 64]}\nvertices: {y: x @ transpose(abs(x))}"
    )
    data = {"x": np.tile([1e30, -1e30], (2, 32))}
    assert "overflows float32" in ga.diagnose(model, data).findings[0].message


def test_a_nan_in_a_return_cites_that_line_and_none_of_a_saved_file(tmp_path):
    lines = [
        "params: {w: -1}",
        "blocks:",
        "  bad(h):",
        "    inner: 2 * h",
        "    return: log(inner)",
    ]
    model = ga.loads("\n".join([*lines, "vertices: {a: bad(w)}", "loss: a"]))
    assert [each.line for each in ga.diagnose(model).findings] == [5]
    model.save(tmp_path / "m.safetensors")
    (finding,) = ga.diagnose(ga.load(tmp_path / "m.safetensors")).findings
    assert finding.line is None and "m.safetensors: vertex 'a'" in str(finding)
