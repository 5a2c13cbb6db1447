"""A graph as a tree of boxes: vertices with their parameters, inside blocks that can fold."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from graphad.graph.graph import Graph
from graphad.graph.values import Body, Region, exact, mapped
from graphad.graph.vertex import Vertex, reachable, vertices_in

_MOST_SIBLINGS = 60  # boxes in one block, beyond which they are gathered into stretches
_ENDS, _STRETCHES = 3, 12  # boxes that then stay apart at each end; stretches between them


@dataclass(eq=False)
class Box:
    """One vertex, or a group of boxes. The vertex `a.b` is inside the block `a.b`, if any."""

    path: str
    kind: Literal["vertex", "block", "repeat", "stretch"] = "vertex"
    vertices: list[Vertex] = field(default_factory=list)  # in order, so that its result is last
    params: list[Vertex] = field(default_factory=list)
    children: list[Box] = field(default_factory=list)
    parent: Box | None = None
    steps: Sequence[Box] = ()  # of a repeat

    @property
    def is_group(self) -> bool:
        return self.kind != "vertex"

    @property
    def result(self) -> Vertex:
        return (self.vertices or self.params)[-1]

    @property
    def trainable(self) -> int:
        return sum(math.prod(p.shape) for p in self.params if p.arguments["trainable"])

    def ancestors(self) -> Iterator[Box]:
        """The groups that hold it, innermost first."""
        box = self.parent
        while box is not None:
            yield box
            box = box.parent


class Tree:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.root = Box("", "block")
        self.leaf_of: dict[Vertex, Box] = {}
        self._blocks = {"": self.root}
        places = _box_paths(graph)
        for prefix in dict.fromkeys(each for place in places.values() for each in prefixes(place)):
            self._blocks[prefix] = self._inside(Box(prefix, "block"), prefix.rpartition(".")[0])
        leaves: dict[str, Box] = {}
        for vertex, place in sorted(places.items(), key=lambda item: item[0].serial):
            if place not in leaves:
                holder = place if place in self._blocks else place.rpartition(".")[0]
                leaves[place] = self._inside(Box(place), holder)
            leaf = self.leaf_of[vertex] = leaves[place]
            for box in (leaf, *leaf.ancestors()):
                (box.params if vertex.op == "param" else box.vertices).append(vertex)
        for block in self._blocks.values():
            block.children.sort(key=lambda box: box.result.serial)
            if block is not self.root and (steps := _equal_steps(block)):
                block.kind, block.steps = "repeat", steps
            _abridge(block)

    def _inside(self, box: Box, block: str) -> Box:
        box.parent = self._blocks[block]
        box.parent.children.append(box)
        return box

    def boxes(self) -> list[Box]:
        """All but the root, each after the group that holds it."""
        found = list(self.root.children)
        for box in found:
            found.extend(box.children)
        return found

    def line(self, vertex: Vertex) -> Sequence[Vertex]:
        """The vertex, after those that it needs and that have no box."""
        return reachable([vertex], lambda v: [s for s in sources(v) if s not in self.leaf_of])


def _box_paths(graph: Graph) -> dict[Vertex, str]:
    """For all that gets a box or joins one, the path of that box."""
    places: dict[Vertex, str] = {}
    for vertex in graph.expressions:
        if vertex.op == "argument" and vertex.region:
            form = graph.forms[vertex.region]
            if _carry_count(form) > (vertex.arguments["index"] if form.op == "odeint" else 0):
                places[vertex] = f"{graph.homes[form][0].name}.{_role(vertex, form)}"
        elif vertex.op == "alias" and vertex.operands[0].name.startswith(vertex.name + "."):
            # Only another name for the block's last step, which its frame already shows.
            places[vertex] = places[vertex.operands[0]]
        elif vertex.name:
            places[vertex] = vertex.name
    reads = {vertex: vertex.params for vertex in graph.vertices.values()} if graph.params else {}
    readers = Counter(param for params in reads.values() for param in params)
    for vertex, params in reads.items():
        for param in params:
            holders = (each for each in reversed(prefixes(param.name)) if each in graph.vertices)
            is_own = readers[param] == 1 and _is_weight(param, vertex)  # as in an imported model
            if next(holders, vertex.name if is_own else None) == vertex.name:
                places[param] = places[vertex]
    return places


def _is_weight(param: Vertex, layer: Vertex) -> bool:
    given = (
        x for key, x in layer.arguments.items() if key.startswith(("weight", "bias", "running"))
    )
    return any(param in (x, *x.operands) for x in vertices_in(tuple(given)))


def _equal_steps(block: Box) -> list[Box]:
    """Its children `0`, `1` ..., if it has no others and they all do the same."""
    steps = [box for box in block.children if box.path != block.path]
    if len(steps) < 2 or any(box.path != f"{block.path}.{i}" for i, box in enumerate(steps)):
        return []
    first, second, *others = map(_signature, steps)
    # The first step's line may also work out its argument.
    return steps if second <= first and all(each == second for each in others) else []


def _signature(step: Box) -> Counter[object]:
    def plain(atom: Any) -> Any:
        return None if isinstance(atom, Vertex | Region) else exact(atom)

    return Counter(
        (
            vertex.name[len(step.path) :],
            each.op,
            each.type,
            mapped((*each.arguments.values(),), plain),
        )
        for vertex in step.vertices
        if vertex.name.startswith(step.path)
        for each in vertex.line()
    )


def _abridge(group: Box) -> None:
    """Gathers many children into stretches, which are contiguous and so close no cycle."""
    boxes = group.children
    if len(boxes) <= _MOST_SIBLINGS:
        return
    ends = 0 if group.kind == "stretch" else _ENDS
    middle = boxes[ends : len(boxes) - ends]
    length = math.ceil(len(middle) / _STRETCHES)
    parts = (middle[start : start + length] for start in range(0, len(middle), length))
    stretches = [_stretch(part, group) if len(part) > 1 else part[0] for part in parts]
    group.children = [*boxes[:ends], *stretches, *boxes[len(boxes) - ends :]]


def _stretch(boxes: list[Box], parent: Box) -> Box:
    path = f"{boxes[0].path} \N{HORIZONTAL ELLIPSIS} {boxes[-1].path}"
    stretch = Box(path, "stretch", children=boxes, parent=parent)
    for box in boxes:
        box.parent = stretch
        stretch.vertices += box.vertices
        stretch.params += box.params
    _abridge(stretch)  # recurses only as deep as the logarithm of the count
    return stretch


def carries(graph: Graph) -> Iterator[tuple[Vertex, Vertex]]:
    """Each result of a loop's body, with the argument that it becomes in the next step."""
    for form in graph.forms.values():
        step = form.arguments.get("f", form.arguments.get("body"))
        results = step.results[:count] if step and (count := _carry_count(form)) else ()
        for body in bodies(form):
            yield from zip(results, body.parameters, strict=False)


def sources(vertex: Vertex) -> Sequence[Vertex]:
    """The operands whose values it uses. What a form is given enters through its body."""
    if vertex.definition.reads is not None:
        return ()
    if not vertex.definition.has_body:
        return vertex.operands
    arguments = [argument for body in bodies(vertex) for argument in body.parameters]
    passed_on = {*arguments, *(argument.operands[0] for argument in arguments)}
    results = [result for body in bodies(vertex) for result in body.results]
    return [*(each for each in vertex.operands if each not in passed_on), *results]


def prefixes(path: str) -> list[str]:
    """`a` and `a.b` for `a.b.c`."""
    return [path[:index] for index, letter in enumerate(path) if letter == "."]


def bodies(vertex: Vertex) -> list[Body]:
    return [value for value in vertex.arguments.values() if isinstance(value, Body)]


def _carry_count(form: Vertex) -> int:
    """How many of its body's results the next step is given: none, unless it is a loop."""
    return len(vertices_in(tuple(form.arguments.get(key) for key in ("carry", "start", "y0"))))


def _role(argument: Vertex, form: Vertex) -> str:
    """A last part for the argument's path, spelt as no name can be."""
    index, count = argument.arguments["index"], _carry_count(form)
    if form.op == "odeint":
        return "(y)" if count == 1 else f"(y {index})"
    if index < count:
        return "(carry)" if count == 1 else f"(carry {index})"
    return f"(item {index - count})" if index > count else "(item)"
