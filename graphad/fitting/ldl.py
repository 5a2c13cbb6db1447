"""`L D L'` of a sparse symmetric matrix, and the diagonal of its inverse."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from graphad.ir.node import Array


class SparseLDL:
    """The factors of the matrix with `shift` added to its diagonal."""

    def __init__(self, matrix: Any, shift: float | Array) -> None:
        shifted = sparse.csc_array(matrix + sparse.diags_array(shift + np.zeros(matrix.shape[0])))
        try:
            # Pivots stay on the diagonal, so their signs are those of the eigenvalues.
            self._lu = linalg.splu(shifted, "COLAMD", 0, options={"SymmetricMode": True})
        except RuntimeError:  # a pivot is exactly zero, or not finite
            self.is_positive = False
            return
        self._pivots = self._lu.U.diagonal()
        is_symmetric = np.array_equal(self._lu.perm_r, self._lu.perm_c)
        self.is_positive = is_symmetric and bool((self._pivots > 0).all())

    def solve(self, columns: Array) -> Array:
        return np.asarray(self._lu.solve(columns))

    def log_determinant(self) -> float:
        return float(np.log(self._pivots).sum()) if self.is_positive else np.nan

    def inverse_diagonal(self) -> Array:
        """By Takahashi's recurrence, which needs the inverse only where `L` has entries.

        A column needs those of its ancestors in the elimination tree, so each level goes at once.
        """
        count = len(self._pivots)
        keys, factors = _filled(sparse.tril(self._lu.L, -1).tocoo(), count)
        columns, rows = np.divmod(keys, count)
        starts = np.searchsorted(columns, np.arange(count + 1))
        lengths, depths = np.diff(starts), [0] * count
        firsts = np.flatnonzero(lengths)[::-1]
        for column, parent in zip(firsts.tolist(), rows[starts[firsts]].tolist(), strict=True):
            depths[column] = depths[parent] + 1
        order = np.argsort(depths, kind="stable")
        diagonal, inverse = 1 / self._pivots, np.zeros(len(keys))
        for level in np.split(order, np.cumsum(np.bincount(depths))[:-1])[1:]:
            entries = _ranges(starts[level], lengths[level])
            reach = lengths[columns[entries]]
            others = _ranges(starts[columns[entries]], reach)
            i, k = rows[entries].repeat(reach), rows[others]
            places = np.searchsorted(keys, np.minimum(i, k) * count + np.maximum(i, k))
            known = np.where(i == k, diagonal[i], inverse[places.clip(max=len(keys) - 1)])
            inverse[entries] = -_sums(known * factors[others], reach)
            diagonal[level] -= _sums(inverse[entries] * factors[entries], lengths[level])
        return np.asarray(diagonal[self._lu.perm_c])


def _filled(lower: Any, count: int) -> tuple[Array, Array]:
    """Its entries in order of `column * count + row`, with those that cancelled to zero."""
    given = lower.col.astype("int64") * count + lower.row
    keys = np.sort(given)
    while True:  # a column's first row inherits all its others
        columns, rows = np.divmod(keys, count)
        parents = rows[np.searchsorted(columns, columns)]
        inherited = (parents * count + rows)[rows > parents]
        if np.isin(inherited, keys).all():
            break
        keys = np.union1d(keys, inherited)
    values = np.zeros(len(keys))
    values[np.searchsorted(keys, given)] = lower.data
    return keys, values


def _ranges(starts: Array, lengths: Array) -> Array:
    return np.asarray(
        (starts - np.cumsum(lengths) + lengths).repeat(lengths) + np.arange(lengths.sum())
    )


def _sums(values: Array, lengths: Array) -> Array:
    return np.asarray(np.add.reduceat(values, np.cumsum(lengths) - lengths))
