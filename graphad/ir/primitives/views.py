"""Primitives that move elements without computing: views, their transpose, reshape and concat.

One affine `view` stands for transposing, broadcasting, slicing, flipping and sliding windows, so
any run of them is a single node.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from operator import mul
from typing import Any, TypeAlias

import numpy as np

from graphad.errors import OpError
from graphad.ir.leaves import full, is_number, zeros_like
from graphad.ir.node import EVALUATE, JVP, PRIMITIVES, TRANSPOSE, Array, Node, primitive
from graphad.ir.rules import Family
from graphad.ir.sizes import Dim, Shape, is_below

# For each axis of a view: the axis of the base that it walks along and its step, or None where
# it repeats the same elements.
Walk: TypeAlias = tuple[int, int] | None
Walks: TypeAlias = tuple[Walk, ...]


@primitive(Family.MOVE)
def view(x: Node, *, shape: Shape, walks: Walks, starts: Shape) -> Node:
    """The elements of `x` that are met by walking from the index `starts`."""
    if x.prim is full or 0 in shape:
        return full(value=x.attrs["value"] if x.prim is full else 0, shape=shape, dtype=x.dtype)
    if x.prim is view:
        x, (walks, starts) = x.args[0], through(x, walks, starts)
    walks = tuple(None if size == 1 else walk for size, walk in zip(shape, walks, strict=True))
    if shape == x.shape and not any(starts) and walks == _straight(shape):
        return x
    if x.prim.viewed and (simpler := x.prim.viewed(x, shape, walks, starts)):
        return simpler
    return view.node((x,), shape, x.dtype, shape=shape, walks=walks, starts=starts)


def through(inner: Node, walks: Walks, starts: Shape) -> tuple[Walks, Shape]:
    """A view of the view `inner`, as one of its base."""
    onward: Walks = inner.attrs["walks"]
    moved = list(inner.attrs["starts"])
    for start, walk in zip(starts, onward, strict=True):
        if walk:
            moved[walk[0]] += start * walk[1]

    def chain(walk: Walk) -> Walk:
        target = walk and onward[walk[0]]
        return (target[0], target[1] * walk[1]) if walk and target else None

    return tuple(map(chain, walks)), tuple(moved)


def _straight(shape: Shape) -> Walks:
    return tuple(None if size == 1 else (axis, 1) for axis, size in enumerate(shape))


def view_strides(
    strides: Sequence[int], walks: Walks, starts: Sequence[int]
) -> tuple[int, tuple[int, ...]]:
    """The offset and the strides of a view, from those of its base."""
    offset = sum(map(mul, starts, strides))
    return offset, tuple([strides[walk[0]] * walk[1] if walk else 0 for walk in walks])


@EVALUATE.register(view)
def _view(x: Any, *, shape: tuple[int, ...], walks: Walks, starts: tuple[int, ...]) -> Array:
    base: Any = np.asarray(x)
    corner = base[(*(slice(start, None) for start in starts), ...)]
    strides = view_strides(base.strides, walks, starts)[1]
    return np.lib.stride_tricks.as_strided(corner, shape, strides)


@view.linear
def _(node: Node, ct: Node) -> Node:
    walks = node.attrs["walks"]
    repeated = tuple(axis for axis, walk in enumerate(walks) if walk is None)
    ct = PRIMITIVES["reduce"](ct, kind="sum", axes=repeated)
    kept = tuple(walk for walk in walks if walk)
    return scatter_view(ct, shape=node.args[0].shape, walks=kept, starts=node.attrs["starts"])


@primitive(Family.MOVE)
def scatter_view(x: Node, *, shape: Shape, walks: Walks, starts: Shape, fill: float = 0) -> Node:
    """An array of `fill` into whose view `x` is put. Elements that overlap add up."""
    if is_number(x, fill) or 0 in x.shape:
        return full(value=fill, shape=shape, dtype=x.dtype)
    walks = tuple(None if size == 1 else walk for size, walk in zip(x.shape, walks, strict=True))
    inverse = inverse_walks(x.shape, shape, walks)
    if inverse is not None and not any(starts):
        return view(x, shape=shape, walks=inverse, starts=(0,) * x.ndim)
    return scatter_view.node(
        (x,), shape, x.dtype, shape=shape, walks=walks, starts=starts, fill=fill
    )


def inverse_walks(view_shape: Shape, base_shape: Shape, walks: Walks) -> Walks | None:
    """The walks that undo a view, if it merely permutes the axes."""
    inverse: list[Walk] = [None] * len(base_shape)
    for axis, walk in enumerate(walks):
        if walk:
            if walk[1] != 1 or inverse[walk[0]] or view_shape[axis] != base_shape[walk[0]]:
                return None
            inverse[walk[0]] = (axis, 1)
    covers = all(walk or size == 1 for walk, size in zip(inverse, base_shape, strict=True))
    return tuple(inverse) if covers else None


def overlapping_axes(shape: Sequence[Any], walks: Walks) -> list[int]:
    """The axes of a view that may meet the same element as another axis does."""
    sharing: dict[int, list[tuple[int, int]]] = {}
    for axis, walk in enumerate(walks):
        if walk:
            sharing.setdefault(walk[0], []).append((abs(walk[1]), axis))
    found = []
    for group in map(sorted, sharing.values()):
        reaches = itertools.accumulate(step * (shape[axis] - 1) for step, axis in group)
        if any(reach >= step for reach, (step, _) in zip(reaches, group[1:], strict=False)):
            found += [axis for _, axis in group]
    return found


@EVALUATE.register(scatter_view)
def _(
    x: Any, *, shape: tuple[int, ...], walks: Walks, starts: tuple[int, ...], fill: float
) -> Array:
    result = np.full(shape, fill, x.dtype)
    target = _view(result, shape=x.shape, walks=walks, starts=starts)
    overlapping = sorted(overlapping_axes(x.shape, walks), key=lambda axis: x.shape[axis])
    if not overlapping:
        target[...] = x
        return result
    # NumPy cannot add through a view that overlaps itself: loop over all but the longest axes.
    longest = {walk[0]: axis for axis in overlapping if (walk := walks[axis])}
    looped = [axis for axis in overlapping if axis not in longest.values()]
    target, x = (np.moveaxis(array, looped, range(len(looped))) for array in (target, x))
    for index in np.ndindex(x.shape[: len(looped)]):
        target[index] += x[index]
    return result


@JVP.register(scatter_view)
def _(node: Node, tangents: Sequence[Node]) -> Node:
    return scatter_view(tangents[0], **{**node.attrs, "fill": 0})


@TRANSPOSE.register(scatter_view)
def _(node: Node, ct: Node, linear: Sequence[bool]) -> list[Node]:
    walks, starts = node.attrs["walks"], node.attrs["starts"]
    return [view(ct, shape=node.args[0].shape, walks=walks, starts=starts)]


@primitive(Family.MOVE)
def reshape(x: Node, *, shape: Shape) -> Node:
    if x.prim is reshape:
        x = x.args[0]
    long_axes = [axis for axis, size in enumerate(x.shape) if size != 1]
    same = [x.shape[axis] for axis in long_axes] == [size for size in shape if size != 1]
    if same or x.prim is full or 0 in shape:
        sources = iter(long_axes if same else ())
        walks = tuple(None if size == 1 else (next(sources, 0), 1) for size in shape)
        return view(x, shape=shape, walks=walks, starts=(0,) * x.ndim)
    return reshape.node((x,), shape, x.dtype, shape=shape)


EVALUATE.register(reshape)(lambda x, shape: np.reshape(x, shape))
reshape.linear(lambda node, ct: reshape(ct, shape=node.args[0].shape))


@primitive(Family.MOVE)
def concat(*parts: Node, axis: int) -> Node:
    parts = tuple(part for part in parts if part.shape[axis] != 0) or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape = with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return concat.node(parts, shape, parts[0].dtype, axis=axis)


EVALUATE.register(concat)(lambda *parts, axis: np.concatenate(parts, axis))


@JVP.register(concat)
def _(node: Node, tangents: Sequence[Node | None]) -> Node:
    parts = (t or zeros_like(part) for t, part in zip(tangents, node.args, strict=True))
    return concat(*parts, **node.attrs)


@TRANSPOSE.register(concat)
def _(node: Node, ct: Node, linear: Sequence[bool]) -> list[Node]:
    axis = node.attrs["axis"]
    sizes = [part.shape[axis] for part in node.args]
    starts = itertools.accumulate([0, *sizes])
    return [narrow(ct, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def with_size(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def permute(x: Node, axes: Iterable[int]) -> Node:
    walks = tuple((axis, 1) for axis in axes)
    shape = tuple(x.shape[axis] for axis, _ in walks)
    return view(x, shape=shape, walks=walks, starts=(0,) * x.ndim)


def move_axis(x: Node, source: int, destination: int) -> Node:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return permute(x, axes)


def spread(x: Node, shape: Shape, axes: Iterable[int]) -> Node:
    """Broadcasts `x` to `shape`, in which its own axes become `axes`."""
    walks: list[Walk] = [None] * len(shape)
    for source, axis in enumerate(axes):
        if x.shape[source] != 1:
            walks[axis] = (source, 1)
    return view(x, shape=shape, walks=tuple(walks), starts=(0,) * x.ndim)


def broadcast(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else spread(x, shape, range(len(shape) - x.ndim, len(shape)))


def common_shape(shapes: Iterable[Shape]) -> Shape | None:
    """NumPy's broadcast of the shapes, or None if they do not fit."""
    result = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        long = set(sizes) - {1}
        if len(long) > 1:
            return None
        result.append(long.pop() if long else 1)
    return tuple(result[::-1])


def narrow(x: Node, axis: int, start: Dim, size: Dim, step: int = 1) -> Node:
    walks = tuple((each, step if each == axis else 1) for each in range(x.ndim))
    starts = with_size((0,) * x.ndim, axis, start)
    return view(x, shape=with_size(x.shape, axis, size), walks=walks, starts=starts)


def select(x: Node, axis: int, index: Dim) -> Node:
    return reshape(narrow(x, axis, index, 1), shape=x.shape[:axis] + x.shape[axis + 1 :])


def flip(x: Node, axis: int) -> Node:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def pad(x: Node, widths: Sequence[tuple[Dim, Dim]], fill: float = 0) -> Node:
    """Adds `(before, after)` elements on each axis; a negative width crops."""
    for axis, pair in enumerate(widths):
        before, after = (-width if is_below(width, 0) else 0 for width in pair)
        if before or after:
            x = narrow(x, axis, before, x.shape[axis] - before - after)
    widths = [(0 if is_below(a, 0) else a, 0 if is_below(b, 0) else b) for a, b in widths]
    shape = tuple(size + a + b for size, (a, b) in zip(x.shape, widths, strict=True))
    starts = tuple(before for before, _ in widths)
    return scatter_view(x, shape=shape, walks=_straight(x.shape), starts=starts, fill=fill)


def stack(parts: Sequence[Node], axis: int) -> Node:
    shape = parts[0].shape
    if any(part.shape != shape for part in parts):
        found = " and ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise OpError(f"stacks arrays of shapes {found}", "Give them all the same shape.")
    slab = (*shape[:axis], 1, *shape[axis:])
    return concat(*(reshape(part, shape=slab) for part in parts), axis=axis)
