"""Newton's method with Levenberg and Marquardt's damping, inside the bounds."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphad.fitting.curvature import Curvature
from graphad.fitting.surfaces import Surface
from graphad.ir.node import Array

_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING = 2e-5, 1e-4, 1e30
_LENGTHS = 1, 0.3, 0.1, 0.02


class Point(NamedTuple):
    x: Array
    value: float
    shape: Curvature | None


def rounding(surface: Surface, point: Point) -> float:
    """Twice the rise that comes of rounding each number, which no step can do better than."""
    assert point.shape
    sizes = point.x[point.shape.is_free] ** 2 @ point.shape.diagonal[point.shape.is_free]
    return float(surface.problem.eps**2 * sizes)


def noise(surface: Surface, point: Point) -> float:
    """By how much the value may differ between points that are equally good."""
    floor, size = rounding(surface, point), abs(point.value)
    return 100 * (surface.problem.eps * size + math.sqrt(floor * size) + floor)


def descend(
    surface: Surface, x: Array, budget: int, enough: float = 0, damping: float = 0
) -> Point:
    """Until a step promises less than `enough`, or nothing, or `evaluations` reach the budget."""
    problem, growth = surface.problem, 4.0
    value = surface.value(x)
    point = Point(x, value, surface.curvature(x) if math.isfinite(value) else None)
    while (shape := point.shape) and problem.evaluations < budget and damping < _MOST_DAMPING:
        least = max(enough, problem.eps**1.5 * abs(point.value), rounding(surface, point))
        if damping < _LEAST_DAMPING:  # Newton's own step serves only a bowl without level slopes
            is_plain = shape.is_bowl and shape.slope_unused**2 <= least
            damping = 0 if is_plain else damping or _FIRST_DAMPING
        walls = np.where(shape.gradient > 0, problem.low, problem.high)
        is_settled = not damping and (shape.is_free | (point.x == walls)).all()
        if is_settled and shape.decrement <= least:
            break
        trial, value = _stepped(surface, point, damping, walls)
        if damping and (trial == point.x).all():
            break
        # Near a minimum the loss stops changing before the numbers do, so the slope decides.
        is_lost = not damping and abs(value - point.value) <= noise(surface, point)
        closer = surface.curvature(trial) if value < point.value or is_lost else None
        if not closer:
            damping, growth = damping * growth or _FIRST_DAMPING, 2 * growth
            continue
        if is_lost and is_settled and not closer.decrement < shape.decrement:
            break
        closer.follow(shape)
        is_poor = point.value - value < shape.gradient @ (point.x - trial) / 8
        damping = damping * 4 if is_poor else damping / 10
        point, growth = Point(trial, value, closer), 4.0
    return point


def _stepped(surface: Surface, point: Point, damping: float, walls: Array) -> tuple[Array, float]:
    """Newton's step is first tried shorter, since damping loses its way in a narrow valley."""
    problem, (x, start, shape) = surface.problem, point
    assert shape
    step = shape.damped_step(damping) if damping else shape.step
    held = walls if damping < 1 else (x + walls) / 2  # the loss may not be defined on a bound
    for length in (1,) if damping else _LENGTHS:
        trial = np.where(shape.is_free, np.clip(x + length * step, problem.low, problem.high), held)
        value = surface.value(trial) if np.isfinite(trial).all() else math.inf
        if value <= start + noise(surface, point):
            break
    return trial, value
