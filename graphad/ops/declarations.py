"""Inputs and parameters."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphad.errors import OpError, abridge, did_you_mean
from graphad.graph import initial, scopes
from graphad.graph.calls import Call
from graphad.graph.op import constant_value, form, new_param
from graphad.graph.site import Wanted
from graphad.graph.values import freeze, freeze_array, mapped
from graphad.graph.vertex import Type, Vertex
from graphad.ir.dtypes import BOOL, COMPLEX, FLOAT, INT64
from graphad.ir.leaves import Data
from graphad.ir.node import Array, Node
from graphad.ir.primitives.views import spread
from graphad.ir.sizes import Dim, Shape, Size

_CONSTRAINTS = "ordered", "simplex"
_KINDS = {"float": FLOAT, "float32": FLOAT, "float64": FLOAT, "bool": BOOL}
_KINDS |= dict.fromkeys(["complex", "complex64", "complex128"], COMPLEX)
_KINDS |= {"int": INT64, "int64": INT64, "int32": INT64}


def _standardized(raw: Node, axes: Sequence[int] | None = None, **arguments: Any) -> Node:
    if axes is None:
        return raw
    mean, scale = (spread(arguments[key], raw.shape, axes) for key in ("mean", "scale"))
    return (raw - mean) / scale


@form(_standardized)
def input_(
    name: str, shape: Sequence[Dim | str], dtype: Any = "float", *, standardize: bool = False
) -> Vertex:
    """Declares data of the `dtype` float, int, bool or complex.

    A name in `shape` is a size that data gives. With `standardize`, the graph reads
    `(x - mean) / scale`, where `name.mean` and `name.scale` are parameters that do not train.
    Training sets them from its rows.
    """
    kind = getattr(dtype, "__name__", None) or str(dtype)
    if kind not in _KINDS:
        raise OpError(
            f"has the dtype '{kind}'", did_you_mean(kind, ["float", "int", "bool", "complex"])
        )
    sizes = _shape(shape)
    arguments: dict[str, Any] = {"shape": sizes, "dtype": _KINDS[kind].name}
    call = None
    if standardize:
        if _KINDS[kind] is not FLOAT:
            raise OpError(f"is {kind}, and only float inputs can be standardised")
        arguments["axes"] = tuple(i for i, size in enumerate(sizes) if isinstance(size, int))
        columns = tuple(sizes[axis] for axis in arguments["axes"])
        with scopes.calling(()) as call:
            for key, start in (("mean", 0.0), ("scale", 1.0)):
                arguments[key] = new_param(Wanted(key, columns, start, trainable=False))
    return scopes.make("input", arguments, Type(sizes, _KINDS[kind]), name, call)


@form()
def param(
    *name_and_shape: Any,
    shape: Any = None,
    init: Any = None,
    value: Any = None,
    trainable: bool = True,
    bounds: Any = None,
    constraint: Literal["ordered", "simplex"] | None = None,
    dtype: Literal["float", "complex"] | None = None,
    doubt: str | None = None,
    name: str | None = None,
) -> Vertex:
    """Declares a parameter by `shape` and `init`, or by its starting `value`.

    `init` is a number, `zeros`, `ones`, `normal(std=1)`, `uniform(low, high)`, `glorot`, `he` or
    `orthogonal`: by default `glorot` for matrices and `zeros` otherwise. In Python the name may
    come first, as in `ga.param("w", [3, 3])`. In place of the shape, a number, an array or a list
    with floats is a value. `bounds` is `[low, high]`, each a number or an array. Along the last
    axis, the `constraint` `ordered` makes it rise, and `simplex` makes it shares that sum to 1. It
    is complex if its value is, or with `dtype=complex`. With a `doubt`, which an import from ONNX
    may leave, training it is an error that gives this reason.
    """
    positional = list(name_and_shape)
    if positional and isinstance(positional[0], str):
        name = positional.pop(0)
    if positional and shape is None:
        first = positional.pop(0)
        is_shape = isinstance(first, list | tuple) and all(
            isinstance(size, int | np.integer | Size | str) for size in first
        )
        if is_shape or init is not None or value is not None:
            shape = first
        else:
            value = first
    if positional and init is None:
        init = positional.pop(0)
    if positional:
        raise OpError("has too many arguments", "Write param([3, 3], init=zeros).")
    if not isinstance(trainable, bool):
        raise OpError(f"needs true or false for 'trainable', not {trainable!r}")

    sizes, start = _start(None if shape is None else _shape(shape), init, value)
    if any(isinstance(size, Size) for size in sizes):
        raise OpError(
            f"has the shape {sizes}, but a parameter's shape cannot depend on the data",
            "Use numbers or vars.",
        )
    arguments: dict[str, Any] = {"shape": sizes, "init": start, "trainable": trainable}
    kind = _KINDS.get(getattr(dtype, "__name__", None) or str(dtype or "float"))
    is_complex = np.iscomplexobj(start.array) if isinstance(start, Data) else type(start) is complex
    if not (kind and kind.is_float):
        raise OpError(f"has the dtype '{dtype}'", "A parameter is float or complex.")
    if (kind := COMPLEX if is_complex else kind) is COMPLEX:
        arguments["dtype"] = "complex"
        if bounds is not None or constraint:
            raise OpError(
                "is complex, and so can have no bounds or constraint",
                "Make it from two real parameters.",
            )
    if bounds is not None:
        arguments["bounds"] = _bounds(bounds, sizes)
    if constraint is not None:
        usual = _constrained_start(constraint, sizes, arguments.get("bounds"))
        arguments["init"] = usual if init is None and value is None else start
        arguments["constraint"] = constraint
    if doubt is not None:
        arguments["doubt"] = str(doubt)
    if name is not None:
        return scopes.make("param", arguments, Type(sizes, kind), name)
    vertex = scopes.make("param", arguments, Type(sizes, kind))
    vertex.owns = Call((), scopes.current().call)
    vertex.owns.add("weight", vertex)
    return vertex


def _shape(shape: Any) -> Shape:
    sizes = freeze(shape if isinstance(shape, list | tuple) else [shape])
    for size in sizes:
        is_count = type(size) is int and size >= 0
        is_name = isinstance(size, str) and size.isidentifier()
        if not (is_count or is_name or isinstance(size, Size)):
            raise OpError(f"has the size {size!r}", "A size is a whole number or a name.")
    return tuple(Size.named(scopes.checked_name(s)) if isinstance(s, str) else s for s in sizes)


def _start(
    shape: Shape | None, init: Any, value: Any
) -> tuple[Shape, initial.Init | complex | Data]:
    if value is None:
        if shape is None and init is None:
            raise OpError("needs a shape or a value")
        if init is None:
            init = "glorot" if len(shape or ()) > 1 else "zeros"
        if isinstance(init, str | initial.Init):
            return shape or (), initial.parse(init) if isinstance(init, str) else init
        value = init
    elif init is not None:
        raise OpError("has both a value and an init", "Keep one of the two.")
    value = freeze_array(constant_value(value) if isinstance(value, Vertex) else value)
    if isinstance(value, int | float | complex):
        return shape or (), value if isinstance(value, complex) else float(value)
    if not isinstance(value, Data):
        raise OpError("needs a number or a list of numbers as its starting value")
    if shape not in (None, value.array.shape):
        raise OpError(f"has the shape {shape}, but a value of shape {value.array.shape}")
    return value.array.shape, Data(value.array.astype(np.result_type(value.array, "float64")))


def _constrained_start(constraint: Any, shape: Any, bounds: Any) -> float | Data:
    """Equal shares, or even steps. It is an error if the constraint does not suit the parameter."""
    if constraint not in _CONSTRAINTS:
        hint = did_you_mean(constraint, _CONSTRAINTS) + " Write limits as `bounds: [0, inf]`."
        raise OpError(f"has the constraint {abridge(repr(constraint), 40)}", hint)
    if not shape or shape[-1] < 2 or 0 in shape:
        hint = "It needs two elements or more along the last axis."
        raise OpError(f"is {constraint}, but has the shape {shape}", hint)
    size, (low, high) = shape[-1], bounds or (-math.inf, math.inf)
    if constraint == "simplex":
        if bounds:
            raise OpError("is a simplex, and so can have no bounds", "It lies between 0 and 1.")
        return 1 / float(size)
    if isinstance(low, Data) or isinstance(high, Data):
        raise OpError("is ordered, so each of its bounds must be one number")
    if low == -math.inf:
        low = -(size + 1) / 2 if high == math.inf else high - size - 1
    steps = np.linspace(low, low + size + 1 if high == math.inf else high, size + 2)[1:-1]
    return Data(np.broadcast_to(steps, shape).copy())


def _bounds(bounds: Any, shape: Shape) -> tuple[float | Data, ...]:
    """Each end is a number, or an array of the parameter's shape."""

    def end(given: Any, missing: float) -> Array:
        given = freeze_array(mapped(given, lambda value: missing if value is None else value))
        array = np.asarray(given.array if isinstance(given, Data) else given, "float64")
        return np.broadcast_to(array, shape) if array.ndim else array  # type: ignore[arg-type]

    pair = freeze(bounds)
    with contextlib.suppress(TypeError, ValueError):
        low, high = freeze(pair.array.tolist()) if isinstance(pair, Data) else pair
        ends = end(low, -math.inf), end(high, math.inf)
        if (ends[0] < ends[1]).all():
            return tuple(Data(each) if each.ndim else float(each) for each in ends)
    raise OpError(
        f"has the bounds {abridge(repr(bounds), 60)}",
        "Write them as [low, high], such as [0, inf]. Either may be a list that broadcasts to the "
        "parameter's shape, as in [[0, -1, 0], 5].",
    )
