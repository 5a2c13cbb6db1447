"""Reduction over axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphad.errors import OpError
from graphad.ir.leaves import full
from graphad.ir.node import EVALUATE, JVP, TRANSPOSE, Node, primitive
from graphad.ir.primitives.pointwise import as_float, cast, equal, is_nan, where
from graphad.ir.primitives.views import reshape, spread
from graphad.ir.rules import Family
from graphad.ir.sizes import Shape, product

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


@primitive(Family.MOVE)
def reduce(x: Node, *, kind: str, axes: tuple[int, ...]) -> Node:
    """The sum, max or min of numbers over the sorted `axes`, which the result lacks."""
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if all(x.shape[axis] == 1 for axis in axes):
        return reshape(x, shape=shape)
    if kind != "sum" and any(x.shape[axis] == 0 for axis in axes):
        raise OpError(f"takes the {kind} of no elements, in an array of shape {x.shape}")
    if 0 in x.shape:
        return full(value=0, shape=shape, dtype=x.dtype)
    return reduce.node((x,), shape, x.dtype, kind=kind, axes=axes)


@EVALUATE.register(reduce)
def _(x: Any, *, kind: str, axes: tuple[int, ...]) -> Any:
    if kind == "sum" and x.dtype == np.float32:
        # NumPy sums pairwise only along the last axis in memory; down others, float32 drifts.
        return np.add.reduce(x, axes, np.float64).astype(np.float32)
    return _UFUNCS[kind].reduce(x, axes)


@JVP.register(reduce)
def _(node: Node, tangents: Sequence[Node]) -> Node:
    (x,), axes = node.args, node.attrs["axes"]
    if node.attrs["kind"] == "sum":
        return total(tangents[0], axes)
    winners = equal(x, restore(node, x.shape, axes)) | is_nan(x)
    return total(where(winners, tangents[0], 0), axes) / total(cast(winners, dtype=x.dtype), axes)


TRANSPOSE.register(reduce)(
    lambda node, ct, _: [restore(ct, node.args[0].shape, node.attrs["axes"])]
)


def restore(reduced: Node, shape: Shape, axes: Sequence[int]) -> Node:
    """Broadcasts the result of a reduction over `axes` back to `shape`."""
    return spread(reduced, shape, (axis for axis in range(len(shape)) if axis not in axes))


def total(x: Node, axes: Iterable[int] | None = None) -> Node:
    return reduce(x, kind="sum", axes=tuple(range(x.ndim) if axes is None else sorted(axes)))


def average(x: Node, axes: Sequence[int] | None = None) -> Node:
    count = product(x.shape if axes is None else (x.shape[axis] for axis in axes))
    return total(as_float(x), axes) / count
