"""The functions that a fit descends: half a sum of squares, or any loss."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from graphad.errors import MissingRuleError
from graphad.fitting import curvature
from graphad.fitting.curvature import Curvature
from graphad.fitting.problem import Problem, is_dense, is_finite
from graphad.ir.node import Array

MOST_FOR_HESSIAN = 3000  # free numbers, if it is dense


class Pin(NamedTuple):
    """One more residual, which holds a quantity near a value."""

    residual: Callable[[Array], float]
    gradient: Callable[[Array], Array]


@dataclass(frozen=True)
class Surface:
    problem: Problem
    pin: Pin | None = field(default=None, kw_only=True)

    def value(self, x: Array) -> float:
        found = self.unpinned(x) + (self.pin.residual(x) ** 2 / 2 if self.pin else 0)
        return math.inf if math.isnan(found) else found

    def unpinned(self, x: Array) -> float:
        raise NotImplementedError

    def curvature(self, x: Array) -> Curvature | None:
        """None where a first derivative is not finite."""
        raise NotImplementedError

    def slope_near(self, x: Array) -> Callable[[Array], Array]:
        """A cheap gradient, for points near this one."""
        return lambda y: self.problem.value_and_grad(y)[1]

    def pinned(self, pin: Pin) -> Self:
        return replace(self, pin=pin)

    def free(self, x: Array, gradient: Array, diagonal: Array) -> Array:
        """Those that the slope would not carry far past a bound that they have all but met."""
        problem = self.problem
        room = np.where(gradient > 0, x - problem.low, problem.high - x)
        is_near = room <= 1e-6 * (np.abs(x) + np.abs(problem.start))
        is_near |= (diagonal > 0) & (room * diagonal <= 1e-9 * np.abs(gradient))
        return np.asarray(~(is_near & (gradient != 0) & (room * diagonal <= 1e-3 * abs(gradient))))


@dataclass(frozen=True)
class Squares(Surface):
    """Of `scales * (residuals - origin)`."""

    scales: Array | None = None
    origin: Array | float = 0.0

    def residuals(self, x: Array) -> Array:
        found = self.problem.residuals(x)
        return found if self.scales is None else self.scales * (found - self.origin)

    def jacobian(self, x: Array) -> Any:
        found = self.problem.jacobian(x)
        return found if self.scales is None else scaled_rows(found, self.scales)

    def unpinned(self, x: Array) -> float:
        residuals = self.residuals(x)
        return float(residuals @ residuals) / 2

    def slope_near(self, x: Array) -> Callable[[Array], Array]:
        transposed = self.jacobian(x).T
        return lambda y: transposed @ self.residuals(y)

    def curvature(self, x: Array) -> Curvature | None:
        residuals, jacobian = self.residuals(x), self.jacobian(x)
        if self.pin:
            residuals, row = np.r_[residuals, self.pin.residual(x)], self.pin.gradient(x)[None]
            stack: Any = np.vstack if is_dense(jacobian) else sparse.vstack
            jacobian = stack([jacobian, row])
        if not (is_finite(jacobian) and is_finite(residuals)):
            return None
        return of_jacobian(jacobian, residuals, functools.partial(self.free, x), self.problem.eps)


@dataclass(frozen=True)
class Smoothed(Surface):
    """`sum(weights * abs(residuals))`, with the kinks rounded off over `width`."""

    weights: Array
    width: float

    def unpinned(self, x: Array) -> float:
        return float(self.weights @ np.hypot(self.problem.residuals(x), self.width))

    def curvature(self, x: Array) -> Curvature | None:
        residuals, jacobian = self.problem.residuals(x), self.problem.jacobian(x)
        if not is_finite(jacobian):
            return None
        sizes = np.hypot(residuals, self.width)
        # In a sparse fit some part would always leap a far kink, and damping hold up the others.
        shares = np.maximum(self.width / sizes, 0 if is_dense(jacobian) else 0.03)
        roots = np.sqrt(self.weights / sizes) * shares  # of the second derivatives
        pulls = np.sqrt(self.weights / sizes) * residuals / shares  # the first, over those
        free = functools.partial(self.free, x)
        return of_jacobian(scaled_rows(jacobian, roots), pulls, free, self.problem.eps)


def scaled_rows(matrix: Any, scales: Array) -> Any:
    return sparse.diags_array(scales, dtype=float) @ matrix


def of_jacobian(jacobian: Any, residuals: Array, free: Any, eps: float) -> Curvature:
    if not is_dense(jacobian):
        return curvature.Sparse(jacobian.T @ jacobian, residuals @ jacobian, free, is_square=True)
    return curvature.OfJacobian(jacobian, residuals, free, eps)


class Loss(Surface):
    def unpinned(self, x: Array) -> float:
        return self.problem.value(x)

    @property
    def is_small(self) -> bool:
        """Whether its Hessian is held as a dense matrix."""
        return not self.problem.slopes.colouring and len(self.problem.start) <= MOST_FOR_HESSIAN

    def curvature(self, x: Array) -> Curvature | None:
        problem, free = self.problem, functools.partial(self.free, x)
        value, plain = problem.value_and_grad(x)
        row: Any = sparse.csr_array(self.pin.gradient(x)[None] if self.pin else (1, len(x)))
        gradient = plain + self.pin.residual(x) * row.toarray()[0] if self.pin else plain
        if not is_finite(gradient):
            return None
        if problem.slopes.colouring:
            return curvature.Sparse(problem.hessian(x) + row.T @ row, gradient, free)
        if not self.is_small:
            return curvature.Implicit(functools.partial(problem.hessian_times, x), gradient, free)

        def measured(moves: Array) -> tuple[Array, Array]:
            """Products keep the digits that a Hessian loses to an offset, as in `a + b * 1.7e9`."""
            pulls = moves @ row.toarray()[0]
            try:
                small = problem.hessian_times(x, moves) @ moves.T
            except MissingRuleError:
                small = moves @ hessian @ moves.T - np.outer(pulls, pulls)
            small = np.nan_to_num((small + small.T) / 2, posinf=0, neginf=0)
            strengths, turn = np.linalg.eigh(small + np.outer(pulls, pulls))
            for i in np.flatnonzero(abs(strengths) < problem.eps**0.75):
                strengths[i] *= self._bends(x, turn[:, i] @ moves, strengths[i], value, plain)
            return strengths, turn

        hessian = problem.hessian(x)
        hessian = hessian + (row.T @ row).toarray() if self.pin else hessian
        return curvature.OfHessian(hessian, gradient, free, problem.eps, measured)

    def _bends(self, x: Array, move: Array, strength: float, value: float, slope: Array) -> bool:
        """Whether the slope changes as a slight curvature says, so that it is not rounding."""
        if not strength:
            return False
        length = math.sqrt(1e-6 * abs(value / strength))
        changes = [self.problem.value_and_grad(x + s * length * move)[1] - slope for s in (1, -1)]
        return bool(np.allclose(np.array(changes) @ move / length, [strength, -strength], 0.2, 0))
