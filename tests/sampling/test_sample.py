"""Draws against closed forms and reference posteriors, and the runs that must not be trusted."""

import json
import os
import signal
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import graphad as ga
from graphad import specs
from graphad.backends.native import executable
from graphad.cli import main
from graphad.sampling import chains, density
from graphad.sampling.libraries import library

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data" / "posteriors"
BRIEF = {"draws": 30, "tune": 30}


def load(params, *lines, inputs="{}", **options):
    *others, loss = lines
    body = "".join(f"  {line}\n" for line in [*others, f"error: {loss}"])
    return ga.loads(f"inputs: {inputs}\nparams: {params}\nvertices:\n{body}loss: error", **options)


def sample(*args, **options):
    return ga.sample(*args, progress=False, **options)


def distrusted(words, *args, **options):
    with pytest.warns(ga.GraphadWarning, match=f"(?s)not to be trusted.*{words}"):
        found = sample(*args, **options)
    assert not found.converged
    return found


def assert_moments(draws, mean, sd):
    assert np.all(abs(draws.mean((0, 1)) - mean) < 0.15 * np.array(sd))
    np.testing.assert_allclose(draws.std((0, 1)), sd, 0.1)


def test_closed_forms_under_each_constraint():
    params = "{rate: {value: 0, bounds: [0, inf]}, shares: {shape: [3], constraint: simplex}, "
    params += "ranks: {shape: [3], constraint: ordered, bounds: [0, 1]}, z: 1j}"
    loss = "abs(z) ** 2 / 2 - sum(poisson_logpmf(k, rate)) - dirichlet_logpdf(shares, [1, 2, 5])"
    model = load(
        params, "next: rate + random_normal([])", "above: rate > 1", loss, inputs="{k: [n]}"
    )
    found = sample(model, {"k": [0, 2, 1]}, derived=["next", "above"])
    assert found.converged
    assert found.draws["shares"].shape == (4, 1000, 3)
    assert found.rhat["shares"].shape == found.ess["shares"].shape == (3,)
    rate, shares = stats.gamma(4, scale=1 / 3), stats.dirichlet([1, 2, 5])
    ranks = stats.beta([1, 2, 3], [3, 2, 1])
    assert_moments(found.draws["rate"], rate.mean(), rate.std())
    assert_moments(found.draws["next"], rate.mean(), np.hypot(rate.std(), 1))
    assert_moments(found.draws["shares"], shares.mean(), np.sqrt(shares.var()))
    assert_moments(found.draws["ranks"], ranks.mean(), ranks.std())
    assert_moments(found.draws["z"], 0, np.sqrt(2))
    np.testing.assert_array_equal(found.draws["above"], found.draws["rate"] > 1, strict=True)


@pytest.mark.slow
@pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
@pytest.mark.parametrize(
    "spec", sorted((ROOT / "benchmarks" / "posteriors").glob("*.yaml")), ids=lambda x: x.stem
)
def test_reference_posteriors(spec):
    known, model = json.loads(next(DATA.glob(f"{spec.stem}-*")).read_text()), ga.load(spec)
    found = sample(model, {name: known["data"][name] for name in model.graph.inputs})
    assert found.converged
    for path, moments in known["reference"].items():
        assert_moments(found.draws[path], moments["mean"], moments["sd"])


@pytest.mark.slow
def test_the_centred_eight_schools_are_not_trusted():
    model = load(
        "{mu: 0, tau: {value: 1, bounds: [0, inf]}, theta: {shape: [8]}}",
        "sigma: 1.0 * [15, 10, 16, 11, 9, 11, 10, 18]",
        "seen: normal_logpdf([28, 8, -3, 7, -1, 1, 18, 12], theta, sigma)",
        "prior: normal_logpdf(mu, 0, 5) + cauchy_logpdf(tau, 0, 5)",
        "-sum(seen + normal_logpdf(theta, mu, tau)) - prior",
    )
    distrusted("non-centred.*too few effective draws of 'tau'", model)


def test_two_modes_are_found_and_a_negligible_one_is_not_counted():
    def modes(offset):
        return load(
            "{x: 0}", f"-logaddexp(normal_logpdf(x, 3, 0.1), normal_logpdf(x, -3, 0.1) - {offset})"
        )

    distrusted("disagree about 'x'.*several modes", modes(0), draws=200)
    found = sample(modes(40), draws=600)
    assert_moments(found.draws["x"], 3, 0.1)
    assert "almost no mass" in found.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_mode_is_not_dropped_for_being_narrow(seed):
    narrow = "narrow: log(0.9) + normal_logpdf(k, -0.7, 0.1) + sum(normal_logpdf(x, 0, 0.03))"
    ridge = "ridge: normal_logpdf(x[0]) + sum(normal_logpdf(x[1:], x[0], 0.03))"
    both = "-logaddexp(narrow, log(0.1) + normal_logpdf(k, 0.7, 0.1) + ridge)"
    distrusted(
        "disagree about", load("{x: {shape: [8]}, k: 0}", narrow, ridge, both), seed=seed, draws=100
    )


def test_a_slope_of_zero_stops_no_chain():
    with warnings.catch_warnings(action="ignore"):
        found = sample(load("{x: 0}", "relu(abs(x) - 2) ** 2 / 2"), draws=500)
    assert found.draws["x"].std() == pytest.approx(2.03, 0.15)
    distrusted(
        "'b\\[1\\]'", load("{b: {shape: [2]}}", "-normal_logpdf(b[0])"), max_depth=4, **BRIEF
    )


def test_a_chain_that_dies_is_an_error(monkeypatch):
    monkeypatch.setattr(density, "_NOT_ZERO", 0)
    monkeypatch.setattr(chains, "_MOST_IDLE", 5)
    with pytest.raises(ga.GraphadError, match="gave up after 0 draws"):
        sample(load("{b: {shape: [2]}}", "-normal_logpdf(b[0])"), **BRIEF)


def test_a_sparse_simplex_in_any_order():
    model = load("{w: {shape: [3], constraint: simplex}}", "-dirichlet_logpdf(w, [20, 5, 0.1])")
    found = sample(model, draws=2000)
    assert not found.divergences
    assert found.draws["w"][..., 2].min() < 1e-20


def test_only_the_derived_vertex_that_fails_is_lost():
    model = load("{a: 3}", "root: cholesky([[1.0]] * a)", "twice: 2 * a", "-normal_logpdf(a)")
    with pytest.warns(ga.GraphadWarning) as caught:
        found = sample(model, derived=["root", "twice"], **BRIEF).draws
    assert "'root' is NaN in the draws" in str(caught[0].message)
    assert np.array_equal(np.isnan(found["root"][..., 0, 0]), found["twice"] < 0)


def test_a_seed_repeats_a_run_on_any_number_of_threads(monkeypatch):
    def draws(seed):
        return distrusted("too few effective draws of 'x", model, seed=seed, **BRIEF).draws["x"]

    model = load("{x: {shape: [2]}}", "-sum(normal_logpdf(x))")
    first = draws(1)
    monkeypatch.setattr(chains, "_SHARED", 0)
    assert np.array_equal(draws(1), first)
    assert not np.array_equal(draws(2), first)
    assert not np.array_equal(first[0], first[1])


def test_a_point_that_fails_is_rejected_without_numpy(monkeypatch):
    monkeypatch.setattr(executable, "results_on_numpy", None)
    model = load("{r: 0}", "0 * cholesky(eye(2) + r * (1 - eye(2)))[1, 1] - normal_logpdf(r)")
    found = distrusted("failed at some points.*positive definite", model, draws=2000)
    assert_moments(found.draws["r"], 0, stats.truncnorm(-1, 1).std())


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        ("mse(y, m + 0 * y)", "a mean of 3 terms"),
        ("-mean(normal_logpdf(y, m)) - normal_logpdf(m)", "a mean of 3 terms"),
        ("-sum(normal_logpdf(y, m)) / n", "a mean of 3 terms"),
        ("sum((y - m) ** 2)", "squares with no scale"),
        ("sum((y - m) ** 2) - cauchy_logpdf(m)", "squares with no scale"),
        ("-sum(normal_logpdf(y, m + random_normal([n])))", "draws random numbers"),
        ("sum(y)", "does not depend on 'm'"),
        ("-sum(normal_logpdf(y, m, -1))", "fails at and around the starting values.*'error'"),
    ],
)
def test_what_is_no_posterior(loss, words):
    with pytest.raises(ga.GraphadError, match=words):
        sample(load("{m: 0}", loss, inputs="{y: [n]}"), {"y": [1, 2, 4]})


@pytest.mark.parametrize(
    "loss",
    [
        "sum(((y - m) / 2) ** 2) / 2",
        "n * mean((y - m) ** 2) / 2",
        "-normal_logpdf(mean(y), m)",
        "-n * mean(normal_logpdf(y, m))",
    ],
)
def test_what_only_looks_like_none(loss):
    distrusted(
        "too few", load("{m: 0}", loss, inputs="{y: [n]}"), {"y": [1, 2, 4]}, chains=1, **BRIEF
    )


def test_ctrl_c_keeps_the_draws_so_far(monkeypatch):
    drawn, once = chains._Chain._drawn, threading.Lock()

    def interrupting(self, x):
        if self.count > 3000 and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        return drawn(self, x)

    monkeypatch.setattr(chains._Chain, "_drawn", interrupting)
    with warnings.catch_warnings(action="ignore"):
        found = sample(load("{x: 0}", "-normal_logpdf(x, 2)"), draws=10**6, tune=100, chains=1)
    assert found.interrupted
    assert 2000 < found.draws["x"].shape[1] < 10**6
    assert_moments(found.draws["x"], 2, 1)


def test_the_command(tmp_path, monkeypatch):
    def run(options):
        return CliRunner().invoke(
            main, f"sample assay.yaml {options}".split(), catch_exceptions=False
        )

    monkeypatch.chdir(tmp_path)
    specs.copy("assay", tmp_path)
    done = run("--out draws.nc --plot draws.png --json")
    saved = library("arviz").from_netcdf("draws.nc")
    assert done.exit_code == 0
    assert saved.posterior["dose90"].mean() == pytest.approx(
        json.loads(done.stdout)["params"]["dose90"]["mean"]
    )
    assert saved.sample_stats["diverging"].shape == (4, 1000)
    assert Path("draws.png").read_bytes()[1:4] == b"PNG"
    assert run("--out draws.nc").exit_code == 2
    short = run("--draws 20 --tune 20")
    assert (short.exit_code, short.stdout[:17]) == (1, "not to be trusted")
