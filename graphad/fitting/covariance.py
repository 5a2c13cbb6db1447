"""The covariance of the estimates: a multiple of the Hessian's inverse, or a sandwich estimate."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from graphad.fitting.newton import Point, newton
from graphad.fitting.objectives import LeastSquares, Loss, Objective, gauss_newton, scaled_rows
from graphad.fitting.observations import PENALTY, observations
from graphad.fitting.problem import Problem
from graphad.fitting.quadratic import Factorized, MatrixFree, Sparse
from graphad.fitting.solvers import Solution
from graphad.ir.node import Array

_MOST_BIAS = 0.3  # standard errors, by which a penalty may move an estimate
# Among so many parameters, a single one is tested for its bias, in standard errors, and for the
# share by which that makes the variances of the others too small.
_MANY, _MOST_SHIFT, _MOST_SHRINKAGE = 10, 0.5, 0.15
_CHUNK_ELEMENTS = 1 << 22
_NO_CURVATURE = "the loss has no curvature there to take them from"


class NoStandardErrors(Exception):
    """Its message says why."""


class Scores(NamedTuple):
    """Of the residuals that share a variance. They add `rows.T @ rows` to the sandwich's meat."""

    rows: Any
    dof: float  # of that variance


class Variances(NamedTuple):
    """For each of some quantities."""

    unscaled: Array  # from the inverse of the Hessian alone
    estimated: Array
    dof: Array

    def quantile(self, level: float) -> Array:
        """The multiple of a standard error that a two-sided interval reaches."""
        tail = (1 + level) / 2
        return np.where(np.isinf(self.dof), special.ndtri(tail), special.stdtrit(self.dof, tail))


class Covariance(NamedTuple):
    """The bread is the objective's Hessian at its minimum `x`. Profiles are of that objective."""

    objective: Objective
    x: Array
    value: float
    quadratic: Factorized
    dispersion: float = 1  # by which the inverse is multiplied, unless there are `scores`
    scores: Sequence[Scores] = ()
    dof: float = math.inf
    biased: Sequence[int] = ()  # the variables whose intervals would miss
    notes: Sequence[str] = ()  # on what it had to assume

    def deferred_matrix(self) -> Callable[[], Array]:
        """It can be pickled, and a large fit need never call it."""
        meat = sum(rows.T @ rows for rows, _ in self.scores) if self.scores else None
        return functools.partial(_matrix, self.quadratic, self.dispersion, meat)

    def of_variables(self) -> Variances:
        quadratic = self.quadratic
        if not self.scores:
            return self._combined(quadratic.variances(), [])
        if isinstance(quadratic, Sparse):
            parts = [quadratic.sandwich_diagonal(rows.T @ rows) for rows, _ in self.scores]
            return self._combined(quadratic.variances(), parts)
        return self.delta_method(np.eye(len(self.x)))

    def delta_method(self, jacobian: Any) -> Variances:
        """For the quantities whose gradients are its rows."""
        size, chunks = max(_CHUNK_ELEMENTS // len(self.x), 1), []
        for start in range(0, max(jacobian.shape[0], 1), size):
            gradients = dense(jacobian[start : start + size]).T
            moves = self.quadratic.solve(gradients)
            unscaled = np.sum(gradients * moves, axis=0)
            unscaled[self.quadratic.is_inestimable(gradients) | (unscaled <= 0)] = np.nan
            parts = [np.sum((rows @ moves) ** 2, axis=0) for rows, _ in self.scores]
            chunks.append(self._combined(unscaled, parts))
        return Variances(*np.concatenate(chunks, axis=1))

    def _combined(self, unscaled: Array, parts: Sequence[Array]) -> Variances:
        if not parts:
            return Variances(unscaled, self.dispersion * unscaled, np.full_like(unscaled, self.dof))
        total = np.sum(parts, axis=0) + 0 * unscaled
        # Welch and Satterthwaite's degrees of freedom, of a sum of estimated variances.
        dof = 1 / sum((x / total) ** 2 / n for x, (_, n) in zip(parts, self.scores, strict=True))
        return Variances(unscaled, total, np.where(total > 0, dof, self.dof))


def _matrix(quadratic: Factorized, dispersion: float, meat: Any) -> Array:
    inverse = quadratic.solve(np.eye(len(quadratic.gradient)))
    found: Array = dispersion * inverse if meat is None else inverse @ (meat @ inverse)
    unknown = np.isnan(quadratic.variances())
    found[unknown] = found[:, unknown] = np.nan
    return found


def dense(matrix: Any) -> Array:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def covariance_of(problem: Problem, solution: Solution, divisor: float) -> Covariance:
    """`divisor` is 0 unless the loss is a negative log-likelihood, divided by that."""
    point, delta = solution.point, problem.delta
    if divisor and delta is None and solution.status.may_be_kink:
        raise NoStandardErrors("the minimum is a kink, where the Hessian says nothing")
    if divisor and delta == math.inf:  # whose solver had only Gauss and Newton's approximation
        point = Point(point.x, problem.value(point.x), Loss(problem).quadratic(point.x))
    if divisor and delta != 0:  # an absolute loss has no Hessian, but it has a sandwich
        return _of_likelihood(problem, point, divisor)
    if delta is None:
        raise NoStandardErrors(
            "the loss is no sum of squares, nor huber or mae. If it is a negative "
            "log-likelihood, say so with --likelihood sum or mean, or with `likelihood` in the "
            "spec's `fit` section"
        )
    return _of_squares(problem, point) if delta == math.inf else _of_robust(problem, point.x, delta)


def _of_likelihood(problem: Problem, point: Point, divisor: float) -> Covariance:
    x, value, quadratic = point
    if isinstance(quadratic, MatrixFree):
        raise NoStandardErrors(
            f"the Hessian of {len(x):,} numbers is dense, and too large to invert"
        )
    if not (isinstance(quadratic, Factorized) and quadratic.is_convex):
        raise NoStandardErrors(_NO_CURVATURE)
    found = Covariance(Loss(problem), x, value, quadratic, 1 / divisor)
    is_single = np.bincount(problem.owners)[problem.owners] == 1
    is_single &= np.isfinite(quadratic.variances()) & (len(x) >= _MANY)
    shifts = {i: _cox_reid_shift(found, i) for i in np.flatnonzero(is_single)[:_MANY].tolist()}
    for i, shift in shifts.items():
        if 2 * shift**2 > _MOST_SHRINKAGE * len(x):
            raise NoStandardErrors(
                f"with {len(x):,} parameters for so few data, the estimate of '{problem.names[i]}' "
                "is biased, and the errors with it. If it is the scatter, fit the squares without "
                "`likelihood`, which allows for that"
            )
    return found._replace(biased=[i for i, shift in shifts.items() if abs(shift) > _MOST_SHIFT])


def _cox_reid_shift(covariance: Covariance, i: int) -> float:
    """The correction of an estimate for fitting all the others, in standard errors."""
    here = covariance.quadratic
    column = here.inverse_column(i)
    step = 0.01 * column * math.sqrt(covariance.dispersion / column[i])
    there = covariance.objective.quadratic(covariance.x + step)
    if not (isinstance(there, Factorized) and there.is_convex and there.rank == here.rank):
        return 0
    after, before = (q.log_determinant() + np.log(q.inverse_column(i)[i]) for q in (there, here))
    return float(after - before) / 0.02


def _of_squares(problem: Problem, fitted: Point) -> Covariance:
    groups, objective, point = observations(problem, fitted.x).groups, LeastSquares(problem), fitted
    if (groups == PENALTY).any():
        objective = LeastSquares(problem, 1.0 * (groups >= 0))
        point = newton(objective, fitted.x, problem.evaluations + 200)
    x, value, quadratic = point
    if not isinstance(quadratic, Factorized):
        raise NoStandardErrors("the data alone, without the penalty, give no estimates")
    count = int(np.sum(groups >= 0))
    if (dof := count - quadratic.rank) <= 0:
        raise NoStandardErrors(f"{count} residuals leave no scatter to measure")
    found = Covariance(objective, x, value, quadratic, 2 * value / dof, dof=dof)
    if len(np.unique(groups[groups >= 0])) > 1:
        found = _with_group_variances(found, objective, groups)
    if point is not fitted:
        errors = np.sqrt(found.of_variables().estimated)
        if (bias := np.nanmax(abs(fitted.x - x) / errors, initial=0)) > _MOST_BIAS:
            raise NoStandardErrors(
                f"the penalty moves an estimate by {bias:.2g} standard errors, so an interval "
                "would miss the truth too often. If it is a prior, say `likelihood`"
            )
    return found


def _with_group_variances(pooled: Covariance, objective: LeastSquares, groups: Array) -> Covariance:
    """Each is about the group's own best fit, so that the errors of the others are not in it."""
    residuals, jacobian = objective.residuals(pooled.x), objective.jacobian(pooled.x)
    scores, notes = [], []
    for number in np.unique(groups[groups >= 0]):
        rows, ours = jacobian[groups == number], residuals[groups == number]
        own = gauss_newton(rows, ours, lambda *_: pooled.quadratic.is_free, objective.problem.eps)
        if (dof := len(ours) - own.rank) > 0:
            scores.append(Scores(rows * math.sqrt(max(ours @ ours - own.decrement, 0) / dof), dof))
        else:
            scores.append(Scores(rows * math.sqrt(pooled.dispersion), pooled.dof))
            notes = ["A term with too few residuals for a scatter is taken at its weight."]
    return pooled._replace(scores=scores, notes=notes)


def _of_robust(problem: Problem, x: Array, delta: float) -> Covariance:
    """The sandwich of an M-estimator: for Huber's loss, and the absolute one, whose delta is 0."""
    groups, weights = observations(problem, x)
    if (groups == PENALTY).any():
        raise NoStandardErrors("a robust loss with a penalty gives biased estimates")
    residuals, jacobian = problem.residuals(x), problem.residuals.jacobian(x)
    count, curvatures, scores = int(np.sum(groups >= 0)), np.zeros(len(groups)), []
    for number in np.unique(groups[groups >= 0]):
        ours = groups == number
        spent = len(x) * ours.sum() / count
        if ours.sum() - spent < 8:
            raise NoStandardErrors(f"{ours.sum()} residuals are too few for those of a robust loss")
        curvatures[ours], slopes, dof = _influence(residuals[ours], delta, spent)
        scores.append(Scores(scaled_rows(jacobian[ours], weights[ours] * slopes), dof))
    objective = LeastSquares(problem, np.sqrt(weights * curvatures), residuals)
    if not (quadratic := objective.quadratic(x)):
        raise NoStandardErrors(_NO_CURVATURE)
    return Covariance(objective, x, 0, quadratic, 1, scores, count - quadratic.rank)


def _influence(residuals: Array, delta: float, spent: float) -> tuple[Array, Array, float]:
    """The loss's curvature and slope at each residual, and the degrees of freedom of the former.

    Few residuals lie inside a small delta, so the curvature is averaged over a bandwidth. It
    shrinks at Hall and Sheather's rate for the median, and its factor is the one with the best
    coverage in simulations. `spent` residuals are near zero only by the fit.
    """
    count, sizes = len(residuals), abs(residuals)
    inside = spent + 1.5 * count ** (-1 / 3) * (count - spent)
    bandwidth = max(float(np.quantile(sizes, inside / count)), delta, np.finfo(float).tiny)
    ties = np.sum(sizes <= 1e-6 * sizes.mean())
    if (delta < bandwidth and ties > 1.5 * spent + 1) or not sizes.any():
        raise NoStandardErrors(
            "many residuals are tied at zero, as with rounded data, which hides their density"
        )
    is_inside = sizes <= bandwidth
    slopes = np.minimum(sizes / delta, 1) if delta else np.ones(count)
    dof = 2 / (1 / is_inside.sum() - 1 / count + 2 / (count - spent))
    if spent >= _MANY and is_inside.sum() < _MANY * spent:
        # Each parameter has too few residuals to tell its own variance, so all share one.
        curvature = (is_inside.sum() - spent) / (count - spent) / bandwidth
        slope = min(math.sqrt(slopes @ slopes / (count - spent)), 1)
        return np.full(count, curvature), np.full(count, slope), dof
    return is_inside / bandwidth, slopes * count / (count - spent * delta / bandwidth), dof
