"""Primitives that go along one axis in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.ir.dtypes import INT64
from graphad.ir.leaves import placeholder, zeros_like
from graphad.ir.node import EVALUATE, JVP, TRANSPOSE, Node, primitive
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.views import flip, move_axis, pad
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
def cumprod(x: Node, *, axis: int) -> Node:
    return x if 0 in x.shape else cumprod.node((x,), x.shape, x.dtype, axis=axis)


@EVALUATE.register(cumprod)
def _(x: Any, *, axis: int) -> Any:
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    return np.cumprod(x, axis, wide).astype(x.dtype, copy=False)


@JVP.register(cumprod)
def _(node: Node, tangents: Sequence[Node]) -> Node:
    """It only multiplies, never divides, so derivatives of every order are right at zeros."""
    axis = node.attrs["axis"]
    x, y, dx = (move_axis(each, axis, 0) for each in (*node.args, node, tangents[0]))
    before = pad(y, [(1, -1), *[(0, 0)] * (y.ndim - 1)], 1)
    so_far, factor, term = (placeholder(x.shape[1:], x.dtype) for _ in range(3))
    items = {factor: x, term: before * dx}
    stack = loop({so_far: zeros_like(so_far)}, items, [so_far * factor + term] * 2, x.shape[0])[1]
    return move_axis(stack, 0, axis)


TRANSPOSE.declines(cumprod)
cumprod.is_costly = True


@primitive(Family.NONE)
def argsort(x: Node, *, axis: int) -> Node:
    return argsort.node((x,), x.shape, INT64, axis=axis)


EVALUATE.register(argsort)(lambda x, axis: np.argsort(x, axis, kind="stable"))
JVP.declines(argsort)
TRANSPOSE.declines(argsort)
argsort.is_costly = True
