"""Running sums and products, and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.graph.site import site
from graphad.ir.dtypes import FLOAT64, INT64
from graphad.ir.function import closed_since
from graphad.ir.leaves import as_node, full, full_like, placeholder
from graphad.ir.node import Node, current, next_serial, shape_of
from graphad.ir.primitives import ordered, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.checks import unless
from graphad.ir.primitives.loops import loop, only_if
from graphad.ir.primitives.marks import after, custom_jvp, stop_gradient
from graphad.ir.primitives.reductions import total
from graphad.ir.sizes import Size, is_below, product
from graphad.ops.checks import Axes, one_axis, sorted_axes
from graphad.ops.indexing import take_along_axis
from graphad.ops.reductions import kept
from graphad.ops.shapes import ravel

_FEW_FACTORS, _MANY_FACTORS = 8, 1 << 16
_SAFE = 1e150  # if running products stay within this factor of 1, every stretch is in range
_HINT = "Add up their logarithms instead."


def _along(x: Node, axis: int | None) -> tuple[Node, int]:
    return (ravel(x), 0) if axis is None else (x, one_axis(axis, x.shape))


def joined_last(x: Node, axes: tuple[int, ...]) -> Node:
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


def _is_normal(x: Node) -> Node:
    return (p.absolute(x) >= FLOAT64.tiny) & (p.absolute(x) < math.inf)


def _leaves_range(before: Node, factor: Node, product: Node) -> Node:
    """Whether some running product overflows or underflows at this factor."""
    is_lost = _is_normal(before) & ~p.equal(factor, 0) & ~_is_normal(product)
    return total(p.cast(is_lost, dtype=FLOAT64)) > 0


def _in_range(
    result: Node, factors: Node, is_lost: Callable[[], Node], add_up: Callable[[Node], Node]
) -> Node:
    """Refuses a product that fits float64, though the running product did not."""
    if not (site().checks_values and result.is_float):
        return result
    if not current().masking:  # an alarm is enough, as the masked program then looks closely
        may_return = total(p.cast(p.absolute(factors) > 1, dtype=FLOAT64)) > 0
        # A gate saves probabilities a pass. But it is a loop, and needs all the rows in one place.
        if current().works_in_blocks and is_below(_MANY_FACTORS, product(factors.shape)):
            (is_wrong,) = only_if(may_return, *closed_since(next_serial(), [is_lost()]))
        else:
            is_wrong = is_lost() & may_return
        return after(result, tested(p.where(is_wrong, math.nan, 0.0)))
    expected, found = add_up(p.log(p.absolute(factors))), p.log(p.absolute(result))
    is_wrong = (p.absolute(expected) < 700) & ~(p.absolute(found - expected) < 1e-6)
    message = "multiplies a stretch of factors whose product is beyond float64"
    return unless(is_wrong, result, result, lambda _: OpError(message, _HINT))


def _is_extreme(x: Node) -> Node:
    return (p.absolute(x) > _SAFE) | (p.absolute(x) < 1 / _SAFE)


def _with_safe_slopes(result: Node, factors: Node, axis: int, is_extreme: Node) -> Node:
    """Refuses a derivative in which a stretch of factors underflows, and another brings it back."""
    if not (site().checks_values and result.is_float):
        return result

    def tangent(y: Node, _: Node, x: Node, is_extreme: Node, t: Node, *__: Node | None) -> Node:
        one = full_like(y, 1)
        if not current().masking:
            may_return = total(p.cast(p.absolute(x) > 1, dtype=FLOAT64)) > 0
            return t * after(one, tested(p.where(is_extreme & may_return, math.nan, 0.0)))
        size = p.absolute(stop_gradient(views.move_axis(x, axis, 0)))
        up, down, step = (placeholder(size.shape[1:], x.dtype) for _ in range(3))
        ends = [p.maximum(up, 0) + step, p.minimum(down, 0) + step]  # of stretches that end here
        starts = {each: full_like(each, 0) for each in (up, down)}
        steps = {step: p.log(p.where(size > 0, size, 1))}
        rises, falls = loop(starts, steps, ends * 2, size.shape[0])[2:]
        rises, falls = (
            total(p.cast(x, dtype=FLOAT64), [0]) > 0 for x in (rises > 36, falls < -708)
        )
        message = "has a derivative with a stretch of factors whose product is beyond float64"
        return t * unless(rises & falls, one, rises, lambda _: OpError(message, _HINT))

    somewhere = total(p.cast(is_extreme, dtype=FLOAT64)) > 0
    return custom_jvp(result, result, factors, somewhere, rule=tangent, is_shortcut=True)


def _running(x: Node, axis: int) -> tuple[Node, Callable[[], Node]]:
    """The running product, and whether it leaves the range."""
    y = ordered.cumprod(x, axis=axis)

    def is_lost() -> Node:
        count = max(shape_of(x)[axis] - 1, 0)
        ends = ((y, 0), (x, min(count, 1)), (y, min(count, 1)))
        return _leaves_range(*(views.narrow(each, axis, start, count) for each, start in ends))

    return y, is_lost


@op
def cumprod(x: Node, axis: int | None = None) -> Node:
    """The running product along an axis, or else of all the elements."""
    x, axis = _along(p.promote([x], INT64)[0], axis)
    y, is_lost = _running(wide := _widened(x), axis)
    checked = _in_range(y, wide, is_lost, partial(ordered.cumsum, axis=axis))
    return p.cast(_with_safe_slopes(checked, wide, axis, _is_extreme(y)), dtype=x.dtype)


@op
def prod(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The product. Its derivatives are right at zeros too."""
    axes = sorted_axes(axis, x.shape)
    x = p.promote([x], INT64)[0]
    if x.dtype.is_complex:
        return kept(_by_halves(joined_last(x, axes)), x.shape, axes, keepdims)
    rows = joined_last(_widened(x), axes)
    last, length = rows.ndim - 1, rows.shape[-1]
    if isinstance(length, int) and length <= _FEW_FACTORS:  # which fuse
        factors = [views.select(rows, last, i) for i in range(length)]
        one = full(value=1, shape=rows.shape[:last], dtype=rows.dtype)
        ys = list(accumulate(factors, p.multiply, initial=one))
        y, is_extreme = ys[-1], reduce(p.logical_or, map(_is_extreme, ys))

        def is_lost() -> Node:
            return reduce(p.logical_or, map(_leaves_range, ys, factors, ys[1:]), as_node(False))
    else:
        running, is_lost = _running(rows, last)
        y, is_extreme = views.select(running, last, length - 1), _is_extreme(running)
    y = _in_range(y, rows, is_lost, partial(total, axes=(last,)))
    y = _with_safe_slopes(y, rows, last, is_extreme)
    return kept(p.cast(y, dtype=x.dtype), x.shape, axes, keepdims)


def _by_halves(rows: Node) -> Node:
    """The product along the last axis, from multiplications alone."""
    last = rows.ndim - 1
    if isinstance(length := rows.shape[last], Size):
        site().needs_number(length)
        return total(rows, [last])
    size = 1 << max(length - 1, 0).bit_length()
    rows = views.pad(rows, [*[(0, 0)] * last, (0, size - length)], 1)
    while size := size // 2:
        rows = views.narrow(rows, last, 0, size) * views.narrow(rows, last, size, size)
    return views.select(rows, last, 0)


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
    rows = joined_last(p.as_float(x), axes)
    last, count = rows.ndim - 1, rows.shape[-1]
    if count == 0:
        raise OpError(f"takes the median of no elements, in an array of shape {x.shape}")
    rows = sort(rows)
    low, high, end = (
        views.select(rows, last, i) for i in ((count - 1) // 2, count // 2, count - 1)
    )
    return kept(p.where(p.is_nan(end), end, 0.5 * low + 0.5 * high), x.shape, axes, keepdims)
