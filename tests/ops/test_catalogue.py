"""Every case of the catalogue, on each back end and in each dtype."""

import numpy as np
import pytest

import graphad as ga
from graphad.graph.op import Op
from graphad.graph.vertex import OPS
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise
from graphad.ir.primitives.marks import custom_jvp
from tests.ops import trial as trials
from tests.ops.case import case
from tests.ops.cases import CASES
from tests.ops.trial import PUBLIC_OPS, RESULT, Trial, build

# Forms and declarations are no functions of arrays, and have tests of their own.
TESTED_ELSEWHERE = {"input", "param", "repeat", "scan", "l1_penalty", "l2_penalty"}
TESTED_ELSEWHERE |= {
    "cond",
    "checkpoint",
    "fixed_point",
    "while_loop",
    "vmap",
    "jacobian",
    "hessian",
    "odeint",
    "root",
    "random_normal",
    "random_uniform",
}
USED_BY_EVERY_TRIAL = {"grad", "jvp", "vjp"}

# Relative to the largest expected value. That of float32 is the bound that kernels promise.
TOLERANCE = {"float32": 3e-5, "float64": 1e-12}
# A central difference has an error of about STEP ** 2 + 1e-16 / STEP, times a few derivatives.
STEP, DIFFERENCE_TOLERANCE = 1e-6, 1e-7

backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def assert_close(actual, expected, tolerance, what):
    assert actual.shape == expected.shape, what
    if actual.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, what)
        return
    # The data is of order 1, so a smaller result is a difference of such terms.
    scale = np.abs(expected).max(initial=1, where=np.isfinite(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def check_against_oracles(trial):
    found, graph = trial.run(), trial.model.graph
    for name, array in found.items():
        declared = trial.shape_of(graph[name]), graph[name].dtype
        assert (array.shape, array.dtype) == declared, f"'{name}' is not as declared"

    result = found[RESULT]
    tolerance = TOLERANCE["float32" if result.dtype == "float32" else graph.dtype.name]
    if (expected := trial.expected_value()) is not None:
        usual = graph.dtype if expected.dtype.kind == "f" else expected.dtype
        assert result.dtype == (trial.case.dtype or usual)
        assert_close(result, expected, tolerance, "the value")
    for name, gradient in trial.expected_gradients().items():
        assert found[f"vjp_{name}"].dtype == graph.dtype
        assert_close(found[f"vjp_{name}"], gradient, tolerance, f"the gradient of {name}")


def check_against_differences(trial):
    found, ahead, behind = trial.run(), trial.run(STEP), trial.run(-STEP)

    def check(name, *, is_slope_of):
        difference = (ahead[is_slope_of] - behind[is_slope_of]) / (2 * STEP)
        assert np.isfinite(difference).all()
        assert_close(found[name], difference, DIFFERENCE_TOLERANCE, name)

    check("jvp", is_slope_of=RESULT)
    check("jvp_jvp", is_slope_of="jvp")
    # Reverse mode is the transpose of the forward mode that was just checked.
    terms = [np.sum(found[f"vjp_{name}"] * v) for name, v in trial.directions.items()]
    products = found["jvp"] * trial.cotangent
    assert abs(sum(terms) - products.sum()) <= 1e-12 * (1 + np.abs(products).sum()), "vjp"
    # The Hessian is symmetric, so all of these are its product with the directions.
    for name in trial.variables:
        for modes in ("jvp_vjp", "vjp_jvp", "vjp_vjp"):
            check(f"{modes}_{name}", is_slope_of=f"vjp_{name}")


@backends
@pytest.mark.parametrize("case", CASES, ids=str)
def test_float32(case, backend):
    check_against_oracles(Trial(case, backend, "float32"))


@backends
@pytest.mark.parametrize("case", CASES, ids=str)
def test_float64_to_second_order(case, backend):
    trial = Trial(case, backend, "float64", order=2 if case.differences else 1)
    check_against_oracles(trial)
    if case.differences and trial.variables:
        check_against_differences(trial)


@backends
@pytest.mark.parametrize("case", [c for c in CASES if c.has_batch and c.edge_batches], ids=str)
def test_batches_of_one_and_none(case, backend):
    for batch in case.edge_batches:
        check_against_oracles(Trial(case, backend, "float32", batch=batch))


def test_every_public_op_has_a_case():
    graphs = (ga.Graph([build(case)[1]]) for case in CASES)
    covered = {vertex.op for graph in graphs for vertex in graph.expressions}
    assert PUBLIC_OPS - covered - TESTED_ELSEWHERE - USED_BY_EVERY_TRIAL == set()


def _wrong_slope(x: Node) -> Node:
    return custom_jvp(pointwise.sin(x), x, rule=lambda y, x, t: t * pointwise.cos(x) * 1.0001)


def _wrong_curvature(x: Node) -> Node:
    def cosine(x):
        return custom_jvp(pointwise.cos(x), x, rule=lambda y, x, t: t * pointwise.sin(x))

    return custom_jvp(pointwise.sin(x), x, rule=lambda y, x, t: t * cosine(x))


@pytest.mark.parametrize(
    ("wrong_sine", "check", "blamed"),
    [
        (_wrong_slope, check_against_oracles, "the gradient of x"),
        (_wrong_slope, check_against_differences, "jvp\n"),
        (_wrong_curvature, check_against_differences, "jvp_jvp"),
    ],
)
def test_a_wrong_rule_is_caught(monkeypatch, wrong_sine, check, blamed):
    monkeypatch.setitem(OPS, "sin", OPS["sin"])  # to be put back afterwards
    monkeypatch.setitem(trials.GRAPHAD, "sin", Op("sin", wrong_sine))
    with pytest.raises(AssertionError, match=blamed):
        check(Trial(case("sin(x)", x=[5]), "numpy", "float64", order=2))
