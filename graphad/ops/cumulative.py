"""Running sums and products, and sorting."""

from __future__ import annotations

from functools import reduce

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.ir.dtypes import FLOAT64, INT64
from graphad.ir.leaves import full
from graphad.ir.node import Node
from graphad.ir.primitives import ordered, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.sizes import product
from graphad.ops.checks import Axes, one_axis, sorted_axes
from graphad.ops.indexing import take_along_axis
from graphad.ops.reductions import kept
from graphad.ops.shapes import ravel

_FEW_FACTORS = 8


def _along(x: Node, axis: int | None) -> tuple[Node, int]:
    return (ravel(x), 0) if axis is None else (x, one_axis(axis, x.shape))


def _joined_last(x: Node, axes: tuple[int, ...]) -> Node:
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*(x.shape[axis] for axis in rest), product(x.shape[axis] for axis in axes))
    return views.reshape(views.permute(x, [*rest, *axes]), shape=shape)


@op
def cumsum(x: Node, axis: int | None = None) -> Node:
    """The running sum along an axis, or else of all the elements."""
    x, axis = _along(p.promote([x], INT64)[0], axis)
    return ordered.cumsum(x, axis=axis)


def _widened(x: Node) -> Node:
    """Products are taken in float64, whose range lets a derivative pass where a factor is 0."""
    return p.cast(x, dtype=FLOAT64) if x.is_float else x


@op
def cumprod(x: Node, axis: int | None = None) -> Node:
    """The running product along an axis, or else of all the elements."""
    x, axis = _along(p.promote([x], INT64)[0], axis)
    return p.cast(ordered.cumprod(_widened(x), axis=axis), dtype=x.dtype)


@op
def prod(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The product. Its derivatives are right at zeros too."""
    axes = sorted_axes(axis, x.shape)
    x = p.promote([x], INT64)[0]
    rows = _joined_last(_widened(x), axes)
    last, length = rows.ndim - 1, rows.shape[-1]
    if isinstance(length, int) and length <= _FEW_FACTORS:  # which fuse
        one = full(value=1, shape=rows.shape[:last], dtype=rows.dtype)
        y = reduce(p.multiply, (views.select(rows, last, i) for i in range(length)), one)
    else:
        y = views.select(ordered.cumprod(rows, axis=last), last, length - 1)
    return kept(p.cast(y, dtype=x.dtype), x.shape, axes, keepdims)


@op
def argsort(x: Node, axis: int | None = -1) -> Node:
    """The indices that sort along an axis. Equal elements keep their order, and NaN goes last."""
    x, axis = _along(x, axis)
    return ordered.argsort(x, axis=axis)


@op
def sort(x: Node, axis: int | None = -1) -> Node:
    """The elements in rising order along an axis."""
    x, axis = _along(x, axis)
    return take_along_axis(x, argsort(x, axis), axis)


@op
def median(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The middle element, or the mean of the middle two."""
    axes = sorted_axes(axis, x.shape)
    rows = _joined_last(p.as_float(x), axes)
    last, count = rows.ndim - 1, rows.shape[-1]
    if count == 0:
        raise OpError(f"takes the median of no elements, in an array of shape {x.shape}")
    rows = sort(rows)
    low, high, end = (
        views.select(rows, last, i) for i in ((count - 1) // 2, count // 2, count - 1)
    )
    return kept(p.where(p.is_nan(end), end, 0.5 * low + 0.5 * high), x.shape, axes, keepdims)
