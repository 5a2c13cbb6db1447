"""Standard errors and intervals that could be published, against closed forms."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, sparse, stats

import graphad as ga
from graphad.fitting.ldl import SparseLDL
from tests.fitting.test_fit import DATA, LINE, X, Y, assert_found, fit, graphad

RANDOM = np.random.default_rng(1)
GRID = RANDOM.normal(size=(40, 10))
GAPPY = np.where(RANDOM.random(GRID.shape) < 0.25, np.nan, GRID)


def fit_of(loss, params, data, more="", **options):
    arrays = {name: np.asarray(x) for name, x in data.items()}
    kinds = {name: "int" if x.dtype.kind == "i" else "float" for name, x in arrays.items()}
    inputs = [f"{k}: {{shape: {list(x.shape)}, dtype: {kinds[k]}}}" for k, x in arrays.items()]
    lines = [f"inputs: {{{', '.join(inputs)}}}", f"params: {{{params}}}", "loss: error"]
    lines += ["vertices:", f"  error: '{loss}'", f"  {more}"]
    return ga.fit(ga.loads("\n".join(lines), backend="numpy"), arrays, **options)


@pytest.mark.parametrize(
    ("loss", "likelihood", "y"),
    [
        ("mean((y - m) ** 2 / 2)", "mean", GRID),
        ("mean(sum((y - m) ** 2, axis=1)) / 2", "mean", GRID),
        ("-mean(mean(-(y - m) ** 2 / 2, axis=0))", "mean", GRID),
        ("sum((y - m) ** 2 / 2) / 400", "mean", GRID),
        ("nanmean((y - m) ** 2 / 2)", "mean", GAPPY),
        ("sum(where(isnan(y), 0, (y - m) ** 2 / 2)) / sum(~isnan(y))", "mean", GAPPY),
        ("sum((y - m) ** 2) / 2", "sum", GRID),
        ("200 * mean((y - m) ** 2)", "sum", GRID),
    ],
)
def test_the_graph_knows_what_a_mean_divides_by(loss, likelihood, y):
    found = fit_of(loss, "m: 1", {"y": y}, likelihood=likelihood)
    assert_found(found, {"m": np.nanmean(y)}, [np.isfinite(y).sum() ** -0.5])


@pytest.mark.parametrize(
    ("loss", "likelihood", "message"),
    [
        ("sum((y - m) ** 2) / 2", "mean", "is no mean"),
        ("mean((y - m) ** 2) / 2", "sum", "is a mean of 400 terms"),
        ("mean((y[0] - m) ** 2) + mean((y[1:] - m) ** 2)", "mean", "means of 10 and of 390"),
    ],
)
def test_a_likelihood_that_is_not_what_it_says_is_refused(loss, likelihood, message):
    with pytest.raises(ga.GraphadError, match=message):
        fit_of(loss, "m: 1", {"y": GRID}, likelihood=likelihood)


def test_each_term_has_its_own_scatter_as_in_welchs_test():
    u, v = RANDOM.normal(0, 3, 200), RANDOM.normal(size=10)
    found = fit_of("mean((m - u) ** 2) + mean((m - v) ** 2)", "m: 0", {"u": u, "v": v})
    middle, welch = (u.mean() + v.mean()) / 2, stats.ttest_ind(u, -v, equal_var=False)
    assert_found(found, {"m": middle}, [np.hypot(stats.sem(u), stats.sem(v)) / 2])
    np.testing.assert_allclose(found.intervals["m"], np.array(welch.confidence_interval()) / 2)
    assert found.covariance[0, 0] == pytest.approx(found.stderr["m"] ** 2)


@pytest.mark.parametrize(
    "loss",
    [
        "mse(curve, y) + 1e-12 * (a ** 2 + b ** 2)",
        "sum(r ** 2) + 1e-12 * sum(diff(curve) ** 2) + 1e-12 * (b - 1) ** 2",
        "sum(concat([r, r]) ** 2)",
        "sum(stack([r, -2 * r]) ** 2) + mse(y, curve)",
        "sum(tile(r, 3)[::-1] ** 2)",
    ],
)
def test_neither_a_penalty_nor_a_copy_is_more_data(loss):
    found = fit(loss)
    assert_found(found, {"b": LINE.slope}, [LINE.stderr])
    assert found.degrees_of_freedom == 23


def test_a_penalty_that_biases_the_estimates_leaves_no_intervals():
    with pytest.warns(ga.GraphadWarning, match="the penalty moves an estimate"):
        found = fit("sum(r ** 2) + 10 * b ** 2")
    assert found.converged and np.isnan(found.intervals["b"]).all()


def test_fix_takes_values_and_elements():
    rest = Y - 0.7
    assert_found(fit(options={"fix": {"a": 0.7}}), {"b": X @ rest / (X @ X)})
    curve = "mse(w[0] + w[1] * x + w[2] * x ** 2, y)"
    for options in ({"fix": {"w[2]": 0}}, {"fix": "w[2:]", "start": {"w[-1]": 0}}):
        found = fit_of(curve, "w: [0, 1, 5]", DATA, **options)
        np.testing.assert_allclose(found.params["w"], [LINE.intercept, LINE.slope, 0])
        np.testing.assert_allclose(found.stderr["w"], [LINE.intercept_stderr, LINE.stderr, np.nan])
        assert found.covariance[1, 1] == pytest.approx(LINE.stderr**2)
    with pytest.raises(ga.GraphadError, match="The indices go from 0 to 2"):
        fit_of(curve, "w: [0, 1, 5]", DATA, fix="w[3]")


def test_bounds_for_each_element():
    params = "w: {value: [0, 1], bounds: [[-inf, 0], [inf, 1.5]]}"
    found = fit_of("mse(w[0] + w[1] * x, y)", params, DATA)
    np.testing.assert_allclose(found.params["w"], [np.mean(Y - 1.5 * X), 1.5])
    model = ga.loads(found.model.graph.to_yaml())
    assert model.graph == found.model.graph
    ga.Trainer(model, ga.optim.sgd(lr=10)).step(DATA)
    assert model.params["w"][0] > 1.5 == model.params["w"][1]
    with pytest.raises(ga.GraphadError, match="broadcasts to the parameter's shape"):
        ga.param("w", [3], bounds=[[0, 1], [0, 1], [0, 1]])


def test_the_command_names_classes_and_prints_the_digits_that_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("times.yaml").write_text("""
    inputs: {star: {shape: [batch], dtype: int}, seen: [batch]}
    params: {epoch: [2459000, 2459000, 2459000]}
    vertices:
      error: mse((1 * epoch)[star], seen)
      gap: epoch[2] - epoch[0]
    loss: error
    data: {file: times.csv}
    """)
    rows = [f"{s},2459000.55{i}" for s in ("Vega", "Algol", "Mira") for i in (1, 2, 3)]
    Path("times.csv").write_text("\n".join(["star,seen", *rows]))
    text = graphad("fit times.yaml --backend numpy --derived gap --fix epoch[Mira]=2459000.552")
    lines = {line.split()[0]: line.split()[1:] for line in text.split("\n\n")[1].splitlines()}
    assert lines["epoch[Vega]"][0] == "2459000.552000" and lines["epoch[Mira]"][1] == "-"
    assert float(lines["gap"][1]) == pytest.approx((6 / 7 * 2 / 3) ** 0.5 / 1000, 1e-5)


def test_intervals_follow_the_profile_where_the_usual_ones_are_off():
    """For the rate of exponential waiting times, the loss has a closed form."""
    waits = RANDOM.exponential(size=6)
    found = fit_of(
        "sum(k * t - log(k))", "k: 1", {"t": waits}, "mean: 1 / k", derived="mean", likelihood="sum"
    )

    def excess(share):
        return 6 * (share - 1 - np.log(share)) - stats.chi2.ppf(0.95, 1) / 2

    ends = np.array([optimize.brentq(excess, *each) for each in [(0.01, 1), (1, 9)]]) / waits.mean()
    np.testing.assert_allclose(found.intervals["k"], ends, 1e-3)
    np.testing.assert_allclose(found.intervals["mean"], 1 / ends[::-1], 1e-3)
    assert "profile of the loss: 'k', 'mean'" in found.notes[0]


def test_an_interval_may_have_no_end_or_end_at_a_bound():
    data = DATA | {"y": X + 0.3 * (Y - 1 - 2 * X) - 0.04 * X**2}
    found = fit_of("mse(v * x / (k + x), y)", "v: 50, k: 50", data)
    assert found.converged and 0 < found.intervals["k"][0] < found.intervals["k"][1] == np.inf
    bounded = fit_of("mse(v * x / (k + x), y)", "v: 50, k: {value: 50, bounds: [0, 999]}", data)
    assert bounded.intervals["k"][1] == 999


def test_a_product_is_determined_though_its_factors_are_not():
    with pytest.warns(ga.GraphadWarning, match="cannot be told apart"):
        found = fit_of("mse(c + a * b * x, y)", "c: 0, a: 1, b: 1", DATA, "ab: a * b", derived="ab")
    assert_found(found, {"ab": LINE.slope}, [LINE.stderr], 1e-6)


def test_a_wide_huber_has_the_sandwich_of_least_squares():
    rows = np.c_[np.ones(25), X]
    pulls = np.linalg.pinv(rows) * (Y - LINE.intercept - LINE.slope * X) * 25 / 23
    found = fit("huber(curve, y, delta=99)")
    assert_found(found, {"a": LINE.intercept, "b": LINE.slope}, np.linalg.norm(pulls, axis=1))


def test_the_error_of_a_median():
    found = fit_of("mean(abs(m - y))", "m: 1", {"y": stats.norm.ppf(np.arange(0.5, 2001) / 2001)})
    assert found.stderr["m"] == pytest.approx((np.pi / 2 / 2001) ** 0.5, 0.02)


def test_the_plot_has_bands(tmp_path):
    fit(options={"plot": tmp_path / "fit.svg"})
    text = (tmp_path / "fit.svg").read_text()
    assert "95% confidence" in text and "95% prediction" in text
    fit("sum((r / sigma) ** 2)", options={"plot": tmp_path / "fit.svg"})
    assert "95% prediction" not in (tmp_path / "fit.svg").read_text()


@pytest.mark.parametrize("more", ["", " + mean((b * x - z) ** 2)"])
def test_a_sparse_fit_has_the_errors_of_a_dense_one(more, monkeypatch):
    data = {"x": X, "y": RANDOM.normal(X, 1, (150, 25)), "z": RANDOM.normal(X, 3)}
    problem = "mse(a[:, none] + b * x, y)" + more, "a: {shape: [150], init: 0}, b: 0, idle: 0", data
    with pytest.warns(ga.GraphadWarning, match="'idle' cannot be determined"):
        found = pickle.loads(pickle.dumps(fit_of(*problem)))
        monkeypatch.setattr("graphad.fitting.problem._MOST_DENSE", 999)
        dense = fit_of(*problem)
    assert "sparse" in found.method and "sparse" not in dense.method
    assert found.degrees_of_freedom == dense.degrees_of_freedom
    for path in "ab":
        np.testing.assert_allclose(found.stderr[path], dense.stderr[path], 1e-4)
        np.testing.assert_allclose(found.intervals[path], dense.intervals[path], 0, 1e-4)
    np.testing.assert_allclose(found.covariance, dense.covariance, 1e-6)


@pytest.mark.parametrize("density", [0.002, 0.02, 0.5])
def test_the_diagonal_of_a_sparse_inverse(density):
    root = sparse.random_array((200, 200), density=density, rng=0).sign()  # so that some cancel
    matrix = root.T @ root + sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(200, 200))
    expected = np.diag(np.linalg.inv(matrix.toarray()))
    np.testing.assert_allclose(SparseLDL(matrix, 0).inverse_diagonal(), expected)


def test_written_divisors_and_means_of_the_data_alone():
    found = fit("sum(r ** 2) / 5 ** 2 / 2", options={"likelihood": "sum"})
    assert found.stderr["b"] == pytest.approx(5 / np.std(X) / 25**0.5)
    found = fit_of("k * mean(x) - log(k)", "k: 1", {"x": X}, likelihood="mean")
    assert_found(found, {"k": 1 / X.mean()}, [1 / X.mean() / 5])


def test_columns_in_terms_of_their_own_have_their_own_scatter():
    y = GRID[:, :2] * [1, 10]
    found = fit_of("sum(r[:, 0] ** 2) + sum(r[:, 1] ** 2)", "m: [0, 0]", {"y": y}, "r: m - y")
    np.testing.assert_allclose(found.stderr["m"], stats.sem(y))


def test_ties_leave_a_median_without_an_error():
    found = fit_of("mean(abs(m - y))", "m: 1", {"y": np.round(2 * GRID)})
    assert np.isnan(found.stderr["m"]) and "tied" in found.notes[0]


def test_an_interval_lets_another_parameter_leave_its_bound():
    x = np.linspace(5, 10, 25)
    data = {"x": x, "y": 2 * x + Y - LINE.intercept - LINE.slope * X - 0.01}
    held, free = (
        fit_of("mse(a + b * x, y)", f"a: {a}, b: 1", data)
        for a in ("{value: 1, bounds: [0, 9]}", 1)
    )
    assert held.params["a"] == 0
    assert held.intervals["b"][0] == pytest.approx(free.intervals["b"][0], 2e-3)


def test_a_scatter_that_many_parameters_bias():
    loss, params = "sum(((y - m) / s) ** 2 / 2 + log(s))", "m: {shape: [10], init: 0}, s: 1"
    with pytest.warns(ga.GraphadWarning, match="the estimate of 's' is biased"):
        assert np.isnan(fit_of(loss, params, {"y": GRID[:4]}, likelihood="sum").stderr["m"]).all()
    found = fit_of(loss, params, {"y": GRID[:10]}, likelihood="sum")
    assert np.isnan(found.intervals["s"]).all() and np.isfinite(found.intervals["m"]).all()
    assert np.isfinite(fit_of(loss, params, {"y": GRID}, likelihood="sum").intervals["s"]).all()


@pytest.mark.parametrize("quantity", ["abs(b - {})", "sqrt(b - {} + 0.02)", "1 / (b - {})"])
def test_a_derived_interval_is_a_possible_one_or_none(quantity):
    line = "q: " + quantity.format(LINE.slope - 0.01)
    found = fit_of("mse(a + b * x, y)", "a: 0, b: 1", DATA, line, derived="q")
    low, high = found.intervals["q"]
    assert 0 <= low <= found.params["q"] <= high or (
        np.isnan(low) and "may be off" in found.notes[-1]
    )


def test_profiles_in_float32():
    ends = [
        fit("mse(a * exp(b * x), y)", more=f"fit: {{dtype: {dtype}, intervals: profile}}").intervals
        for dtype in ("float32", "float64")
    ]
    np.testing.assert_allclose(ends[0]["b"], ends[1]["b"], 3e-4)
