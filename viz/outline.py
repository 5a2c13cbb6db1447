"""Which boxes of the tree are shown: what is folded, and what lies outside the focus."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.model.gradients import is_glob, matching
from graphad.system import locks
from graphad.viz.boxes import Box, Tree, carries, sources

_PAGE = 30  # boxes that can be read together
_TANGLE = 12  # links beyond one for each box, above which the eye cannot follow them


@dataclass
class Link:
    """`reader` uses values of `source`. Each use is an expression and one of its operands."""

    source: Box
    reader: Box
    uses: list[tuple[Vertex, Vertex]] = field(default_factory=list)

    @property
    def tied(self) -> list[Vertex]:
        """The parameters of a layer, if those are all that it passes."""
        operands = list(dict.fromkeys(operand for _, operand in self.uses))
        return operands if self.source.vertices and all(v.op == "param" for v in operands) else []


class Outline:
    """The boxes in topological order, when just the groups for which `opens` is true are open."""

    def __init__(self, tree: Tree, opens: Callable[[Box], bool]) -> None:
        self.tree, self.graph = tree, tree.graph
        self.boxes: list[Box] = []
        self.open: set[Box] = set()
        waiting = list(tree.root.children)
        for box in waiting:
            if box.is_group and opens(box):
                self.open.add(box)
                waiting.extend(box.children)
            else:
                self.boxes.append(box)
        self.boxes.sort(key=lambda box: box.result.serial)

    @locks.cached_property
    def box_of(self) -> dict[Vertex, Box]:
        return {vertex: box for box in self.boxes for vertex in (*box.vertices, *box.params)}

    @locks.cached_property
    def links(self) -> list[Link]:
        found: dict[tuple[Box, Box], Link] = {}
        for vertex, reader in self.box_of.items():
            for user in self.tree.line(vertex):
                for operand in sources(user):
                    source = self.box_of.get(operand, reader)
                    if source is not reader:
                        link = found.setdefault((source, reader), Link(source, reader))
                        link.uses.append((user, operand))
        return list(found.values())

    def loops(self) -> list[tuple[Box, Box]]:
        """For each carry of an open loop, the box of the loop's result and that of the carry."""
        graph, box_of = self.graph, self.box_of
        forms = ((graph.forms[carry.region], carry) for _, carry in carries(graph) if carry.region)
        ends = ((box_of[graph.homes[form][0]], box_of[carry]) for form, carry in forms)
        return [(result, carry) for result, carry in dict.fromkeys(ends) if result is not carry]

    def near(self, vertices: Iterable[Vertex], radius: int) -> set[Box]:
        """The boxes of the vertices, and those at most `radius` links away."""
        neighbours: dict[Box, list[Box]] = defaultdict(list)
        for link in self.links:
            neighbours[link.source].append(link.reader)
            neighbours[link.reader].append(link.source)
        found = edge = {self.box_of[vertex] for vertex in vertices}
        for _ in range(min(radius, len(self.boxes))):
            edge = {each for box in edge for each in neighbours[box]} - found
            found = found | edge
        return found


def folded(
    tree: Tree,
    depth: int | None,
    *,
    most: float = float("inf"),
    repeats: bool = True,
    revealed: Iterable[Vertex] = (),
) -> Outline:
    """Paths cut to `depth` parts: by default, the most that fit a page.

    Stretches stay folded if there would be more than `most` boxes. Without a depth, `repeats` says
    whether those may open. The `revealed` vertices get boxes of their own in any case.
    """
    if depth is not None and (not isinstance(depth, int) or depth < 1):
        raise GraphadError(f"'depth' must be a whole number, 1 or more, not {depth!r}")
    held = {group for vertex in revealed for group in tree.leaf_of[vertex].ancestors()}

    def cut(parts: int, *, repeats: bool, stretches: bool = True) -> Outline:
        def opens(box: Box) -> bool:
            if box in held or box.kind == "stretch":
                return box in held or stretches
            return box.path.count(".") + 1 < parts and (repeats or box.kind != "repeat")

        return Outline(tree, opens)

    outline = cut(depth or 1, repeats=True)
    if len(outline.boxes) > most:
        return cut(depth or 1, repeats=True, stretches=False)
    deepest = max(leaf.path.count(".") for leaf in tree.leaf_of.values()) + 1
    for parts in range(2, deepest + 1) if depth is None else ():
        choices = (cut(parts, repeats=each) for each in dict.fromkeys([repeats, False]))
        deeper = next(filter(_fits_a_page, choices), None)
        if deeper is None or len(deeper.boxes) < len(outline.boxes):
            break
        outline = deeper
    return outline


def _fits_a_page(outline: Outline) -> bool:
    count = len(outline.boxes)
    return count <= _PAGE and len(outline.links) <= count + _TANGLE


def in_focus(tree: Tree, focus: Sequence[str]) -> list[Vertex]:
    """The vertices and parameters that the paths or globs name. A block stands for all in it."""
    by_path: dict[str, list[Vertex]] = defaultdict(list)
    for vertex in tree.leaf_of:
        by_path[vertex.name].append(vertex)
    for box in tree.boxes():
        if box.kind in ("block", "repeat"):
            by_path[box.path] += [*box.vertices, *box.params]
    by_path.pop("", None)
    paths: list[str] = []
    for path in focus:
        is_plain = path in by_path and not is_glob(path)
        paths += [path] if is_plain else matching(path, by_path, "vertex or block")
    return list(dict.fromkeys(vertex for path in paths for vertex in by_path[path]))
