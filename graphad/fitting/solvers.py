"""Minimisers, tried in turn until one reaches a minimum."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from graphad.fitting.convergence import Verdict, judged
from graphad.fitting.curvature import Sparse
from graphad.fitting.newton import Point, descend
from graphad.fitting.observations import observations
from graphad.fitting.problem import Problem
from graphad.fitting.surfaces import Loss, Smoothed, Squares, Surface
from graphad.ir.node import Array

_NEWTON_STEPS = 500  # in one attempt
_COLD = 1  # the first damping, where no other solver has led the way
_MOST_TO_REDO = 1000  # free numbers
_ROUNDS = 4  # of going on from a lower point that the verdict came across


class Solution(NamedTuple):
    point: Point
    verdict: Verdict
    method: str


class _Stop(Exception):
    """A solver cannot go on. The best point that it saw stands."""


class _Search:
    """Remembers the lowest point, and keeps to the budget."""

    def __init__(self, problem: Problem, x: Array, budget: int) -> None:
        self.problem, self.x, self.lowest, self._budget = problem, x.copy(), math.inf, budget

    def noted(self, x: Array, value: float) -> float:
        if value < self.lowest:
            self.x, self.lowest = x.copy(), value
        if self.problem.evaluations >= self._budget:
            raise _Stop
        return value

    def residuals(self, x: Array) -> Array:
        if not np.isfinite(x).all():  # which comes of a slope of exactly 0
            raise _Stop
        residuals = self.problem.residuals(x)
        self.noted(x, float(residuals @ residuals))
        return residuals

    def jacobian(self, x: Array) -> Array:
        if not np.isfinite(jacobian := self.problem.jacobian(x)).all():
            raise _Stop
        return np.asarray(jacobian)

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        """Where the loss is not defined it is infinite, from which line searches back away."""
        problem = self.problem
        if ((x >= problem.low) & (x <= problem.high)).all():
            value, gradient = problem.value_and_grad(x)
            if math.isfinite(value) and np.isfinite(gradient).all():
                return self.noted(x, value), gradient
        return self.noted(x, math.inf), np.zeros_like(x)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Trial steps overflow, and solvers warn of what is judged here afterwards."""
    with np.errstate(all="ignore"), warnings.catch_warnings(), contextlib.suppress(_Stop):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def solve(problem: Problem, start: Array, budget: int) -> Solution:
    """`budget` is the count of the problem's `evaluations` at which to give up."""
    found = _solved(problem, start, budget)
    shape = found.point.shape
    # Sparse factors are of a square, which has too few digits for an offset such as a date.
    if isinstance(shape, Sparse) and len(start) <= _MOST_TO_REDO and shape.is_ill_conditioned:
        problem.weighted.colouring = problem.slopes.colouring = None
        return _solved(problem, found.point.x, min(problem.evaluations + _NEWTON_STEPS, budget))
    return found


def _solved(problem: Problem, start: Array, budget: int) -> Solution:
    if problem.corner == math.inf:
        return _least_squares(problem, start, budget)
    if problem.corner is None or len(problem.residuals(start)) <= len(start):
        return _minimize(problem, start, budget)
    return _least_magnitudes(problem, start, budget)


def _finished(surface: Surface, x: Array, budget: int, method: str, damping: float = 0) -> Solution:
    for _ in range(_ROUNDS):
        point = descend(
            surface, x, min(surface.problem.evaluations + _NEWTON_STEPS, budget), 0, damping
        )
        verdict = judged(surface, point)
        if verdict.lower is None:
            break
        x = verdict.lower
    return Solution(point, verdict, method)


def _least_squares(problem: Problem, start: Array, budget: int) -> Solution:
    """No choice of units suits all problems, so a second is tried if the first falls short."""
    surface, found = Squares(problem), list[Solution]()
    if problem.weighted.colouring:
        return _finished(surface, start, budget, "sparse Levenberg-Marquardt", _COLD)
    tolerance = max(problem.eps, 1e-12)  # from where Newton's steps are the surer
    for scale in (np.where(start != 0, abs(start), 1), "jac"):
        share = budget if found else (problem.evaluations + budget) // 2
        search = _Search(problem, start, share)
        options: dict[str, Any] = {"ftol": tolerance, "xtol": problem.eps, "gtol": None}
        with _quietly():
            optimize.least_squares(
                *(search.residuals, start, search.jacobian, (problem.low, problem.high), "trf"),
                x_scale=scale,
                max_nfev=budget,
                **options,
            )
        found.append(_finished(surface, search.x, share, "trust-region least squares"))
        point, verdict, _ = found[-1]
        if verdict.is_converged and point.shape and point.shape.rank == point.shape.is_free.sum():
            break
    best = found[best_of(found)[0]]
    shape, first = best.point.shape, surface.curvature(start) if found[1:] else None
    if shape and first and shape.rank + np.sum(~shape.is_free) < first.rank:
        cause = "The model has degenerated: it has fewer degrees of freedom than at the start."
        hint = "Try other starting values, more `starts`, or fewer parameters."
        return best._replace(verdict=Verdict(False, best.verdict.cause or f"{cause} {hint}"))
    return best


def _least_magnitudes(problem: Problem, start: Array, budget: int) -> Solution:
    """Rounds the kinks off, ever less. It is judged while they are still round enough for that."""
    weights, x, least = observations(problem, start).weights, start, 0.0

    def surface(share: float) -> Smoothed:
        sizes = abs(problem.residuals(x))[weights > 0]
        return Smoothed(problem, weights, share * max(float(np.quantile(sizes, 0.75)), least) or 1)

    least = math.sqrt(problem.eps) * surface(1).width  # for data that the model meets exactly
    for share, damping in ((10, _COLD), (1, 0), (0.3, 0)):
        x = descend(
            surface(share), x, min(problem.evaluations + _NEWTON_STEPS, budget), 0, damping
        ).x
    if problem.corner:  # Huber's loss has no kinks, but is all straight lines from afar
        return _minimize(problem, x, budget)
    point, verdict, method = _finished(surface(0.1), x, budget, "Newton steps on smoothed kinks")
    x = point.x
    for share in np.geomspace(0.02, 1e-9, 11) if verdict.is_converged else ():
        smooth = surface(share)
        x = descend(
            smooth, x, problem.evaluations + _NEWTON_STEPS, 1e-3 * smooth.width * weights.max()
        ).x
    return Solution(Point(x, problem.value(x), point.shape), verdict, method)


def best_of(solutions: list[Solution]) -> list[int]:
    """The places of those that reach the lowest loss, the converged ones first."""
    lowest = min((each.point for each in solutions), key=lambda point: point.value)
    slack = 1e-7 * abs(lowest.value) + (
        1e-26 * lowest.x**2 @ lowest.shape.diagonal if lowest.shape else 0
    )
    near = [i for i, each in enumerate(solutions) if not each.point.value > lowest.value + slack]
    return sorted(near, key=lambda i: not solutions[i].verdict.is_converged)


def _minimize(problem: Problem, start: Array, budget: int) -> Solution:
    """Quasi-Newton steps, then Newton's, then those for kinks, and again while that helps."""
    surface, search = Loss(problem), _Search(problem, start, budget)
    # The first step has the length 1, and should stay in the valley where the user began.
    units = np.where(start != 0, np.abs(start), 1) / 10
    method = "quasi-Newton and " + "sparse " * bool(problem.slopes.colouring) + "Newton steps"
    while True:
        before = search.lowest
        for attempt in (_quasi_newton, _dense_quasi_newton)[: 1 + surface.is_small]:
            with _quietly():
                attempt(search, units)
            found = _finished(surface, search.x, budget, method)
            if found.verdict.is_converged or problem.evaluations >= budget:
                return found
            search.x, search.lowest = found.point.x, found.point.value
        if found.verdict.cause or not search.lowest < before:
            return found


def _in_units(
    search: _Search, units: Array, is_free: Array
) -> Callable[[Array], tuple[float, Array]]:
    """The loss as a function of the free parameters' moves from the best point so far."""
    origin, problem = search.x, search.problem

    def function(moves: Array) -> tuple[float, Array]:
        x = origin.copy()
        x[is_free] += moves * units[is_free]
        inside = np.clip(x, problem.low, problem.high)
        is_rounding = np.abs(inside - x) <= 1e-15 * (np.abs(x) + np.abs(origin))
        value, gradient = search.value_and_grad(np.where(is_rounding, inside, x))
        return value, (gradient * units)[is_free]

    return function


def _quasi_newton(search: _Search, units: Array) -> None:
    problem, endless = search.problem, 2**31 - 1
    bounds = optimize.Bounds((problem.low - search.x) / units, (problem.high - search.x) / units)
    options: Any = {"ftol": 1e-12, "gtol": 0, "maxiter": 1000, "maxfun": endless}
    function = _in_units(search, units, np.ones(len(units), bool))
    optimize.minimize(
        function, np.zeros(len(units)), method="L-BFGS-B", jac=True, bounds=bounds, options=options
    )


def _dense_quasi_newton(search: _Search, units: Array) -> None:
    """BFGS with a weak line search, which goes on through the kinks at which SciPy's gives up."""
    shape = Loss(search.problem).curvature(search.x)
    is_free = shape.is_free if shape else np.ones(len(units), bool)
    function = _in_units(search, units, is_free)
    # From the very edge of a kink, no gradient leads down.
    moves = np.random.default_rng(search.problem.evaluations).normal(0, 1e-3, is_free.sum())
    inverse = optimize.BFGS(min_curvature=0.0)
    inverse.initialize(len(moves), "inv_hess")
    value, gradient = function(moves)
    while (slope := gradient @ (direction := -inverse.dot(gradient))) < 0:
        short, length, long = 0.0, 1.0, math.inf
        for _ in range(60):
            new_value, new_gradient = function(moves + length * direction)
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
