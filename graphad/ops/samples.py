"""Functions of sampled data: searching, interpolating, integrating and ranking."""

from __future__ import annotations

import math
from typing import Literal

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.graph.site import site
from graphad.ir.dtypes import FLOAT, FLOAT64, INT64
from graphad.ir.leaves import full, zeros_like
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.checks import unless
from graphad.ir.primitives.indexing import gather
from graphad.ir.primitives.marks import stop_gradient
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.reductions import total
from graphad.ir.sizes import Size, is_below
from graphad.ops.checks import Axes, at_least, laid_out, one_axis, sorted_axes
from graphad.ops.cumulative import argsort, joined_last, sort
from graphad.ops.indexing import take_along_axis


def _neighbours(x: Node, axis: int) -> tuple[Node, Node]:
    count = 0 if x.shape[axis] == 0 else x.shape[axis] - 1
    return views.narrow(x, axis, 0, count), views.narrow(x, axis, int(count != 0), count)


def _between(a: Node, b: Node, share: Node) -> Node:
    """From the nearer end, so that each end is exact, whatever the other is."""
    is_end = p.equal(share, 0) | p.equal(share, 1) | (p.equal(a, b) & ~p.is_nan(share))
    is_alone = is_end & ~(p.is_finite(a) & p.is_finite(b))
    nearer, rest = p.where(share < 0.5, a, b), p.where(share < 0.5, share, share - 1)
    line = p.where(p.is_finite(nearer), nearer + rest * (b - a), (1 - share) * a + share * b)
    return p.where(is_alone, nearer, line)


def _rising(x: Node, name: str) -> Node:
    """Unsorted points would give numbers that mean nothing."""
    if not site().checks_values:
        return x
    before, after = _neighbours(x, 0)
    is_wrong = (after < before) | (p.is_nan(before) & ~p.is_nan(after))
    hint = "Sort them first, with argsort."
    return unless(
        is_wrong,
        x,
        after,
        lambda at: OpError(f"needs {name} in rising order, but comes to {at:g}", hint),
    )


def _places(a: Node, v: Node, side: str) -> Node:
    """A binary search, with one step for each bit of the answer."""
    a, v = p.promote([a, v], INT64)
    length, found = a.shape[0], full(value=0, shape=v.shape, dtype=INT64)
    if isinstance(length, Size):
        site().needs_number(length)
        return found
    for bit in reversed(range(length.bit_length())):
        there = gather(a, p.minimum(further := found + (1 << bit), length) - 1)
        is_before = (
            (there < v) | (p.is_nan(v) & ~p.is_nan(there))
            if side == "left"
            else (there <= v) | p.is_nan(v)
        )
        found = p.where(is_before & (further <= length), further, found)
    return found


@op
def searchsorted(a: Node, v: Node, side: Literal["left", "right"] = "left") -> Node:
    """The indices at which `v` would go into the sorted vector `a`: before equals, or after."""
    laid_out(a, "points", "searchsorted")
    return _places(_rising(a, "the points of a"), v, side)


@op
def interp(
    x: Node, xp: Node, fp: Node, left: Node | None = None, right: Node | None = None
) -> Node:
    """Straight lines between the points `(xp, fp)`, and the end's value beyond them by default."""
    laid_out(xp, "points", "interp")
    if fp.shape != xp.shape or xp.shape == (0,):
        raise OpError(
            f"interpolates between xp {xp.shape} and fp {fp.shape}",
            "Give both one length, 1 or more.",
        )
    (x, xp), fp, last = p.promote([x, _rising(xp, "xp")], FLOAT), p.as_float(fp), xp.shape[0] - 1
    passed = _places(xp, x, "right")
    low = p.maximum(p.minimum(passed, last) - 1, 0)
    high = p.minimum(low + 1, last)
    (x0, x1), (f0, f1) = ([gather(each, end) for end in (low, high)] for each in (xp, fp))
    is_before, is_after = x < views.select(xp, 0, 0), x > views.select(xp, 0, last)
    is_flat = is_before | is_after | (x1 <= x0)
    share = p.where(
        is_flat, p.where(p.is_nan(x), math.nan, 1.0), (x - x0) / p.where(is_flat, 1, x1 - x0)
    )
    inside = p.where(is_flat & ~p.is_nan(x), f1, _between(f0, f1, share))
    return p.where(is_before, left or f0, p.where(is_after, right or f1, inside))


@op
def trapezoid(y: Node, x: Node | None = None, dx: Node = 1.0, axis: int = -1) -> Node:  # type: ignore[assignment]
    """The integral of samples along an axis, at the points `x` or else `dx` apart."""
    axis = one_axis(axis, y.shape)
    if x is not None:
        if x.shape not in (y.shape, y.shape[axis : axis + 1]):
            raise OpError(
                f"integrates samples {y.shape} over points {x.shape}",
                "Give one point for each along the axis.",
            )
        before, after = _neighbours(
            x if x.shape == y.shape else views.spread(x, y.shape, [axis]), axis
        )
        dx = after - before
    return total(p.add(*_neighbours(p.as_float(y), axis)) * dx, [axis]) / 2


@op
def polyval(p: Node, x: Node) -> Node:
    """The polynomial with the coefficients `p`, the highest power first."""
    laid_out(p, "coefficients, ...", "polyval")
    if isinstance(count := p.shape[0], Size):
        site().needs_number(count)
        return total(p, [0]) * x
    y = zeros_like(total(p, [0]) * x)
    for i in range(count):
        y = (y * x if i else y) + views.select(p, 0, i)
    return y


@op
def convolve(a: Node, v: Node, mode: Literal["full", "same", "valid"] = "full") -> Node:
    """The convolution of two vectors. One whose length comes from the data must be the longer."""
    for x in (a, v):
        laid_out(x, "points", "convolve")
        at_least(1, length=x.shape[0])
    a, v = p.promote([a, v], INT64)
    is_swapped = isinstance(v.shape[0], Size) and not isinstance(a.shape[0], Size)
    a, v = (v, a) if is_below(a.shape[0], v.shape[0]) or is_swapped else (a, v)
    (n,), (m,) = a.shape, v.shape
    site().assumes(n - m)
    margins = {"full": (m - 1, m - 1), "same": (m // 2, m - 1 - m // 2), "valid": (0, 0)}[mode]
    shape = (n + margins[0] + margins[1] - m + 1, m)
    windows = views.view(views.pad(a, [margins]), shape=shape, walks=((0, 1), (0, 1)), starts=(0,))
    return contract(windows, views.flip(v, 0), batch=0, inner=1)


@op
def quantile(x: Node, q: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The quantiles `q`, from 0 to 1, interpolated linearly. The axes of `q` come first."""
    axes = sorted_axes(axis, x.shape)
    rows = views.move_axis(sort(joined_last(p.as_float(x), axes)), -1, 0)
    if (count := rows.shape[0]) == 0:
        raise OpError(f"takes a quantile of no elements, in an array of shape {x.shape}")
    q = p.cast(q, dtype=FLOAT64)
    if site().checks_values:
        q = unless(
            ~((q >= 0) & (q <= 1)),
            q,
            q,
            lambda at: OpError(f"has q={at:g}, which must be from 0 to 1"),
        )
    place = q * (count - 1)
    low = p.maximum(p.minimum(p.cast(stop_gradient(place), dtype=INT64), count - 2), 0)
    below, above = gather(rows, low), gather(rows, p.minimum(low + 1, count - 1))
    share = views.spread(p.cast(place - low, dtype=rows.dtype), below.shape, range(q.ndim))
    found = _between(below, above, share)
    found = p.where(p.is_nan(end := views.select(rows, 0, count - 1)), end, found)
    kept = (1 if i in axes else size for i, size in enumerate(x.shape))
    return views.reshape(found, shape=(*q.shape, *kept)) if keepdims else found


@op
def topk(x: Node, k: int, axis: int = -1) -> tuple[Node, ...]:
    """A tuple of the `k` largest elements along an axis, the largest first, and their indices."""
    axis = one_axis(axis, x.shape)
    at_least(0, k=k)
    if is_below(length := x.shape[axis], k):
        raise OpError(f"takes the top {k} of only {length} elements")
    # Of equal elements, the earlier comes first.
    indices = (
        length - 1 - views.narrow(views.flip(argsort(views.flip(x, axis), axis), axis), axis, 0, k)
    )
    return take_along_axis(x, indices, axis), indices
