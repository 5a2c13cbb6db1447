"""The vertex: one op applied to other vertices and constants."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from graphad.errors import GraphadError, Location, did_you_mean
from graphad.graph.calls import Call, members_along
from graphad.graph.lengths import Length, counted
from graphad.graph.values import Region, atoms, freeze, freeze_array, mapped
from graphad.ir.dtypes import BOOL, FLOAT, FLOAT32, INT64, DType
from graphad.ir.leaves import Data
from graphad.ir.node import ancestors, next_serial
from graphad.ir.sizes import Shape, Size
from graphad.system.attributes import Hiding

if TYPE_CHECKING:
    from graphad.graph.op import Op

# Every op and form, by name. Operators find theirs here.
OPS: dict[str, Op] = {}
# Users' ops are kept apart, so that they go on working when graphad gains one of the same name.
CUSTOM_OPS: dict[str, Op] = {}
# How NumPy's functions, ufuncs and methods become ops. `ops/numpy_api.py` fills it.
NUMPY: dict[str, Callable[..., Any]] = {}
_ARRAYS = (int, float, complex, list, Size, Length, np.ndarray, np.generic)


class Type(NamedTuple):
    shape: Shape
    dtype: DType  # "float" stands for the graph's dtype; "tuple" has `parts`
    parts: tuple[Type, ...] = ()
    made_axis: bool = False  # its last axis comes from `none`, so it is meant to broadcast


def _operator(name: str, *, swapped: bool = False) -> Callable[[Vertex, Any], Vertex]:
    if swapped:
        return lambda self, other: OPS[name](other, self)
    return lambda self, other: OPS[name](self, other)


class Vertex(Hiding):
    """A value in a graph. It supports NumPy's operators and indexing.

    Attributes:
        name: Its full path in a `Graph`. Before that, the name that you gave it, if any.
    """

    __slots__ = (
        "arguments",
        "definition",
        "float_dtype",
        "is_member",
        "location",
        "name",
        "operands",
        "owns",
        "region",
        "serial",
        "short",
        "type",
        "written",
    )
    _INTERNAL = (*set(__slots__) - {"name"}, "line")

    def __init__(
        self,
        definition: Op,
        arguments: Mapping[str, Any],
        type: Type,
        name: str = "",
        location: Location | None = None,
        region: Region | None = None,
        float_dtype: DType = FLOAT32,
    ) -> None:
        self.definition = definition
        self.arguments = arguments  # by parameter name, without those that equal their default
        self.type = type
        self.name = name
        self.location = location
        self.written = location  # of its op, which may be in the `return` of a block that it calls
        self.region = region
        self.float_dtype = float_dtype
        self.operands = vertices_in(tuple(arguments.values()))
        self.serial = next_serial()
        self.owns: Call | None = None  # the parameters and named vertices that its call made
        self.is_member = False  # whether its name is relative to such a call
        self.short: Shape = ()  # its shape with formulas where a slice may make it shorter

    @property
    def op(self) -> str:
        """The name of the outermost op in its expression."""
        return self.definition.name

    @property
    def shape(self) -> tuple[Any, ...]:
        """Its shape, or a tuple of shapes if its value is a tuple.

        A named size compares equal to its name, as in `x.shape == ("batch", 4)`.
        """
        if not self.short:
            return tuple(part.shape for part in self.type.parts) or self.type.shape
        return tuple(
            size if size == short else Length(size, partial(OPS["size"], self, axis))
            for axis, (size, short) in enumerate(zip(self.type.shape, self.short, strict=True))
        )

    @property
    def dtype(self) -> Any:
        """Its NumPy dtype, or a tuple of them if its value is a tuple."""
        kinds = [part.dtype for part in self.type.parts or [self.type]]
        chosen = {FLOAT: self.float_dtype, FLOAT.complex: self.float_dtype.complex}
        dtypes = tuple(chosen.get(kind, kind).dtype for kind in kinds)
        return dtypes if self.type.parts else dtypes[0]

    @property
    def inputs(self) -> tuple[Vertex, ...]:
        """The named vertices that its expression reads."""
        return tuple(vertex for vertex in self._reads() if vertex.op != "param")

    @property
    def params(self) -> tuple[Vertex, ...]:
        """The parameters that its expression reads."""
        return tuple(vertex for vertex in self._reads() if vertex.op == "param")

    def line(self) -> list[Vertex]:
        """The unnamed vertices of its expression, in order, and then itself."""
        return reachable([self], lambda v: [each for each in v.operands if not each.name])

    def _reads(self) -> Iterable[Vertex]:
        return dict.fromkeys(each for v in self.line() for each in v.operands if each.name)

    def named(self, name: str) -> Vertex:
        """Returns this expression as a vertex with the given name."""
        return OPS["alias"](self, name=name)

    def __getattr__(self, name: str) -> Any:
        """What its line owns, as in `embed.weight`, or else what an array has, as in `x.T`."""
        if name.startswith("_") or name in Vertex.__slots__:
            raise AttributeError(name)
        try:
            return self.member(name)
        except GraphadError as error:
            if (found := NUMPY["attribute"](self, name)) is not None:
                return found
            raise AttributeError(str(error)) from None

    def member(self, path: str) -> Vertex:
        """The parameter or vertex at `path` below this one, such as `"1.inner.weight"`."""
        members = members_along(self, path)
        if path not in members:
            subject = f"'{self.name}'" if self.name else f"this {self.op}"
            raise GraphadError(f"{subject} has no '{path}'", did_you_mean(path, members))
        return members[path]

    def __repr__(self) -> str:
        name = f" '{self.name}'" if self.name else ""
        return f"<Vertex{name}: {self.op}, {self.dtype} {self.shape}>"

    def __bool__(self) -> bool:
        raise GraphadError(
            "a vertex has no value while the graph is being built, so Python cannot branch on it",
            "Use where or cond to choose, and &, | and ~ to combine conditions.",
        )

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise GraphadError(
            "a vertex has no value while the graph is being built, so it cannot become a number "
            "or an array",
            "Join vertices with np.stack, and write `a @ v` for `a.dot(v)`. To call other code on "
            "the values, wrap it with ga.external.",
        )

    __float__ = __array__

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return NUMPY["ufunc"](ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return NUMPY["function"](function, args, kwargs)

    def __len__(self) -> int:
        count = len(self.type.parts) or next(iter(self.type.shape), None)
        if not isinstance(count, int):
            raise TypeError(
                "only a tuple or an array of a known length has one, or can be unpacked"
            )
        return count

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        hint = "Make a new one, with where, concatenate or scatter."
        raise GraphadError("a vertex cannot be changed in place", hint)

    def __eq__(self, other: object) -> Any:
        return _Comparison("equal", self, other) if _is_array(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return _Comparison("not_equal", self, other) if _is_array(other) else NotImplemented

    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[Vertex]:
        """The items of a tuple, or the rows of an array."""
        return (self[index] for index in range(len(self)))

    def __deepcopy__(self, memo: object = None) -> Vertex:
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        return _last_vertex, (to_records(reachable([self])),)

    def __getitem__(self, index: Any) -> Vertex:
        items = index if type(index) is tuple else (index,)
        return OPS["getitem"](self, tuple(map(freeze_array, items)))  # a list equals its array

    def __neg__(self) -> Vertex:
        return OPS["negative"](self)

    def __pos__(self) -> Vertex:
        return self

    def __abs__(self) -> Vertex:
        return OPS["abs"](self)

    def __invert__(self) -> Vertex:
        return OPS["logical_not"](self)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __floordiv__ = _operator("floor_divide")
    __rfloordiv__ = _operator("floor_divide", swapped=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", swapped=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swapped=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swapped=True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", swapped=True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", swapped=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


def _is_array(value: object) -> bool:
    return any(isinstance(atom, (Vertex, *_ARRAYS)) for atom in atoms(value))


class _Comparison(Vertex):
    """`x == y`. Lists and dicts ask only for its truth, so it is made when it is first used."""

    __slots__ = ("_call", "_context")

    def __init__(self, op: str, x: Vertex, y: object) -> None:
        self._call, self._context = (op, x, freeze(counted(y))), copy_context()
        self.serial = next_serial()

    def __bool__(self) -> bool:
        op, x, y = self._call
        return (x is y) == (op == "equal") if isinstance(y, Vertex) else super().__bool__()

    def __getattr__(self, name: str) -> Any:
        if name not in Vertex.__slots__:
            return super().__getattr__(name)
        op, x, y = self._call
        made = self._context.run(OPS[op], x, y)
        for slot in Vertex.__slots__:
            if slot != "serial":
                setattr(self, slot, getattr(made, slot))
        return getattr(self, name)


def cuts_gradient(vertex: Vertex) -> bool:
    return vertex.definition.is_flat or vertex.type.dtype in (BOOL, INT64)


def bounds_of(param: Vertex) -> tuple[Any, Any]:
    """The lowest and the highest values, as numbers or as arrays of its shape."""
    ends = param.arguments.get("bounds", (-np.inf, np.inf))
    low, high = (end.array if isinstance(end, Data) else end for end in ends)
    return low, high


def is_standardized(vertex: Vertex) -> bool:
    """Whether it is an input that others read less its `mean`, and over its `scale`."""
    return vertex.op == "input" and "axes" in vertex.arguments


def held_in_float64(inputs: Iterable[Vertex]) -> set[Vertex]:
    """Standardised inputs and their statistics, which lose no digit before the mean is off."""
    scaled = list(filter(is_standardized, inputs))
    return {*scaled, *(p for x in scaled for p in x.operands if not p.arguments.get("trainable"))}


def given_dtype(input: Vertex) -> np.dtype[Any]:
    """The dtype in which data reaches an input."""
    return np.dtype("float64" if is_standardized(input) else input.dtype)


def vertices_in(value: Any) -> tuple[Vertex, ...]:
    return tuple(atom for atom in atoms(value) if isinstance(atom, Vertex))


def reachable(
    roots: Iterable[Vertex], follow: Callable[[Vertex], Iterable[Vertex]] = attrgetter("operands")
) -> list[Vertex]:
    """The roots and all that `follow` reaches from them, in topological order."""
    return ancestors(roots, follow)


@dataclass(frozen=True)
class _Reference:
    index: int


def to_records(vertices: Sequence[Vertex]) -> list[tuple[Any, ...]]:
    """A flat list, which pickles without recursion. The vertices include all their operands."""
    references = {vertex: _Reference(index) for index, vertex in enumerate(vertices)}

    def refer(atom: Any) -> Any:
        return references[atom] if isinstance(atom, Vertex) else atom

    return [
        (
            v.definition,
            {key: mapped(value, refer) for key, value in v.arguments.items()},
            *(v.type, v.name, v.location, v.region, v.float_dtype),
        )
        for v in vertices
    ]


def from_records(records: Sequence[tuple[Any, ...]]) -> list[Vertex]:
    vertices: list[Vertex] = []

    def follow(atom: Any) -> Any:
        return vertices[atom.index] if isinstance(atom, _Reference) else atom

    for definition, arguments, *rest in records:
        restored = {key: mapped(value, follow) for key, value in arguments.items()}
        vertices.append(Vertex(definition, restored, *rest))
    return vertices


def _last_vertex(records: Sequence[tuple[Any, ...]]) -> Vertex:
    return from_records(records)[-1]
