"""The shape of a function near a point: the step to its minimum, and what it leaves undetermined.

It is that of the numbers that no bound holds, each in the unit that gives it a curvature of 1.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from graphad.fitting.factors import Factors
from graphad.ir.node import Array

_RIDGE = 1e-13  # which lets a singular sparse matrix be factorised
_SINGULAR = 1e-4 / _RIDGE  # a variance that only the ridge keeps finite
_MOST_PRODUCTS = 1000


class Curvature:
    """`gradient` and `diagonal` are by all the numbers, in their own units."""

    rank: int
    is_bowl: bool  # whether it curves down in no direction

    def __init__(self, gradient: Array, diagonal: Array, is_free: Array) -> None:
        self.gradient, self.diagonal, self.is_free = gradient, diagonal, is_free
        self.units = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))[is_free]

    def _solved(self, columns: Array, damping: float) -> Array:
        raise NotImplementedError

    def solve(self, columns: Array, damping: float = 0) -> Array:
        """The inverse of the Hessian times them, in the directions in which it has one."""
        found, units = np.zeros(columns.shape), self.units[:, None]
        found[self.is_free] = units * self._solved(units * columns[self.is_free], damping)
        return found

    def follow(self, before: Curvature) -> None:
        """Tells it of the point from which a step came here."""

    def damped_step(self, damping: float) -> Array:
        return -self.solve(self.gradient[:, None], damping)[:, 0]

    @functools.cached_property
    def step(self) -> Array:
        """Newton's, or Gauss and Newton's."""
        return self.damped_step(0)

    @property
    def decrement(self) -> float:
        """Twice the fall that the step promises."""
        return abs(float(self.gradient @ self.step))

    @property
    def slope_unused(self) -> float:
        """The size of the gradient in the directions that `step` leaves out."""
        return 0

    def variances(self) -> Array:
        """The diagonal of the inverse, with NaN for what is held or undetermined."""
        return np.full(len(self.gradient), np.nan)

    def is_undetermined(self, columns: Array | None = None) -> Array:
        """For each of these gradients, or each number: whether it moves along a level direction."""
        return np.zeros(len(self.gradient) if columns is None else columns.shape[1], bool)

    def log_determinant(self) -> float:
        return np.nan

    def weak_directions(self) -> Array:
        """In rows, those that are known in which it does not curve up."""
        return np.zeros((0, len(self.gradient)))


class Dense(Curvature):
    directions: Array  # in columns
    strengths: Array  # the curvature along each, or 0 where that is only rounding

    def _known(self, directions: Array, strengths: Array) -> None:
        self.directions, self.strengths = directions, strengths
        self.rank, self.is_bowl = int(np.count_nonzero(strengths)), bool((strengths >= 0).all())

    def _inverses(self, damping: float) -> Array:
        sizes = abs(self.strengths) + damping if damping else self.strengths
        return 1 / np.where(sizes > 0, sizes, np.inf)

    def _solved(self, columns: Array, damping: float) -> Array:
        along = self._inverses(damping)[:, None] * (self.directions.T @ columns)
        return np.asarray(self.directions @ along)

    def variances(self) -> Array:
        found = super().variances()
        found[self.is_free] = self.directions**2 @ self._inverses(0) * self.units**2
        return np.where(self.is_undetermined(), np.nan, found)

    def is_undetermined(self, columns: Array | None = None) -> Array:
        flat, found = self.directions[:, self.strengths <= 0], super().is_undetermined()
        if columns is None:
            found[self.is_free] = np.linalg.norm(flat, axis=1) > 1e-4
            return found
        scaled = self.units[:, None] * columns[self.is_free]
        lengths = (np.linalg.norm(each, axis=0) for each in (flat.T @ scaled, 1e-4 * scaled))
        return np.asarray(np.greater(*lengths))

    def weak_directions(self) -> Array:
        return self.in_own_units(self.directions[:, self.strengths <= 0])

    def log_determinant(self) -> float:
        return float(
            np.log(self.strengths[self.strengths > 0]).sum() - 2 * np.log(self.units).sum()
        )

    def in_own_units(self, directions: Array) -> Array:
        found = np.zeros((directions.shape[1], len(self.gradient)))
        found[:, self.is_free] = directions.T * self.units
        return found


class OfJacobian(Dense):
    """Of half a sum of squares, from the Jacobian itself: its square has half the digits."""

    def __init__(self, jacobian: Array, residuals: Array, free: Any, eps: float) -> None:
        gradient, diagonal = residuals @ jacobian, np.einsum("ij,ij->j", jacobian, jacobian)
        super().__init__(gradient, diagonal, free(gradient, diagonal))
        scaled = np.c_[jacobian[:, self.is_free] * self.units, residuals]
        count = len(self.units)
        spare = max(count - len(residuals), 0)
        triangle: Any = np.linalg.qr(np.pad(scaled, [(0, spare), (0, 0)]), mode="r")[:count]
        left, sizes, right = np.linalg.svd(triangle[:, :-1])
        sizes = np.where(sizes > eps**0.75 * sizes.max(initial=0), sizes, 0)
        self._slopes = sizes * (triangle[:, -1] @ left)
        self._known(right.T, sizes**2)

    def damped_step(self, damping: float) -> Array:
        return np.asarray(-(self._inverses(damping) * self._slopes) @ self._moves)

    @property
    def _moves(self) -> Array:
        return self.in_own_units(self.directions)

    @property
    def decrement(self) -> float:
        return float(self._inverses(0) @ self._slopes**2)


class OfHessian(Dense):
    """`measured` gives the curvatures along some directions, free of the Hessian's rounding."""

    @property
    def slope_unused(self) -> float:
        return float(np.linalg.norm(self.weak_directions() @ self.gradient))

    def __init__(
        self,
        hessian: Array,
        gradient: Array,
        free: Any,
        eps: float,
        measured: Callable[[Array], tuple[Array, Array]],
    ) -> None:
        diagonal = np.nan_to_num(abs(np.diag(hessian)))
        super().__init__(gradient, diagonal, free(gradient, diagonal))
        scaled = hessian[np.ix_(self.is_free, self.is_free)] * self.units * self.units[:, None]
        # Where it is not finite there is a kink, which says nothing of the curvature.
        strengths, directions = np.linalg.eigh(
            scaled if np.isfinite(scaled).all() else 0 * np.eye(len(scaled))
        )
        is_weak = abs(strengths) <= eps**0.5 * abs(strengths).max(initial=0)
        if is_weak.any() and not is_weak.all():
            strengths[is_weak], turn = measured(self.in_own_units(directions[:, is_weak]))
            directions[:, is_weak] = directions[:, is_weak] @ turn
        self._known(directions, strengths)


class Sparse(Curvature):
    def __init__(
        self, hessian: Any, gradient: Array, free: Any, *, is_square: bool = False
    ) -> None:
        self._is_square = is_square
        diagonal = abs(hessian.diagonal())
        super().__init__(gradient, diagonal, free(gradient, diagonal))
        self.matrix, self._largest = self.scaled(hessian), diagonal

    def follow(self, before: Curvature) -> None:
        """As Moré does, it damps by the largest curvature so far.

        Else a rate would leap away while the amplitude beside it passes through zero.
        """
        if self._is_square and isinstance(before, Sparse):
            self._largest = np.maximum(self._largest, before._largest)

    def scaled(self, matrix: Any) -> Any:
        found = matrix if self.is_free.all() else matrix[self.is_free][:, self.is_free]
        found = sparse.csc_array(found, copy=True)
        found.data *= self.units[found.indices] * self.units.repeat(np.diff(found.indptr))
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_factors"}

    @functools.cached_property
    def _factors(self) -> Factors:
        return Factors(self.matrix, _RIDGE)

    def _solved(self, columns: Array, damping: float) -> Array:
        shift = damping * np.maximum(self._largest[self.is_free] * self.units**2, 1) + _RIDGE
        factors = Factors(self.matrix, shift) if damping else self._factors
        # With too little damping for a direction that curves down, there is no step.
        return factors.solve(columns) if factors.is_positive else np.full(columns.shape, np.nan)

    @functools.cached_property
    def _variances(self) -> Array:
        return self._factors.inverse_diagonal()

    @property
    def is_bowl(self) -> bool:  # type: ignore[override]
        return self._is_square or self._factors.is_positive

    @property
    def rank(self) -> int:  # type: ignore[override]
        return len(self.units) - round(_RIDGE * float(self._variances.sum()))

    def variances(self) -> Array:
        found = super().variances()
        found[self.is_free] = self._variances * self.units**2
        return np.where(self.is_undetermined(), np.nan, found)

    @property
    def is_ill_conditioned(self) -> bool:
        is_used = self.diagonal[self.is_free] > 0
        return self._factors.is_positive and any(self._variances[is_used] > _SINGULAR / 100)

    def log_determinant(self) -> float:
        return self._factors.log_determinant() - 2 * float(np.log(self.units).sum())

    def sandwich(self, filling: Any) -> Array:
        """The diagonal of `inverse @ filling @ inverse`: how the inverse falls as that is added."""
        scaled, found = self.scaled(filling), super().variances()
        share = 1e-5 / max(scaled.diagonal().max(), np.finfo(float).tiny)
        moved = Factors(self.matrix + share * scaled, _RIDGE).inverse_diagonal()
        found[self.is_free] = np.maximum(self._variances - moved, 0) / share * self.units**2
        return found

    def is_undetermined(self, columns: Array | None = None) -> Array:
        found = super().is_undetermined()
        if columns is None:
            found[self.is_free] = self._variances > _SINGULAR
            return found
        sizes = np.sum((self.units[:, None] * columns[self.is_free]) ** 2, axis=0)
        return np.asarray(np.sum(columns * self.solve(columns), axis=0) > _SINGULAR * sizes)


class Implicit(Curvature):
    """Of a Hessian that is too large to hold, by conjugate gradients on its products."""

    def __init__(self, times: Callable[[Array], Array], gradient: Array, free: Any) -> None:
        # Products with random signs tell the rough size of each row, which is all that units need.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (4, len(gradient)))
        diagonal = np.sqrt(np.mean(times(signs) ** 2, axis=0))
        super().__init__(gradient, diagonal, free(gradient, diagonal))
        self._times, self.rank = times, len(self.units)

    def _solved(self, columns: Array, damping: float) -> Array:
        def product(vector: Array) -> Array:
            whole = np.zeros(len(self.gradient))
            whole[self.is_free] = self.units * vector
            found = self.units * self._times(whole[None])[0, self.is_free] + damping * vector
            if vector @ found < 0:
                raise np.linalg.LinAlgError
            return np.asarray(found)

        operator = linalg.LinearOperator((self.rank, self.rank), product, dtype=float)
        try:
            runs = [linalg.cg(operator, x, rtol=1e-4, maxiter=_MOST_PRODUCTS) for x in columns.T]
        except np.linalg.LinAlgError:
            return np.full(columns.shape, np.nan)
        return np.array([np.nan * x if failed and not damping else x for x, failed in runs]).T

    @property
    def is_bowl(self) -> bool:  # type: ignore[override]
        return bool(np.isfinite(self.step).all())
