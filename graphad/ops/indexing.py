"""Indexing, gathering and scattering."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.errors import OpError
from graphad.graph.channels import Axis, Resized, Use, channels
from graphad.graph.op import op, op_with
from graphad.graph.site import site
from graphad.graph.values import Slice, freeze_array
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import BOOL
from graphad.ir.leaves import Data, as_node, constant, full, iota
from graphad.ir.node import EVALUATE, Node, current
from graphad.ir.primitives import indexing, views
from graphad.ir.primitives.pointwise import cast, equal
from graphad.ir.sizes import Dim, Size, is_below, product
from graphad.ops.checks import at_least, integers, one_axis
from graphad.ops.shapes import ravel, span

_ALL = Slice(None, None, None)


@op_with(is_public=False)
def getitem(x: Any, index: Any) -> Node:
    """`x[index]`, as in NumPy."""
    if isinstance(x, tuple) and all(isinstance(part, Node) for part in x):
        if len(index) != 1 or type(index[0]) is not int or not -len(x) <= index[0] < len(x):
            raise OpError(
                f"indexes a tuple of {len(x)} parts", f"Pick one, from 0 to {len(x) - 1}."
            )
        part: Node = x[index[0]]
        return part
    x = as_node(freeze_array(x))
    written = [each for item in index for each in _normalized(item)]
    items = _padded(written, x)
    site().made_axis = any(item is None for item in items)
    has_arrays = any(isinstance(item, Node) for item in items)

    shape: list[Dim] = []
    walks: list[views.Walk] = []
    starts: list[Dim] = []
    arrays: dict[int, Node] = {}  # by the axis of the view
    for item in items:
        axis = len(starts)
        if item is None:
            shape.append(1)
            walks.append(None)
            continue
        if isinstance(item, int | Size) and not has_arrays:
            starts.append(_position(item, x, axis))
            continue
        if not isinstance(item, Slice):
            arrays[len(shape)], item = as_node(item), _ALL
        step = 1 if item.step is None else item.step
        start, size = span(x.shape[axis], item.start, item.stop, step)
        starts.append(start)
        shape.append(size)
        walks.append((axis, step))
    x = views.view(x, shape=tuple(shape), walks=tuple(walks), starts=tuple(starts))
    return _gather_axes(x, arrays, apart=_are_apart(written)) if arrays else x


def _are_apart(items: Sequence[Any]) -> bool:
    """Whether a slice, `none` or `...` (even for no axes) stands between two array indices."""
    is_array = [isinstance(item, Node | _Masked | int | Size) for item in items]
    return sum(key for key, _ in itertools.groupby(is_array)) > 1


def _normalized(item: Any) -> list[Any]:
    if isinstance(item, Slice):
        bounds_ok = all(v is None or type(v) in (int, Size) for v in item[:2])
        if not bounds_ok or not (item.step is None or (type(item.step) is int and item.step)):
            raise OpError(
                "has a slice that is not of constant whole numbers with a step other than 0"
            )
        return [item]
    if item is None or item is Ellipsis or type(item) in (int, Size):
        return [item]
    item = freeze_array(item)
    if isinstance(item, Data):
        if item.array.dtype.kind == "b":
            mask = item.array
            return [
                _Masked(Data(each), n) for each, n in zip(np.nonzero(mask), mask.shape, strict=True)
            ]
        item = as_node(item)
    if type(item) is tuple and all(isinstance(each, Node | int | Size | Data) for each in item):
        item = views.stack([as_node(each) for each in item], 0)
    if not isinstance(item, Node):
        raise OpError(f"has the index {item!r}", "Index with whole numbers, slices, none or lists.")
    if item.dtype is BOOL:
        raise OpError(
            "indexes with booleans that depend on the data, so its shape would too",
            "Use where(mask, x, 0).",
        )
    return [integers(item, "its indices")]


class _Masked:
    """The indices at which a constant mask is true, along an axis that must have its length."""

    def __init__(self, indices: Data, length: int) -> None:
        self.indices, self.length = indices, length


def _padded(items: list[Any], x: Node) -> list[Any]:
    """With a slice for each axis that `...` or the end of the index leaves out."""
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    missing = x.ndim - sum(item is not None for item in items) + len(ellipses)
    if missing < 0 or len(ellipses) > 1:
        raise OpError(f"has too many indices for an array of shape {x.shape}")
    place = ellipses[0] if ellipses else len(items)
    items = [*items[:place], *[_ALL] * missing, *items[place + 1 :]]
    for size, item in zip(x.shape, (item for item in items if item is not None), strict=True):
        if isinstance(item, _Masked) and item.length != size:
            raise OpError(f"has a mask of length {item.length} for an axis of size {size}")
    return [as_node(item.indices) if isinstance(item, _Masked) else item for item in items]


def _position(index: Dim, x: Node, axis: int) -> Dim:
    size = x.shape[axis]
    if is_below(index, -size) or is_below(size, index + 1):
        raise OpError(f"has the index {index}, which is out of range for axis {axis} of {x.shape}")
    return index + size if is_below(index, 0) else index


def checked_indices(indices: Node, size: Dim) -> Node:
    """The indices counted from the front, once they are known to be in range."""
    indices = integers(indices, "its indices")
    numbers = (size, indices.attrs.get("value"), *indices.shape)
    if indices.prim in (constant, full) and not any(isinstance(each, Size) for each in numbers):
        known = EVALUATE[indices.prim](**indices.attrs)
        EVALUATE[indexing.in_range](known, low=-size, end=size, noun="index")
    return indexing.from_the_front(indexing.in_range(indices, low=-size, end=size, noun="index"))


def _gather_axes(x: Node, arrays: dict[int, Node], *, apart: bool = False) -> Node:
    """Indexes some axes with arrays that broadcast together."""
    axes = list(arrays)
    if views.common_shape(each.shape for each in arrays.values()) is None:
        shapes = " and ".join(str(each.shape) for each in arrays.values())
        raise OpError(f"has indices of shapes {shapes}, which do not broadcast")
    flat = as_node(0)
    for axis, indices in arrays.items():
        flat = flat * x.shape[axis] + checked_indices(indices, x.shape[axis])
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    table_shape = (product(x.shape[axis] for axis in axes), *(x.shape[axis] for axis in rest))
    rows = indexing.gather(views.reshape(views.permute(x, axes + rest), shape=table_shape), flat)
    if apart:
        return rows  # as in NumPy, separated indices put their axes first
    before = range(flat.ndim, flat.ndim + axes[0])
    return views.permute(rows, [*before, *range(flat.ndim), *range(before.stop, rows.ndim)])


@op
def take(x: Node, indices: Node, axis: int | None = None) -> Node:
    """The slices at the indices along an axis. Repeated indices add up in the reverse pass."""
    if axis is None:
        x, axis = ravel(x), 0
    return _gather_axes(x, {one_axis(axis, x.shape): indices})


@op
def take_along_axis(x: Node, indices: Node, axis: int = -1) -> Node:
    """Picks one element along the axis for each entry of `indices`, as in NumPy."""
    axis = one_axis(axis, x.shape)
    if indices.ndim != x.ndim:
        raise OpError(
            f"has indices of shape {indices.shape} for {x.shape}", "Give them every axis."
        )
    return _gather_axes(x, {**dict(enumerate(coordinates(x.shape))), axis: indices})


def coordinates(shape: Sequence[Dim]) -> list[Node]:
    """For each axis, its indices, shaped to broadcast with the others."""
    return [
        views.reshape(iota(length=size), shape=views.with_size((1,) * len(shape), axis, size))
        for axis, size in enumerate(shape)
    ]


def is_class(labels: Node, classes: Dim, noun: str = "label") -> Node:
    """Booleans `[*labels.shape, classes]` that are true at each label, which must be in range."""
    labels = indexing.in_range(integers(labels, f"its {noun}s"), low=0, end=classes, noun=noun)
    shape = (*labels.shape, classes)
    return equal(views.spread(labels, shape, range(labels.ndim)), iota(length=classes))


@op
def one_hot(labels: Node, classes: Dim) -> Node:
    """A new last axis with 1 at each label and 0 elsewhere."""
    at_least(1, classes=classes)
    return cast(is_class(labels, classes), dtype=current().float)


@channels(getitem)
def _getitem_channels(use: Use) -> Any:
    """The bounds of a plain slice move with the channels before them."""
    index = use["index"]
    is_plain = all(item is None or item is ... or type(item) in (int, Slice) for item in index)
    if not is_plain or not isinstance(use["x"], Vertex) or use["x"].type.parts:
        return use.traced()
    axes, result = use.axes("x"), list[Axis]()
    skipped = len(axes) - sum(item is not None and item is not ... for item in index)
    ends: dict[int, tuple[Axis, Axis]] = {}
    for place, item in enumerate(index):
        if item is ...:
            result, axes = result + axes[:skipped], axes[skipped:]
        elif item is None:
            result.append(use.fixed(1))
        elif item == _ALL:
            result.append(axes.pop(0))
        elif type(item) is int:
            use.pin(axes.pop(0), reason="picks one of them")
        else:
            axis, size = axes.pop(0), use.vertex.type.shape[len(result)]
            if axis.is_fixed or item.step not in (None, 1) or isinstance(size, Size) or not size:
                use.pin(axis)
                result.append(use.fixed(size))
                continue
            start, stop, _ = slice(*item).indices(len(axis))
            result.append(axis[start:stop])
            ends[place] = axis[:start], axis[:stop]

    def moved(after: Resized) -> tuple[Any, ...]:
        items = list(index)
        for place, pair in ends.items():
            bounds = zip(index[place], map(after.size, pair), strict=False)
            start, stop = (None if old is None else new for old, new in bounds)
            items[place] = Slice(start, stop, index[place].step)
        return tuple(items)

    use.follows("index", moved)
    return result + axes
