"""Ops that make arrays, read their shapes, or rearrange their elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graphad.errors import GraphadError, abridge
from graphad.graph.scopes import as_vertex
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.ir.sizes import AXES, Dim, Size, is_below, may_equal, product
from graphad.onnx.bounds import is_at_least
from graphad.onnx.metadata import CUT_NOTE
from graphad.onnx.reading import files
from graphad.onnx.reading.context import RULES, Context, exactly, fixed, normalized_axes, rule
from graphad.onnx.reading.limits import check_shape
from graphad.onnx.reading.values import (
    SizeConstraint,
    Value,
    along,
    conformed,
    known_array,
    operand,
    ops,
    shape_of,
)

_ENDLESS = 2**31 - 1  # a bound from here on means the end of the axis

RULES["Size"] = lambda ctx: known_array(product(shape_of(ctx.value(0))))
RULES["Tile"] = lambda ctx: ops.tile(ctx[0], _shape_in(ctx, 1))
RULES["Transpose"] = lambda ctx: ops.transpose(ctx[0], ctx.attribute("perm"))


def _shape_in(ctx: Context, slot: int) -> list[Any]:
    sizes = ctx.sizes(slot)
    check_shape(tuple(sizes))
    return sizes


@rule("Identity")
def _identity(ctx: Context) -> Value:
    return ops.stop_gradient(ctx[0]) if ctx.node.doc_string == CUT_NOTE else ctx.value(0)


@rule("Shape")
def _shape(ctx: Context) -> Array:
    return known_array(shape_of(ctx.value(0))[ctx.attribute("start") : ctx.attribute("end")])


@rule("Constant")
def _constant(ctx: Context) -> Value:
    reader, key = ctx.reader, exactly(1, ctx.node.attribute, "its attributes")[0].name
    value = ctx.attribute(key)
    if isinstance(value, TensorProto):
        array = reader.tensors.array_of(value)
        ctx.scope.narrow.update(ctx.node.output if value.data_type in files.NARROW else ())
    elif key.startswith(("value_float", "value_int")):
        array = np.array(value, "float32" if "float" in key else "int64")
    else:
        raise GraphadError(f"has a {key}")
    if ctx.scope.caller:
        return array
    return reader.weights.value(ctx.node.output[0], array, is_initializer=False)


@rule("ConstantOfShape")
def _constant_of_shape(ctx: Context) -> Vertex:
    tensor = ctx.attribute("value")
    if tensor is None:
        return ops.zeros(_shape_in(ctx, 0))
    ctx.dtype_of(tensor.data_type)
    array = ctx.reader.tensors.array_of(tensor)
    exactly(1, range(array.size), "its value")
    return ops.full(_shape_in(ctx, 0), operand(array.reshape(())))


@rule("Range")
def _range(ctx: Context) -> Vertex:
    return ops.arange(*map(ctx.number, range(3)))


@rule("EyeLike")
def _eye_like(ctx: Context) -> Vertex:
    code, eye = ctx.attribute("dtype"), ops.eye(*ctx[0].shape, k=ctx.attribute("k"))
    return ops.cast(eye, ctx[0].type.dtype if code is None else ctx.dtype_of(code))


@rule("Trilu")
def _trilu(ctx: Context) -> Vertex:
    x, k, is_upper = ctx[0], ctx.operand(1, 0), ctx.attribute("upper")
    if isinstance(k, int):
        return (ops.triu if is_upper else ops.tril)(x, k)
    above = ops.arange(x.shape[-1]) - ops.arange(x.shape[-2])[:, None]
    return ops.where(above >= k if is_upper else above <= k, x, ops.zeros_like(x))


@rule("Reshape")
def _reshape(ctx: Context) -> Vertex:
    x, sizes = ctx[0], _shape_in(ctx, 1)
    if not ctx.attribute("allowzero"):
        if 0 in sizes[len(x.shape) :]:
            raise GraphadError(f"keeps the size of an axis that the shape {x.shape} lacks")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 not in sizes and not may_equal(product(sizes), product(x.shape)):
        # An export with a dynamic axis may still hold the size that it was traced with.
        loose = [axis for axis, size in enumerate(x.shape) if isinstance(size, Size)]
        for axis in loose:
            rest = product([*x.shape[:axis], *x.shape[axis + 1 :]])
            size = product(sizes) // rest if rest != 0 else None
            if size is not None and (len(loose) == 1 or isinstance(size, int)):
                try:
                    x = conformed(x, axis, size)
                except SizeConstraint as found:
                    found.reshape = ctx.node.name or ctx.node.output[0]
                    raise
                break
    return x if tuple(sizes) == x.shape else ops.reshape(x, sizes)


@rule("Flatten")
def _flatten(ctx: Context) -> Vertex:
    x, axis = ctx[0], ctx.attribute("axis")
    normalized_axes([axis - (axis > 0)], max(len(x.shape), 1))
    if axis == 1:
        return ops.flatten(x)
    return ops.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@rule("Squeeze")
def _squeeze(ctx: Context) -> Vertex:
    x, axes = ctx[0], ctx.listed("axes", 1)
    if axes is None and any(isinstance(size, Size) for size in x.shape):
        message = f"has no axes, so the number of axes left of {x.shape} would depend on the data"
        raise GraphadError(message, "Name the axes to squeeze.")
    for axis in normalized_axes(axes or [], len(x.shape)):
        x = conformed(x, axis, 1)
    return ops.squeeze(x, axes)


@rule("Unsqueeze")
def _unsqueeze(ctx: Context) -> Vertex:
    axes = ctx.listed("axes", 1) or []
    if len(axes) > AXES:
        raise GraphadError(f"adds more than {AXES} axes")
    return ops.expand_dims(ctx[0], axes)


@rule("DepthToSpace", "SpaceToDepth")
def _blocks(ctx: Context) -> Vertex:
    """`DCR` puts the place in the block before the channel, and `CRD` after it."""
    x, k = ctx[0], ctx.attribute("blocksize")
    is_channel_first = ctx.choice("mode", "DCR", "CRD") == "CRD"
    if k < 1:
        raise GraphadError(f"has blocksize={k}")
    n, c, h, w = x.shape
    if ctx.op == "SpaceToDepth":
        x = ops.reshape(x, [n, c, h // k, k, w // k, k])
        x = ops.transpose(x, [0, 1, 3, 5, 2, 4] if is_channel_first else [0, 3, 5, 1, 2, 4])
        return ops.reshape(x, [n, c * k * k, h // k, w // k])
    c //= k * k
    x = ops.reshape(x, [n, c, k, k, h, w] if is_channel_first else [n, k, k, c, h, w])
    x = ops.transpose(x, [0, 1, 4, 2, 5, 3] if is_channel_first else [0, 3, 4, 1, 5, 2])
    return ops.reshape(x, [n, c, h * k, w * k])


@rule("Expand")
def _expand(ctx: Context) -> Vertex:
    x, sizes = ctx[0], _shape_in(ctx, 1)
    sizes[:0] = [1] * (len(x.shape) - len(sizes))
    for axis in range(-len(x.shape), 0):
        if sizes[axis] == 1:
            sizes[axis] = x.shape[axis]
        elif x.shape[axis] != 1:
            x = conformed(x, axis, sizes[axis])
    return x if tuple(sizes) == x.shape else ops.broadcast_to(x, sizes)


@rule("Concat")
def _concat(ctx: Context) -> Vertex:
    parts, first = [operand(each) for each in ctx.all()], shape_of(ctx.value(0))
    axis = ctx.axis(len(first))
    if any(len(shape_of(each)) != len(first) for each in ctx.all()):
        raise GraphadError("joins arrays that differ in their number of axes")
    for slot, other in itertools.product(range(len(parts)), range(len(first))):
        if other != axis and shape_of(ctx.value(slot))[other] != first[other]:
            parts[slot] = conformed(as_vertex(parts[slot]), other, first[other])
    return ops.concat(parts, axis)


@rule("Split")
def _split(ctx: Context) -> list[Vertex]:
    x, count = ctx[0], len(ctx.node.output)
    axis = ctx.axis(len(x.shape))
    length, sizes = x.shape[axis], ctx.listed("split", 1)
    if ctx.attribute("num_outputs", count) != count:
        raise GraphadError(f"has {count} outputs, but another number in num_outputs")
    if not sizes:
        share = (length + count - 1) // count
        sizes = [share] * (count - 1) + [length - share * (count - 1)]
    if any(is_below(size, 0) for size in sizes):
        raise GraphadError(f"cannot split an axis of {length} into {abridge(str(sizes))}")
    x = conformed(x, axis, sum(exactly(count, sizes, "its list of sizes")))
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [sliced(x, axis, start, stop, 1) for start, stop in edges]


@rule("SplitToSequence")
def _split_to_sequence(ctx: Context) -> Vertex:
    """Its result stands for the parts, which `SequenceAt` alone may read."""
    x, keeps_axis = ctx[0], ctx.attribute("keepdims") or ctx.has(1)
    axis, sizes = ctx.axis(len(x.shape)), ctx.sizes(1) if ctx.has(1) else [1]
    is_listed, length = ctx.has(1) and ctx.known(1).ndim > 0, x.shape[axis]
    if any(is_below(size, 0 if is_listed else 1) for size in sizes):
        raise GraphadError(f"cannot split an axis of {length} into {abridge(str(sizes))}")
    x = conformed(x, axis, sum(sizes)) if is_listed else x
    edges = [0, *itertools.accumulate(sizes)]
    count = len(sizes) if is_listed else (length + sizes[0] - 1) // sizes[0]

    def part(index: int) -> Vertex:
        index += fixed(count, "the number of parts") if index < 0 else 0
        if index < 0 or is_below(count, index + 1):
            raise GraphadError(f"reaches outside a sequence of {count} parts")
        start, stop = (
            edges[index : index + 2] if is_listed else (i * sizes[0] for i in (index, index + 1))
        )
        y = sliced(x, axis, start, stop, 1)
        return y if keeps_axis else ops.squeeze(y, axis)

    ctx.scope.sequences[ctx.node.output[0]] = part
    return x


@rule("SequenceAt")
def _sequence_at(ctx: Context) -> Vertex:
    if ctx.node.input[0] not in ctx.scope.sequences:
        raise GraphadError("reads what is no result of SplitToSequence")
    index = fixed(exactly(1, ctx.sizes(1), "its position")[0], "its position")
    return ctx.scope.sequences[ctx.node.input[0]](index)


def _bound(index: Dim, length: Dim, step: int, is_start: bool) -> Dim | None:
    """The bound as NumPy reads it, or None for the end of the axis."""
    if is_at_least(index, _ENDLESS) or is_at_least(index, length):
        return None if (step > 0) != is_start else length
    if is_at_least(-_ENDLESS, index) or is_at_least(-length - 1, index):
        return None if (step > 0) == is_start else 0
    if isinstance(index, Size) and is_at_least(-1, index):
        return length + index
    return None if is_start and step > 0 and index == 0 else index


def sliced(x: Vertex, axis: int, start: Dim, stop: Dim, step: int) -> Vertex:
    length = x.shape[axis]
    bounds = _bound(start, length, step, True), _bound(stop, length, step, False)
    if bounds == (None, None) and step == 1:
        return x
    y = x[along(axis, slice(*bounds, None if step == 1 else step))]
    places = [length + b if is_at_least(-1, b) else b for b in bounds if b is not None]
    is_within = all(is_at_least(b, 0) and is_at_least(length, b) for b in places)
    if is_within or not any(isinstance(each, Size) for each in (length, *bounds)):
        return y
    # Later shapes take the axis to be long enough. If it is not, this fails rather than they.
    return ops.ensure_size(y, y.shape[axis], axis)


@rule("Slice")
def _slice(ctx: Context) -> Vertex:
    x, starts = ctx[0], ctx.sizes(1)
    axes = normalized_axes(ctx.sizes(3) if ctx.has(3) else range(len(starts)), len(x.shape))
    steps = ctx.sizes(4) if ctx.has(4) else [1] * len(starts)
    lists = {"starts": starts, "ends": ctx.sizes(2), "steps": steps}
    columns = [exactly(len(axes), items, f"its {key}") for key, items in lists.items()]
    for axis, start, stop, step in zip(axes, *columns, strict=True):
        x = sliced(x, axis, start, stop, fixed(step, "a step"))
    return x


@rule("Pad")
def _pad(ctx: Context) -> Vertex:
    x, pads = ctx[0], ctx.sizes(1)
    axes = normalized_axes(ctx.sizes(3) if ctx.has(3) else range(len(x.shape)), len(x.shape))
    exactly(2 * len(axes), pads, "its pads")
    pairs = zip(pads[: len(axes)], pads[len(axes) :], strict=True)
    by_axis = dict(zip(axes, pairs, strict=True))
    widths = [by_axis.get(axis, (0, 0)) for axis in range(len(x.shape))]
    mode = ctx.choice("mode", "constant", "reflect", "edge", "wrap")
    check_shape(tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)))
    if mode != "constant":
        return padded(x, widths, mode=mode)
    value = ctx.operand(2, 0)
    if isinstance(value, int | float):
        return padded(x, widths, constant_values=value if type(value) is float else int(value))
    inside = padded(ops.ones(x.shape, "bool"), widths)
    return ops.where(inside, padded(x, widths), ops.reshape(value, []))


def padded(x: Vertex, widths: Sequence[tuple[Any, Any]], **options: Any) -> Vertex:
    """A negative width crops: after padding with a constant, but before the other modes."""
    crops = [[-n if is_at_least(0, n) else 0 for n in pair] for pair in widths]
    widths = [(a + cut, b + end) for (a, b), (cut, end) in zip(widths, crops, strict=True)]

    def cropped(x: Vertex) -> Vertex:
        for axis, (before, after) in enumerate(crops):
            x = sliced(x, axis, before, x.shape[axis] - after, 1)
        return x

    if not any(a or b for a, b in widths):
        return cropped(x)
    if "mode" in options:
        return ops.pad(cropped(x), widths, **options)
    return cropped(ops.pad(x, widths, **options))
