"""Primitives that go along one axis in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphad.ir.node import Node, Primitive
from graphad.ir.primitives.views import flip


@Primitive
def cumsum(x: Node, *, axis: int) -> Node:
    return x if 0 in x.shape else cumsum.node((x,), x.shape, x.dtype, axis=axis)


@cumsum.evaluates
def _(x: Any, *, axis: int) -> Any:
    wide = np.float64 if x.dtype.kind == "f" else x.dtype  # long float32 sums drift
    return np.cumsum(x, axis, wide).astype(x.dtype, copy=False)


@cumsum.linear
def _(node: Node, ct: Node) -> Node:
    axis = node.attrs["axis"]
    return flip(cumsum(flip(ct, axis), axis=axis), axis)


cumsum.is_move = True


@Primitive
def argsort(x: Node, *, axis: int) -> Node:
    return argsort.node((x,), x.shape, "int64", axis=axis)


argsort.evaluates(lambda x, axis: np.argsort(x, axis, kind="stable"))
argsort.is_costly = True
