"""Log densities at their edges and far out. The catalogue has the ordinary cases."""

import itertools

import numpy as np
import pytest
import torch

import graphad as ga
from tests.ops.oracles import DENSITIES

backends = pytest.mark.parametrize("backend", ["numpy", "native"])
REALS = [-np.inf, -1e100, -40, -1, 0, 1e-300, 0.5, 1, 1.5, 40, 1e100, np.inf]
COUNTS = [-1, 0, 0.5, 1, 7, 8, 1e6]
GRIDS = {
    "normal_logpdf": (REALS, [0], [-1, 1e-3, 2]),
    "normal_logcdf": (REALS, [0], [-1, 2]),
    "lognormal_logpdf": (REALS, [1], [2]),
    "student_t_logpdf": (REALS, [-1, 0.5, 30], [0], [2]),
    "cauchy_logpdf": ([*REALS, 1e200], [0], [-1, 2]),
    "exponential_logpdf": (REALS, [2]),
    "gamma_logpdf": (REALS[:-1], [0.5, 1, 300], [2]),
    "beta_logpdf": (REALS, [0.5, 1, 300], [1, 2]),
    "bernoulli_logpmf": (COUNTS, [0, 1e-300, 0.3, 1]),
    "binomial_logpmf": (COUNTS, [7, 2e6], [0, 0.3, 1]),
    "negative_binomial_logpmf": (COUNTS, [0.5, 1e4], [0, 0.3]),
    "poisson_logpmf": (COUNTS, [0, 1e-300, 2, 1e6]),
}


def value(vertex, data=None, backend="numpy"):
    return ga.Model(ga.Graph(vertex.named("y")), backend=backend).run(data)["y"]


@backends
@pytest.mark.parametrize("name", GRIDS)
def test_edges_against_scipy(name, backend):
    columns = np.array(list(itertools.product(*GRIDS[name])), float).T
    data = {f"x{i}": column for i, column in enumerate(columns)}
    found = value(getattr(ga, name)(*(ga.input(key, ["n"]) for key in data)), data, backend)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, DENSITIES[name](*columns), 1e-9, 1e-14)


@backends
def test_logits_far_out(backend):
    logits = np.array([-np.inf, -800, 800, np.inf])
    found = value(ga.bernoulli_logpmf(np.array([[0], [1]]), logits=logits[None]), backend=backend)
    assert found.tolist() == [[0, 0, -800, -np.inf], [-np.inf, -800, 0, 0]]
    assert value(ga.poisson_logpmf(2, log_rate=-800.0)) == pytest.approx(-1600 - np.log(2))


def test_large_counts_in_float32():
    model = ga.loads("dtype: float32\nvertices:\n  y: poisson_logpmf(1000000, 1000000)")
    assert model.run()["y"] == pytest.approx(DENSITIES["poisson_logpmf"](1e6, 1e6), 1e-6)


def test_a_stack_of_covariances():
    random = np.random.default_rng(0)
    x, factors = random.normal(size=(2, 4, 3)), random.normal(size=(4, 3, 3))
    matrices = factors @ factors.swapaxes(1, 2) + np.eye(3)
    theirs = torch.distributions.MultivariateNormal(torch.zeros(3).double(), torch.tensor(matrices))
    found = value(ga.multivariate_normal_logpdf(x, 0, matrices))
    np.testing.assert_allclose(found, theirs.log_prob(torch.tensor(x)), 1e-12)


def test_shares_must_sum_to_one():
    assert value(ga.dirichlet_logpdf([[0.5, 0.6], [-1, 2], [0, 1]], 1)).tolist() == [
        -np.inf,
        -np.inf,
        0,
    ]


@pytest.mark.parametrize("given", [{}, {"probs": 0.5, "logits": 0}])
def test_one_form_of_the_chance(given):
    with pytest.raises(ga.GraphadError, match="exactly one of 'probs' and 'logits'"):
        ga.bernoulli_logpmf(1, **given)
