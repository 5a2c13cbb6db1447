"""A solver for each kind of loss. Each ends with Newton's steps and a test of convergence.

A `budget` is the count of the problem's `evaluations` at which to give up.
"""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from graphad.fitting.convergence import Status, status_at
from graphad.fitting.newton import MOST_EVALUATIONS, Point, newton
from graphad.fitting.objectives import LeastSquares, Loss, Objective, SmoothL1
from graphad.fitting.observations import observations
from graphad.fitting.problem import Problem
from graphad.fitting.quadratic import Dense, Sparse
from graphad.ir.node import Array

_COLD_START = 1  # the first damping, where no other solver has led the way
_MOST_TO_REDO = 1000  # variables
_ROUNDS = 4  # of going on from a lower point that the test of convergence came across
_UNLIMITED = 2**31 - 1  # evaluations for SciPy, since `_Incumbent` keeps to the budget


class Solution(NamedTuple):
    point: Point
    status: Status
    method: str


def solve(problem: Problem, start: Array, budget: int) -> Solution:
    if problem.delta == math.inf:
        found = _least_squares(problem, start, budget)
    elif problem.delta is None or len(problem.residuals(start)) <= len(start):
        found = _minimize(problem, start, budget)
    else:
        found = _robust_regression(problem, start, budget)
    x, _, quadratic = found.point
    # Sparse factors are of a square, which has too few digits for an offset such as a date.
    if isinstance(quadratic, Sparse) and len(x) <= _MOST_TO_REDO and quadratic.is_ill_conditioned:
        problem.residuals.colouring = problem.gradient.colouring = None
        return solve(problem, x, min(problem.evaluations + MOST_EVALUATIONS, budget))
    return found


def best_of(solutions: list[Solution]) -> list[int]:
    """The places of those that reach the lowest loss, the converged ones first."""
    x, lowest, quadratic = min((each.point for each in solutions), key=lambda point: point.value)
    slack = 1e-7 * abs(lowest) + (1e-26 * x**2 @ quadratic.diagonal if quadratic else 0)
    near = [i for i, each in enumerate(solutions) if not each.point.value > lowest + slack]
    return sorted(near, key=lambda i: not solutions[i].status.converged)


def _polish(
    objective: Objective, x: Array, budget: int, method: str, damping: float = 0
) -> Solution:
    for _ in range(_ROUNDS):
        point = newton(objective, x, budget, damping=damping)
        status = status_at(objective, point)
        if status.lower is None:
            break
        x = status.lower
    return Solution(point, status, method)


class _Stop(Exception):
    """A solver cannot go on. The best point that it saw stands."""


class _Incumbent:
    """The best point so far."""

    def __init__(self, problem: Problem, x: Array, budget: int) -> None:
        self.problem, self.x, self.value, self._budget = problem, x.copy(), math.inf, budget

    def offer(self, x: Array, value: float) -> None:
        if value < self.value:
            self.x, self.value = x.copy(), value
        if self.problem.evaluations >= self._budget:
            raise _Stop


@contextlib.contextmanager
def _until_stopped() -> Iterator[None]:
    """Without SciPy's warnings, since convergence is tested afterwards."""
    with warnings.catch_warnings(), contextlib.suppress(_Stop):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def _least_squares(problem: Problem, start: Array, budget: int) -> Solution:
    """No scaling suits all problems, so a second is tried if the first falls short."""
    objective, found = LeastSquares(problem), list[Solution]()
    if problem.residuals.colouring:
        return _polish(objective, start, budget, "sparse Levenberg-Marquardt", _COLD_START)
    for scale in (np.where(start != 0, abs(start), 1), "jac"):
        share = budget if found else (problem.evaluations + budget) // 2
        x = _trust_region(_Incumbent(problem, start, share), scale)
        found.append(_polish(objective, x, share, "trust-region least squares"))
        (_, _, last), status, _ = found[-1]
        if status.converged and isinstance(last, Dense) and last.rank == last.is_free.sum():
            break
    best = found[best_of(found)[0]]
    first, last = objective.quadratic(start) if found[1:] else None, best.point.quadratic
    if first and isinstance(last, Dense) and last.rank + np.sum(~last.is_free) < first.rank:
        cause = "The model has degenerated: it has fewer degrees of freedom than at the start."
        hint = "Try other starting values, more `starts`, or fewer parameters."
        return best._replace(status=Status(False, best.status.cause or f"{cause} {hint}"))
    return best


def _trust_region(best: _Incumbent, scale: Any) -> Array:
    problem = best.problem

    def residuals(x: Array) -> Array:
        if not np.isfinite(x).all():  # which comes of a gradient of exactly 0
            raise _Stop
        found = problem.residuals(x)
        best.offer(x, float(found @ found))
        return found

    def jacobian(x: Array) -> Any:
        if not np.isfinite(found := problem.residuals.jacobian(x)).all():
            raise _Stop
        return found

    # Below this `ftol`, Newton's steps are the surer.
    options: dict[str, Any] = {"ftol": max(problem.eps, 1e-12), "xtol": problem.eps, "gtol": None}
    options |= {"bounds": (problem.low, problem.high), "x_scale": scale, "max_nfev": _UNLIMITED}
    with _until_stopped():
        optimize.least_squares(residuals, best.x, jacobian, **options)
    return best.x


def _robust_regression(problem: Problem, x: Array, budget: int) -> Solution:
    """Rounds the kinks off, ever less. Convergence is tested while they are still round enough."""
    weights, least = observations(problem, x).weights, 0.0

    def smoothed(share: float) -> SmoothL1:
        sizes = abs(problem.residuals(x))[weights > 0]
        return SmoothL1(problem, weights, share * max(float(np.quantile(sizes, 0.75)), least) or 1)

    least = math.sqrt(problem.eps) * smoothed(1).width  # for data that the model meets exactly
    for share, damping in ((10, _COLD_START), (1, 0), (0.3, 0)):
        x = newton(smoothed(share), x, budget, damping=damping).x
    if problem.delta:  # Huber's loss has no kinks, but is all straight lines from afar
        return _minimize(problem, x, budget)
    point, status, method = _polish(smoothed(0.1), x, budget, "Newton steps on smoothed kinks")
    x = point.x
    for share in np.geomspace(0.02, 1e-9, 11) if status.converged else ():
        objective = smoothed(share)
        x = newton(objective, x, math.inf, tolerance=1e-3 * objective.width * weights.max()).x
    return Solution(Point(x, problem.value(x), point.quadratic), status, method)


def _minimize(problem: Problem, start: Array, budget: int) -> Solution:
    """Quasi-Newton steps, then Newton's, then those for kinks, and again while that helps."""
    objective, best = Loss(problem), _Incumbent(problem, start, budget)
    # The first step has the length 1, and should stay in the valley where the user began.
    scales = np.where(start != 0, np.abs(start), 1) / 10
    method = "quasi-Newton and " + "sparse " * bool(problem.gradient.colouring) + "Newton steps"
    while True:
        before = best.value
        for solver in (_lbfgs, _nonsmooth_bfgs) if objective.has_dense_hessian else (_lbfgs,):
            with _until_stopped():
                solver(best, scales)
            found = _polish(objective, best.x, budget, method)
            if found.status.converged or problem.evaluations >= budget:
                return found
            best.x, best.value, _ = found.point
        if found.status.cause or not best.value < before:
            return found


def _scaled_loss(
    moves: Array, best: _Incumbent, origin: Array, scales: Array
) -> tuple[float, Array]:
    """Where the loss is not defined it is infinite, from which line searches back away."""
    problem, x = best.problem, origin + moves * scales
    inside = problem.clip(x)
    if (abs(inside - x) <= 1e-15 * (abs(x) + abs(origin))).all():  # outside by rounding at most
        value, gradient = problem.value_and_grad(inside)
        if math.isfinite(value) and np.isfinite(gradient).all():
            best.offer(inside, value)
            return value, gradient * scales
    best.offer(x, math.inf)
    return math.inf, np.zeros_like(x)


def _lbfgs(best: _Incumbent, scales: Array) -> None:
    problem, args = best.problem, (best, best.x, scales)
    bounds = optimize.Bounds((problem.low - best.x) / scales, (problem.high - best.x) / scales)
    options: Any = {"ftol": 1e-12, "gtol": 0, "maxiter": 1000, "maxfun": _UNLIMITED}
    start = np.zeros(len(scales))
    optimize.minimize(_scaled_loss, start, args, "L-BFGS-B", True, bounds=bounds, options=options)


def _nonsmooth_bfgs(best: _Incumbent, scales: Array) -> None:
    """With a weak Wolfe line search, which goes on through the kinks at which SciPy's gives up."""
    quadratic = Loss(best.problem).quadratic(best.x)
    args = best, best.x, scales * quadratic.is_free if quadratic else scales
    # From the very edge of a kink, no gradient leads down.
    moves = np.random.default_rng(best.problem.evaluations).normal(0, 1e-3, len(scales))
    inverse = optimize.BFGS(min_curvature=0.0)
    inverse.initialize(len(moves), "inv_hess")
    value, gradient = _scaled_loss(moves, *args)
    while (slope := gradient @ (direction := -inverse.dot(gradient))) < 0:
        short, length, long = 0.0, 1.0, math.inf
        for _ in range(60):
            new_value, new_gradient = _scaled_loss(moves + length * direction, *args)
            if not new_value < value + 1e-4 * length * slope:
                long = length
            elif new_gradient @ direction < 0.5 * slope:
                short = length
            else:
                break
            length = 2 * short if long == math.inf else (short + long) / 2
        else:
            return
        inverse.update(length * direction, new_gradient - gradient)
        moves, value, gradient = moves + length * direction, new_value, new_gradient
