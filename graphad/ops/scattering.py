"""Writing values into an array at indices."""

from __future__ import annotations

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.ir.dtypes import INT64
from graphad.ir.leaves import full, placeholder, zeros_like
from graphad.ir.node import Node, add_terms
from graphad.ir.primitives import indexing, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import custom_jvp
from graphad.ir.primitives.ordered import argsort, cumsum
from graphad.ir.sizes import product
from graphad.ops.checks import one_axis
from graphad.ops.indexing import checked_indices


def _as_rows(x: Node, indices: Node, values: Node, axis: int) -> tuple[Node, Node, Node]:
    """The array with that axis first, a vector of indices, and a row of values for each."""
    axis = one_axis(axis, x.shape)
    x, values = p.promote([x, values])
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if views.common_shape([values.shape, shape]) != shape:
        raise OpError(f"has values of shape {values.shape} where the indices pick {shape}")
    picked, count = range(axis, axis + indices.ndim), product(indices.shape)
    order = [*picked, *(each for each in range(len(shape)) if each not in picked)]
    table, rows = views.move_axis(x, axis, 0), views.permute(views.broadcast(values, shape), order)
    places = views.reshape(checked_indices(indices, x.shape[axis]), shape=(count,))
    return table, places, views.reshape(rows, shape=(count, *table.shape[1:]))


def _last_of_each(table: Node, places: Node) -> tuple[Node, Node]:
    """Whether each row has a value, and where its last one stands once the places are sorted."""
    counts = indexing.scatter(
        full(value=1, shape=places.shape, dtype=INT64), places, rows=table.shape[0]
    )
    return views.spread(counts > 0, table.shape, [0]), p.maximum(cumsum(counts, axis=0) - 1, 0)


@op
def scatter_add(x: Node, indices: Node, values: Node, axis: int = 0) -> Node:
    """`x` with `values` added at the indices along an axis: the transpose of `take`."""
    table, places, rows = _as_rows(x, indices, p.promote([values], INT64)[0], axis)
    return x + views.move_axis(indexing.scatter(rows, places, rows=table.shape[0]), 0, axis)


@op
def scatter(x: Node, indices: Node, values: Node, axis: int = 0) -> Node:
    """`x` with `values` set at the indices along an axis. If an index repeats, the last counts."""
    table, places, rows = _as_rows(x, indices, values, axis)
    if 0 not in rows.shape:
        has_value, last = _last_of_each(table, places)
        table = p.where(
            has_value, indexing.gather(rows, indexing.gather(argsort(places, axis=0), last)), table
        )
    return views.move_axis(table, 0, axis)


@op
def scatter_max(x: Node, indices: Node, values: Node, axis: int = 0) -> Node:
    """The largest of `x` and the `values` at the indices along an axis. Ties share the gradient."""
    table, places, rows = _as_rows(x, indices, p.promote([values], INT64)[0], axis)
    if 0 in rows.shape:
        return views.move_axis(table, 0, axis)
    order, (has_value, last) = argsort(places, axis=0), _last_of_each(table, places)
    best, row, before, place = (
        placeholder(each.shape[1:], each.dtype) for each in (rows, rows, places, places)
    )
    running = p.where(p.equal(place, before), p.maximum(best, row), row)
    items = {row: indexing.gather(rows, order), place: indexing.gather(places, order)}
    starts = {best: zeros_like(best), before: zeros_like(before) - 1}
    peaks = loop(starts, items, [running, place, running], places.shape[0])[2]
    found = p.where(has_value, p.maximum(indexing.gather(peaks, last), table), table)
    return views.move_axis(custom_jvp(found, table, rows, places, rule=_shared), 0, axis)


def _shared(y: Node, table: Node, rows: Node, places: Node, *tangents: Node | None) -> Node | None:
    stays = p.equal(table, y) | p.is_nan(table)
    wins = p.equal(rows, indexing.gather(y, places)) | p.is_nan(rows)

    def summed(own: Node | None, others: Node | None) -> Node | None:
        added = others and indexing.scatter(p.where(wins, others, 0), places, rows=y.shape[0])
        return add_terms([own and p.where(stays, own, 0), added])

    change, count = summed(*tangents[:2]), summed(zeros_like(table) + 1, zeros_like(rows) + 1)
    return change and count and change / count
