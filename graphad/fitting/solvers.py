"""SciPy's minimisers, tried in turn until one reaches a minimum."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from graphad.fitting import curvature
from graphad.fitting.convergence import is_kink, is_minimum, is_on_crease, polished
from graphad.fitting.curvature import Curvature
from graphad.fitting.problem import Problem
from graphad.ir.node import Array

_MOST_FOR_HESSIAN = 1000  # free numbers
_UNDERFLOW = 1e-200


class Solution(NamedTuple):
    x: Array
    loss: float
    is_converged: bool
    curvature: Curvature | None
    method: str
    may_be_kink: bool = False  # where the curvature says nothing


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
        return jacobian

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


def least_squares(problem: Problem, budget: int) -> Solution:
    """No choice of units suits all problems, so a second is tried if the first falls short."""
    tolerance, found = 4 * problem.eps, []
    scales: list[Any] = [1.0, "jac"]
    for index, scale in enumerate(scales):
        share = budget * (index + 1) // len(scales)
        search = _Search(problem, problem.start, share)
        with _quietly():
            optimize.least_squares(
                search.residuals,
                problem.start,
                search.jacobian,
                (problem.low, problem.high),
                method="trf",
                ftol=tolerance,
                xtol=tolerance,
                gtol=None,
                x_scale=scale,
                max_nfev=budget,
            )
        was_moving = problem.evaluations >= share
        solution = _judged_squares(problem, search.x)
        is_firm = bool(solution.curvature and solution.curvature.strengths.all())
        # Along a valley that is flat to rounding, only the solver's own halt is a sign of the end.
        found.append(
            solution._replace(is_converged=False) if was_moving and not is_firm else solution
        )
        if solution.is_converged and is_firm:
            break
    lowest = min(each.loss for each in found)
    near = (each for each in found if each.loss <= lowest + 1e-9 * abs(lowest))
    return max(near, key=lambda each: each.is_converged, default=found[0])


def _judged_squares(problem: Problem, x: Array) -> Solution:
    def half(x: Array) -> float:
        return float(np.sum(problem.residuals(x) ** 2) / 2)

    method = "trust-region least squares"
    with np.errstate(all="ignore"):
        if not np.isfinite(problem.jacobian(x)).all():
            return Solution(x, problem.value(x), False, None, method)
        x, shape = polished(problem, x, half, curvature.of_squares)
        # With no slope at all, the model has lost sight of the data.
        is_stuck = not shape.rank and shape.is_free.any() and half(x) > 0
        return Solution(
            x,
            problem.value(x),
            is_minimum(problem, x, half(x), shape) and not is_stuck,
            shape,
            method,
        )


def minimize(problem: Problem, budget: int) -> Solution:
    """Quasi-Newton steps, then Newton's where they fall short, and again while that helps."""
    search = _Search(problem, problem.start, budget)
    if len(problem.start) > _MOST_FOR_HESSIAN:
        is_converged = False
        with _quietly():
            is_converged = _quasi_newton(search, np.ones_like(search.x))
        return Solution(search.x, problem.value(search.x), is_converged, None, "L-BFGS-B")
    # The first step has the length 1, and should stay in the valley where the user began.
    units = np.where(search.x != 0, np.abs(search.x), 1) / 10
    method = "quasi-Newton and Newton steps"
    while True:
        before = search.lowest
        for attempt in (_quasi_newton, _newton, _dense_quasi_newton):
            with _quietly():
                attempt(search, units)
            with np.errstate(all="ignore"):
                x, shape = polished(problem, search.x, problem.value, curvature.of_loss)
                loss = problem.value(x)
                is_level = is_minimum(problem, x, loss, shape)
                is_converged = is_level or is_kink(problem, x, shape)
                is_smooth = is_level and not is_on_crease(problem, x, shape)
            if 0 < abs(loss) < _UNDERFLOW and not shape.units.max(initial=0) < _UNDERFLOW**-0.25:
                is_converged, budget = False, 0  # the minimum is at infinity
            if is_converged or problem.evaluations >= budget:
                return Solution(x, loss, is_converged, shape, method, not is_smooth)
            search.x, search.lowest = x, loss
        if not search.lowest < before:
            return Solution(x, loss, False, shape, method, True)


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


def _quasi_newton(search: _Search, units: Array) -> bool:
    problem, endless = search.problem, 2**31 - 1
    bounds = optimize.Bounds((problem.low - search.x) / units, (problem.high - search.x) / units)
    tolerance = 1e-15 if len(units) <= _MOST_FOR_HESSIAN else 1e-11
    options: Any = {"ftol": tolerance, "gtol": 0, "maxiter": endless, "maxfun": endless}
    function = _in_units(search, units, np.ones(len(units), bool))
    result = optimize.minimize(
        function, np.zeros(len(units)), method="L-BFGS-B", jac=True, bounds=bounds, options=options
    )
    return bool(result.success)


def _newton(search: _Search, units: Array) -> None:
    """A trust region copes with saddles, and with trial points at which the loss is undefined."""
    shape = curvature.of_loss(search.problem, search.x)
    if (shape.strengths < 0).any():  # on the saddle itself there is no slope to lead away
        downhill = _in_units(search, np.ones_like(units), shape.is_free)
        for length in (1, -1, 1e-3, -1e-3):
            downhill(length * shape.directions[:, 0] * shape.units)
    origin, is_free = search.x, shape.is_free

    def hessian(moves: Array) -> Array:
        x = origin.copy()
        x[is_free] += moves * units[is_free]
        found = (search.problem.hessian(x) * units * units[:, None])[np.ix_(is_free, is_free)]
        return found if np.isfinite(found).all() and found.any() else np.eye(len(found))

    options: Any = {"gtol": 1e-300, "maxiter": 200}
    function = _in_units(search, units, is_free)
    # SciPy's subproblem fails in several ways on a Hessian that is all but singular.
    with contextlib.suppress(ValueError, UnboundLocalError):
        optimize.minimize(
            function,
            np.zeros(is_free.sum()),
            method="trust-exact",
            jac=True,
            hess=hessian,
            options=options,
        )


def _dense_quasi_newton(search: _Search, units: Array) -> None:
    """BFGS with a weak line search, which goes on through the kinks at which SciPy's gives up."""
    is_free = curvature.of_loss(search.problem, search.x).is_free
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


def with_hessian(problem: Problem, solution: Solution) -> Solution:
    """The same solution, with the loss's own curvature in place of that of its linearisation."""
    is_small = len(solution.x) <= _MOST_FOR_HESSIAN
    with np.errstate(all="ignore"):
        return solution._replace(
            curvature=curvature.of_loss(problem, solution.x) if is_small else None
        )
