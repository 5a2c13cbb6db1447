"""`ga.fit` against closed forms, and the command around it."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import optimize, stats

import graphad as ga
from graphad import specs
from graphad.cli import main

RANDOM = np.random.default_rng(0)
X = np.linspace(0, 3, 25)
SIGMA = RANDOM.uniform(0.1, 0.5, 25)
Y = 1 + 2 * X + RANDOM.normal(size=25) * SIGMA
DATA = {"x": X, "y": Y, "sigma": SIGMA}
LINE = stats.linregress(X, Y)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def spec(loss="mse(curve, y)", curve="a + b * x", params="a: 0, b: 1", more=""):
    return f"""
inputs: {{x: [batch], y: [batch], sigma: [batch]}}
params: {{{params}}}
vertices:
  curve: {curve}
  r: curve - y
  error: {loss}
outputs: [curve]
loss: error
{more}"""


def fit(*args, data=DATA, options=(), **parts):
    return ga.fit(ga.loads(spec(*args, **parts), backend="numpy"), data, **dict(options))


def assert_found(found, values, errors=None, rtol=1e-8):
    np.testing.assert_allclose([found.params[key] for key in values], list(values.values()), rtol)
    if errors is not None:
        np.testing.assert_allclose([found.stderr[key] for key in values], errors, rtol)


@pytest.mark.parametrize(
    "loss",
    [
        "mse(curve, y)",
        "sum(r ** 2) / 2 + 3",
        "mean(r * r)",
        "r @ r",
        "norm(r) ** 2",
        "norm(r)",
        "sqrt(mean(square(y - curve)))",
        "-sum(-1e-20 * r * r)",
        "sum(r[:9] ** 2) + sum(r[9:] ** 2)",
    ],
)
def test_any_spelling_of_squares_gives_the_regression_line(loss):
    found = fit(loss)
    errors = [LINE.intercept_stderr, LINE.stderr]
    assert_found(found, {"a": LINE.intercept, "b": LINE.slope}, errors)
    reach = stats.t.ppf(0.975, 23) * LINE.stderr
    np.testing.assert_allclose(found.intervals["b"], [LINE.slope - reach, LINE.slope + reach])
    assert found.correlation[0, 1] == pytest.approx(-X.mean() / np.sqrt(np.mean(X**2)))


def test_weights_are_relative_unless_the_loss_is_a_likelihood():
    for options, cov in [({}, True), ({"likelihood": "sum"}, "unscaled")]:
        (b, a), covariance = np.polyfit(X, Y, 1, w=1 / SIGMA, cov=cov)
        found = fit("sum(r ** 2 / sigma ** 2) / 2", options=options)
        assert_found(found, {"b": b, "a": a}, np.sqrt(np.diag(covariance)))


@pytest.mark.parametrize(
    "loss",
    [
        "sum(where(isnan(y), 0, r ** 2))",
        "sum(where(isnan(y), 0, r) ** 2)",
        "mse(curve, where(isnan(y), curve, y))",
        "mse(where(isnan(y), 0, curve), where(isnan(y), 0, y))",
        "norm(~isnan(y) * (curve - where(isnan(y), 7, y)))",
        "mse(~isnan(y) * curve, where(isnan(y), 7, y) * ~isnan(y))",
        "sum(((curve - where(isnan(y), 7, y)) / where(isnan(y), inf, 2)) ** 2)",
        "sum(pad(-r[5:], [0, 9]) ** 2)",
        "sum(abs(~isnan(y) * (curve - where(isnan(y), 7, y))) ** 2)",
        "nansum(r ** 2)",
        "nanmean(r * r)",
    ],
)
def test_masked_rows_do_not_count(loss):
    line = stats.linregress(X[5:], Y[5:])
    data = DATA | {"y": np.where(np.arange(25) < 5, np.nan, Y)}
    found = fit(loss, data=data)
    assert_found(found, {"b": line.slope}, [line.stderr])


@pytest.mark.parametrize(
    "residual",
    [
        "sigma * r / (1 + curve ** 2)",
        "tanh(sigma * r / 9)",
        "sigma * a + sigma * b * x - sigma * y",
        "exp(sigma * curve / 9) - exp(sigma * y / 9)",
        "(sigma * curve)[1:] - (sigma * y)[1:]",
    ],
)
def test_a_mask_does_what_removing_the_rows_does(residual):
    data, loss = DATA | {"sigma": 1.0 * (X < 2)}, f"sum(({residual}) ** 2)"
    masked, cut = (fit(loss, data=d) for d in (data, {k: v[X < 2] for k, v in data.items()}))
    assert masked.degrees_of_freedom == cut.degrees_of_freedom
    assert masked.stderr["b"] == pytest.approx(cut.stderr["b"], rel=1e-5)


@pytest.mark.parametrize(
    "loss",
    ["mse(curve, y)", "mse(curve, where(isnan(y), curve, y))", "mse(curve / std(y), y / std(y))"],
)
def test_a_row_of_zeros_counts(loss):
    y = np.where(X == 0, 0, Y)
    (b,), covariance = optimize.curve_fit(lambda x, b: b * x, X, y)
    found = fit(loss, curve="b * x", params="b: 1", data=DATA | {"y": y})
    assert_found(found, {"b": b}, np.sqrt(covariance[0]), rtol=1e-6)


def test_zeros_in_a_series_that_predicts_itself_count():
    found = fit(
        "mse(b * y[:-1], y[1:])",
        params="a: 0, b: 1",
        data=DATA | {"y": Y * (X > 1)},
        options={"fix": "a"},
    )
    assert found.degrees_of_freedom == 23


@pytest.mark.parametrize(
    "start", ["a: 0, b: 1", "a: 300, b: 50", "a: 0, b: {value: 9, bounds: [0, inf]}"]
)
@pytest.mark.parametrize("kind", ["sum", "mean"])
def test_a_likelihood_has_errors_from_its_hessian(kind, start):
    loss = f"{kind}(((y - a) / b) ** 2 / 2 + log(b))"
    found = fit(loss, params=start, options={"likelihood": kind})
    assert_found(found, {"a": Y.mean(), "b": Y.std()}, Y.std() / np.sqrt([25, 50]))
    assert np.ptp(found.intervals["a"]) == pytest.approx(2 * 1.959964 * Y.std() / 5)


def test_other_losses_may_have_kinks_and_no_errors():
    found = fit("mae(curve, y)")
    rows = np.c_[np.ones(25), X, np.eye(25), -np.eye(25)]
    bounds = [(None, None)] * 2 + [(0, None)] * 50
    a, b = optimize.linprog([0, 0, *[1] * 50], A_eq=rows, b_eq=Y, bounds=bounds).x[:2]
    assert_found(found, {"a": a, "b": b}, rtol=1e-6)
    found = fit("log(mae(curve, y))")
    assert_found(found, {"a": a, "b": b}, [np.nan, np.nan], rtol=1e-6)
    assert "--likelihood" in found.notes[0]


def test_a_kink_is_a_minimum_however_its_sides_bend():
    found = fit("abs(a - 1) + abs(b - 2) + cos(a + b - 3) / 10", params="a: 0.5, b: 1.5")
    assert found.converged
    assert_found(found, {"a": 1, "b": 2}, rtol=1e-5)
    ridge = fit("abs(a - b) + cos(a + b)", params="a: 0, b: 0")
    assert ridge.loss == pytest.approx(-1, abs=1e-5)


@pytest.mark.parametrize(
    ("loss", "params"),
    [
        ("abs(a - 1) + abs(b - 2)", "a: 1, b: 2"),
        ("abs(a - b) + cosh(a + b)", "a: 0, b: 0"),
        ("relu(a - 3) + relu(3 - a) + cosh(b)", "a: 3, b: 0"),
    ],
)
def test_exactly_on_a_kink_the_parameters_are_still_determined(loss, params):
    found = fit(loss, params=params)
    assert (found.converged, found.identifiable) == (True, True)


@pytest.mark.parametrize(
    "loss",
    [
        "cosh(a + b - 3)",
        "cosh(a * b - 2)",
        "cosh(a - 1) + 0 * b",
        "abs(a - 1) + 0 * b",
        "abs(a + b - 3)",
        "relu(1 - a) + cosh(b - 2)",
    ],
)
def test_a_level_valley_is_no_kink(loss):
    with pytest.warns(ga.GraphadWarning, match="other values fit as well"):
        assert not fit(loss, params="a: 1, b: 2").identifiable


def test_a_difference_of_squares_is_no_least_squares():
    found = fit("(a - 1) ** 2 * 2 - a ** 2 + (b - 3) ** 2")
    assert_found(found, {"a": 2, "b": 3})
    assert found.degrees_of_freedom is None


def test_a_saddle_is_not_taken_for_a_minimum():
    assert abs(fit("a ** 2 + cos(b)", params="a: 1, b: 0").params["b"]) == pytest.approx(np.pi)


@pytest.mark.parametrize("loss", ["mse(curve, y)", "log(mse(curve, y))"])
def test_bounds_and_fixed_parameters(loss):
    rest = Y - 1.5 * X
    bounded = fit(loss, params="a: 0, b: {value: 1, bounds: [0, 1.5]}")
    fixed = fit(loss, options={"start": {"b": 1.5}, "fix": "b"})
    errors = [stats.sem(rest) if loss.startswith("mse") else np.nan]
    for found in (bounded, fixed):
        assert_found(found, {"a": rest.mean()}, errors)
        assert found.model.params["b"] == 1.5
    assert "Held by a bound" in bounded.notes[-1]
    assert list(fixed.params) == ["a"]


def test_float64_unless_the_spec_says_otherwise():
    model = ga.loads(spec(params="a: 0, b: {value: 0.1, trainable: false}"), backend="numpy")
    assert_found(ga.fit(model, DATA), {"a": np.mean(Y - 0.1 * X)}, rtol=1e-13)
    assert model.params["a"] == 0
    assert fit(more="dtype: float32").model.graph.dtype == "float64"
    found = fit(more="fit: {dtype: float32}")
    assert found.model.graph.dtype == "float32"
    assert_found(found, {"b": LINE.slope}, [LINE.stderr], rtol=1e-4)


def test_exact_data_converge():
    found = fit(curve="a * exp(-b * x)", params="a: 1, b: 1", data=DATA | {"y": 3 * np.exp(-X / 7)})
    assert_found(found, {"a": 3, "b": 1 / 7}, rtol=1e-12)


def test_parameters_that_cannot_be_told_apart():
    with pytest.warns(ga.GraphadWarning, match="'b', 'c' cannot be told apart"):
        found = fit(curve="a + b * c * x", params="a: 0, b: 1, c: 1")
    assert (found.converged, found.identifiable) == (True, False)
    assert_found(found, {"a": LINE.intercept}, [LINE.intercept_stderr])
    assert np.isnan(found.stderr["b"])


@pytest.mark.parametrize(
    "parts",
    [
        {"loss": "a + b ** 2"},
        {"loss": "bce_with_logits(curve, x > 1)", "options": {"likelihood": "mean"}},
        {"curve": "a * exp(b * x)", "params": "a: 1, b: 30", "options": {"evaluations": 6}},
        {"curve": "a * exp(-b * (x + 1))", "params": "a: 1, b: 1000"},
    ],
)
def test_a_fit_that_does_not_converge_says_so(parts):
    with pytest.warns(ga.GraphadWarning) as caught:
        found = fit(**parts)
    assert "did not converge" in str(caught[0].message)
    assert not found.converged
    assert np.isnan(found.stderr["a"])


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"curve": "log(a - x) + b"}, "not finite at the starting values; it starts at 'curve'"),
        ({"params": "a: 0, b: {value: 1, bounds: [2, 3]}"}, "'b' starts at 1, outside its bounds"),
        ({"options": {"fix": "*"}}, "no parameters to fit"),
        ({"options": {"level": 95}}, "between 0 and 1"),
        ({"options": {"likelihood": True}}, "'sum' or 'mean'"),
        ({"options": {"plot": "fit.jpg"}}, "cannot plot"),
    ],
)
def test_refusals(parts, message):
    with pytest.raises(ga.GraphadError, match=message):
        fit(**parts)


def graphad(command, status=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def test_the_command_prints_plots_and_saves():
    Path("line.yaml").write_text(spec(more='data: {file: line.csv, columns: {x: "$x_1$"}}'))
    np.savetxt("line.csv", np.c_[X, Y], header="$x_1$ y")
    text = graphad("fit line.yaml --backend numpy --plot fit.svg --out fit.safetensors")
    assert f"{LINE.slope:.7g}  {LINE.stderr:.7g}" in " ".join(text.split()).replace(" ", "  ")
    assert "correlation" in text
    assert ">$x_1$<" in Path("fit.svg").read_text()
    assert ga.load("fit.safetensors").params["b"] == pytest.approx(LINE.slope)
    graphad("fit line.yaml --backend numpy --fix b=0 --out fit.safetensors", 2)
    assert ga.load("fit.safetensors").params["b"] == pytest.approx(LINE.slope)
    graphad("fit line.yaml --backend numpy --fix b=0 --out fit.safetensors --overwrite")
    assert ga.load("fit.safetensors").params["b"] == 0
    found = json.loads(graphad("fit line.yaml --backend numpy --fix a=0 --json"))
    assert found["params"]["b"]["value"] == pytest.approx(X @ Y / (X @ X))
    Path("line.yaml").write_text(spec("a + b"))
    assert json.loads(graphad("fit line.yaml --backend numpy --json", 1))["converged"] is False


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("decay", {"initial": 480, "rate": 0.35, "background": 20}),
        ("predator_prey", {"rates": [1.2, 0.8, 2.6, 0.9]}),
    ],
)
def test_the_examples_recover_the_rates_that_made_their_data(name, truth):
    specs.copy(name, Path())
    found = json.loads(graphad(f"fit {name}.yaml --json"))["params"]
    for path, value in truth.items():
        estimate, error = np.array([found[path]["value"], found[path]["stderr"]])
        assert np.all((abs(estimate - value) < 3 * error) & (error < 0.1 * estimate))
