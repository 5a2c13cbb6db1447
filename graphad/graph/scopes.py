"""Where a vertex is being made: at which place in the source, and inside which call.

Names stay relative to their call until a `Graph` is made, because a call's path depends on the rest
of its line: one owner stands under the line's path, and several are numbered.
"""

from __future__ import annotations

import linecache
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from graphad.errors import GraphadError, Location, OpError, outside
from graphad.graph.values import Region
from graphad.graph.vertex import OPS, Type, Vertex
from graphad.ir.node import next_serial
from graphad.ir.sizes import Shape, check_shape

if TYPE_CHECKING:
    from graphad.graph.op import Op

_TEMPORARY = re.compile(r"__[0-9]+")


class Call:
    """One call of a layer, a block or a form, with the parameters and vertices that it named."""

    __slots__ = ("arguments", "is_owner", "members", "parent", "region", "results", "start")

    def __init__(self, arguments: Sequence[Vertex]) -> None:
        self.parent = _call.get()
        self.region: Region | None = self.parent.region if self.parent else None
        self.arguments = arguments
        self.start = next_serial()
        self.members: list[tuple[str, Vertex]] = []
        self.results: Sequence[Vertex] = ()  # its `return` line
        self.is_owner = False

    def add(self, name: str, vertex: Vertex) -> None:
        self.members.append((name, vertex))
        vertex.is_member = True
        call: Call | None = self
        while call and not call.is_owner:
            call.is_owner, call = True, call.parent

    def __enter__(self) -> Call:
        _call.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _call.set(self.parent)


_call: ContextVar[Call | None] = ContextVar("call", default=None)
_position: ContextVar[tuple[Location, str] | None] = ContextVar("position", default=None)


@contextmanager
def at(location: Location, path: str) -> Iterator[None]:
    """For front ends other than Python: what is made inside comes from this part of this line."""
    token = _position.set((location, path))
    try:
        yield
    finally:
        _position.reset(token)


def here() -> Location:
    if position := _position.get():
        return position[0]
    frame, _ = outside()
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Location(file, line, text=linecache.getline(file, line).rstrip())


def in_python() -> bool:
    """Whether the vertex comes from the builder, and not from a file."""
    return _position.get() is None


def defined(function: Any) -> Location | None:
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    file, line = code.co_filename, code.co_firstlineno
    return Location(file, line, text=linecache.getline(file, line).rstrip())


def subject(op: str, name: str | None = None) -> str:
    """What to call, in an error, the vertex that is being made."""
    position = _position.get()
    path = position[1] if position else name
    return f"vertex '{path}'" if path else f"this {op}"


def make(
    op: str | Op,
    arguments: Mapping[str, Any],
    type: Type,
    name: str | None = None,
    owns: Call | None = None,
) -> Vertex:
    """A new vertex in the current call."""
    call, definition = _call.get(), OPS[op] if isinstance(op, str) else op
    try:
        for part in type.parts or [type]:
            check_shape(part.shape)
    except OpError as error:
        raise error.about(subject(definition.name, name), here()) from None
    region = call.region if call and op not in ("input", "param") else None
    vertex = Vertex(definition, arguments, type, checked_name(name), here(), region)
    if owns and owns.is_owner:
        vertex.owns = owns
    if (op == "alias" or definition.has_body) and any(each.short for each in vertex.operands):
        vertex.short = _passed_on(vertex)
    if call and vertex.name and op != "input":
        call.add(vertex.name, vertex)
    _refuse_escapes(vertex)
    return vertex


def _passed_on(vertex: Vertex) -> Shape:
    """A form's result keeps the lengths of its operands, but does not say which are which."""
    pairs = (zip(each.type.shape, each.short, strict=False) for each in vertex.operands)
    short = {size: formula for pair in pairs for size, formula in pair if size != formula}
    return tuple(short.get(size, size) for size in vertex.type.shape)


def _refuse_escapes(vertex: Vertex) -> None:
    for operand in vertex.operands:
        inside = operand.region
        if inside is None or (vertex.region and inside in vertex.region.enclosing()):
            continue
        if not vertex.definition.has_body or inside.parent is not vertex.region:
            raise GraphadError(
                f"{subject(vertex.op, vertex.name)} uses '{operand.name or operand.op}', "
                "which has a value only inside its loop or branch",
                "Return it from the block, as a part of a tuple.",
                vertex.location,
            )


def checked_name(name: str | None) -> str:
    if name is None:
        return ""
    path = unicodedata.normalize("NFKC", name) if isinstance(name, str) else ""
    if not all(part.isidentifier() or part.isdecimal() for part in path.split(".")):
        raise GraphadError(
            f"{name!r} cannot be a name",
            "Use letters, digits and underscores, with dots between the parts of a path.",
            here(),
        )
    return path


def is_temporary(name: str) -> bool:
    """Names such as `__1` hold a part of an expression. They are no vertices and have no path."""
    return name.startswith("__") and _TEMPORARY.fullmatch(name) is not None


def as_vertex(value: Any) -> Vertex:
    """A vertex for a number, an array or a tuple of values."""
    if isinstance(value, Vertex):
        return value
    return OPS["tuple" if type(value) is tuple else "identity"](value)


def named(value: Any, name: str) -> Vertex:
    vertex = as_vertex(value)
    return make("alias", {"x": vertex}, vertex.type, name)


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
