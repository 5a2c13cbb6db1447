"""Primitives without arguments: placeholders and constants."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from graphad.errors import OpError
from graphad.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType, dtype_of
from graphad.ir.node import (
    EVALUATE,
    Array,
    Node,
    Operand,
    current,
    primitive,
)
from graphad.ir.rules import Family
from graphad.ir.sizes import Dim, Shape, Size


class Data:
    """A constant array that is compared by its bits, since Python has `0.0 == -0.0 == False`."""

    __slots__ = ("_hash", "array")

    def __init__(self, values: Any) -> None:
        array = np.asarray(values)
        wide = {"b": BOOL, "i": INT64, "u": INT64, "f": FLOAT64, "c": COMPLEX128}.get(
            array.dtype.kind
        )
        if wide is None:
            raise OpError("needs numbers that fit in 64 bits")
        self.array: Array = np.array(array, wide, order="C")
        self.array.flags.writeable = False
        self._hash = hash(self._key())

    def _key(self) -> tuple[object, ...]:
        return self.array.shape, self.array.dtype.kind, self.array.tobytes()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Data) and self._key() == other._key())

    def __repr__(self) -> str:
        return f"Data({self.array.tolist()})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Data, (self.array,)


@primitive(Family.SOURCE)
def leaf(*, key: Hashable, shape: Shape, dtype: DType) -> Node:
    """A value that is supplied from outside: data, a parameter or a function's argument."""
    return leaf.node((), shape, dtype, key=key, shape=shape, dtype=dtype)


EVALUATE.declines(leaf)
leaf.keeps_complex = True


def placeholder(shape: Shape, dtype: DType) -> Node:
    return leaf(key=object(), shape=shape, dtype=dtype)


def placeholder_like(node: Node) -> Node:
    return placeholder(node.shape, node.dtype)


@primitive(Family.SOURCE)
def full(*, value: float | Size, shape: Shape, dtype: DType, spelling: str = "") -> Node:
    """One number everywhere. A float keeps all its digits, for when it meets a wider dtype."""
    if not isinstance(value, Size):
        value = bool(value) if dtype is BOOL else int(value) if dtype is INT64 else float(value)
        if dtype is INT64 and not -(2**63) <= value < 2**63:
            raise OpError("needs numbers that fit in 64 bits", "Write it as a float, as in 1e20.")
    spelling = repr(value)  # tells 0.0 from -0.0, and makes NaN equal itself
    number = math.nan if spelling == "nan" else value
    return full.node((), shape, dtype, value=number, shape=shape, dtype=dtype, spelling=spelling)


@EVALUATE.register(full)
def _(*, value: float, shape: tuple[int, ...], dtype: DType, spelling: str) -> Any:
    number = np.dtype(dtype).type(value)
    return np.broadcast_to(number, shape) if shape else number


@primitive(Family.SOURCE)
def constant(*, data: Data, dtype: DType) -> Node:
    array = data.array
    if array.size == 1 and not dtype.is_complex:
        return full(value=array.item(), shape=array.shape, dtype=dtype)
    return constant.node((), array.shape, dtype, data=data, dtype=dtype)


@EVALUATE.register(constant)
def _(*, data: Data, dtype: DType) -> Array:
    with np.errstate(over="ignore"):  # what float32 cannot hold is infinite, as in any op
        return data.array.astype(dtype)


@primitive(Family.SOURCE)
def iota(*, length: Dim) -> Node:
    """The integers from 0 up to `length`."""
    return iota.node((), (length,), INT64, length=length)


@EVALUATE.register(iota)
def _(*, length: int) -> Array:
    return np.arange(length, dtype="int64")


def full_like(node: Node, value: float) -> Node:
    return full(value=value, shape=node.shape, dtype=node.dtype)


def zeros_like(node: Node) -> Node:
    return full_like(node, 0)


def is_number(node: Node, value: float) -> bool:
    return node.prim is full and node.attrs["value"] == value


def is_literal(node: Node) -> bool:
    """Whether it is a float constant in the graph's dtype, as a written number is."""
    return node.prim in (full, constant) and node.dtype == current().float


def as_node(value: Operand | Data | complex) -> Node:
    """A node for a literal, with floats in the graph's dtype."""
    if isinstance(value, Node):
        return value
    if isinstance(value, Data | complex):
        data = value if isinstance(value, Data) else Data(value)
        own = {"f": current().float, "c": current().float.complex}.get(data.array.dtype.kind)
        return constant(data=data, dtype=own or dtype_of(data.array.dtype))
    if isinstance(value, float):
        return full(value=value, shape=(), dtype=current().float)
    return full(value=value, shape=(), dtype=BOOL if isinstance(value, bool) else INT64)
