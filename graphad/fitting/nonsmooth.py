"""Minima at which the loss has a kink, as `abs` does, so that its curvature says nothing."""

from __future__ import annotations

import math

import numpy as np
from scipy import optimize

from graphad.fitting.problem import Problem
from graphad.fitting.quadratic import Dense, Quadratic
from graphad.ir.node import Array

_MOST_DIRECTIONS = 50


def _radii(problem: Problem, x: Array) -> Array:
    """Moves that are small beside each parameter, and large beside its rounding."""
    sizes = np.maximum(np.abs(x), 1e-3 * np.abs(problem.start))
    return np.asarray(problem.eps**0.4 * np.where(sizes > 0, sizes, 1))


def _gradients_around(problem: Problem, x: Array, moves: Array) -> Array:
    return np.array([problem.value_and_grad(each)[1] for each in problem.clip(x + moves)])


def rises_linearly(problem: Problem, x: Array, quadratic: Quadratic) -> bool:
    """Whether the loss rises in straight lines wherever its curvature says that it is flat.

    Exactly on the kink of `abs`, both derivatives are 0, as they are along a level valley.
    """
    flat, radii = quadratic.flat_directions.T, _radii(problem, x)
    if not 0 < (count := flat.shape[1]) <= _MOST_DIRECTIONS:
        return False

    def moves(mixtures: Array) -> list[Array]:
        return [move / np.abs(move / radii).max() for move in mixtures @ flat.T]

    trials = moves(np.random.default_rng(0).normal(size=(20 * count, count)))
    gradients = _gradients_around(problem, x, np.array(trials)) @ flat
    if not np.isfinite(gradients).all():
        return False
    # A valley beside the kink is one of the principal axes of the gradients.
    axes = np.linalg.svd(gradients, full_matrices=False)[2]
    sides = [move for move in moves(np.r_[axes, -axes]) if problem.is_feasible(x + move)]
    loss = problem.value(x)
    far, near = (np.array([problem.value(x + m / part) - loss for m in sides]) for part in (1, 7))
    noise = max(100 * problem.eps * abs(loss), math.sqrt(problem.eps) * far.max(initial=0))
    return bool(sides and (far > noise).all() and np.allclose(far, 7 * near, 0.05, 0))


def has_zero_subgradient(problem: Problem, x: Array, quadratic: Quadratic) -> bool:
    """By gradient sampling: whether zero is in the convex hull of the gradients around `x`."""
    is_free, scales, count = quadratic.is_free, quadratic.scales, len(quadratic.scales)
    if not (0 < count <= _MOST_DIRECTIONS and isinstance(quadratic, Dense)):
        return False
    radii = _radii(problem, x) * is_free
    around = radii * np.random.default_rng(0).normal(size=(20 * count, len(x)))
    gradients = _gradients_around(problem, x, around)[:, is_free].T
    if not np.isfinite(gradients).all():
        return False
    if (quadratic.eigenvalues < 0).any():
        # That holds at a saddle too. At a kink they also jump by more than the curvature explains.
        jumps = (gradients - gradients.mean(axis=1, keepdims=True)) * scales[:, None]
        bend = np.abs(quadratic.eigenvalues).max() * np.linalg.norm(radii[is_free] / scales)
        if np.linalg.svd(jumps, compute_uv=False).min() < 30 * bend * math.sqrt(len(around)):
            return False
    sizes = np.abs(gradients).max(axis=1)
    is_level = sizes * radii[is_free] <= problem.eps * abs(problem.value(x))
    gradients /= np.where(is_level, np.inf, sizes)[:, None]
    hull = np.vstack([gradients, np.ones(len(around))])
    return bool(optimize.nnls(hull, np.r_[np.zeros(count), 1])[1] < 1e-6)
