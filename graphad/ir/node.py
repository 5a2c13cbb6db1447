"""Nodes, the primitives that make them, and the trace in which equal nodes are one node."""

from __future__ import annotations

import math
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import count
from operator import attrgetter
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar

from numpy.typing import NDArray

from graphad.errors import Location, OpError
from graphad.ir.dtypes import TUPLE, DType
from graphad.ir.rules import Family, Rules
from graphad.ir.sizes import Shape, Size, typical
from graphad.system import capacity

Array: TypeAlias = NDArray[Any]
_P = ParamSpec("_P")
_Item = TypeVar("_Item")
_Rule = TypeVar("_Rule", bound=Callable[..., Any])

_COSTLY = (Family.PRODUCT, Family.MATRIX, Family.LOOP, Family.COMPOSITE, Family.OPAQUE)
_BYTES_PER_NODE, _NODES_BETWEEN_CHECKS = 1000, 100_000


class Origin(NamedTuple):
    """The vertex for which a node was first made."""

    path: str
    location: Location | None
    op: str


class Masking(IntEnum):
    """How derivatives treat zero times infinity. Each level runs only if the one before fails."""

    PLAIN = 0  # as IEEE arithmetic does
    MASKED = 1  # with masks of what is discarded
    PER_VARIABLE = 2  # and with a pass for each variable, for which the others are constants


@dataclass
class Trace:
    """The table of nodes made so far, and what is stamped on the next one."""

    float: DType
    masking: Masking = Masking.PLAIN
    keeps_whole: Callable[[Primitive[...]], bool] = field(default=lambda composite: False)
    works_in_blocks: bool = False  # whether an op may loop over its rows, to save memory
    site: Any = None  # what an op may ask about its surroundings: see `graph/site.py`
    table: dict[object, Node] = field(default_factory=dict)
    origin: Origin | None = None
    phase: str = "forward"  # or tangent, partial, backward, update, measure
    tapping: bool = False  # whether the derivative being taken is the one that hooks watch
    is_reversing: bool = False  # whether the tangents being made are only there to be transposed
    open_rules: tuple[object, ...] = ()  # the users' rules that are being traced
    open_tangents: tuple[Node, ...] = ()  # and on what


_trace: ContextVar[Trace] = ContextVar("trace")
current = _trace.get
next_serial = count().__next__


@contextmanager
def tracing(float_dtype: DType, **fields: Any) -> Iterator[Trace]:
    token = _trace.set(Trace(float_dtype, **fields))
    try:
        yield _trace.get()
    finally:
        _trace.reset(token)


@contextmanager
def stamped(**fields: object) -> Iterator[Trace]:
    """Sets fields of the trace, and afterwards restores all that it stamps."""
    trace = current()
    saved = vars(trace).copy()
    vars(trace).update(fields)
    try:
        yield trace
    finally:
        vars(trace).update(saved)


@contextmanager
def apart() -> Iterator[int]:
    """Keeps nodes made inside from being shared with later ones. Gives the serial before them."""
    table = current().table
    count = len(table)
    yield next_serial()
    while len(table) > count:
        table.popitem()


def _operator(name: str, *, swapped: bool = False) -> Callable[[Node, Operand], Node]:
    if swapped:
        return lambda self, other: PRIMITIVES[name](other, self)
    return lambda self, other: PRIMITIVES[name](self, other)


class Node:
    """One primitive applied to other nodes. Serial numbers are a topological order."""

    __slots__ = ("args", "attrs", "dtype", "origin", "phase", "prim", "serial", "shape")

    prim: Primitive[...]
    args: tuple[Node, ...]
    attrs: dict[str, Any]
    shape: Shape
    dtype: DType
    serial: int
    origin: Origin | None
    phase: str

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_float

    @property
    def is_tuple(self) -> bool:
        """Whether it has several results, from which `pick` takes one."""
        return self.dtype is TUPLE

    def rebuilt(self, args: Sequence[Node], phase: str = "") -> Node:
        """The same primitive on other arguments, with this node's provenance."""
        trace = current()
        trace.origin, trace.phase = self.origin, phase or self.phase
        return self.prim(*args, **self.attrs)

    def __repr__(self) -> str:
        args = ", ".join(f"%{arg.serial}" for arg in self.args)
        return f"%{self.serial} = {self.prim.name}({args}): {self.dtype}{list(self.shape)}"

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")

    def __neg__(self) -> Node:
        return PRIMITIVES["negative"](self)

    def __invert__(self) -> Node:
        return PRIMITIVES["logical_not"](self)


Operand: TypeAlias = Node | float | Size
PRIMITIVES: dict[str, Primitive[...]] = {}


class Primitive(Generic[_P]):
    """A constructor `f(*nodes, **attributes)`, which works out the shape and may simplify.

    What it means is in the tables of rules. In those for derivatives, `None` stands for a tangent
    or cotangent that is structurally zero.
    """

    types: Callable[[Node], list[tuple[Shape, DType]]]  # of the results, if it has several
    carries: slice = slice(None)  # the arguments whose tangents reach the result
    is_costly = False  # better stored than computed again
    # (node, its arguments) -> the results, from primitives that programs can hold
    expand: Callable[[Node, Sequence[Node]], list[Node]] | None = None
    # (node, shape, walks, starts) -> something simpler than that view of the node, or None
    viewed: Callable[..., Node | None] | None = None
    close: Callable[..., list[Node]]  # for a loop: see `loops.Opened`

    def __init__(self, build: Callable[_P, Node], family: Family, name: str = "") -> None:
        self.build, self.family, self.name = build, family, name or build.__name__
        self.is_mark = family is Family.MARK
        self.keeps_complex = family in (Family.MARK, Family.LOOP)  # as against working on the parts
        self.is_costly |= family in _COSTLY
        PRIMITIVES[self.name] = self

    if typing.TYPE_CHECKING:

        def __call__(self, *args: _P.args, **attrs: _P.kwargs) -> Node: ...
    else:
        __call__ = property(attrgetter("build"))  # which saves a Python frame for every node

    def __repr__(self) -> str:
        return self.name

    def node(self, args: tuple[Node, ...], shape: Shape, dtype: DType, /, **attrs: Any) -> Node:
        trace = current()
        key = (self, args, *attrs.values())
        node = trace.table.get(key)
        if node is None:
            is_complex = dtype.is_complex or (
                args and (args[0].dtype.is_complex or args[-1].dtype.is_complex)
            )
            if is_complex and not self.keeps_complex:
                return COMPLEX[self](*args, **attrs)
            node = trace.table[key] = Node()
            node.prim, node.args, node.attrs = self, args, attrs
            node.shape, node.dtype, node.serial = shape, dtype, next_serial()
            node.origin, node.phase = trace.origin, trace.phase
            if not node.serial % _NODES_BETWEEN_CHECKS:
                _require_room(trace)
        return node

    def expands(self, rule: _Rule) -> _Rule:
        self.expand = rule
        return rule

    def linear(self, rule: Callable[[Node, Node], Node]) -> None:
        """Declares it linear in its first argument, with the transpose `rule(node, cotangent)`."""
        self.carries = slice(1)
        JVP.update({self: lambda node, t: node.prim(t[0], *node.args[1:], **node.attrs)})
        TRANSPOSE.update({self: lambda node, ct, _: [rule(node, ct)]})

    def bilinear(self, rule: Callable[[Node, Node, int], Node]) -> None:
        """Declares it linear in each of two arguments; `rule` transposes the one at an index."""

        @JVP.register(self)
        def _(node: Node, tangents: Sequence[Node | None]) -> Node | None:
            (a, b), (ta, tb) = node.args, tangents
            left = ta and node.prim(ta, b, **node.attrs)
            return add_terms([left, tb and node.prim(a, tb, **node.attrs)])

        @TRANSPOSE.register(self)
        def _(node: Node, ct: Node, linear: Sequence[bool]) -> list[Node | None]:
            return [rule(node, ct, index) if linear[index] else None for index in (0, 1)]


def primitive(family: Family) -> Callable[[Callable[_P, Node]], Primitive[_P]]:
    """A decorator that makes a primitive of its constructor."""
    return lambda build: Primitive(build, family)


def in_programs(prim: Primitive[...]) -> bool:
    """Whether it is still there once a program has been simplified."""
    return not (prim.is_mark or prim.expand or prim.family in (Family.CUSTOM, Family.PLANNED))


# (*arrays, **attributes) -> the array, or a sequence of them
EVALUATE: Rules[Any] = Rules("NumPy", None, "it is never computed", in_programs)
# (node, a tangent for each argument) -> the node's tangent, or a list of them
JVP: Rules[Any] = Rules("jvp", None, "its derivative is zero")
# (node, cotangent, whether each argument is linear) -> a cotangent for each argument
TRANSPOSE: Rules[Any] = Rules(
    "transpose", None, "it is not linear, so no jvp applies it to a tangent"
)


def _only_real(*args: Node, **attrs: Any) -> Node:
    raise OpError("takes only real numbers", "Take real, imag or abs first.")


# (*arguments, **attributes) -> the same from real primitives on the parts
COMPLEX: Rules[Callable[..., Node]] = Rules(
    "complex", _only_real, "it takes only real numbers", lambda _: False
)
JVP.declines(Family.SOURCE)
TRANSPOSE.declines(
    *(Family.SOURCE, Family.POINTWISE, Family.MATRIX),
    *(Family.OPAQUE, Family.IDENTITY, Family.MARK),
)


def _require_room(trace: Trace) -> None:
    """Nested derivatives can double a program at each level, which no count of vertices tells."""
    path, location, _ = trace.origin or ("", None, "")
    what = f"a program of {len(trace.table):,} operations" + f", up to '{path}'," * bool(path)
    hint = "Nest fewer derivatives, or use scan in place of repeat."
    capacity.require(_BYTES_PER_NODE * len(trace.table), what, hint, location)


def shape_of(node: Node) -> tuple[int, ...]:
    """The shape of a node that was lowered for known sizes."""
    return typing.cast("tuple[int, ...]", node.shape)


def size_of(node: Node) -> int:
    return math.prod(shape_of(node))


def typical_size(node: Node) -> int:
    return typical(size_of(node))


def result_types(node: Node) -> list[tuple[tuple[int, ...], DType]]:
    """The shape and dtype of its one or several results."""
    types = node.prim.types(node) if node.is_tuple else [(node.shape, node.dtype)]
    return typing.cast("list[tuple[tuple[int, ...], DType]]", types)


def add_terms(terms: Iterable[Node | None]) -> Node | None:
    total = None
    for term in terms:
        if term is not None:
            total = term if total is None else total + term
    return total


def ancestors(
    roots: Iterable[_Item], follow: Callable[[_Item], Iterable[_Item]] = attrgetter("args")
) -> list[_Item]:
    """The roots and all that `follow` reaches from them, each once, in order of `serial`."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for arg in follow(stack.pop()):
            if arg not in seen:
                seen.add(arg)
                stack.append(arg)
    return sorted(seen, key=attrgetter("serial"))


def dependents(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and those of the ordered `nodes` that depend on one."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def substitute(
    roots: Sequence[Node], replacements: Mapping[Node, Node], phase: str = ""
) -> list[Node]:
    """The roots, computed from the replacements in place of the nodes that they replace."""
    new = dict(replacements)
    first = min((node.serial for node in new), default=0)
    with stamped():
        for node in ancestors(roots, lambda n: n.args if n.serial > first and n not in new else ()):
            if node not in new and not new.keys().isdisjoint(node.args):
                new[node] = node.rebuilt([new.get(arg, arg) for arg in node.args], phase)
    return [new.get(root, root) for root in roots]
