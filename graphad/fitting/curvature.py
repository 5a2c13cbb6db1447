"""The shape of a loss near a point: the step to its minimum, and what it leaves undetermined."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphad.fitting.problem import Problem
from graphad.ir.node import Array


@dataclass(frozen=True)
class Curvature:
    """Of the parameters that no bound holds, each in the unit that gives it a curvature of 1."""

    is_free: Array
    units: Array
    directions: Array  # in columns
    strengths: Array  # the curvature along each, or 0 where that is only rounding
    slopes: Array  # along each
    gradient: Array  # by all the parameters, in their own units

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.strengths))

    def _spread(self) -> Array:
        """Times its transpose, the inverse of the Hessian where it has one."""
        firm = self.strengths > 0
        spread = np.zeros((len(self.is_free), firm.sum()))
        scaled = self.directions[:, firm] / np.sqrt(self.strengths[firm])
        spread[self.is_free] = scaled * self.units[:, None]
        return spread

    def _pulls(self) -> Array:
        firm = self.strengths > 0
        return np.asarray(self.slopes[firm] / np.sqrt(self.strengths[firm]))

    @property
    def step(self) -> Array:
        """Newton's, or Gauss and Newton's."""
        return np.asarray(-self._spread() @ self._pulls())

    @property
    def decrement(self) -> float:
        """Twice the fall that the step promises."""
        return float(np.sum(self._pulls() ** 2))

    @property
    def is_undetermined(self) -> Array:
        """For each parameter, whether it can move along a direction that changes nothing."""
        found = np.zeros(len(self.is_free), bool)
        found[self.is_free] = np.linalg.norm(self.directions[:, self.strengths <= 0], axis=1) > 1e-4
        return found

    def inverse(self) -> Array:
        """With NaN for the parameters that are held or undetermined."""
        inverse: Array = self._spread() @ self._spread().T
        unknown = ~self.is_free | self.is_undetermined
        inverse[unknown] = inverse[:, unknown] = np.nan
        return inverse


def of_squares(problem: Problem, x: Array) -> Curvature:
    """Of half the sum of squares, from the Jacobian itself: its square has half the digits."""
    residuals, jacobian = problem.residuals(x), problem.jacobian(x)
    gradient, lengths = jacobian.T @ residuals, np.linalg.norm(jacobian, axis=0)
    is_free = ~_is_held(problem, x, gradient, lengths**2)
    units = 1 / np.where(lengths > 0, lengths, 1)[is_free]
    scaled = jacobian[:, is_free] * units
    spare = max(len(units) - len(residuals), 0)
    left, sizes, right = np.linalg.svd(np.pad(scaled, [(0, spare), (0, 0)]), full_matrices=False)
    sizes = np.where(sizes > problem.eps**0.75 * sizes.max(initial=0), sizes, 0)
    slopes = sizes * (left[: len(residuals)].T @ residuals)
    return Curvature(is_free, units, right.T, sizes**2, slopes, gradient)


def of_loss(problem: Problem, x: Array) -> Curvature:
    gradient, hessian = problem.value_and_grad(x)[1], problem.hessian(x)
    diagonal = np.abs(np.diag(hessian))
    is_free = ~_is_held(problem, x, gradient, np.nan_to_num(diagonal))
    hessian = hessian[np.ix_(is_free, is_free)]
    if not np.isfinite(hessian).all():  # a kink, which says nothing of the curvature
        hessian, diagonal = np.zeros_like(hessian), np.zeros_like(diagonal)
    units = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))[is_free]
    strengths, directions = np.linalg.eigh(hessian * units * units[:, None])
    is_firm = np.abs(strengths) > problem.eps**0.75 * np.abs(strengths).max(initial=0)
    slopes = directions.T @ (gradient[is_free] * units)
    return Curvature(is_free, units, directions, np.where(is_firm, strengths, 0), slopes, gradient)


def _is_held(problem: Problem, x: Array, gradient: Array, diagonal: Array) -> Array:
    """Whether the slope would carry each parameter far past a bound that it has all but met."""
    room = np.where(gradient > 0, x - problem.low, problem.high - x)
    is_near = room <= 1e-6 * (np.abs(x) + np.abs(problem.start))
    is_near |= (diagonal > 0) & (room * diagonal <= 1e-9 * np.abs(gradient))
    return np.asarray(is_near & (gradient != 0) & (room * diagonal <= 1e-3 * np.abs(gradient)))
