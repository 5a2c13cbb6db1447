"""Linear algebra on small matrices, as straight code. What LAPACK would refuse is left to NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from operator import mul, sub
from typing import Any, TypeAlias

from graphad.backends.planning.machine import Machine
from graphad.ir.dtypes import BOOL, DType
from graphad.ir.node import Array, Node


def _operator(name: str, gives: DType | None = None) -> Callable[..., _Number]:
    def apply(self: _Number, *others: _Number | float) -> _Number:
        values = [self.value, *(self.like(each).value for each in others)]
        dtype = gives or self.dtype
        return _Number(self.code, self.code.apply(name, dtype, values), dtype)

    return apply


class _Number:
    """A value of the machine, with Python's operators."""

    def __init__(self, code: Machine, value: Any, dtype: DType) -> None:
        self.code, self.value, self.dtype = code, value, dtype

    def like(self, other: _Number | float) -> _Number:
        if isinstance(other, _Number):
            return other
        return _Number(self.code, self.code.number(other, self.dtype), self.dtype)

    def choose(self, yes: _Number, no: _Number) -> _Number:
        chosen = self.code.apply("where", no.dtype, [self.value, yes.value, no.value])
        return _Number(self.code, chosen, no.dtype)

    __add__, __sub__, __mul__ = _operator("add"), _operator("subtract"), _operator("multiply")
    __truediv__, __neg__, __abs__ = (
        _operator("divide"),
        _operator("negative"),
        _operator("absolute"),
    )
    __and__, __invert__ = _operator("logical_and"), _operator("logical_not")
    __lt__, __le__ = _operator("less", BOOL), _operator("less_equal", BOOL)
    equals = _operator("equal", BOOL)
    sqrt, log, sign = _operator("sqrt"), _operator("log"), _operator("sign")


Matrix: TypeAlias = list[list[_Number]]


def _matrices(code: Machine, node: Node, stack: Array) -> Iterator[Matrix]:
    dtype = node.args[0].dtype
    for matrix in stack.reshape(-1, *stack.shape[-2:]):
        yield [[_Number(code, value, dtype) for value in row] for row in matrix]


def _values(rows: Matrix) -> list[Any]:
    return [each.value for row in rows for each in row]


def _less(start: _Number, products: Iterator[_Number]) -> _Number:
    return functools.reduce(sub, products, start)


def _eliminated(rows: Matrix) -> tuple[Matrix, _Number]:
    """Gauss's elimination with pivoting: an upper triangle, and the sign of the permutation."""
    rows, size = [row.copy() for row in rows], len(rows)
    sign = rows[0][0].like(1)
    for k in range(size):
        for i in range(k + 1, size):
            swaps, pairs = abs(rows[k][k]) < abs(rows[i][k]), [*zip(rows[k], rows[i], strict=True)]
            rows[k][k:] = [swaps.choose(b, a) for a, b in pairs[k:]]
            rows[i][k:] = [swaps.choose(a, b) for a, b in pairs[k:]]
            sign = swaps.choose(-sign, sign)
        pivot = rows[k][k].equals(0).choose(sign.like(1), rows[k][k])  # below a 0 there are only 0s
        for row in rows[k + 1 :]:
            factor = row[k] / pivot
            row[k + 1 :] = [
                a - factor * b for a, b in zip(row[k + 1 :], rows[k][k + 1 :], strict=True)
            ]
    return rows, sign


def solve(code: Machine, node: Node, a: Array, b: Array) -> list[Any]:
    found, structure, size = [], node.attrs["structure"], a.shape[-1]
    for left, right in zip(_matrices(code, node, a), _matrices(code, node, b), strict=True):
        rows = [x + y for x, y in zip(left, right, strict=True)]
        rows = _eliminated(rows)[0] if structure == "general" else rows
        known: dict[int, list[_Number]] = {}
        for i in range(size)[:: 1 if structure == "lower" else -1]:
            row = rows[i]
            # Where only rounding keeps a pivot from 0, LAPACK says whether the matrix is singular.
            column = [abs(each[i]) for each in left if structure == "general"]
            noise = sum(column, row[i].like(0)) * row[i].dtype.eps
            code.fail_if((abs(row[i]) <= noise).value)
            known[i] = [
                _less(start, (row[j] * x[k] for j, x in known.items())) / row[i]
                for k, start in enumerate(row[size:])
            ]
        found += _values([known[i] for i in range(size)])
    return found


def cholesky(code: Machine, node: Node, a: Array) -> list[Any]:
    found = []
    for rows in _matrices(code, node, a):
        for i, row in enumerate(rows):
            for j in range(i):
                row[j] = _less(row[j], map(mul, row[:j], rows[j])) / rows[j][j]
            pivot = _less(row[i], map(mul, row[:i], row))
            code.fail_if((~((pivot.like(0) < pivot) & (pivot < math.inf))).value)
            row[i:] = [pivot.sqrt(), *[pivot.like(0)] * (len(row) - i - 1)]
        found += _values(rows)
    return found


def _determinant(rows: Matrix) -> _Number:
    """A product of pivots can leave the range on its way, which LAPACK's logarithms do not."""
    upper, product = _eliminated(rows)
    for i, row in enumerate(upper):
        has_no_zero = ~product.equals(0) & ~row[i].equals(0)
        product = product * row[i]
        product.code.fail_if((has_no_zero & (abs(product) < product.dtype.tiny)).value)
    return _finite(product)


def _finite(x: _Number) -> _Number:
    x.code.fail_if((~(abs(x) < math.inf)).value)
    return x


def det(code: Machine, node: Node, a: Array) -> list[Any]:
    return [_determinant(rows).value for rows in _matrices(code, node, a)]


def slogdet(code: Machine, node: Node, a: Array) -> list[list[Any]]:
    signs, logarithms = [], []
    for upper, sign in map(_eliminated, _matrices(code, node, a)):
        pivots = [row[i] for i, row in enumerate(upper)]
        signs.append(_finite(functools.reduce(mul, (x.sign() for x in pivots), sign)).value)
        logarithms.append(sum((abs(x).log() for x in pivots[1:]), abs(pivots[0]).log()).value)
    return [signs, logarithms]


def cofactors(code: Machine, node: Node, a: Array) -> list[Any]:
    found = []
    for rows in _matrices(code, node, a):
        for i in range(len(rows)):
            for j in range(len(rows)):
                minor = _determinant([row[:j] + row[j + 1 :] for row in rows[:i] + rows[i + 1 :]])
                found.append((-minor if (i + j) % 2 else minor).value)
    return found
