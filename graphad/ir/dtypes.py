"""The element types of arrays, and the rule by which they combine."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

_BY_NAME: dict[str, DType] = {}


class DType:
    """There is one object for each. NumPy takes it wherever it takes a dtype."""

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.is_float = name, kind in ("f", "c")  # so that it has a gradient
        self.is_complex = kind == "c"
        self.real = self.complex = self  # of its parts, and what two of it make
        self.dtype: np.dtype[Any] = np.dtype(name if kind else object)
        self.itemsize = self.dtype.itemsize
        self.rank = len(_BY_NAME)  # in promotion
        _BY_NAME[name] = self

    @property
    def eps(self) -> float:
        """The distance from 1 to the next float."""
        return float(np.finfo(self.dtype).eps)

    @property
    def tiny(self) -> float:
        """The least positive float that has all its digits."""
        return float(np.finfo(self.dtype).tiny)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_of, (self.name,)


# In order of promotion.
BOOL = DType("bool", "b")
INT64 = DType("int64", "i")
FLOAT32 = DType("float32", "f")
FLOAT = DType("float", "f")  # the graph's dtype, before the graph has chosen one
FLOAT64 = DType("float64", "f")
COMPLEX64, COMPLEX, COMPLEX128 = (DType(f"complex{bits}", "c") for bits in (64, "", 128))
for _real, _complex in (FLOAT32, COMPLEX64), (FLOAT, COMPLEX), (FLOAT64, COMPLEX128):
    _real.complex, _complex.real = _complex, _real
TUPLE = DType("tuple", "")  # of a node with several results, which is never promoted


def dtype_of(dtype: np.dtype[Any] | str) -> DType:
    return _BY_NAME[str(dtype)]


def promoted(dtypes: Iterable[DType], weak: Iterable[DType] = ()) -> DType:
    """The dtype in which operands are combined: the highest among them.

    A `weak` float is a written number. It takes the precision of any other float that it meets.
    """
    dtypes, weak = list(dtypes), list(weak)
    highest = max((each.real for each in dtypes), key=_rank, default=BOOL)
    highest = highest if highest.is_float else max([highest, *(x.real for x in weak)], key=_rank)
    return highest.complex if any(each.is_complex for each in dtypes + weak) else highest


def _rank(dtype: DType) -> int:
    return dtype.rank
