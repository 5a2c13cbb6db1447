"""Newton's method with Levenberg and Marquardt's damping, inside the bounds."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphad.fitting.objectives import Objective
from graphad.fitting.quadratic import Quadratic
from graphad.ir.node import Array

MOST_EVALUATIONS = 500  # in one call
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING = 2e-5, 1e-4, 1e30
_STEP_LENGTHS = 1, 0.3, 0.1, 0.02


class Point(NamedTuple):
    x: Array
    value: float
    quadratic: Quadratic | None

    def rounding(self, eps: float) -> float:
        """Twice the rise that comes of rounding `x`, which no step can do better than."""
        assert self.quadratic
        is_free = self.quadratic.is_free
        return float(eps**2 * (self.x[is_free] ** 2 @ self.quadratic.diagonal[is_free]))

    def noise(self, eps: float) -> float:
        """By how much the value may differ between points that are equally good."""
        floor, size = self.rounding(eps), abs(self.value)
        return 100 * (eps * size + math.sqrt(floor * size) + floor)


def newton(
    objective: Objective, x: Array, budget: float, *, tolerance: float = 0, damping: float = 0
) -> Point:
    """Until the decrement is below the tolerance or rounding, or `evaluations` reach the budget."""
    problem, eps, growth = objective.problem, objective.problem.eps, 4.0
    budget, value = min(budget, problem.evaluations + MOST_EVALUATIONS), objective.value(x)
    point = Point(x, value, objective.quadratic(x) if math.isfinite(value) else None)
    while (here := point.quadratic) and problem.evaluations < budget and damping < _MOST_DAMPING:
        least = max(tolerance, eps**1.5 * abs(point.value), point.rounding(eps))
        if damping < _LEAST_DAMPING:  # an undamped step needs a model that has a minimum
            has_minimum = here.is_convex and here.flat_slope**2 <= least
            damping = 0 if has_minimum else damping or _FIRST_DAMPING
        bounds = np.where(here.gradient > 0, problem.low, problem.high)
        is_settled = not damping and (here.is_free | (point.x == bounds)).all()
        if is_settled and here.decrement <= least:
            break
        step = here.damped_step(damping) if damping else here.step
        held = bounds if damping < 1 else (point.x + bounds) / 2  # the loss may be undefined there
        # Backtracking comes before damping, which loses its way in a narrow valley.
        for length in (1,) if damping else _STEP_LENGTHS:
            trial = np.where(here.is_free, problem.clip(point.x + length * step), held)
            value = objective.value(trial) if np.isfinite(trial).all() else math.inf
            if value <= point.value + point.noise(eps):
                break
        if damping and (trial == point.x).all():
            break
        # Near a minimum the value stops changing before `x` does, so the decrement decides.
        is_noise = not damping and abs(value - point.value) <= point.noise(eps)
        there = objective.quadratic(trial) if value < point.value or is_noise else None
        if not there:
            damping, growth = damping * growth or _FIRST_DAMPING, 2 * growth
            continue
        if is_noise and is_settled and not there.decrement < here.decrement:
            break
        there.inherit_scaling(here)
        is_poor = point.value - value < here.gradient @ (point.x - trial) / 8
        damping = damping * 4 if is_poor else damping / 10
        point, growth = Point(trial, value, there), 4.0
    return point
