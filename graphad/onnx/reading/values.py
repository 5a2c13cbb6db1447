"""What an ONNX name stands for: a vertex, a weight, or an array that is known while loading.

A known array has the dtype `object` if some of its elements are sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import graphad.ops  # noqa: F401  (registers them)
from graphad.errors import GraphadError
from graphad.graph.scopes import as_vertex
from graphad.graph.vertex import OPS, Vertex
from graphad.ir.node import Array
from graphad.ir.sizes import Dim, Shape, Size
from graphad.onnx.reading.limits import bounded

SMALL = 64  # elements, up to which an array is worked out while loading and written in the spec


class _Ops:
    def __getattr__(self, name: str) -> Callable[..., Vertex]:
        return OPS[name]


ops = _Ops()


class Weight:
    """A float tensor of the file. It becomes a parameter once something computes with it."""

    def __init__(self, array: Array, declare: Callable[[], Vertex]) -> None:
        self.array, self.param = array, functools.cache(declare)


Value: TypeAlias = Vertex | Weight | Array


class SizeConstraint(Exception):
    """The model runs only if a named size equals another size, so it must be read again."""

    def __init__(self, name: str, size: Dim) -> None:
        self.name, self.size = name, size
        self.reshape = ""  # the node that holds the size, if it is a Reshape


def known_array(items: Any) -> Array:
    array = np.array(items, dtype=object)
    if Size in {type(bounded(item)) for item in array.flat}:
        return array
    return array.astype(bool if array.size and type(array.flat[0]) is bool else "int64")


def shape_of(value: Value) -> Shape:
    return tuple((value.array if isinstance(value, Weight) else value).shape)


def operand(value: Value) -> Any:
    """The value as the builder's ops take it."""
    if isinstance(value, Vertex):
        return value
    if isinstance(value, Weight):
        return value.param()
    if value.dtype == np.float32 and value.size <= SMALL:  # 0.1 rather than 0.10000000149
        value = value.astype(str).astype("float64")
    return value.tolist() if value.dtype == object or not value.ndim else value


def vertex_of(value: Value) -> Vertex:
    return as_vertex(operand(value))


def unnamed(vertex: Any) -> Any:
    """The expression behind any aliases."""
    while isinstance(vertex, Vertex) and vertex.op == "alias":
        vertex = vertex.operands[0]
    return vertex


def conformed(x: Vertex, axis: int, size: Dim) -> Vertex:
    """`x` with this size on the axis: as it is, by unifying two sizes, or by a later check."""
    if not -len(x.shape) <= axis < len(x.shape):
        raise GraphadError(f"needs an axis {axis} in an array of shape {x.shape}")
    own = x.shape[axis]
    if own == size:
        return x
    for name, other in ((own, size), (size, own)):
        is_free = not isinstance(other, Size) or not (other.is_rounded or name in other.names())
        if isinstance(name, Size) and name.is_name and is_free:
            raise SizeConstraint(name.text, other)
    if not any(isinstance(each, Size) and each.is_rounded for each in (own, size)):
        raise GraphadError(f"needs the size {size} on axis {axis} of an array of shape {x.shape}")
    return ops.ensure_size(x, size, axis)


def broadcastable(values: Sequence[Value]) -> list[Any]:
    """Operands that graphad broadcasts as ONNX does."""
    shapes, results = [shape_of(each) for each in values], [operand(each) for each in values]
    for axis in range(-max(map(len, shapes)), 0):
        long = {i: s[axis] for i, s in enumerate(shapes) if len(s) >= -axis and s[axis] != 1}
        wanted = min(long.values(), key=lambda n: (isinstance(n, Size), len(str(n))), default=1)
        for i in (i for i, size in long.items() if size != wanted):
            results[i] = conformed(as_vertex(results[i]), axis, wanted)
    columns = {shape[:1] for shape in shapes if shape[1:] == (1,)}  # which the ops would refuse
    return [
        as_vertex(x)[None, :] if shape in columns else x
        for x, shape in zip(results, shapes, strict=True)
    ]


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """An index for one axis, counted from the front."""
    return (*[slice(None)] * axis, index)


def is_float(x: Vertex) -> bool:
    return x.type.dtype.is_float
