"""Finishing a solver's point by Newton steps, and judging whether it is a minimum."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize

from graphad.fitting.curvature import Curvature
from graphad.fitting.problem import Problem
from graphad.ir.node import Array

_MOST_FOR_KINKS = 50  # directions
_POLISHING_STEPS = 12


def polished(
    problem: Problem,
    x: Array,
    value: Callable[[Array], float],
    measure: Callable[[Problem, Array], Curvature],
) -> tuple[Array, Curvature]:
    """Near a minimum the loss stops changing before the parameters do, so the slope decides."""
    shape, loss = measure(problem, x), value(x)
    for _ in range(_POLISHING_STEPS):
        walls = np.where(shape.gradient > 0, problem.low, problem.high)
        trial = np.where(shape.is_free, np.clip(x + shape.step, problem.low, problem.high), walls)
        if (trial == x).all() or not value(trial) <= loss + math.sqrt(problem.eps) * abs(loss):
            break
        try:
            closer = measure(problem, trial)
        except np.linalg.LinAlgError:
            break
        if not closer.decrement < shape.decrement and (trial == x)[~shape.is_free].all():
            break
        x, shape = trial, closer
    return x, shape


def is_minimum(problem: Problem, x: Array, loss: float, shape: Curvature) -> bool:
    """Whether the remaining step is nothing beside the loss, or beside the parameters."""
    small = math.sqrt(problem.eps)
    sizes = np.abs(x[shape.is_free]) / shape.units
    steps = shape.step[shape.is_free] / shape.units
    is_short = np.linalg.norm(steps) <= small * np.linalg.norm(sizes)
    is_flat = shape.strengths == 0
    reach = np.maximum(sizes @ np.abs(shape.directions[:, is_flat]), math.sqrt(abs(loss)))
    is_level = np.abs(shape.slopes[is_flat]) * reach <= small * abs(loss)
    is_bowl = (shape.strengths >= 0).all() and is_level.all() and np.isfinite(shape.gradient).all()
    # On a plateau there is little to gain as well, but the step to it is long.
    is_near = (np.abs(shape.step) <= 1e-3 * (np.abs(x) + np.abs(problem.start))).all()
    is_spent = shape.decrement <= problem.eps ** (0.75 if is_near else 1.5) * abs(loss)
    return bool(is_bowl and (is_short or is_spent))


def _radii(problem: Problem, x: Array) -> Array:
    """Moves that are small beside each parameter, and large beside its rounding."""
    sizes = np.maximum(np.abs(x), 1e-3 * np.abs(problem.start))
    return np.asarray(problem.eps**0.4 * np.where(sizes > 0, sizes, 1))


def _gradients_around(problem: Problem, x: Array, moves: Array) -> Array:
    around = np.clip(x + moves, problem.low, problem.high)
    return np.array([problem.value_and_grad(each)[1] for each in around])


def is_on_crease(problem: Problem, x: Array, shape: Curvature) -> bool:
    """Whether the loss rises in straight lines wherever its curvature says that it is flat.

    Exactly on the kink of `abs`, both derivatives are 0, as they are along a level valley.
    """
    count = int(np.sum(shape.strengths == 0))
    if not 0 < count <= _MOST_FOR_KINKS:
        return False
    flat, radii = np.zeros((len(x), count)), _radii(problem, x)
    flat[shape.is_free] = shape.directions[:, shape.strengths == 0] * shape.units[:, None]

    def moves(mixtures: Array) -> list[Array]:
        return [move / np.abs(move / radii).max() for move in mixtures @ flat.T]

    trials = moves(np.random.default_rng(0).normal(size=(20 * count, count)))
    pulls = _gradients_around(problem, x, np.array(trials)) @ flat
    if not np.isfinite(pulls).all():
        return False
    # A valley beside the kink is one of the principal axes of the gradients.
    axes = np.linalg.svd(pulls, full_matrices=False)[2]
    below, above = problem.low - x, problem.high - x
    sides = [m for m in moves(np.r_[axes, -axes]) if ((below <= m) & (m <= above)).all()]
    loss = problem.value(x)
    far, near = (np.array([problem.value(x + m / part) - loss for m in sides]) for part in (1, 7))
    noise = max(100 * problem.eps * abs(loss), math.sqrt(problem.eps) * far.max(initial=0))
    return bool(sides and (far > noise).all() and np.allclose(far, 7 * near, 0.05, 0))


def is_kink(problem: Problem, x: Array, shape: Curvature) -> bool:
    """Whether the gradients just around the point pull against one another, as at that of `abs`."""
    count, random = int(shape.is_free.sum()), np.random.default_rng(0)
    if not 0 < count <= _MOST_FOR_KINKS:
        return False
    radii = _radii(problem, x) * shape.is_free
    around = radii * random.normal(size=(20 * count, len(x)))
    pulls = _gradients_around(problem, x, around)[:, shape.is_free].T
    if not np.isfinite(pulls).all():
        return False
    if (shape.strengths < 0).any():
        # They do so around a saddle too, unless they jump in every direction by more than it bends.
        jumps = (pulls - pulls.mean(axis=1, keepdims=True)) * shape.units[:, None]
        bend = np.abs(shape.strengths).max() * np.linalg.norm(radii[shape.is_free] / shape.units)
        if np.linalg.svd(jumps, compute_uv=False).min() < 30 * bend * math.sqrt(len(around)):
            return False
    pulls /= np.abs(pulls).max(axis=1, keepdims=True).clip(1e-300)
    _, distance = optimize.nnls(np.vstack([pulls, np.ones(len(around))]), np.r_[np.zeros(count), 1])
    return bool(distance < 1e-6)
