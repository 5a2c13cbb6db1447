"""Primitives that go along one axis in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphad.ir.dtypes import INT64
from graphad.ir.node import EVALUATE, JVP, TRANSPOSE, Node, primitive
from graphad.ir.primitives.views import flip
from graphad.ir.rules import Family


@primitive(Family.MOVE)
def cumsum(x: Node, *, axis: int) -> Node:
    return x if 0 in x.shape else cumsum.node((x,), x.shape, x.dtype, axis=axis)


@EVALUATE.register(cumsum)
def _(x: Any, *, axis: int) -> Any:
    wide = np.float64 if x.dtype.kind == "f" else x.dtype  # long float32 sums drift
    return np.cumsum(x, axis, wide).astype(x.dtype, copy=False)


@cumsum.linear
def _(node: Node, ct: Node) -> Node:
    axis = node.attrs["axis"]
    return flip(cumsum(flip(ct, axis), axis=axis), axis)


@primitive(Family.NONE)
def argsort(x: Node, *, axis: int) -> Node:
    return argsort.node((x,), x.shape, INT64, axis=axis)


EVALUATE.register(argsort)(lambda x, axis: np.argsort(x, axis, kind="stable"))
JVP.declines(argsort)
TRANSPOSE.declines(argsort)
argsort.is_costly = True
