"""Functions as people give them to scipy.optimize, against NumPy and finite differences."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
from numpy import exp
from scipy import optimize, special, stats

import graphad as ga

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(12, 4)), RANDOM.normal(size=12)
T, LABELS = np.linspace(0, 2, 12), RANDOM.integers(0, 2, 12)
START = np.array([0.7, 1.3, 0.4, 0.9])


def rosenbrock(x):
    return sum(100.0 * (x[1:] - x[:-1] ** 2.0) ** 2.0 + (1 - x[:-1]) ** 2.0)


def ackley(x):
    x = np.asarray(x, dtype=float)
    mean = np.cos(2 * np.pi * x).sum() / len(x)
    return -20 * exp(-0.2 * np.sqrt(np.mean(x**2))) - exp(mean) + 20 + math.e


def logistic(w):
    p = special.expit(X.dot(w))
    return -np.mean(LABELS * np.log(p) + (1 - LABELS) * np.log1p(-p)) + 0.1 * np.linalg.norm(w)


def damped(t, a, b, c, d):
    return a * np.exp(-b * t) * np.cos(c * t + d)


def curve(p):
    r = Y - damped(T, *p)
    return r.T @ r


def gaussian_process(p):
    scale, length, noise, mean = p
    k = scale * np.exp(-0.5 * np.subtract.outer(T, T) ** 2 / length**2) + noise * np.eye(T.size)
    lower = scipy.linalg.cholesky(k, lower=True)
    return 0.5 * (Y - mean) @ np.linalg.solve(k, Y - mean) + np.log(np.diag(lower)).sum()


def mixture(p):
    parts = -0.5 * ((Y[:, None] - p[:2]) / p[2:]) ** 2 - np.log(p[2:])
    return -special.logsumexp(parts, axis=1).sum()


def gamma_likelihood(p):
    z = np.abs(Y)
    terms = (p[0] - 1) * np.log(z) - z / p[1] - special.gammaln(p[0]) - p[0] * math.log(p[1])
    return -np.sum(np.where(z > 0.1, terms, 0)) + max(p[2], p[3])


def springs(x):
    points = np.vstack([x.reshape(-1, 2), [[0, 0], [2, 1]]])
    i, j = np.triu_indices(4, 1)
    return ((np.linalg.norm(points[i] - points[j], axis=-1) - 1) ** 2).sum()


def euler(p):
    path = np.zeros((12, 2))
    path[0] = 1, 0.5
    for i in range(11):
        u, v = path[i]
        path[i + 1] = path[i] + 0.1 * np.array([p[0] * u - p[1] * u * v, p[2] * u * v - p[3] * v])
    return float(np.mean((path[:, 0] - Y) ** 2))


def sharpe(w):
    w = np.clip(w, 0, 1) / np.sum(w)
    returns = np.einsum("ij,j->i", X, w)
    return -returns.mean() / returns.std(ddof=1) + np.trace(np.outer(w, w) @ np.cov(X.T))


def griewank(x):
    total = 0
    for i, each in enumerate(x):
        total += each**2 / 4000 + np.maximum(0, np.diff(x)[i - 1]) ** 2
    return total - np.prod(np.cos(x / np.sqrt(np.arange(1, x.shape[0] + 1))))


def densities(p):
    a, b, c, d = np.r_[p[:2], p[3], p[2]]
    terms = stats.norm.logpdf(Y, a, scale=b) + stats.t.pdf(Y, 3 + c, a, d) + stats.norm.logsf(Y, c)
    terms += stats.gamma.logpdf(T + 1, a, scale=b) + stats.poisson.logpmf(LABELS, d)
    factor = scipy.linalg.cho_factor(np.outer(p, p) + np.eye(4))
    return terms.sum() + np.linalg.norm(scipy.linalg.cho_solve(factor, X.T), "fro")


FUNCTIONS = [rosenbrock, ackley, logistic, curve, gaussian_process, mixture, gamma_likelihood]
FUNCTIONS += [springs, euler, sharpe, griewank, densities]


def differences(f, x):
    return np.stack([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))], -1)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_plain_numpy_differentiates(f):
    g = ga.function(f, backend="numpy")
    assert g(START) == pytest.approx(f(START), rel=1e-12)
    np.testing.assert_allclose(g.grad(START), differences(f, START), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(g.hessian(START), differences(g.grad, START), rtol=1e-5, atol=1e-6)


def test_it_serves_scipy_compiled():
    g = ga.function(rosenbrock, backend="native")
    found = optimize.minimize(g.value_and_grad, START, jac=True, hess=g.hessian, method="dogleg")
    np.testing.assert_allclose(g.hessian(START), optimize.rosen_hess(START))
    found = optimize.minimize(g, found.x, jac=g.grad, method="L-BFGS-B")
    np.testing.assert_allclose(found.x, 1, atol=1e-3)


def test_wrt_names_any_arguments():
    g = ga.function(damped)
    by_b, by_t = g.jacobian(T, 2, 3, c=0.0, d=0.0, wrt=("b", 0))
    np.testing.assert_allclose(by_b, -2 * T * np.exp(-3 * T))
    np.testing.assert_allclose(by_t, np.diag(-6 * np.exp(-3 * T)))
    with pytest.raises(ga.GraphadError, match="Use jacobian"):
        g.grad(T, 2, 3, 0, 0)
    with pytest.raises(ga.GraphadError, match="none of the arguments"):
        g.jacobian(T, 2, 3, 0, 0, wrt="e")


def test_its_model_needs_no_data():
    model = ga.function(rosenbrock).model(START)
    np.testing.assert_allclose(model.value_and_grad()[1]["x"], optimize.rosen_der(START))


def test_an_if_on_a_value_points_to_where():
    with pytest.raises(ga.GraphadError, match="where"):
        ga.function(lambda x: x if x > 0 else -x)(1.0)


def test_what_has_no_op_is_named():
    with pytest.raises(ga.GraphadError, match="no op for unique"):
        ga.function(lambda x: np.unique(x).sum())(START)


def test_a_change_that_another_name_would_see_is_no_silent_difference():
    def f(x):
        y = z = x * 2
        y += 1
        return z.sum()

    with pytest.raises(ga.GraphadError, match="another result in NumPy"):
        ga.function(f)(START)
    with pytest.raises(ga.GraphadError, match="another result in NumPy"):
        ga.function(lambda x: f(x) * x[0])(np.zeros(4))


def test_data_may_decide_and_objects_may_change():
    @ga.function
    def f(x, labels, options):
        return options.weight * x[labels == 1].sum() if labels.any() else x[0]

    options = SimpleNamespace(weight=2)
    assert f.grad(START, np.array([1, 0, 1, 0]), options).tolist() == [2, 0, 2, 0]
    options.weight = 3
    assert f.grad(START, np.array([1, 0, 1, 0]), options).tolist() == [3, 0, 3, 0]
    assert f(START, np.zeros(4), options) == START[0]


def test_a_member_comes_before_a_method():
    x = ga.input("x", [3, 2])
    block = ga.block(lambda x: (x * 2).named("sum") + 1)(x, name="b")
    model = ga.Model(ga.Graph([block.sum.named("inner"), np.exp(x).T.sum(axis=0).named("outer")]))
    found = model.run({"x": X[:3, :2]})
    np.testing.assert_allclose(found["inner"], 2 * X[:3, :2], rtol=1e-6)
    np.testing.assert_allclose(found["outer"], np.exp(X[:3, :2]).sum(1), rtol=1e-6)
