"""A graph as boxes: one for each vertex with its parameters, or for each folded block."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.values import Body, Region
from graphad.graph.vertex import Vertex, reachable, vertices_in

_PAGE = 30  # boxes that can be read together


@dataclass(eq=False)
class Box:
    path: str
    vertices: list[Vertex] = field(default_factory=list)  # in order, so that its result is last
    params: list[Vertex] = field(default_factory=list)
    is_folded: bool = False

    @property
    def result(self) -> Vertex:
        return (self.vertices or self.params)[-1]

    @property
    def trainable(self) -> int:
        return sum(math.prod(p.shape) for p in self.params if p.arguments["trainable"])


class Outline:
    """The boxes when paths are cut to `depth` parts: by default, the most that fit a page.

    Whatever is inside the open block `a.b` has that as its `block`, and so has the vertex `a.b`.
    """

    def __init__(self, graph: Graph, depth: int | None = None) -> None:
        if depth is not None and (not isinstance(depth, int) or depth < 1):
            raise GraphadError(f"'depth' must be a whole number, 1 or more, not {depth!r}")
        self.graph = graph
        self._blocks = {prefix for path in graph.vertices for prefix in prefixes(path)}
        self._places = self._placed()
        self.depth = depth or self._depth_for_a_page()
        boxes: dict[str, Box] = {}
        self.box_of: dict[Vertex, Box] = {}
        for vertex, place in self._places.items():
            path = _cut(place, self.depth)
            box = self.box_of[vertex] = boxes.setdefault(path, Box(path))
            box.is_folded |= path != place
            (box.params if vertex.op == "param" else box.vertices).append(vertex)
        self.boxes = sorted(boxes.values(), key=lambda box: box.result.serial)

    def block(self, box: Box) -> str:
        """The innermost open block around a box, or "" for none."""
        around = [*prefixes(box.path), *([] if box.is_folded else [box.path])]
        return next((path for path in reversed(around) if path in self._blocks), "")

    def _placed(self) -> dict[Vertex, str]:
        """For all that gets a box or joins one, the path of that box when nothing is folded."""
        places: dict[Vertex, str] = {}
        for vertex in self.graph.expressions:
            if vertex.op == "argument" and vertex.region:
                form = self.graph.forms[vertex.region]
                places[vertex] = f"{self.graph.homes[form][0].name}.{_role(vertex, form)}"
            elif vertex.op == "alias" and vertex.operands[0].name.startswith(vertex.name + "."):
                # Only another name for the block's last step, which its frame already shows.
                places[vertex] = places[vertex.operands[0]]
            elif vertex.name:
                places[vertex] = vertex.name
        for vertex in self.graph.vertices.values():
            for param in vertex.params:
                if self._nearest_vertex(param.name) is vertex:
                    places[param] = places[vertex]
        return places

    def _nearest_vertex(self, path: str) -> Vertex | None:
        vertices = self.graph.vertices
        return next((vertices[each] for each in reversed(prefixes(path)) if each in vertices), None)

    def _depth_for_a_page(self) -> int:
        places = set(self._places.values())
        deepest = max(place.count(".") for place in places) + 1
        depth = 1
        while depth < deepest and len({_cut(place, depth + 1) for place in places}) <= _PAGE:
            depth += 1
        return depth

    def line(self, vertex: Vertex) -> Sequence[Vertex]:
        """The vertex, after those that it needs and that have no box."""
        return reachable([vertex], lambda v: [s for s in sources(v) if s not in self.box_of])

    def loops(self) -> Iterator[tuple[Box, Box]]:
        """For each carry of an open loop, the box of the loop's result and that of the carry."""
        for _, carry in carries(self.graph):
            form = self.graph.forms[cast("Region", carry.region)]
            ends = self.box_of[self.graph.homes[form][0]], self.box_of[carry]
            if ends[0] is not ends[1]:
                yield ends


def carries(graph: Graph) -> Iterator[tuple[Vertex, Vertex]]:
    """Each result of a loop's body, with the argument that it becomes in the next step."""
    for form in graph.forms.values():
        for body in _bodies(form):
            yield from zip(body.results[: _carry_count(form)], body.parameters, strict=False)


def sources(vertex: Vertex) -> Sequence[Vertex]:
    """The operands whose values it uses. What a loop is given enters through its body."""
    if vertex.definition.reads is not None:
        return ()
    bodies = _bodies(vertex)
    arguments = [argument for body in bodies for argument in body.parameters]
    passed_on = {*arguments, *(argument.operands[0] for argument in arguments)}
    results = [result for body in bodies for result in body.results]
    return [*(each for each in vertex.operands if each not in passed_on), *results]


def prefixes(path: str) -> list[str]:
    """`a` and `a.b` for `a.b.c`."""
    return [path[:index] for index, letter in enumerate(path) if letter == "."]


def _cut(path: str, depth: int) -> str:
    return ".".join(path.split(".")[:depth])


def _bodies(vertex: Vertex) -> list[Body]:
    return [value for value in vertex.arguments.values() if isinstance(value, Body)]


def _carry_count(form: Vertex) -> int:
    return len(vertices_in(form.arguments.get("carry")))


def _role(argument: Vertex, form: Vertex) -> str:
    """A last part for the argument's path, spelt as no name can be."""
    index, count = argument.arguments["index"], _carry_count(form)
    if index < count:
        return "(carry)" if count == 1 else f"(carry {index})"
    return f"(item {index - count})" if index > count else "(item)"
