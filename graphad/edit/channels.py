"""Equivalence classes of channels, and where each position goes when some are added or dropped.

The channels of one class are tied by the ops between them, so that they come and go together.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphad.edit.tracing import TracedUse
from graphad.errors import GraphadError
from graphad.graph.channels import GLUED, Axis, Opaque, Ties, Use
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.op import Op
from graphad.graph.values import Body, atoms
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.system import locks

# The operands whose zeros are zeros of the result.
_FACTORS = {"multiply": "xy", "divide": "x", "negative": "x"}


class Classes:
    """`cut` unties an axis of a vertex (`before_cut`) from what its readers get (`after_cut`)."""

    def __init__(self, graph: Graph, cut: tuple[Vertex, int] | None = None) -> None:
        self.graph, self.ties = graph, Ties()
        for vertex in graph.expressions:
            use = TracedUse(self.ties, vertex)
            try:
                axes = self._axes(use)
            except Opaque:
                use.pin(*(a for each in vertex.operands for a in flat_axes(self.ties.axes[each])))
                parts = [list(map(use.fixed, t.shape)) for t in vertex.type.parts or [vertex.type]]
                axes = tuple(parts) if vertex.type.parts else parts[0]
            if cut and vertex is cut[0]:
                axes = [use.join(axis) for axis in axes]
                self.before_cut, self.after_cut = axes[cut[1]], use.free(vertex.type.shape[cut[1]])
                axes[cut[1]] = self.after_cut
            self.ties.axes[vertex] = axes
        for path in filter(None, (*graph.outputs, graph.loss)):
            role = "is an output" if path in graph.outputs else "is the loss"
            Use(self.ties, graph[path]).pin(*flat_axes(self.ties.axes[graph[path]]), reason=role)
        self.roots = _united(self.ties.count, self.ties.joined)
        self.is_free = np.zeros(self.ties.count, bool)
        for axis in self.all_axes:
            self.is_free[self.of(axis)] = True
        self.is_free[self.roots[list(self.ties.pins)]] = False

    def _axes(self, use: Use) -> Any:
        vertex, definition = use.vertex, use.vertex.definition
        shape = vertex.type.shape
        if vertex.op == "param":
            free = map(use.free, shape)
            return [Axis(axis.rows, axis.is_fixed, (vertex, i)) for i, axis in enumerate(free)]
        if vertex.op == "input":
            for statistic in vertex.operands:
                use.pin(*self.ties.axes[statistic], reason="is an input")
            return [use.fixed(size, "is an input") for size in shape]
        if vertex.op == "argument":
            axes = [use.join(axis) for axis in use.axes("source")]
            if len(axes) > len(shape) and vertex.region:
                use.pin(axes.pop(self.graph.forms[vertex.region].arguments["axis"]))
            return axes
        if definition.has_body:
            return self._form_axes(use)
        if definition.reads:
            return []
        if definition.channels:
            return definition.channels(use)
        if not definition.broadcasts:
            return use.traced()
        arrays = [key for key in vertex.arguments if definition.parameters[key].kind == "array"]
        operands = {key: use.axes(key) for key in arrays}
        axes = use.broadcast(list(operands.values()))
        for key in _FACTORS.get(vertex.op, ""):
            for place, own in enumerate(operands.get(key, ()), -len(operands.get(key, ()))):
                if own.weight and len(own) == len(axes[place]):
                    axes[place] = Axis(axes[place].rows, axes[place].is_fixed, own.weight)
        return axes

    def _form_axes(self, use: Use) -> Any:
        vertex, known = use.vertex, self.ties.axes
        if vertex.definition.solves:
            for operand in vertex.operands:
                use.pin(*flat_axes(known[operand]), reason=f"is in the state of {vertex.op}")
            parts = [list(map(use.fixed, x.shape)) for x in vertex.type.parts or [vertex.type]]
            return tuple(parts) if vertex.type.parts else parts[0]
        if "c" in vertex.arguments:
            use.pin(*use.axes("c"))
        parts, alike = [], same_shaped(vertex.definition, vertex.arguments)
        for type, values in zip(vertex.type.parts or [vertex.type], alike, strict=False):
            axes = [use.join(*each) for each in zip(*(known[v] for v in values), strict=True)]
            if len(axes) < len(type.shape):
                place = vertex.arguments["axis"] % len(type.shape)
                axes.insert(place, use.fixed(type.shape[place]))
            parts.append(axes)
        return tuple(parts) if vertex.type.parts else parts[0]

    @locks.cached_property
    def all_axes(self) -> list[Axis]:
        """Each axis that may change, once."""
        found = (axis for axes in self.ties.axes.values() for axis in flat_axes(axes))
        return list({id(axis.rows): axis for axis in found if not axis.is_fixed}.values())

    def of(self, axis: Axis) -> Array:
        """The class of each position."""
        classes: Array = self.roots[axis.rows[:, 0]]
        return classes

    def counts(self, axis: Axis) -> Array:
        """How many positions of the axis each class has."""
        return np.bincount(self.of(axis), minlength=len(self.roots))

    def ends_block(self, axis: Axis) -> Array:
        is_open: Array = self.roots[axis.rows[:, 1]] != GLUED
        return is_open

    @locks.cached_property
    def can_grow(self) -> Array:
        """A copy goes after each block of its class, so no block may be glued to another class."""
        can = self.is_free.copy()
        for axis in self.all_axes:
            classes = self.of(axis)
            can[classes[~self.ends_block(axis) & (classes != np.append(classes[1:], -1))]] = False
        return can

    def channel_axis(self, vertex: Vertex) -> int:
        """The axis that a vertex's width refers to."""
        axes = self.ties.axes[vertex]
        if vertex.type.parts or not axes:
            what = "a tuple" if vertex.type.parts else "one number"
            message = f"'{vertex.name}' is {what}, so it has no width"
            raise GraphadError(message, "Name a layer.", vertex.location)
        loose = [i for i, axis in enumerate(axes) if not axis.is_fixed]
        free = [i for i in loose if self.is_free[self.of(axes[i])].any()] or loose
        if vertex.op == "param":
            return (free or [0])[0]
        return free[-1] if free else 1 if len(axes) > 3 else len(axes) - 1

    def line_of(self, vertex: Vertex) -> str:
        line = self.graph.homes[vertex][0]
        number = line.location.line if line.location else 0
        return f"'{line.name}'" + (f" (line {number})" if number else "")

    def place_of(self, vertex: Vertex) -> str:
        return f"{vertex.op} in {self.line_of(vertex)}"

    @locks.cached_property
    def used(self) -> list[Vertex]:
        """What the outputs and the loss need."""
        graph = self.graph
        return needed(graph, [graph[path] for path in (*graph.outputs, graph.loss) if path])

    @locks.cached_property
    def sums(self) -> list[tuple[Vertex, Axis, tuple[Vertex, int] | None]]:
        """The sums over channels that the outputs or the loss need, with the weights' axes."""
        used = set(self.used)
        return [each for each in self.ties.sums if each[0] in used]

    def summands(self, reader: Vertex, summed: Axis) -> list[tuple[Vertex, int]]:
        """The operands that `reader` sums along the axis, with that axis counted from the end."""

        def is_summed(axis: Axis) -> bool:
            if summed.weight and not axis.weight:  # as in `weight @ x`
                return np.array_equal(self.of(axis), self.of(summed))
            return np.array_equal(axis.rows, summed.rows)

        return [
            (operand, place)
            for operand in reader.operands
            if operand.op != "param" and operand.type.dtype.is_float
            for place, axis in enumerate(self.ties.axes[operand], -len(operand.shape))
            if is_summed(axis)
        ]

    def obstacles(self, *axes: Axis) -> list[str]:
        """What fixes positions of the axes, as clauses."""
        classes = {each for axis in axes for each in self.of(axis).tolist()}
        pins = (pin for label, pin in self.ties.pins.items() if self.roots[label] in classes)
        clauses = (f"{self.line_of(vertex)} {reason}" for vertex, reason in pins)
        return list(dict.fromkeys(clauses))[:4]


class Move(NamedTuple):
    """For each position of an axis after an edit: where it was, and whether it is a new one."""

    sources: Array
    is_new: Array


class Change:
    """`copies` says how often each class is there afterwards: 0 if dropped, 1 if just kept."""

    def __init__(self, classes: Classes, copies: Array) -> None:
        self.classes, self.copies = classes, copies

    def copies_on(self, axis: Axis) -> Array:
        copies: Array = self.copies[self.classes.of(axis)]
        return copies

    def size(self, axis: Axis) -> int:
        return int(self.copies_on(axis).sum())

    def drops(self, vertex: Vertex) -> bool:
        axes = flat_axes(self.classes.ties.axes[vertex])
        return not all(self.copies_on(axis).all() for axis in axes)

    def move(self, axis: Axis) -> Move | None:
        copies = self.copies_on(axis)
        if (copies == 1).all():
            return None
        sources = np.repeat(np.arange(len(axis)), copies)
        ranks = np.arange(len(sources)) - (np.cumsum(copies) - copies)[sources]
        ends = self.classes.ends_block(axis)
        order = np.lexsort((sources, ranks, (np.cumsum(ends) - ends)[sources]))
        return Move(sources[order], ranks[order] > 0)

    def shape(self, vertex: Vertex) -> tuple[Any, ...]:
        pairs = zip(self.classes.ties.axes[vertex], vertex.type.shape, strict=True)
        return tuple(size if axis.is_fixed else self.size(axis) for axis, size in pairs)

    def arguments(self, vertex: Vertex) -> Mapping[str, Any]:
        """Those that hold a width, if any of the vertex's widths change."""
        ties = self.classes.ties
        rules = ties.followers.get(vertex, {})
        axes = (axis for each in (vertex, *vertex.operands) for axis in flat_axes(ties.axes[each]))
        if not rules or all((self.copies_on(axis) == 1).all() for axis in axes):
            return {}
        return {key: rule(self) for key, rule in rules.items()}


def same_shaped(definition: Op, arguments: Mapping[str, Any]) -> Iterator[tuple[Vertex, ...]]:
    """For each result of a loop or a branch, the vertices of its bodies that have its shape."""
    bodies = [x for key, x in arguments.items() if isinstance(x, Body) and key != "test"]
    carries = [bodies[0].parameters] if definition.has_carry else []
    return zip(*(body.results for body in bodies), *carries, strict=False)


def flat_axes(axes: Any) -> Iterator[Axis]:
    return (axis for part in atoms(axes) for axis in part)


def _united(count: int, pairs: Iterable[tuple[Array, Array]]) -> Array:
    """Union-find on whole arrays: the least label that each is joined with."""
    roots, listed = np.arange(count), list(pairs)
    if not listed:
        return roots
    a, b = (np.concatenate(side).ravel() for side in zip(*listed, strict=True))
    while (apart := a != b).any():
        a, b = a[apart], b[apart]
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(above := roots[roots], roots):
            roots = above
        a, b = roots[a], roots[b]
    return roots
