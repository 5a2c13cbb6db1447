"""Arrays made from sizes, and the triangles and diagonals of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphad.errors import OpError
from graphad.graph.channels import Axis, Use, channels
from graphad.graph.op import op, op_with
from graphad.graph.site import site
from graphad.ir import leaves
from graphad.ir.dtypes import FLOAT32, FLOAT64
from graphad.ir.node import Node, current
from graphad.ir.primitives import views
from graphad.ir.primitives.pointwise import (
    as_float,
    cast,
    cos,
    equal,
    floor,
    log,
    minimum,
    sqrt,
    where,
)
from graphad.ir.primitives.random import mix
from graphad.ir.primitives.reductions import total
from graphad.ir.sizes import Dim, Size, is_below, product
from graphad.ops.arithmetic import DTypeName, dtype_named
from graphad.ops.checks import as_shape, at_least, laid_out, some_axes
from graphad.ops.indexing import coordinates
from graphad.ops.shapes import broadcast_to


@op
def zeros(shape: Dim | Sequence[Dim], dtype: DTypeName = "float") -> Node:
    """An array of zeros."""
    return leaves.full(value=0, shape=as_shape(shape), dtype=dtype_named(dtype))


@op
def ones(shape: Dim | Sequence[Dim], dtype: DTypeName = "float") -> Node:
    """An array of ones."""
    return leaves.full_like(zeros(shape, dtype), 1)


def _uniform(shape: Dim | Sequence[Dim], stream: int) -> Node:
    """Above 0 and below 1, in float64. Each is exact in float32 too if the graph is."""
    sizes, steps = as_shape(shape), 2**23 if current().float is FLOAT32 else 2**52
    places = views.reshape(leaves.iota(length=product(sizes)), shape=sizes)
    bits = mix(mix(site().random_key(), stream), places)
    whole = cast(bits, dtype=FLOAT64) * (steps / 2**64) + steps / 2
    return (minimum(floor(whole), steps - 1) + 0.5) / steps


@op_with(is_random=True)
def random_uniform(shape: Dim | Sequence[Dim]) -> Node:
    """Random numbers between 0 and 1. Like dropout's, they follow from the seed and the step."""
    return cast(_uniform(shape, 0), dtype=current().float)


@op_with(is_random=True)
def random_normal(shape: Dim | Sequence[Dim]) -> Node:
    """Standard normal random numbers. Like dropout's, they follow from the seed and the step."""
    radius = sqrt(-2 * log(_uniform(shape, 1)))
    return cast(radius * cos(2 * math.pi * _uniform(shape, 2)), dtype=current().float)


@op
def full(shape: Dim | Sequence[Dim], fill_value: Node) -> Node:
    """An array with one value everywhere."""
    return broadcast_to(fill_value, shape)


@op
def zeros_like(x: Node) -> Node:
    """Zeros with the shape and dtype of `x`."""
    return leaves.full_like(x, 0)


@op
def ones_like(x: Node) -> Node:
    """Ones with the shape and dtype of `x`."""
    return leaves.full_like(x, 1)


@op
def full_like(x: Node, fill_value: Node) -> Node:
    """One value everywhere, with the shape and dtype of `x`."""
    return broadcast_to(cast(fill_value, dtype=x.dtype), x.shape)


@op
def arange(start: float | Size, stop: float | Size | None = None, step: float = 1) -> Node:
    """Evenly spaced numbers from `start` up to but without `stop`, or from 0 up to `start`."""
    if stop is None:
        start, stop = 0, start
    length: Dim
    if (
        isinstance(start, int | Size)
        and isinstance(stop, int | Size)
        and type(step) is int
        and step
    ):
        length = ((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step)
    elif isinstance(start, Size) or isinstance(stop, Size) or not step:
        raise OpError("has a range with a step of 0, or with both fractions and sizes")
    elif math.isfinite(count := (stop - start) / step):
        length = math.ceil(count)
    else:
        raise OpError("has a range without an end")
    indices = leaves.iota(length=0 if is_below(length, 0) else length)
    is_float = any(isinstance(value, float) for value in (start, stop, step))
    return (as_float(indices) if is_float else indices) * step + start


@op
def linspace(start: Node, stop: Node, num: Dim = 50, endpoint: bool = True) -> Node:
    """`num` evenly spaced numbers from `start` to `stop`."""
    at_least(0, num=num)
    intervals = num - 1 if endpoint and num != 1 else num
    if endpoint and isinstance(num, Size):
        intervals += 1 // num  # which is 1 for a single number, and else 0
    gap = as_float(stop - start)
    shares = cast(leaves.iota(length=num), dtype=gap.dtype) / intervals
    return start + views.spread(shares, (num, *gap.shape), [0]) * gap


def _above_diagonal(rows: Dim, columns: Dim) -> Node:
    row, column = coordinates((rows, columns))
    return column - row


@op
def eye(n: Dim, m: Dim | None = None, k: int = 0) -> Node:
    """A matrix with ones on diagonal `k`."""
    return cast(
        equal(_above_diagonal(*as_shape([n, n if m is None else m])), k), dtype=current().float
    )


@op
def tril(x: Node, k: int = 0) -> Node:
    """The lower triangle of the last two axes: `x` with zeros above diagonal `k`."""
    laid_out(x, "..., rows, columns", "tril")
    return where(_above_diagonal(*x.shape[-2:]) <= k, x, leaves.zeros_like(x))


@op
def triu(x: Node, k: int = 0) -> Node:
    """The upper triangle of the last two axes: `x` with zeros below diagonal `k`."""
    laid_out(x, "..., rows, columns", "triu")
    return where(_above_diagonal(*x.shape[-2:]) >= k, x, leaves.zeros_like(x))


@op
def diagonal(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    """The diagonal of two axes, as a new last axis."""
    pair = some_axes([axis1, axis2], x.shape)
    x = views.permute(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    top, left = max(-offset, 0), max(offset, 0)
    rows, columns = x.shape[-2] - top, x.shape[-1] - left
    length = columns if is_below(columns - rows, 0) else rows
    length = 0 if is_below(length, 0) else length
    width = x.shape[-1]
    for size in (size for size in x.shape[-2:] if isinstance(size, Size)):
        site().needs_number(size)
    flat = views.reshape(x, shape=(*x.shape[:-2], x.shape[-2] * width))
    step = width + 1 if isinstance(width, int) else 1  # only the shape matters until it is known
    return views.narrow(flat, flat.ndim - 1, top * width + left, length, step)


@op
def diag(x: Node, k: int = 0) -> Node:
    """A matrix with the vector `x` on diagonal `k`, or that diagonal of the matrix `x`."""
    if x.ndim == 2:
        return diagonal(x, k)
    laid_out(x, "length", "diag")
    columns = views.pad(x, [(max(k, 0), max(-k, 0))])
    size = columns.shape[0]
    return where(equal(_above_diagonal(size, size), k), columns, leaves.zeros_like(columns))


@op
def trace(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    """The sum of a diagonal."""
    along = diagonal(x, offset, axis1, axis2)
    return total(along + 0, [along.ndim - 1])


@channels(zeros, ones, full, broadcast_to)
def _filled_channels(use: Use) -> list[Axis]:
    given = [use.axes(key) for key in ("fill_value", "x") if key in use.vertex.arguments]
    return use.follows_shape(use.broadcast([list(map(use.free, use.vertex.type.shape)), *given]))


@channels(zeros_like, ones_like, full_like)
def _alike_channels(use: Use) -> list[Axis]:
    return use.broadcast([use.axes(key) for key in use.vertex.arguments])
