"""What is printed as a 95% interval covers the truth in 93% to 97% of simulated data sets."""

import warnings

import numpy as np
import pytest
from scipy import special

import graphad as ga

pytestmark = pytest.mark.slow
X, LONG = np.linspace(0, 3, 12), np.linspace(0, 3, 100)
# With so many, chance alone moves a coverage by 0.7%.
DATA_SETS = 1000


def line(x, noise):
    return {"x": x, "y": 1 + 2 * x + noise}


# The loss, the true values, the data from a generator, and the settings.
FORMS = {
    "squares": ("mse(a + b * x, y)", {"a": 1, "b": 2}, lambda r: line(X, r.normal(size=12)), {}),
    "weights, a mask and a slight penalty": (
        "nansum(((a + b * x - y) / (1 + x)) ** 2) + 1e-3 * b ** 2",
        {"a": 1, "b": 2},
        lambda r: line(X, np.where(X[3] == X, np.nan, (1 + X) * r.normal(size=12))),
        {},
    ),
    "two terms": (
        "mean((m - u) ** 2) + mean((m - v) ** 2)",
        {"m": 1},
        lambda r: {"u": r.normal(1, 3, 200), "v": r.normal(1, 1, 10)},
        {},
    ),
    "a curve and a derived quantity": (
        "mse(a * exp(-b * x), y)",
        {"a": 3, "b": 1, "half": np.log(2)},
        lambda r: {"x": X, "y": 3 * np.exp(-X) + r.normal(0, 0.4, 12)},
        {"derived": "half"},
    ),
    "huber": (
        "huber(a + b * x, y)",
        {"a": 1, "b": 2},
        lambda r: line(LONG, (0.3 + LONG / 2) * r.standard_t(3, 100)),
        {},
    ),
    "mae": (
        "mae(a + b * x, y)",
        {"a": 1, "b": 2},
        lambda r: line(LONG, r.standard_t(3, 100)),
        {},
    ),
    "a likelihood, summed": (
        "sum(((y - m) / s) ** 2 / 2 + log(s))",
        {"m": 5, "s": 2},
        lambda r: {"y": r.normal(5, 2, 60)},
        {"likelihood": "sum"},
    ),
    "a likelihood, averaged": (
        "bce_with_logits(a + b * x, y)",
        {"a": -1, "b": 1},
        lambda r: {"x": LONG, "y": 1.0 * (r.random(100) < special.expit(LONG - 1))},
        {"likelihood": "mean"},
    ),
}


def coverages(loss, truth, draw, settings, count=DATA_SETS, more=""):
    random = np.random.default_rng(0)
    inputs = ", ".join(f"{name}: {list(x.shape)}" for name, x in draw(random).items())
    params = ", ".join(f"{name}: {value}" for name, value in truth.items() if name != "half")
    params += more
    lines = f"error: '{loss}'" + ", half: log(2) / b" * ("half" in truth)
    spec = f"inputs: {{{inputs}}}\nparams: {{{params}}}\nvertices: {{{lines}}}\nloss: error"
    model, hits = ga.loads(spec), []
    for _ in range(count):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ga.GraphadWarning)  # then it counts as a miss
            ends = ga.fit(model, draw(random), **settings).intervals
        hits.append([ends[name][0] <= value <= ends[name][1] for name, value in truth.items()])
    return np.mean(hits, axis=0)


QUICKEST = "squares", "a likelihood, averaged"


@pytest.mark.parametrize(
    "form", [pytest.param(x, marks=[pytest.mark.long] * (x not in QUICKEST)) for x in FORMS]
)
def test_coverage(form):
    found = coverages(*FORMS[form])
    assert ((found >= 0.93) & (found <= 0.97)).all(), found


def test_a_bound_near_the_truth_removes_the_misses_on_its_side():
    """That leaves the 2.5% on the other. Taking `c` as fixed on its bound would miss far more."""
    form = "mse(c + b * x, y)", {"b": 2}, lambda r: line(X + 5, r.normal(size=12)), {}
    found = coverages(*form, count=400, more=", c: {value: 1, bounds: [0, inf]}")
    assert found == pytest.approx(0.975, abs=0.02)


def test_coverage_in_a_sparse_fit():
    random, t = np.random.default_rng(0), np.linspace(0, 4, 15)
    a, k = random.uniform(1, 3, (2, 1000, 1))
    ga_a, ga_k = (ga.param(name, np.full((1000, 1), 2.0)) for name in "ak")
    model = ga.Model(ga.Graph(loss=ga.mse(ga_a * ga.exp(-ga_k * t), ga.input("y", [1000, 15]))))
    ends = ga.fit(model, {"y": a * np.exp(-k * t) + random.normal(0, 0.05, (1000, 15))}).intervals
    for name, truth in (("a", a), ("k", k)):
        assert 0.93 <= np.mean((ends[name][0] <= truth) & (truth <= ends[name][1])) <= 0.97


@pytest.mark.parametrize("loss", [ga.mae, lambda *pair: ga.huber(*pair, 0.02)])
def test_coverage_in_a_sparse_robust_fit(loss):
    random, t = np.random.default_rng(0), np.linspace(0, 4, 20)
    a, b = (ga.param(name, np.ones((1000, 1))) for name in "ab")
    model = ga.Model(ga.Graph(loss=loss(a + b * t, ga.input("y", [1000, 20]))))
    ends = ga.fit(model, {"y": 0.05 * random.standard_t(5, (1000, 20))}).intervals
    for low, high in ends.values():
        assert 0.93 <= np.mean((low <= 0) & (high >= 0)) <= 0.97
