"""Constrained parameters, made from numbers that solvers and samplers can move.

An ordered array or a simplex is made from *coordinates* that have only bounds, and those from
unbounded numbers. Each map comes with the logarithm of its Jacobian determinant, and its inverse.
"""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from graphad.graph.op import op_with
from graphad.ir.leaves import Data, as_node, full, zeros_like
from graphad.ir.node import Array, Node
from graphad.ir.primitives import ordered, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.reductions import total
from graphad.ops.indexing import take_along_axis

Constraint: TypeAlias = Literal["ordered", "simplex"]


def layout_of(constraint: Constraint, low: float, high: float) -> str:
    """What the coordinates are: shares of what is left of a stick, or steps up or down."""
    if constraint == "simplex" or math.isfinite(high - low):
        return "shares"
    return "down" if high < math.inf else "up"


def coordinate_bounds(
    constraint: Constraint, shape: tuple[int, ...], low: float, high: float
) -> tuple[Array, Array]:
    """They have the shape of the coordinates."""
    shape, layout = (
        (*shape[:-1], shape[-1] - (constraint == "simplex")),
        layout_of(constraint, low, high),
    )
    lows, highs = np.zeros(shape), np.full(shape, 1 if layout == "shares" else math.inf, float)
    if layout != "shares":
        first = -1 if layout == "down" else 0
        lows[..., first], highs[..., first] = low, high
    return lows, highs


def to_coordinates(x: Array, constraint: Constraint, low: float, high: float) -> Array:
    layout = layout_of(constraint, low, high)
    if layout == "up":
        return np.diff(x, prepend=0)
    if layout == "down":
        return np.concatenate([np.diff(x), x[..., -1:]], -1)
    parts = x if constraint == "simplex" else np.diff(x, prepend=low, append=high)
    left = np.cumsum(parts[..., ::-1], -1)[..., :0:-1]
    return np.asarray(np.divide(parts[..., :-1], left, np.full(left.shape, 0.5), where=left != 0))


@op_with(is_public=False)
def from_coordinates(
    x: Node,
    constraint: Constraint,
    low: float,
    high: float,
    of_logits: bool = False,
    places: Any = None,
) -> tuple[Node, ...]:
    """Shares may come as logits, which lose nothing near 1. `places` then reorders a simplex."""
    layout, last, size = layout_of(constraint, low, high), x.ndim - 1, x.shape[-1]
    if layout == "up":
        return ordered.cumsum(x, axis=last), total(zeros_like(x))
    if layout == "down":
        steps = views.concat(
            -views.narrow(x, last, 0, size - 1), views.narrow(x, last, size - 1, 1), axis=last
        )
        return views.flip(ordered.cumsum(views.flip(steps, last), axis=last), last), total(
            zeros_like(x)
        )
    one = full(value=1, shape=(*x.shape[:-1], 1), dtype=x.dtype)
    rests, volume = ordered.cumprod(1 - x, axis=last), total(zeros_like(x))
    if of_logits:
        logarithms = ordered.cumsum(-p.softplus(x), axis=last)
        x, rests, volume = p.sigmoid(x), p.exp(logarithms), total(logarithms - p.softplus(-x))
    left = views.concat(one, rests, axis=last)
    if constraint == "simplex":
        shares = left * views.concat(x, one, axis=last)
        return shares if places is None else take_along_axis(shares, as_node(places)), volume
    taken = ordered.cumsum(views.narrow(left, last, 0, size) * x, axis=last)
    return p.minimum(low + (high - low) * taken, high), volume


def to_unbounded(x: Array, low: Any, high: Any) -> Array:
    """Not finite on or beyond a bound."""
    with np.errstate(all="ignore"):
        above, below = np.log(x - low), np.log(high - x)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    return np.where(
        has_low | has_high, np.where(has_low, above, 0) - np.where(has_high, below, 0), x
    )


@op_with(is_public=False)
def from_unbounded(x: Node, bounds: Any) -> tuple[Node, ...]:
    """Constant factors of the determinant are left out."""
    low, high = (np.broadcast_to(e.array if isinstance(e, Data) else e, x.shape) for e in bounds)  # type: ignore[arg-type]
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    start, end = (_constant(np.where(np.isfinite(each), each, 0)) for each in (low, high))
    maps = (
        (has_low & ~has_high, lambda u: (start + p.exp(u), u)),
        (has_high & ~has_low, lambda u: (end - p.exp(-u), -u)),
        (has_low & has_high, lambda u: _between(u, start, end)),
    )
    value, slope = x, zeros_like(x)
    for is_so, mapping in maps:
        if is_so.any():
            mask = _constant(is_so)
            new = mapping(p.where(mask, x, 0))
            value, slope = p.where(mask, new[0], value), p.where(mask, new[1], slope)
    return value, total(slope)


def _between(u: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """From the nearer end, so that no digits are lost beside a bound of 0."""
    value = p.where(u > 0, high - (high - low) * p.sigmoid(-u), low + (high - low) * p.sigmoid(u))
    return value, -p.softplus(u) - p.softplus(-u)


def _constant(array: Array) -> Node:
    return as_node(array.flat[0].item() if len(np.unique(array)) == 1 else Data(array))
