"""Where a vertex is being made: at which place in the source, and inside which call."""

from __future__ import annotations

import linecache
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from graphad.errors import GraphadError, Location, OpError, outside
from graphad.graph.calls import Call
from graphad.graph.vertex import OPS, Type, Vertex
from graphad.ir.sizes import Shape, check_shape

if TYPE_CHECKING:
    from graphad.graph.op import Op

_TEMPORARY = re.compile(r"__[0-9]+")


# Is told the effort and the bytes of each constant before it is worked out, and may refuse.
Meter: TypeAlias = Callable[[int, int], None]


class Scope(NamedTuple):
    """The surroundings of an op's call, for which `ga.add(x, y)` has no argument."""

    call: Call | None = None
    position: tuple[Location, str] | None = None  # of a front end other than Python, with the path
    meter: Meter | None = None


_scope: ContextVar[Scope] = ContextVar("scope", default=Scope())  # noqa: B039 (it is immutable)
current = _scope.get


@contextmanager
def _entered(scope: Scope) -> Iterator[Any]:
    token = _scope.set(scope)
    try:
        yield scope.call
    finally:
        _scope.reset(token)


def calling(arguments: Sequence[Vertex]) -> AbstractContextManager[Call]:
    """What is made inside belongs to a new call."""
    return inside(Call(arguments, current().call))


def inside(call: Call) -> AbstractContextManager[Call]:
    _, position, meter = current()
    return _entered(Scope(call, position, meter))


def at(location: Location, path: str) -> AbstractContextManager[object]:
    """What is made inside comes from this part of this line."""
    call, _, meter = current()
    return _entered(Scope(call, (location, path), meter))


def metered(meter: Meter) -> AbstractContextManager[object]:
    return _entered(current()._replace(meter=meter))


def here() -> Location:
    if position := current().position:
        return position[0]
    frame, _ = outside()
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Location(file, line, text=linecache.getline(file, line).rstrip())


def in_python() -> bool:
    """Whether the vertex comes from the builder, and not from a file."""
    return current().position is None


def defined(function: Any) -> Location | None:
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    file, line = code.co_filename, code.co_firstlineno
    return Location(file, line, text=linecache.getline(file, line).rstrip())


def subject(op: str, name: str | None = None) -> str:
    """What to call, in an error, the vertex that is being made."""
    position = current().position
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
    call, definition = current().call, OPS[op] if isinstance(op, str) else op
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


def named(value: Any, name: str | None) -> Vertex:
    vertex = as_vertex(value)
    return make("alias", {"x": vertex}, vertex.type, name)
