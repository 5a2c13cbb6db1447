"""Converged means converged, whatever the units, the offsets and the size."""

import numpy as np
import pytest
from scipy import optimize, stats

import graphad as ga
from tests.fitting.test_errors import fit_of
from tests.fitting.test_fit import X, assert_found

RANDOM = np.random.default_rng(2)
NOISE = RANDOM.normal(size=25)
PEAK = "mse(a * exp(-((x - c) / w) ** 2) + b, y)"
PEAKED = {"x": X, "y": 3 * np.exp(-(((X - 1.5) / 0.5) ** 2)) + 0.5 + 0.05 * NOISE}


def failure(*args, **options):
    with pytest.warns(ga.GraphadWarning) as caught:
        found = fit_of(*args, **options)
    assert not found.converged
    assert all(np.isnan(errors).all() for errors in found.stderr.values())
    return str(caught[0].message)


def test_many_rates_from_afar():
    counts = RANDOM.poisson(200, 1001) // 20 * 1.0
    params = "rate: {shape: [1001], init: 20}"
    found = fit_of("sum(rate - c * log(rate))", params, {"c": counts}, likelihood="sum")
    assert_found(found, {"rate": counts}, [counts**0.5])


def test_a_dense_hessian_too_large_to_hold_is_still_checked(monkeypatch):
    monkeypatch.setattr("graphad.fitting.objectives.MOST_FOR_HESSIAN", 10)
    counts = RANDOM.poisson(9, 150) + 1.0
    loss = "sum(rate - c * log(rate)) + cosh(mean(rate - c))"
    with pytest.warns(ga.GraphadWarning, match="too large to invert"):
        found = fit_of(loss, "rate: {shape: [150], init: 20}", {"c": counts}, likelihood="sum")
    assert found.converged
    assert_found(found, {"rate": counts}, rtol=1e-6)


@pytest.mark.parametrize("step", ["where(x > at, k, 0)", "k * floor(x / at / 2)"])
def test_a_switch_time_is_named(step):
    data = {"x": X, "y": 3 * (X > 2) + 0.1 * NOISE}
    assert "gradient cannot move 'at'" in failure(f"mse({step}, y)", "at: 1, k: 1", data)


@pytest.mark.parametrize("likelihood", [None, "mean"])
@pytest.mark.parametrize(
    ("logit", "params", "name"),
    [
        ("w[g]", "w: [0, 0, 0]", "'w[2]'"),
        ("a + b * (g == 2)", "a: 0, b: 0", "'b'"),
        ("a + b * (g != 2)", "a: 0, b: 0", "'a', 'b'"),
    ],
)
def test_a_group_whose_outcomes_are_all_alike_has_no_estimate(logit, params, name, likelihood):
    groups = np.arange(60) % 3
    data = {"g": groups, "y": np.where(groups == 2, 1.0, np.arange(60) % 4 == 0)}
    message = failure(f"bce_with_logits({logit}, y)", params, data, likelihood=likelihood)
    assert f"reached for {name}" in message


@pytest.mark.parametrize("centre", [8, 30, 300])
def test_a_curve_that_has_died_has_not_converged(centre):
    assert "lost sight of the data" in failure(PEAK, f"a: 1, c: {centre}, w: 0.5, b: 0", PEAKED)


def test_several_starts_find_what_one_does_not():
    params = "a: 1, c: {value: 8, bounds: [0, 9]}, w: {value: 0.5, bounds: [0, inf]}, b: 0"
    found, again = (fit_of(PEAK, params, PEAKED, starts=10, evaluations=300) for _ in range(2))
    assert_found(found, {"a": 3, "c": 1.5, "w": 0.5}, rtol=0.02)
    assert 1 <= found.starts_at_best == again.starts_at_best < 10
    assert f"{found.starts_at_best} of 10 starts" in found.notes[0]


@pytest.mark.parametrize(
    ("loss", "params", "likelihood"),
    [
        ("mse(a + b * x, y)", "a: 0, b: 1", None),
        ("huber(a + b * x, y)", "a: 0, b: 1", None),
        ("mae(a + b * x, y)", "a: 0, b: 1", None),
        ("sum((a + b * x - y) ** 2) / 2", "a: 0, b: 1", "sum"),
        ("sum(((a + b * x - y) / s) ** 2 / 2 + log(s))", "a: 0, b: 1, s: 1", "sum"),
        ("bce_with_logits(a + b * x, y > 8)", "a: 0, b: 0", "mean"),
    ],
)
def test_a_slope_does_not_depend_on_the_offset_of_x(loss, params, likelihood):
    x = np.arange(25.0)
    plain, shifted = (
        fit_of(loss, params, {"x": x + offset, "y": 3 + x / 2 + 2 * NOISE}, likelihood=likelihood)
        for offset in (0, 1.7e9)
    )
    assert_found(shifted, {"b": plain.params["b"]}, [plain.stderr["b"]], 1e-3)


@pytest.mark.parametrize(("mean", "scatter"), [(5e9, 1e9), (1e9, 1), (5e-9, 1e-9), (5e20, 1e20)])
def test_a_likelihood_does_not_depend_on_the_units_of_y(mean, scatter):
    y = mean + scatter * NOISE
    found = fit_of("sum(((y - m) / s) ** 2 / 2 + log(s))", "m: 1, s: 1", {"y": y}, likelihood="sum")
    assert_found(found, {"m": y.mean(), "s": y.std()}, y.std() / np.sqrt([25, 50]), 1e-6)


def test_a_step_to_an_indefinite_matrix_is_rejected():
    y = stats.multivariate_normal([0, 0], [[1, 0.97], [0.97, 1]]).rvs(100, RANDOM)
    loss = "sum(solve_triangular(L, transpose(y), lower=true) ** 2) / 2 + 100 * sum(log(diag(L)))"
    factor = "L: cholesky(stack([stack([p, q]), stack([q, r])]))"
    found = fit_of(loss, "p: 3, q: 0, r: 3", {"y": y}, factor)
    assert_found(found, dict(zip("pqr", (y.T @ y / 100).flat[[0, 1, 3]], strict=True)), rtol=1e-7)


def test_one_runaway_among_many_groups():
    groups = np.arange(960) // 8
    data = {"g": groups, "y": np.where(groups == 7, 1.0, np.arange(960) % 2)}
    loss, params = "sum(softplus(a[g]) - y * a[g])", "a: {shape: [120], init: 0}"
    assert "'a[7]'" in failure(loss, params, data, likelihood="sum")


@pytest.mark.parametrize("offset", [6e4, 1.7e9])
def test_a_sparse_fit_does_not_depend_on_an_offset(offset):
    t, random = np.tile(np.arange(6.0), 120), np.random.default_rng(0)
    data = {"g": np.arange(720) // 6, "y": t + random.normal(size=720)}
    plain, shifted = (
        fit_of("mse(a[g] + b * t, y)", "a: {shape: [120], init: 0}, b: 0", data | {"t": t + each})
        for each in (0, offset)
    )
    assert_found(shifted, {"b": plain.params["b"]}, [plain.stderr["b"]], 1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loss", ["huber({}, y, 0.07)", "mae({}, y)"])
def test_a_robust_global_fit(loss, seed):
    random, t = np.random.default_rng(seed), np.linspace(0, 4, 20)
    a, k = random.uniform(0.5, 3, (2, 120, 1))
    data = {"t": t, "y": a * np.exp(-k * t) + 0.3 + random.normal(0, 0.05, (120, 20))}
    params = "a: {shape: [120, 1], init: 1}, k: {shape: [120, 1], init: 1}, c: 0"
    found = fit_of(loss.format("a * exp(-k * t) + c"), params, data)
    assert found.converged and found.params["c"] == pytest.approx(0.3, abs=0.01)


def test_an_absolute_loss_of_exact_data():
    found = fit_of("mae(a + b * x, y)", "a: 0, b: 1", {"x": X, "y": 1 + 2 * X})
    assert found.converged
    assert_found(found, {"a": 1, "b": 2})


@pytest.mark.parametrize("seed", range(4))
def test_quantile_regression(seed):
    y = X + np.random.default_rng(seed).normal(size=25)
    rows, bounds = np.c_[np.ones(25), X, np.eye(25), -np.eye(25)], [(None, None)] * 2
    best = optimize.linprog(
        [0, 0, *[0.9] * 25, *[0.1] * 25], None, None, rows, y, bounds + [(0, None)] * 50
    )
    loss = "sum(maximum(0.9 * r, -0.1 * r))"
    found = fit_of(loss, "a: 0, b: 1", {"x": X, "y": y}, "r: y - a - b * x")
    assert found.converged and found.loss == pytest.approx(best.fun, 1e-5)


def test_a_profile_that_finds_a_lower_minimum_restarts_the_fit():
    problem = "(a ** 2 - 1) ** 2 + sum(x) * a / 125", "a: 1", {"x": X}
    assert fit_of(*problem).params["a"] > 0
    found = fit_of(*problem, likelihood="sum")
    assert found.converged
    assert_found(found, {"a": np.roots([4, 0, -4, 0.3]).min()})
