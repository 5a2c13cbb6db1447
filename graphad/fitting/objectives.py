"""The functions that a fit minimises: half a sum of squares, a smoothed L1 norm, or any loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from graphad.errors import MissingRuleError
from graphad.fitting.problem import Problem
from graphad.fitting.quadratic import (
    Factorized,
    FreeSet,
    FromHessian,
    FromJacobian,
    MatrixFree,
    Quadratic,
    Sparse,
)
from graphad.ir.node import Array

MOST_FOR_HESSIAN = 3000  # variables, if it is dense


class ScalarFunction(NamedTuple):
    value: Callable[[Array], float]
    gradient: Callable[[Array], Array]


@dataclass(frozen=True)
class Objective:
    """A `constraint` is held near zero by a quadratic penalty: half its square is added."""

    problem: Problem
    constraint: ScalarFunction | None = field(default=None, kw_only=True)

    def value(self, x: Array) -> float:
        found = self._value(x) + (self.constraint.value(x) ** 2 / 2 if self.constraint else 0)
        return math.inf if math.isnan(found) else found

    def _value(self, x: Array) -> float:
        raise NotImplementedError

    def quadratic(self, x: Array) -> Quadratic | None:
        """None where a first derivative is not finite."""
        raise NotImplementedError

    def gradient_near(self, x: Array) -> Callable[[Array], Array]:
        """A cheap gradient, for points near this one."""
        return lambda y: self.problem.value_and_grad(y)[1]

    def free_set(self, x: Array) -> FreeSet:
        """A bound holds a variable that has all but met it, and would step far beyond it."""

        def is_free(gradient: Array, diagonal: Array) -> Array:
            room = np.where(gradient > 0, x - self.problem.low, self.problem.high - x)
            is_near = room <= 1e-6 * (abs(x) + abs(self.problem.start))
            is_near |= (diagonal > 0) & (room * diagonal <= 1e-9 * abs(gradient))
            is_pushed = (gradient != 0) & (room * diagonal <= 1e-3 * abs(gradient))
            return np.asarray(~(is_near & is_pushed))

        return is_free


@dataclass(frozen=True)
class LeastSquares(Objective):
    """Half the sum of the squares of `scales * (residuals - origin)`."""

    scales: Array | None = None
    origin: Array | float = 0.0

    def residuals(self, x: Array) -> Array:
        found = self.problem.residuals(x)
        return found if self.scales is None else self.scales * (found - self.origin)

    def jacobian(self, x: Array) -> Any:
        found = self.problem.residuals.jacobian(x)
        return found if self.scales is None else scaled_rows(found, self.scales)

    def _value(self, x: Array) -> float:
        residuals = self.residuals(x)
        return float(residuals @ residuals) / 2

    def gradient_near(self, x: Array) -> Callable[[Array], Array]:
        transposed = self.jacobian(x).T
        return lambda y: transposed @ self.residuals(y)

    def quadratic(self, x: Array) -> Factorized | None:
        residuals, jacobian = self.residuals(x), self.jacobian(x)
        if self.constraint:
            stack: Any = sparse.vstack if sparse.issparse(jacobian) else np.vstack
            residuals = np.r_[residuals, self.constraint.value(x)]
            jacobian = stack([jacobian, self.constraint.gradient(x)[None]])
        if not (_is_finite(jacobian) and _is_finite(residuals)):
            return None
        return gauss_newton(jacobian, residuals, self.free_set(x), self.problem.eps)


@dataclass(frozen=True)
class SmoothL1(Objective):
    """`sum(weights * abs(residuals))`, with the kinks rounded off over `width`."""

    weights: Array
    width: float

    def _value(self, x: Array) -> float:
        return float(self.weights @ np.hypot(self.problem.residuals(x), self.width))

    def quadratic(self, x: Array) -> Factorized | None:
        residuals, jacobian = self.problem.residuals(x), self.problem.residuals.jacobian(x)
        if not _is_finite(jacobian):
            return None
        sizes = np.hypot(residuals, self.width)
        # In a sparse fit some part would always leap a far kink, and damping hold up the others.
        shares = np.maximum(self.width / sizes, 0.03 if sparse.issparse(jacobian) else 0)
        # Newton's step is that of reweighted least squares, on these working residuals.
        roots = np.sqrt(self.weights / sizes)
        rows, working = scaled_rows(jacobian, roots * shares), roots * residuals / shares
        return gauss_newton(rows, working, self.free_set(x), self.problem.eps)


class Loss(Objective):
    """The model's loss as it is written."""

    def _value(self, x: Array) -> float:
        return self.problem.value(x)

    @property
    def has_dense_hessian(self) -> bool:
        return not self.problem.gradient.colouring and len(self.problem.start) <= MOST_FOR_HESSIAN

    def quadratic(self, x: Array) -> Quadratic | None:
        problem, constraint, free = self.problem, self.constraint, self.free_set(x)
        value, plain = problem.value_and_grad(x)
        normal = constraint.gradient(x) if constraint else np.zeros(len(x))
        gradient = plain + constraint.value(x) * normal if constraint else plain
        if not _is_finite(gradient):
            return None
        if problem.gradient.colouring:
            row = sparse.csr_array(normal[None])
            return Sparse(problem.hessian(x) + row.T @ row, gradient, free)
        if not self.has_dense_hessian:
            return MatrixFree(partial(problem.hvp, x), gradient, free)
        hessian = problem.hessian(x)

        def refine(moves: Array) -> tuple[Array, Array]:
            """Products keep the digits that a Hessian loses to an offset, as in `a + b * 1.7e9`."""
            try:
                small = problem.hvp(x, moves) @ moves.T
            except MissingRuleError:
                small = moves @ hessian @ moves.T
            small = np.nan_to_num((small + small.T) / 2, posinf=0, neginf=0)
            values, vectors = np.linalg.eigh(small + np.outer(moves @ normal, moves @ normal))
            for i in np.flatnonzero((abs(values) < problem.eps**0.75) & (values != 0)):
                # So small a curvature is rounding, unless differences of the gradient bear it out.
                move, step = vectors[:, i] @ moves, math.sqrt(1e-6 * abs(value / values[i]))
                changes = [problem.value_and_grad(x + h * move)[1] - plain for h in (step, -step)]
                values[i] *= np.allclose(changes @ move / [step, -step], values[i], 0.2, 0)
            return values, vectors

        return FromHessian(hessian + np.outer(normal, normal), gradient, free, problem.eps, refine)


def gauss_newton(jacobian: Any, residuals: Array, free: FreeSet, eps: float) -> Factorized:
    if isinstance(jacobian, np.ndarray):
        return FromJacobian(jacobian, residuals, free, eps)
    return Sparse(jacobian.T @ jacobian, residuals @ jacobian, free, is_gram=True)


def scaled_rows(matrix: Any, scales: Array) -> Any:
    return sparse.diags_array(scales, dtype=float) @ matrix


def _is_finite(matrix: Any) -> bool:
    return bool(np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all())
