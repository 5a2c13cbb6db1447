"""Ops that rearrange elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from graphad.errors import OpError
from graphad.graph.channels import Axis, Resized, Use, channels
from graphad.graph.op import op, op_with
from graphad.graph.site import site
from graphad.ir.dtypes import BOOL
from graphad.ir.leaves import as_node, full_like
from graphad.ir.node import Node
from graphad.ir.primitives import views
from graphad.ir.primitives.checks import unless
from graphad.ir.primitives.pointwise import cast, equal, promote, where
from graphad.ir.sizes import Dim, Size, is_below, may_equal, product
from graphad.ops.checks import Axes, as_shape, at_least, at_most, laid_out, one_axis, some_axes


@op_with(is_public=False)
def tuple_(parts: Sequence[Node]) -> tuple[Node, ...]:
    """Several arrays as one vertex."""
    return tuple(parts)


@op
def reshape(x: Node, shape: Dim | Sequence[Dim]) -> Node:
    """The same elements in another shape, in which one size may be -1."""
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]
    wanted, count = tuple(sizes), product(x.shape)
    is_open = sizes.count(-1) == 1
    if is_open:
        rest = product(size for size in sizes if size != -1)
        sizes[sizes.index(-1)] = count // rest if rest != 0 else -1
    if any(is_below(size, 0) for size in sizes) or not may_equal(product(sizes), count):
        raise OpError(
            f"cannot reshape {x.shape} to {wanted}",
            f"The sizes must multiply to {count}; one of them may be -1.",
        )
    return views.reshape(x, shape=tuple(sizes))


@op
def ensure_size(x: Node, size: Dim, axis: int = -1) -> Node:
    """`x` unchanged. It is a run-time error if the axis does not have this size."""
    axis = one_axis(axis, x.shape)
    if not may_equal(x.shape[axis], size):
        raise OpError(
            f"needs the size {size} on axis {axis}, but gets an array of shape {x.shape}",
            "What follows relies on that size. If this is a slice, it reaches past the end of its "
            "axis: give data for which it fits.",
        )
    return views.reshape(x, shape=views.with_size(x.shape, axis, size))


@op
def ensure(x: Node, condition: Node, message: str = "") -> Node:
    """`x` unchanged. If the condition is false anywhere, the message is a run-time error."""
    is_wrong = ~cast(condition, dtype=BOOL)
    return unless(is_wrong, x, is_wrong, lambda _: OpError(message or "has a false condition"))


@op
def size_(x: Node, axis: int | None = None) -> Node:
    """How many elements `x` has for this data: along an axis, or else in all."""
    return as_node(product(x.shape) if axis is None else x.shape[one_axis(axis, x.shape)])


@op
def flatten(x: Node) -> Node:
    """Keeps axis 0 and joins all the others."""
    laid_out(x, "batch, ...", "flatten")
    return views.reshape(x, shape=(x.shape[0], product(x.shape[1:])))


@op
def ravel(x: Node) -> Node:
    """All the elements along one axis."""
    return views.reshape(x, shape=(product(x.shape),))


@op
def transpose(x: Node, axes: Sequence[int] | None = None) -> Node:
    """The axes in the given order, or else reversed."""
    if axes is not None and len(axes) != x.ndim:
        raise OpError(f"orders {len(axes)} axes of an array of shape {x.shape}", "List them all.")
    return views.permute(x, range(x.ndim)[::-1] if axes is None else some_axes(axes, x.shape))


@op
def swapaxes(x: Node, axis1: int, axis2: int) -> Node:
    """Two axes exchanged."""
    a, b = one_axis(axis1, x.shape), one_axis(axis2, x.shape)
    return views.permute(x, ({a: b, b: a}.get(axis, axis) for axis in range(x.ndim)))


@op
def moveaxis(x: Node, source: int, destination: int) -> Node:
    """One axis moved to another place."""
    return views.move_axis(x, one_axis(source, x.shape), one_axis(destination, x.shape))


@op
def expand_dims(x: Node, axis: int | Sequence[int]) -> Node:
    """New axes of size 1, as indexing with `none` gives."""
    site().made_axis = True
    new = some_axes(axis, x.shape, extra=1 if isinstance(axis, int) else len(axis))
    old = iter(x.shape)
    shape = tuple(1 if i in new else next(old) for i in range(x.ndim + len(new)))
    return views.reshape(x, shape=shape)


@op
def squeeze(x: Node, axis: Axes = None) -> Node:
    """Removes the given axes, or by default all that are declared with size 1."""
    axes = some_axes(axis, x.shape)
    if axis is None:
        # By the declared shape: a batch of one must not lose its axis.
        axes = tuple(i for i, size in enumerate(site().declared_shape(x)) if size == 1)
    if any(x.shape[each] != 1 for each in axes):
        raise OpError(f"squeezes axis {axis} of {x.shape}, whose size is not 1")
    return views.reshape(x, shape=tuple(size for i, size in enumerate(x.shape) if i not in axes))


@op
def broadcast_to(x: Node, shape: Dim | Sequence[Dim]) -> Node:
    """`x` repeated to fill a shape."""
    sizes = as_shape(shape)
    if views.common_shape([x.shape, sizes]) != sizes:
        raise OpError(f"cannot broadcast {x.shape} to {sizes}")
    return views.broadcast(x, sizes)


@op
def concat(arrays: Sequence[Node], axis: int = 0) -> Node:
    """The arrays joined along an axis that they have."""
    axis = one_axis(axis, arrays[0].shape)
    if len({(x.ndim, views.with_size(x.shape, axis, 0)) for x in arrays}) > 1:
        shapes = " and ".join(dict.fromkeys(str(x.shape) for x in arrays))
        raise OpError(f"joins {shapes} along axis {axis}", "All their other sizes must be equal.")
    return views.concat(*promote(arrays), axis=axis)


@op
def concatenate(arrays: Sequence[Node], axis: int = 0) -> Node:
    """The same as `concat`."""
    return concat(arrays, axis)


@op
def stack(arrays: Sequence[Node], axis: int = 0) -> Node:
    """The arrays joined along a new axis."""
    return views.stack(promote(arrays), one_axis(axis, arrays[0].shape, extra=1))


@op
def split(x: Node, indices_or_sections: int | Sequence[Dim], axis: int = 0) -> tuple[Node, ...]:
    """A tuple of that many equal parts, or of the parts between the indices."""
    axis = one_axis(axis, x.shape)
    length = x.shape[axis]
    if isinstance(indices_or_sections, int):
        count = indices_or_sections
        at_least(1, sections=count)
        at_most(100_000, sections=count)
        if not may_equal(length // count * count, length):
            raise OpError(f"cannot split axis {axis} of {x.shape} into {count} equal parts")
        indices_or_sections = [length // count * i for i in range(1, count)]
    edges: list[Dim | None] = [None, *indices_or_sections, None]
    spans = (span(length, start, stop, 1) for start, stop in itertools.pairwise(edges))
    return tuple(views.narrow(x, axis, start, size) for start, size in spans)


def span(length: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    """The first index and the count of a slice. An unknown length is taken to be long enough."""
    if not (isinstance(length, Size) or isinstance(start, Size) or isinstance(stop, Size)):
        indices = range(length)[start:stop:step]
        return indices.start if indices else 0, len(indices)

    def place(index: Dim | None, default: Dim) -> Dim:
        return default if index is None else length + index if is_below(index, 0) else index

    first = place(start, 0 if step > 0 else length - 1)
    distance = (place(stop, length if step > 0 else -1) - first) * (1 if step > 0 else -1)
    count = (distance + abs(step) - 1) // abs(step)
    if is_below(count, 1):
        return first, 0
    low, high = [first, first + (count - 1) * step][:: 1 if step > 0 else -1]
    place_of_use = site()
    place_of_use.assumes(count, low, length - 1 - high)
    if not place_of_use.slices_fit and isinstance(count, int):
        return first, Size.named("_") // (count + 1)  # rounded, so that it may equal any size
    return first, count


@op
def flip(x: Node, axis: Axes = None) -> Node:
    """The elements in reverse order along the axes."""
    for each in some_axes(axis, x.shape):
        x = views.flip(x, each)
    return x


@op
def roll(x: Node, shift: int, axis: int | None = None) -> Node:
    """The elements moved along an axis; those that leave at one end come back at the other."""
    if axis is None:
        return views.reshape(roll(ravel(x), shift, 0), shape=x.shape)
    length = x.shape[one_axis(axis, x.shape)]
    if isinstance(length, Size):
        site().needs_number(length)
    if not isinstance(length, int) or length == 0:
        return x  # only the shape matters until the size is known
    return concat(split(x, [-shift % length], axis)[::-1], axis)


@op
def tile(x: Node, reps: Dim | Sequence[Dim]) -> Node:
    """The whole array repeated along each axis."""
    counts = as_shape(reps)
    ndim = max(x.ndim, len(counts))
    counts, sizes = ((1,) * (ndim - len(each)) + each for each in (counts, x.shape))
    pairs = tuple(itertools.chain(*zip(counts, sizes, strict=True)))
    copies = views.spread(views.reshape(x, shape=sizes), pairs, range(1, 2 * ndim, 2))
    return views.reshape(copies, shape=tuple(a * b for a, b in zip(counts, sizes, strict=True)))


@op
def repeat_elements(x: Node, repeats: Dim, axis: int | None = None) -> Node:
    """Each element repeated in place: NumPy's `repeat`."""
    at_least(0, repeats=repeats)
    x, axis = (ravel(x), 0) if axis is None else (x, one_axis(axis, x.shape))
    copies = (*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :])
    spread = views.spread(x, copies, (i + (i > axis) for i in range(x.ndim)))
    return views.reshape(spread, shape=views.with_size(x.shape, axis, x.shape[axis] * repeats))


@op
def pad(
    x: Node,
    pad_width: Dim | Sequence[Dim] | Sequence[Sequence[Dim]],
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    constant_values: float = 0,
) -> Node:
    """Pads the edges. `pad_width` is one width, `[before, after]`, or such a pair for each axis."""
    rows = list(pad_width) if isinstance(pad_width, Sequence) else [pad_width]
    if any(is_below(n, 0) for row in rows for n in (row if isinstance(row, Sequence) else [row])):
        hint = "Crop with a slice instead, or give data for which no width is negative."
        raise OpError(f"pads {x.shape} by a negative size, in {rows}", hint)
    table = [as_shape(row) for row in rows if isinstance(row, Sequence)] or [
        as_shape([row for row in rows if not isinstance(row, Sequence)])
    ]
    if len(table) not in (1, x.ndim) or any(len(row) not in (1, 2) for row in table):
        raise OpError(f"pads {x.shape} by {rows}", "Give a pair [before, after] for each axis.")
    widths = [(row[0], row[-1]) for row in table * (x.ndim if len(table) == 1 else 1)]
    if mode == "constant":
        padded = views.pad(x, widths)
        if constant_values == 0:
            return padded
        if not x.is_float and not math.isfinite(constant_values):
            raise OpError(f"pads an array of {x.dtype} with {constant_values}", "Cast it to float.")
        inside = views.pad(cast(full_like(x, 1), dtype=BOOL), widths)
        return where(inside, padded, full_like(padded, constant_values))
    for axis, (before, after) in enumerate(widths):
        margins = _margin(x, axis, before, mode), _margin(views.flip(x, axis), axis, after, mode)
        x = views.concat(margins[0], x, views.flip(margins[1], axis), axis=axis)
    return x


def _margin(x: Node, axis: int, width: Dim, mode: str) -> Node:
    """What goes before `x` along an axis."""
    if width == 0:
        return views.narrow(x, axis, 0, 0)
    if x.shape[axis] == 0:
        raise OpError(f"pads the empty axis {axis} of {x.shape} in mode {mode}", "Use a constant.")
    if mode == "edge" or x.shape[axis] == 1:
        return views.broadcast(views.narrow(x, axis, 0, 1), views.with_size(x.shape, axis, width))
    skipped = int(mode == "reflect")
    while is_below(room := x.shape[axis] - skipped, width):  # the pattern goes on repeating
        sequel = x if mode == "wrap" else views.flip(views.narrow(x, axis, 0, room), axis)
        x = views.concat(x, sequel, axis=axis)
    if mode == "wrap":
        return views.narrow(x, axis, room - width, width)
    return views.flip(views.narrow(x, axis, skipped, width), axis)


@op
def diff(x: Node, n: int = 1, axis: int = -1) -> Node:
    """The differences between neighbours, taken `n` times. Of booleans, whether they differ."""
    at_least(0, n=n)
    at_most(100, n=n)
    axis = one_axis(axis, x.shape)
    for _ in range(n):
        later, earlier = span(x.shape[axis], 1, None, 1), span(x.shape[axis], None, -1, 1)
        a, b = views.narrow(x, axis, *later), views.narrow(x, axis, *earlier)
        x = ~equal(a, b) if x.dtype is BOOL else a - b
    return x


@channels(reshape)
def _reshape_channels(use: Use) -> list[Axis]:
    return use.follows_shape(use.traced())


@channels(split)
def _split_channels(use: Use) -> tuple[list[Axis], ...]:
    axes, given = use.axes("x"), use["indices_or_sections"]
    along = one_axis(use["axis"], use.vertex.type.parts[0].shape)
    whole, sizes = axes[along], [part.shape[along] for part in use.vertex.type.parts]
    counts = [size for size in sizes if isinstance(size, int) and size]
    if len(counts) < len(sizes) or sum(counts) != len(whole):
        use.pin(whole)
        parts = list(map(use.fixed, sizes))
    else:
        edges = [0, *itertools.accumulate(counts)]
        parts = [whole[start:stop] for start, stop in itertools.pairwise(edges)]

        def places(after: Resized) -> int | tuple[int, ...]:
            widths = list(map(after.size, parts))
            is_even = isinstance(given, int) and len(set(widths)) == 1
            return len(parts) if is_even else tuple(itertools.accumulate(widths[:-1]))

        use.follows("indices_or_sections", places)
    return tuple([*axes[:along], part, *axes[along + 1 :]] for part in parts)
