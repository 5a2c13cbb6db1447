"""How a flat graph is laid out as a spec: which vertices get lines, and what is left implied."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from graphad.errors import GraphadError
from graphad.graph.calls import join
from graphad.graph.graph import Graph
from graphad.graph.op import wanted_params
from graphad.graph.parameters import REQUIRED
from graphad.graph.scopes import is_temporary
from graphad.graph.values import Body, Region, exact
from graphad.graph.vertex import Vertex, vertices_in

_LONGEST_LINE = 40  # in ops


class Layout:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.lines: dict[Region | None, list[Vertex]] = defaultdict(list)
        self.temporaries: set[Vertex] = set()  # a named form among them gets a second line
        self.prefixes: dict[Region | None, str] = {None: ""}  # what a body's paths start with
        self.implied: dict[Vertex, list[str]] = {}  # the arguments that a layer makes by itself
        self.owned: dict[Vertex, Vertex] = {}  # the parameters that it so makes, with the layer

        self._order = {vertex: index for index, vertex in enumerate(graph.expressions)}
        self._users: dict[Vertex, list[tuple[Vertex, Region | None]]] = defaultdict(list)
        for vertex in graph.expressions:
            for operand, region in _uses(vertex):
                self._users[operand].append((vertex, region))
        self._choose_lines()
        self._choose_prefixes()
        self._imply_params()

    def _choose_lines(self) -> None:
        lengths: dict[Vertex, int] = {}  # of the expressions that stand inside another's line
        for vertex in self.graph.expressions:
            if vertex.op in ("input", "param", "argument"):
                continue
            length = 1 + sum(lengths.get(operand, 0) for operand in vertex.operands)
            regions = [region for _, region in self._users[vertex]]
            stands_alone = vertex.definition.has_body or vertex.op == "tuple"
            if vertex.name:
                self.lines[vertex.region].append(vertex)
            elif regions != [vertex.region] or stands_alone or length >= _LONGEST_LINE:
                self.lines[vertex.region].append(vertex)
                self.temporaries.add(vertex)
            else:
                lengths[vertex] = length

    def _choose_prefixes(self) -> None:
        """A loop or branch gets a temporary's line, unless its path is a prefix of all inside."""
        forms = self.graph.forms
        for vertex in self.graph.vertices.values():
            for region in vertex.region.enclosing() if vertex.region else ():
                rest = vertex.name.removeprefix(f"{forms[region].name}.")
                if rest == vertex.name or is_temporary(rest):
                    self.temporaries.add(forms[region])
        for region, form in reversed(list(forms.items())):  # outer ones first
            self.prefixes[region] = self._path(form)

    def _path(self, line: Vertex) -> str:
        return self.prefixes[line.region] if line in self.temporaries else line.name

    def _imply_params(self) -> None:
        for vertex in self.graph.inputs.values():
            self.owned |= dict.fromkeys(vertex.operands, vertex)  # those of standardisation
        for lines in self.lines.values():
            for line in lines:
                if not line.definition.has_body:
                    layers = [*self._inline(line.operands), line]
                    self._imply(
                        layers, self._path(line), None if line in self.temporaries else line
                    )
        for region, form in self.graph.forms.items():
            body, *others = bodies_of(form)
            if not others:
                self._imply(self._inline(body.results), self.prefixes[region], None)

    def _inline(self, operands: Iterable[Vertex]) -> list[Vertex]:
        """What is spelled out on a line with these operands, in order of evaluation."""
        found = []
        for operand in operands:
            if not (operand.name or operand in self.temporaries or operand.op == "argument"):
                found += [*self._inline(operand.operands), operand]
        return found

    def _imply(self, vertices: Sequence[Vertex], path: str, line: Vertex | None) -> None:
        """Leaves out the layers' parameters if reading the line would give them the same paths."""
        layers = {vertex: keys for vertex in vertices if (keys := self._own(vertex, path, line))}
        for number, (layer, keys) in enumerate(layers.items()):
            prefix = path if len(layers) == 1 else join(path, str(number))
            is_shadowed = prefix != path and prefix in self.graph
            if is_shadowed or any(layer.arguments[key].name != join(prefix, key) for key in keys):
                return
        self.implied |= layers
        self.owned |= {layer.arguments[key]: layer for layer in layers for key in layers[layer]}

    def _own(self, layer: Vertex, path: str, line: Vertex | None) -> list[str]:
        """The arguments that are just what the layer would make in their absence."""
        params = {
            key: value
            for key, value in layer.arguments.items()
            if isinstance(value, Vertex) and value.op == "param" and value not in self.owned
            if layer.definition.parameters[key].default is not REQUIRED
            if re.fullmatch(rf"(\d+\.)?{key}", value.name.removeprefix(f"{path}."))
            if self._can_be_reached(value, layer, line)
        }
        if not params:
            return []
        rest = {key: value for key, value in layer.arguments.items() if key not in params}
        try:
            wanted = wanted_params(layer.definition, rest)
        except GraphadError:
            return []
        return [
            each.name
            for each in wanted
            if each.name in params
            if tuple(map(exact, params[each.name].arguments.values()))
            == tuple(map(exact, each[1:]))
        ]

    def _can_be_reached(self, param: Vertex, layer: Vertex, line: Vertex | None) -> bool:
        """Whether all else that uses the parameter could find it under the line."""
        if param.name in self.graph.outputs or param.name == self.graph.loss:
            return False
        uses = self._users[param]
        return len(uses) == 1 or (
            line is not None
            and sum(user is layer for user, _ in uses) == 1
            and all(
                self._order[user] > self._order[line] and _is_inside(region, line.region)
                for user, region in uses
                if user is not layer
            )
        )


def bodies_of(form: Vertex) -> list[Body]:
    return [value for value in form.arguments.values() if isinstance(value, Body)]


def _uses(vertex: Vertex) -> Iterator[tuple[Vertex, Region | None]]:
    """Each mention of a vertex in the text of this one, and the region in which it is written."""
    for value in () if vertex.op == "argument" else vertex.arguments.values():
        if isinstance(value, Body):
            yield from ((result, value.region) for result in value.results)
        else:
            yield from ((operand, vertex.region) for operand in vertices_in(value))


def _is_inside(region: Region | None, outer: Region | None) -> bool:
    return outer is None or (region is not None and outer in region.enclosing())
