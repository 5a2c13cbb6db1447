"""Ordered and simplex parameters: their maps, and fits that keep to them."""

import numpy as np
import pytest

import graphad as ga
from graphad.fitting import coordinates

KINDS = [
    "constraint: simplex",
    "constraint: ordered",
    *(f"constraint: ordered, bounds: {ends}" for ends in ("[1, inf]", "[-inf, 1]", "[1, 3]")),
    "init: 2, bounds: [[1, -inf, 0], [inf, 3, 5]]",
]


def load(params, loss, inputs="{}"):
    return ga.loads(f"inputs: {inputs}\nparams: {params}\nvertices:\n  error: {loss}\nloss: error")


@pytest.mark.parametrize("kind", KINDS)
def test_the_correction_is_the_log_determinant(kind):
    model = load(f"{{w: {{shape: [2, 3], {kind}}}}}", "0 * sum(w)")
    assert ga.loads(model.graph.to_yaml()).graph == model.graph
    made = coordinates.constrained(model, ["w"])
    free = coordinates.unbounded(coordinates.in_coordinates(model, made, is_density=True))
    np.testing.assert_allclose(free.run(outputs=["w"])["w"], model.params["w"])
    (path,), random, gaps = free.graph.trainable, np.random.default_rng(0), []
    for _ in range(3):
        free.params[path] = u = random.normal(size=free.params[path].shape)
        jacobian = free.jacobian(of="w")[path][:, : u.shape[1]].reshape(u.size, u.size)
        gaps.append(np.linalg.slogdet(jacobian)[1] + free.value_and_grad()[0])
    assert np.ptp(gaps) < 1e-12


def test_a_fit_of_shares_has_the_multinomial_covariance():
    model = load(
        "{k: 1.0, w: {shape: [3], constraint: simplex}}",
        "(k - 2) ** 2 / 2 - sum([10, 30, 60] * log(w))",
    )
    found, shares = ga.fit(model, likelihood="sum"), np.array([0.1, 0.3, 0.6])
    assert found.names == ["k", "w[0]", "w[1]", "w[2]"]
    assert found.model.graph == model.graph
    np.testing.assert_allclose([found.params["w"], found.model.params["w"]], [shares] * 2, 1e-6)
    covariance = (np.diag(shares) - np.outer(shares, shares)) / 100
    np.testing.assert_allclose(found.covariance[1:, 1:], covariance, 1e-5)
    np.testing.assert_allclose(found.stderr["w"] ** 2, covariance.diagonal(), 1e-5)


@pytest.mark.parametrize("counts", [[10, 30, 0, 0], [0, 0, 30, 10]])
def test_shares_of_zero_in_any_place(counts):
    found = ga.fit(
        load("{w: {shape: [4], constraint: simplex}}", f"-sum(xlogy({counts}, w))"),
        likelihood="sum",
    )
    np.testing.assert_allclose(found.params["w"], np.divide(counts, 40), atol=1e-7)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ("[-inf, inf]", [0, 2.5, 2.5, 6]),
        ("[-inf, 5]", [0, 2.5, 2.5, 5]),
        ("[1, 5]", [1, 2.5, 2.5, 5]),
    ],
)
def test_an_ordered_fit_is_isotonic_regression(bounds, expected):
    model = load(
        f"{{w: {{shape: [4], constraint: ordered, bounds: {bounds}}}}}",
        "sum((w - y) ** 2)",
        "{y: [n, 4]}",
    )
    found = ga.fit(model, {"y": np.array([0, 3, 2, 6]) + np.array([[-0.1], [0.1]])})
    np.testing.assert_allclose(found.params["w"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("param", "use", "words"),
    [
        ("{value: 1, constraint: ordered}", ga.fit, "two elements or more"),
        ("{shape: [2], constraint: simplex, bounds: [0, 1]}", ga.fit, "can have no bounds"),
        ("{shape: [2], constraint: 'positive'}", ga.fit, "The choices are 'ordered', 'simplex'"),
        ("{value: [2, 1], constraint: ordered}", ga.fit, "does not start out ordered"),
        ("{value: [2, 1], constraint: simplex}", ga.fit, "does not start out simplex"),
        ("{shape: [2], constraint: simplex}", lambda m: ga.fit(m, fix="w[0]"), "Fix all of it"),
        (
            "{shape: [2], constraint: simplex}",
            lambda m: ga.Trainer(m, ga.optim.sgd(1)).step(),
            "cannot keep",
        ),
    ],
)
def test_what_is_refused(param, use, words):
    with pytest.raises(ga.GraphadError, match=words):
        use(load(f"{{w: {param}}}", "sum(w ** 2)"))
