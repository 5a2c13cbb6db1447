"""Running sums and products, and sorting."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.graph.site import site
from graphad.ir.dtypes import FLOAT64, INT64
from graphad.ir.node import Node
from graphad.ir.primitives import ordered, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.checks import unless
from graphad.ir.primitives.reductions import total
from graphad.ir.sizes import Dim, Size, is_below, product
from graphad.ops.checks import Axes, one_axis, sorted_axes
from graphad.ops.indexing import take_along_axis
from graphad.ops.reductions import kept
from graphad.ops.shapes import ravel


def _along(x: Node, axis: int | None) -> tuple[Node, int]:
    return (ravel(x), 0) if axis is None else (x, one_axis(axis, x.shape))


def _widths(x: Node, axis: int, before: int, after: int) -> list[tuple[int, int]]:
    return [(before, after) if each == axis else (0, 0) for each in range(x.ndim)]


def _joined_last(x: Node, axes: tuple[int, ...]) -> Node:
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*(x.shape[axis] for axis in rest), product(x.shape[axis] for axis in axes))
    return views.reshape(views.permute(x, [*rest, *axes]), shape=shape)


@op
def cumsum(x: Node, axis: int | None = None) -> Node:
    """The running sum along an axis, or else of all the elements."""
    x, axis = _along(p.promote([x], INT64)[0], axis)
    return ordered.cumsum(x, axis=axis)


def _unrolled(length: Dim) -> None:
    if isinstance(length, Size):
        site().needs_number(length)


# Both products only multiply, never divide, so their derivatives of every order are right at zeros.
# They multiply in a tree, whose parts can leave float32's range though no running product does.


def _widened(x: Node) -> Node:
    return p.cast(x, dtype=FLOAT64) if x.is_float else x


def _in_range(result: Node, factors: Node, add_up: Callable[[Node], Node]) -> Node:
    """Refuses a product that fits float64, though a part of the tree did not."""
    if not (site().checks_values and result.is_float and factors.ndim):
        return result
    expected, found = add_up(p.log(p.absolute(factors))), p.log(p.absolute(result))
    is_wrong = (p.absolute(expected) < 700) & ~(p.absolute(found - expected) < 1e-6)
    hint = "Add up their logarithms instead."
    message = "multiplies a stretch of factors whose product is beyond float64"
    return unless(is_wrong, result, result, lambda _: OpError(message, hint))


@op
def cumprod(x: Node, axis: int | None = None) -> Node:
    """The running product along an axis, or else of all the elements."""
    x, axis = _along(p.promote([x], INT64)[0], axis)
    _unrolled(x.shape[axis])
    y, shift = _widened(x), 1
    while is_below(shift, x.shape[axis]):
        y = y * views.pad(y, _widths(y, axis, shift, -shift), 1)
        shift *= 2
    return p.cast(_in_range(y, _widened(x), partial(ordered.cumsum, axis=axis)), dtype=x.dtype)


@op
def prod(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The product. Its derivatives are right at zeros too."""
    axes = sorted_axes(axis, x.shape)
    x = p.promote([x], INT64)[0]
    rows = _joined_last(_widened(x), axes)
    last = rows.ndim - 1
    _unrolled(rows.shape[last])
    while isinstance(length := rows.shape[last], int) and length != 1:
        half = max((length + 1) // 2, 1)
        rows = views.pad(rows, _widths(rows, last, 0, 2 * half - length), 1)
        rows = views.narrow(rows, last, 0, half, 2) * views.narrow(rows, last, 1, half, 2)
    y = _in_range(views.select(rows, last, 0), _widened(x), partial(total, axes=axes))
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
