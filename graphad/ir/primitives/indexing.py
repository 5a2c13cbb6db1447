"""Primitives whose indices are data: gather, its transpose, and the check that guards them."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphad.errors import OpError
from graphad.ir.dtypes import INT64
from graphad.ir.node import EVALUATE, JVP, TRANSPOSE, Array, Node, primitive
from graphad.ir.primitives.pointwise import where
from graphad.ir.rules import Family
from graphad.ir.sizes import Dim


@primitive(Family.NONE)
def in_range(indices: Node, *, low: Dim, end: Dim, noun: str) -> Node:
    """The indices themselves, once each is known to be at least `low` and below `end`."""
    return in_range.node((indices,), indices.shape, INT64, low=low, end=end, noun=noun)


def from_the_front(checked: Node) -> Node:
    """What `in_range` gave, with negative indices counted back from its end."""
    return where(checked < 0, checked + checked.attrs["end"], checked)


JVP.declines(in_range)
TRANSPOSE.declines(in_range)


@EVALUATE.register(in_range)
def _(indices: Any, *, low: int, end: int, noun: str) -> Any:
    outside = (indices < low) | (indices >= end)
    if not outside.any():
        return indices
    place = tuple(int(i) for i in np.unravel_index(np.argmax(outside), indices.shape))
    row = f" in row {place[0]}" if place else ""
    detail = f" (at {list(place)})" if len(place) > 1 else ""
    raise OpError(
        f"got the {noun} {indices[place]}{row}{detail}, which is out of range",
        f"Each {noun} must be from {low} to {end - 1}. Rows count from 0.",
    )


@primitive(Family.MOVE)
def gather(table: Node, indices: Node) -> Node:
    """The rows of `table` at indices that are in range and not negative."""
    return gather.node((table, indices), indices.shape + table.shape[1:], table.dtype)


EVALUATE.register(gather)(lambda table, indices: np.take(table, indices, axis=0))


@primitive(Family.MOVE)
def scatter(values: Node, indices: Node, *, rows: Dim) -> Node:
    """A table of zeros, to whose rows at the indices the values are added."""
    shape = (rows, *values.shape[indices.ndim :])
    return scatter.node((values, indices), shape, values.dtype, rows=rows)


@EVALUATE.register(scatter)
def _(values: Any, indices: Any, *, rows: int) -> Array:
    wide = np.float64 if values.dtype.kind == "f" else values.dtype  # long float32 sums drift
    table = np.zeros((rows, *values.shape[indices.ndim :]), wide)
    np.add.at(table, indices, values.astype(wide, copy=False))
    return table.astype(values.dtype, copy=False)


gather.linear(lambda node, ct: scatter(ct, node.args[1], rows=node.args[0].shape[0]))
scatter.linear(lambda node, ct: gather(ct, node.args[1]))
