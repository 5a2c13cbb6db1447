"""Minima at which the loss has a kink, as `abs` does, so that its curvature says nothing."""

from __future__ import annotations

import math

import numpy as np
from scipy import optimize

from graphad.fitting.curvature import Curvature, Dense
from graphad.fitting.problem import Problem
from graphad.ir.node import Array

_MOST_FOR_KINKS = 50  # directions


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
    flat, radii = shape.weak_directions().T, _radii(problem, x)
    if not 0 < (count := flat.shape[1]) <= _MOST_FOR_KINKS:
        return False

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
    if not (0 < count <= _MOST_FOR_KINKS and isinstance(shape, Dense)):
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
    sizes = np.abs(pulls).max(axis=1)
    is_level = sizes * radii[shape.is_free] <= problem.eps * abs(problem.value(x))
    pulls /= np.where(is_level, np.inf, sizes)[:, None]
    _, distance = optimize.nnls(np.vstack([pulls, np.ones(len(around))]), np.r_[np.zeros(count), 1])
    return bool(distance < 1e-6)
