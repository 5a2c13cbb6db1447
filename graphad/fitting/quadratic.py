"""The quadratic model of a function near a point: Newton's step, and the inverse of the Hessian.

The model covers the free variables, which no bound holds. Inside it, each is scaled so that its
diagonal entry is 1. Arguments and results cover all the variables, unscaled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from graphad.fitting.ldl import SparseLDL
from graphad.ir.node import Array
from graphad.system import locks

# From the gradient and the Hessian's diagonal to a mask of the free variables.
FreeSet: TypeAlias = Callable[[Array, Array], Array]

_RIDGE = 1e-13  # which lets a singular sparse matrix be factorised
_SINGULAR = 1e-4 / _RIDGE  # a variance that only the ridge keeps finite
_MOST_PRODUCTS = 1000


class Quadratic:
    def __init__(self, gradient: Array, diagonal: Array, free: FreeSet) -> None:
        self.gradient, self.diagonal, self.is_free = gradient, diagonal, free(gradient, diagonal)
        self.scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))[self.is_free]
        # In rows, the directions in which it is known not to curve up, and the gradient along them.
        self.flat_directions, self.flat_slope = np.zeros((0, len(gradient))), 0.0

    def _solve_scaled(self, columns: Array, damping: float) -> Array:
        raise NotImplementedError

    def _scaled(self, columns: Array) -> Array:
        return np.asarray(self.scales[:, None] * columns[self.is_free])

    def _padded(self, values: Array, fill: float) -> Array:
        """From a row for each free variable to one for each variable."""
        found = np.full((len(self.gradient), *values.shape[1:]), fill, values.dtype)
        found[self.is_free] = values
        return found

    def _unscaled(self, columns: Array) -> Array:
        return self._padded(self.scales[:, None] * columns, 0)

    def solve(self, columns: Array, damping: float = 0) -> Array:
        """The pseudo-inverse of the Hessian times the columns."""
        return self._unscaled(self._solve_scaled(self._scaled(columns), damping))

    def inverse_column(self, i: int) -> Array:
        return self.solve(np.eye(1, len(self.gradient), i).T)[:, 0]

    def inherit_scaling(self, previous: Quadratic) -> None:
        """Takes over what damping needs to know of the previous iterate."""

    def damped_step(self, damping: float) -> Array:
        return -self.solve(self.gradient[:, None], damping)[:, 0]

    @locks.cached_property
    def step(self) -> Array:
        return self.damped_step(0)

    @property
    def decrement(self) -> float:
        """The squared Newton decrement: twice the reduction that the model predicts."""
        return abs(float(self.gradient @ self.step))

    @property
    def is_convex(self) -> bool:
        return bool(np.isfinite(self.step).all())

    @property
    def is_undetermined(self) -> Array:
        """For each variable, whether it changes along a flat direction."""
        return np.zeros(len(self.gradient), bool)


class Dense(Quadratic):
    """Holds the eigendecomposition of the scaled Hessian."""

    def _set(self, eigenvalues: Array, eigenvectors: Array, slopes: Array) -> None:
        """Eigenvalues that are only rounding are 0. `slopes` is the gradient in their basis."""
        self.eigenvalues, self._eigenvectors, self._slopes = eigenvalues, eigenvectors, slopes
        self._flat = eigenvectors[:, eigenvalues <= 0]
        self.flat_directions = self._unscaled(self._flat).T
        self.flat_slope = float(np.linalg.norm(slopes[eigenvalues <= 0]))

    def _reciprocals(self, damping: float = 0) -> Array:
        sizes = abs(self.eigenvalues) + damping if damping else self.eigenvalues
        return 1 / np.where(sizes > 0, sizes, np.inf)

    def _solve_scaled(self, columns: Array, damping: float) -> Array:
        along = self._reciprocals(damping)[:, None] * (self._eigenvectors.T @ columns)
        return np.asarray(self._eigenvectors @ along)

    def damped_step(self, damping: float) -> Array:
        along = self._reciprocals(damping) * self._slopes
        return -self._unscaled(self._eigenvectors @ along[:, None])[:, 0]

    @property
    def decrement(self) -> float:
        return float(self._reciprocals() @ self._slopes**2)

    @property
    def is_convex(self) -> bool:
        return bool((self.eigenvalues >= 0).all())

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.eigenvalues))

    def variances(self) -> Array:
        """The diagonal of the inverse, with NaN for what is held or undetermined."""
        found = self._padded(self._eigenvectors**2 @ self._reciprocals() * self.scales**2, np.nan)
        return np.where(self.is_undetermined, np.nan, found)

    @property
    def is_undetermined(self) -> Array:
        return self._padded(np.linalg.norm(self._flat, axis=1) > 1e-4, False)

    def is_inestimable(self, gradients: Array) -> Array:
        """For the function with each column as its gradient: whether a flat direction moves it."""
        scaled = self._scaled(gradients)
        along = np.linalg.norm(self._flat.T @ scaled, axis=0)
        return np.asarray(along > 1e-4 * np.linalg.norm(scaled, axis=0))

    def log_determinant(self) -> float:
        positive = self.eigenvalues[self.eigenvalues > 0]
        return float(np.log(positive).sum() - 2 * np.log(self.scales).sum())


class FromJacobian(Dense):
    """Gauss and Newton's model, from the Jacobian's SVD: its square has only half the digits."""

    def __init__(self, jacobian: Array, residuals: Array, free: FreeSet, eps: float) -> None:
        super().__init__(residuals @ jacobian, np.einsum("ij,ij->j", jacobian, jacobian), free)
        scaled = np.c_[jacobian[:, self.is_free] * self.scales, residuals]
        count = len(self.scales)
        spare = max(count - len(residuals), 0)
        triangle: Any = np.linalg.qr(np.pad(scaled, [(0, spare), (0, 0)]), mode="r")[:count]
        left, sizes, right = np.linalg.svd(triangle[:, :-1])
        sizes = np.where(sizes > eps**0.75 * sizes.max(initial=0), sizes, 0)
        self._set(sizes**2, right.T, sizes * (triangle[:, -1] @ left))


class FromHessian(Dense):
    """`refine` gives the eigenpairs within the span of some rows, with more digits."""

    def __init__(
        self,
        hessian: Array,
        gradient: Array,
        free: FreeSet,
        eps: float,
        refine: Callable[[Array], tuple[Array, Array]],
    ) -> None:
        super().__init__(gradient, np.nan_to_num(abs(np.diag(hessian))), free)
        scaled = hessian[np.ix_(self.is_free, self.is_free)] * self.scales * self.scales[:, None]
        if not np.isfinite(scaled).all():  # at a kink, which says nothing of the curvature
            scaled = np.zeros_like(scaled)
        values, vectors = np.linalg.eigh(scaled)
        is_small = abs(values) <= eps**0.5 * abs(values).max(initial=0)
        if is_small.any() and not is_small.all():
            values[is_small], rotation = refine(self._unscaled(vectors[:, is_small]).T)
            vectors[:, is_small] = vectors[:, is_small] @ rotation
        self._set(values, vectors, vectors.T @ (self.scales * gradient[self.is_free]))


class Sparse(Quadratic):
    """`is_gram` says that the Hessian is `J.T @ J`, and so has no negative eigenvalue."""

    def __init__(self, hessian: Any, gradient: Array, free: FreeSet, is_gram: bool = False) -> None:
        super().__init__(gradient, abs(hessian.diagonal()), free)
        self.matrix, self._is_gram = self._scaled_matrix(hessian), is_gram
        self._largest_diagonal = self.diagonal

    def inherit_scaling(self, previous: Quadratic) -> None:
        """As in Moré's method, damping goes by the largest diagonal so far.

        Else a rate would leap away while the amplitude beside it passes through zero.
        """
        if self._is_gram and isinstance(previous, Sparse):
            self._largest_diagonal = np.maximum(self.diagonal, previous._largest_diagonal)

    def _scaled_matrix(self, matrix: Any) -> Any:
        found = matrix if self.is_free.all() else matrix[self.is_free][:, self.is_free]
        found = sparse.csc_array(found, copy=True)
        found.data *= self.scales[found.indices] * self.scales.repeat(np.diff(found.indptr))
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_ldl"}

    @locks.cached_property
    def _ldl(self) -> SparseLDL:
        return SparseLDL(self.matrix, _RIDGE)

    @locks.cached_property
    def _inverse_diagonal(self) -> Array:
        return self._ldl.inverse_diagonal()

    def _solve_scaled(self, columns: Array, damping: float) -> Array:
        weights = np.maximum(self._largest_diagonal[self.is_free] * self.scales**2, 1)
        ldl = SparseLDL(self.matrix, damping * weights + _RIDGE) if damping else self._ldl
        # With too little damping for a direction that curves down, there is no step.
        return ldl.solve(columns) if ldl.is_positive else np.full(columns.shape, np.nan)

    @property
    def is_convex(self) -> bool:
        return self._is_gram or self._ldl.is_positive

    @property
    def is_ill_conditioned(self) -> bool:
        is_used = self.diagonal[self.is_free] > 0
        return self._ldl.is_positive and any(self._inverse_diagonal[is_used] > _SINGULAR / 100)

    @property
    def rank(self) -> int:
        return len(self.scales) - round(_RIDGE * float(self._inverse_diagonal.sum()))

    def variances(self) -> Array:
        found = self._padded(self._inverse_diagonal * self.scales**2, np.nan)
        return np.where(self.is_undetermined, np.nan, found)

    def sandwich_diagonal(self, meat: Any) -> Array:
        """That of `inverse @ meat @ inverse`, from how the inverse falls as the meat is added."""
        scaled = self._scaled_matrix(meat)
        step = 1e-5 / max(scaled.diagonal().max(), np.finfo(float).tiny)
        moved = SparseLDL(self.matrix + step * scaled, _RIDGE).inverse_diagonal()
        fall = np.maximum(self._inverse_diagonal - moved, 0)
        return self._padded(fall / step * self.scales**2, np.nan)

    @property
    def is_undetermined(self) -> Array:
        return self._padded(self._inverse_diagonal > _SINGULAR, False)

    def is_inestimable(self, gradients: Array) -> Array:
        variances = np.sum(gradients * self.solve(gradients), axis=0)
        return np.asarray(variances > _SINGULAR * np.sum(self._scaled(gradients) ** 2, axis=0))

    def log_determinant(self) -> float:
        return self._ldl.log_determinant() - 2 * float(np.log(self.scales).sum())


class MatrixFree(Quadratic):
    """For a Hessian that is too large to hold: conjugate gradients on its products with rows."""

    def __init__(self, hvp: Callable[[Array], Array], gradient: Array, free: FreeSet) -> None:
        # Products with random signs tell the rough size of each row, which will do for scaling.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (4, len(gradient)))
        super().__init__(gradient, np.sqrt(np.mean(hvp(signs) ** 2, axis=0)), free)
        self._hvp = hvp

    def _solve_scaled(self, columns: Array, damping: float) -> Array:
        def product(vector: Array) -> Array:
            found = self._scaled(self._hvp(self._unscaled(vector[:, None]).T).T)[:, 0]
            found += damping * vector
            if vector @ found < 0:
                raise np.linalg.LinAlgError
            return found

        operator = linalg.LinearOperator((len(columns), len(columns)), product, dtype=float)
        try:
            runs = [linalg.cg(operator, x, rtol=1e-4, maxiter=_MOST_PRODUCTS) for x in columns.T]
        except np.linalg.LinAlgError:
            return np.full(columns.shape, np.nan)
        return np.array([np.nan * x if failed and not damping else x for x, failed in runs]).T


Factorized: TypeAlias = Dense | Sparse  # which can give standard errors
