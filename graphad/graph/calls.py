"""Calls of layers and blocks, and the paths of what they own.

Names stay relative to their call until a `Graph` is made, because a call's path depends on the rest
of its line: one owner stands under the line's path, and several are numbered.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from graphad.graph.values import Region
from graphad.ir.node import next_serial

if TYPE_CHECKING:
    from graphad.graph.vertex import Vertex


class Call:
    """One call of a layer, a block or a form, with the parameters and vertices that it named."""

    __slots__ = (
        "arguments",
        "is_owner",
        "members",
        "parent",
        "region",
        "results",
        "shared",
        "start",
    )

    def __init__(self, arguments: Sequence[Vertex], parent: Call | None = None) -> None:
        self.parent = parent
        self.region: Region | None = self.parent.region if self.parent else None
        self.arguments = arguments
        self.start = next_serial()
        self.members: list[tuple[str, Vertex]] = []
        self.results: Sequence[Vertex] = ()  # its `return` line
        self.shared: Sequence[Vertex] = ()  # the parameters that it takes from an earlier call
        self.is_owner = False

    def add(self, name: str, vertex: Vertex) -> None:
        self.members.append((name, vertex))
        vertex.is_member = True
        call: Call | None = self
        while call and not call.is_owner:
            call.is_owner, call = True, call.parent


def owners(roots: Iterable[Vertex], start: int, seen: set[Vertex]) -> list[Call]:
    """The calls that own something in the unnamed expressions `roots`, in order of evaluation.

    Vertices from before `start` belong to the caller's line, and those in `seen` to another line.
    """
    found: dict[Call, None] = {}
    stack: list[Vertex | Call] = [*reversed(list(roots))]
    while stack:
        item = stack.pop()
        if isinstance(item, Call):
            found[item] = None
        elif not item.name and item.serial > start and item not in seen:
            seen.add(item)
            stack += [item.owns, *item.owns.arguments[::-1]] if item.owns else item.operands[::-1]
    return list(found)


def line_owners(vertex: Vertex, start: int, seen: set[Vertex]) -> list[Call]:
    if vertex.owns:
        return [*owners(vertex.owns.arguments, start, seen), vertex.owns]
    return owners(vertex.operands, start, seen)


def numbered(calls: Sequence[Call], path: str) -> list[tuple[str, Call]]:
    """The path of each of the owners on the line `path`."""
    return [(path if len(calls) == 1 else join(path, str(i)), call) for i, call in enumerate(calls)]


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def members_along(vertex: Vertex, path: str) -> dict[str, Vertex]:
    """What stands below a vertex, by relative path, looking only where `path` may lead."""
    found: dict[str, Vertex] = {}
    pending = numbered(line_owners(vertex, -1, set()), "")
    while pending:
        prefix, call = pending.pop()
        pending += numbered(owners(call.results, call.start, set()), prefix)
        for name, member in call.members:
            place = join(prefix, name)
            found[place] = member
            if path.startswith(place + ".") and member.op != "param":
                pending += numbered(line_owners(member, call.start, set()), place)
    return found
