"""A new graph from an old one, vertex by vertex, under the same paths."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from graphad.edit.channels import Change, same_shaped
from graphad.errors import GraphadError, Location, OpError
from graphad.graph.graph import Graph
from graphad.graph.initial import Init
from graphad.graph.op import Op, result_type, wanted_params
from graphad.graph.parameters import REQUIRED
from graphad.graph.site import Wanted
from graphad.graph.values import Region, mapped
from graphad.graph.vertex import Type, Vertex, reachable
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import Data
from graphad.system import collector

_BY_ELEMENT = {"init", "bounds"}  # the arguments of a parameter that may have its shape


class Rewriter:
    """Copies a graph with a change of widths. `made` maps each old vertex to its replacement."""

    def __init__(self, graph: Graph, change: Change | None = None) -> None:
        self.graph, self.change = graph, change
        self.made: dict[Vertex, Vertex] = {}
        self._copies: dict[Vertex, Vertex] = {}  # the same, but for what an edit puts after one
        self._owned = _owned_params(graph)

    def run(
        self, swaps: Mapping[Vertex, Callable[[], Vertex]] = {}, first: Sequence[Vertex] = ()
    ) -> Graph:
        """`swaps` replace `copy` for some vertices. `first` are those that the swaps read."""
        graph = self.graph
        with collector.paused():
            for vertex in dict.fromkeys([*reachable(first), *graph.expressions]):
                if vertex not in self._owned:
                    self.made[vertex] = swaps[vertex]() if vertex in swaps else self.copy(vertex)
                    self._check(vertex)
        outputs = [self.made[graph[path]] for path in graph.outputs]
        loss = None if graph.loss is None else self.made[graph[graph.loss]]
        kept = self._kept([*outputs, *([] if loss is None else [loss])])
        return Graph(outputs, loss, vertices=kept, dtype=graph.dtype, settings=graph.settings)

    def _kept(self, results: list[Vertex]) -> list[Vertex]:
        """The roots of the new graph. What only fed a removed vertex is not among them."""
        graph = self.graph
        used = {operand for vertex in graph.expressions for operand in vertex.operands}
        ends = [v for v in graph.expressions if v.name and v not in used]
        inputs = [self._copies[vertex] for vertex in graph.inputs.values()]
        outer = [*ends, *map(graph.__getitem__, reported(graph))]
        kept = [*inputs, *(self.made[v] for v in outer if v.region is None)]
        for vertex in reversed([v for v in ends if v.region]):
            alive = reachable([*results, *kept])
            if vertex.region and self.made[graph.forms[vertex.region]] in alive:
                kept.append(self.made[vertex])
        return [vertex for vertex in kept if vertex.name]

    def _check(self, old: Vertex) -> None:
        """Shapes come from the ops and values from the classes, so the two must agree."""
        if self.change and not old.type.parts:
            expected, found = self.change.shape(old), self.made[old].type.shape
            axes = self.change.classes.ties.axes[old]
            sizes = zip(axes, expected, found, strict=False)
            if any(a != b for axis, a, b in sizes if not axis.is_fixed):
                problem = OpError(f"would have the shape {found}, where {expected} is needed")
                raise self._refusal(old, problem)

    def _refusal(self, old: Vertex, error: OpError) -> GraphadError:
        line = self.graph.homes[old][0] if old in self.graph.homes else old
        read = [f"'{each.name}'" for each in line.inputs]
        context = f"It reads {' and '.join(read[:4])}." if read else ""
        return error.about(f"after this edit, vertex '{line.name}'", old.location, context)

    def copy(self, old: Vertex, definition: Op | None = None, **changes: Any) -> Vertex:
        """The vertex on its new operands. `changes` are arguments, in terms of old vertices."""
        if old.op == "param":
            return self._param(old, None)
        definition = definition or old.definition
        changes = {**(self.change.arguments(old) if self.change else {}), **changes}
        given = {
            key: value
            for key, value in {**old.arguments, **changes}.items()
            if definition is old.definition or key in changes
            if key not in changes or not definition.parameters[key].is_default(value)
        }
        own = {
            k: v for k, v in given.items() if isinstance(v, Vertex) and self._owned.get(v) is old
        }
        arguments = {
            key: mapped(value, self._anchor if key in definition.anchored else self._operand)
            for key, value in given.items()
            if key not in own
        }
        try:
            for wanted in wanted_params(definition, arguments) if own else ():
                param = own[wanted.name]
                arguments[wanted.name] = self.made[param] = self._param(param, wanted)
            order = given if definition.builder else definition.parameters
            arguments = {key: arguments[key] for key in order if key in arguments}
            type = self._type(old, definition, arguments)
        except OpError as error:
            raise self._refusal(old, error) from None
        new = Vertex(definition, arguments, type, *self._place(old))
        self._copies[old] = new
        return new

    def _place(self, old: Vertex) -> tuple[str, Location | None, Region | None]:
        return old.name, old.location, old.region

    def _operand(self, atom: Any) -> Any:
        return self.made[atom] if isinstance(atom, Vertex) else atom

    def _anchor(self, atom: Any) -> Any:
        """A derivative stays with respect to the vertex that it named."""
        return self._copies.get(atom, self.made[atom]) if isinstance(atom, Vertex) else atom

    def _param(self, old: Vertex, wanted: Wanted | None) -> Vertex:
        """A layer's own parameter starts as the new layer's would, so that a spec can omit it."""
        arguments = dict(old.arguments)
        if wanted:
            arguments |= {"shape": wanted.shape, "init": wanted.init}
        elif self.change:
            arguments["shape"] = self.change.shape(old)
            for place, axis in enumerate(self.change.classes.ties.axes[old]):
                if move := self.change.move(axis):
                    take = functools.partial(_taken, move.sources, place)
                    for key in arguments.keys() & _BY_ELEMENT:
                        arguments[key] = mapped(arguments[key], take)
        ends = (end for end in arguments.get("bounds", ()) if isinstance(end, Data))
        if any(end.array.shape != arguments["shape"] for end in ends):
            message = f"'{old.name}' has bounds for each element, which fit no other shape"
            raise GraphadError(message, "Give it one pair of bounds.", old.location)
        type = Type(arguments["shape"], FLOAT)
        return Vertex(old.definition, arguments, type, *self._place(old)[:2])

    def refitted(self, param: Vertex, shape: tuple[int, ...]) -> Vertex:
        """A declared parameter in another shape, which no starting values of its own would fit."""
        init = param.arguments["init"]
        init = Init("glorot") if isinstance(init, Data) else init
        return self._param(param, Wanted(param.name, shape, init, param.arguments["trainable"]))

    def _type(self, old: Vertex, definition: Op, arguments: Mapping[str, Any]) -> Type:
        if old.op == "input":
            return old.type
        if old.op == "argument" and old.region:
            shape = list(arguments["source"].type.shape)
            if len(old.type.shape) < len(old.arguments["source"].type.shape):
                del shape[self.graph.forms[old.region].arguments["axis"]]
            return old.type._replace(shape=tuple(shape))
        if not definition.has_body:
            return result_type(definition, arguments)
        parts, alike = [], same_shaped(definition, arguments)
        for type, values in zip(old.type.parts or [old.type], alike, strict=False):
            if len(shapes := {value.type.shape for value in values}) > 1:
                raise OpError(f"needs one shape, but has {' and '.join(sorted(map(str, shapes)))}")
            shape = list(shapes.pop())
            if "axis" in arguments:
                place = arguments["axis"] % len(type.shape)
                shape.insert(place, type.shape[place])
            parts.append(type._replace(shape=tuple(shape)))
        return old.type._replace(parts=tuple(parts)) if old.type.parts else parts[0]


class Grafter(Rewriter):
    """Copies vertices of another graph to where `host` stands, under other paths."""

    def __init__(self, donor: Graph, host: Vertex, rename: Callable[[str], str]) -> None:
        super().__init__(donor)
        self._host, self._rename = host, rename
        self._regions: dict[Region | None, Region | None] = {None: host.region}

    def graft(self, result: Vertex, given: Mapping[Vertex, Vertex]) -> Vertex:
        vertices = between(given, result)
        self._owned = {param: layer for param, layer in self._owned.items() if layer in vertices}
        self.made |= given
        for vertex in vertices:
            if vertex not in self._owned:
                self.made[vertex] = self.copy(vertex)
        return self.made[result]

    def _region(self, old: Region | None) -> Region | None:
        if old and old not in self._regions:
            self._regions[old] = Region(self._region(old.parent))
        return self._regions[old]

    def _place(self, old: Vertex) -> tuple[str, Location | None, Region | None]:
        return old.name and self._rename(old.name), self._host.location, self._region(old.region)

    def _operand(self, atom: Any) -> Any:
        return self._region(atom) if isinstance(atom, Region) else super()._operand(atom)


def between(starts: Collection[Vertex], end: Vertex) -> list[Vertex]:
    """The end and what it needs, as far back as the starts and without them."""
    found = reachable([end], lambda vertex: () if vertex in starts else vertex.operands)
    return [vertex for vertex in found if vertex not in starts]


def reported(graph: Graph) -> list[str]:
    """The vertices that the spec's settings name."""
    sections = [graph.settings.get(name, {}) for name in ("train", "search")]
    monitors = (re.sub(r"m(in|ax)\(\s*(.*?)\s*\)", r"\2", s.get("monitor") or "") for s in sections)
    return [path for path in (*sections[0].get("metrics", ()), *monitors) if path in graph]


def _taken(sources: Any, axis: int, value: Any) -> Any:
    return Data(value.array.take(sources, axis)) if isinstance(value, Data) else value


def _owned_params(graph: Graph) -> dict[Vertex, Vertex]:
    """The parameters that are just what the first layer to use them would make, with that layer."""
    owned: dict[Vertex, Vertex] = {}
    seen: set[Vertex] = set()
    for layer in graph.expressions:
        params = {
            key: value
            for key, value in layer.arguments.items()
            if isinstance(value, Vertex) and value.op == "param" and not layer.definition.builder
            if layer.definition.parameters[key].default is not REQUIRED
            if value not in seen and layer.operands.count(value) == 1
        }
        seen.update(layer.operands)
        rest = {key: value for key, value in layer.arguments.items() if key not in params}
        for wanted in wanted_params(layer.definition, rest) if params else ():
            param = params.get(wanted.name)
            if param is not None and tuple(param.arguments.values()) == wanted[1:]:
                owned[param] = layer
    return owned
