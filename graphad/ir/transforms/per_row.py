"""Per-example derivatives: a linear function of each row of its argument alone, in one pass.

Rows of a batch do not mix until a sum over them, as in the gradient of a weight. Up to there, one
array holds the work of all the rows. Only that sum and what follows it get an axis for the row.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphad.ir.analysis.sharding import SUM, Sharding, on_rows, shardings
from graphad.ir.function import Function, evaluator
from graphad.ir.leaves import constant, full, iota, placeholder, placeholder_like, zeros_like
from graphad.ir.node import Array, Node, ancestors, shape_of, stamped
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import from_the_front, in_range, scatter
from graphad.ir.primitives.loops import opened, scan
from graphad.ir.primitives.marks import after, pick
from graphad.ir.rules import Family
from graphad.ir.transforms.batching import BATCHING, Batch, batched
from graphad.ir.transforms.masking import linear_nodes


class RowsMix(Exception):
    """So that each needs a pass of its own."""


class Shared(NamedTuple):
    """An array in which each row's work is its own stretch of an axis, and zero elsewhere."""

    node: Node
    axis: int


def per_row(outputs: Sequence[Node], seed: Node) -> list[Node]:
    """The outputs, which are linear in the seed, stacked for each of its rows alone."""
    rows = _Rows({seed: Shared(seed, 0)}, shape_of(seed)[0])
    rows.follow(outputs)
    return list(map(rows.stacked, outputs))


class _Rows:
    def __init__(self, given: Mapping[Node, Any], count: int) -> None:
        self.forms: dict[Node, Any] = dict(given)  # each is `Shared`, or has an axis for the row
        self.count = count

    def follow(self, outputs: Sequence[Node]) -> None:
        with stamped() as trace:
            for node in linear_nodes(outputs, self.forms):
                if node not in self.forms:
                    trace.origin, trace.phase = node.origin, node.phase
                    self.forms[node] = self._form(node)

    def stacked(self, node: Node) -> Node:
        form = self.forms.get(node)
        if not isinstance(form, Shared):
            return form or views.broadcast(node, (self.count, *node.shape))
        shape, length = (self.count, *node.shape), node.shape[form.axis]
        owners = p.floor_divide(iota(length=length), length // self.count)
        row = views.spread(iota(length=self.count), shape, [0])
        return p.where(p.equal(views.spread(owners, shape, [form.axis + 1]), row), form.node, 0)

    def _form(self, node: Node) -> Any:
        forms = [self.forms.get(arg) for arg in node.args]
        if node.prim is pick:
            return self.forms[node.args[0]][node.attrs["index"]]
        if not any(isinstance(form, Shared) for form in forms):
            batch = Batch(self.forms, self.count)
            return BATCHING[node.prim](batch, node, *node.args)
        if node.prim.family is Family.COMPOSITE:
            self.follow(results := node.attrs["fallback"].inline(node.args))
            return list(map(self.forms.get, results))
        if node.prim is scan:
            return self._loop(node)
        if not all(form is None or isinstance(form, Shared) for form in forms):
            raise RowsMix
        args = [form.node if form else arg for arg, form in zip(node.args, forms, strict=True)]
        if forms[0] and (node.prim.is_mark or node.prim is after):
            return Shared(node.rebuilt(args), forms[0].axis)
        if node.prim is scatter and forms[0] and self._stays(node.args[1], forms[0].axis, node):
            return Shared(node.rebuilt(args), 0)
        for way in shardings(node, self.count):
            if all(
                not form or form.axis == axis for form, axis in zip(forms, way.args, strict=True)
            ):
                if isinstance(way.result, int) and not node.is_tuple:
                    return Shared(node.rebuilt(args), way.result)
                if way.result == SUM:
                    return self._terms(node, args, way)
        raise RowsMix

    def _stays(self, indices: Node, axis: int, table: Node) -> bool:
        """Whether each row indexes only its own stretch of the table, as `y[rows, labels]` does."""
        stretch, rest = divmod(shape_of(table)[0], self.count)
        if rest or not stretch or axis >= indices.ndim or not (bounds := _bounds(indices)):
            return False
        length = shape_of(indices)[axis]
        owners = np.arange(length) // (length // self.count)
        return all((np.moveaxis(x, axis, -1) // stretch == owners).all() for x in bounds)

    def _terms(self, node: Node, args: Sequence[Node], way: Sharding) -> Node:
        """Of a sum over the rows."""
        parts: dict[Node, Node] = {}
        for arg, axis in zip(args, way.args, strict=True):
            assert isinstance(axis, int)
            one = views.with_size(arg.shape, axis, arg.shape[axis] // self.count)
            split = views.reshape(arg, shape=(*one[:axis], self.count, *one[axis:]))
            parts[placeholder(one, arg.dtype)] = views.move_axis(split, axis, 0)
        return batched([on_rows(node, list(parts))], parts, self.count)[0]

    def _loop(self, node: Node) -> list[Any]:
        """A carry takes the form in which the body gives it back, if it starts as zeros."""
        body, count = opened(node), node.attrs["carries"]
        outer = {arg: self.forms[arg] for arg in body.invariants if arg in self.forms}
        items: dict[Node, Node] = {}
        for param, arg in body.items.items():
            form = self.forms.get(arg)
            if form and not (isinstance(form, Shared) and form.axis):
                raise RowsMix
            items[param] = form.node if form else arg
            outer |= {param: Shared(param, form.axis - 1)} if form else {}
        starts = {param: self.forms.get(arg) for param, arg in body.carries.items()}
        axes = {param: _axis(form) for param, form in starts.items() if form}
        while True:
            given = {x: self._stand_in(x, axis) for x, axis in axes.items()}
            inner = _Rows(outer | given, self.count)
            inner.follow(body.results)
            results = [inner.forms.get(result) for result in body.results]
            found = {x: _axis(form) for x, form in zip(starts, results, strict=False) if form}
            if any(axes.get(x, axis) != axis for x, axis in found.items()):
                raise RowsMix
            if found.keys() <= axes.keys():
                break
            axes |= found
        carries, following = {}, []
        for (x, arg), result, form in zip(
            body.carries.items(), body.results, results, strict=False
        ):
            own = _array(given.get(x), x)
            carries[own] = _array(starts[x], zeros_like(own) if x in axes else arg)
            following.append(_array(form, zeros_like(own) if x in axes else result))
        stacks = list(map(_array, results[count:], body.results[count:]))
        outputs = body.close(carries, items, [*following, *stacks])
        kinds = [*(given.get(x) for x in starts), *results[count:]]
        return [
            Shared(y, kind.axis + (i >= count))
            if isinstance(kind, Shared)
            else views.move_axis(y, int(i >= count), 0)
            if kind
            else views.broadcast(y, (self.count, *y.shape))
            for i, (y, kind) in enumerate(zip(outputs, kinds, strict=True))
        ]

    def _stand_in(self, like: Node, axis: int | None) -> Node | Shared:
        if axis is None:
            return placeholder((self.count, *like.shape), like.dtype)
        return Shared(placeholder_like(like), axis)


def _bounds(index: Node) -> tuple[Array, Array] | None:
    """The least and the most that each element can be, if that is known and not negative."""
    if all(x.args or x.prim in (iota, constant, full) for x in ancestors([index])):
        (exact,) = Function([], [index])()
        return (exact, exact) if np.all(exact >= 0) else None
    if index.prim is p.where and (checked := index.args[2]).prim is in_range:
        is_wrapped = (
            index is from_the_front(checked) and checked.attrs["low"] + checked.attrs["end"] >= 0
        )
        zeros = np.zeros(shape_of(index), int)
        return (zeros, zeros + checked.attrs["end"] - 1) if is_wrapped else None
    if index.prim not in (p.add, p.multiply, views.view, views.reshape):  # which keep the order
        return None
    found = [bounds for arg in index.args if (bounds := _bounds(arg))]
    if len(found) < len(index.args):
        return None
    lows, highs = zip(*found, strict=True)
    return evaluator(index)(*lows), evaluator(index)(*highs)


def _axis(form: Node | Shared) -> int | None:
    return form.axis if isinstance(form, Shared) else None


def _array(form: Node | Shared | None, otherwise: Node) -> Node:
    return form.node if isinstance(form, Shared) else form or otherwise
