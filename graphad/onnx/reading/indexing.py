"""Gathering, scattering and sorting."""

from __future__ import annotations

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.sizes import Size, is_below, product
from graphad.onnx.reading.context import Context, exactly, rule
from graphad.onnx.reading.shapes import sliced
from graphad.onnx.reading.values import along, conformed, ops


@rule("Gather")
def _gather(ctx: Context) -> Vertex:
    x, indices = ctx[0], ctx.operand(1)
    axis = ctx.axis(len(x.shape))
    return x[along(axis, indices)] if type(indices) is int else ops.take(x, indices, axis)


def _picked(x: Vertex, indices: Vertex, axis: int) -> Vertex:
    """The indices may cover only the start of the other axes."""
    if len(indices.shape) != len(x.shape):
        raise GraphadError(f"has indices of shape {indices.shape} for {x.shape}")
    for other, size in enumerate(indices.shape):
        if other != axis and size != x.shape[other]:
            x = conformed(sliced(x, other, 0, size, 1), other, size)
    return ops.take_along_axis(x, indices, axis)


@rule("GatherElements")
def _gather_elements(ctx: Context) -> Vertex:
    return _picked(ctx[0], ctx[1], ctx.axis(len(ctx[0].shape)))


def _at(x: Vertex, indices: Vertex, batch_axes: int = 0) -> Vertex:
    ndim, depth = len(indices.shape) - 1, indices.shape[-1]
    if isinstance(depth, Size) or depth > len(x.shape) or not 0 <= batch_axes <= ndim:
        raise GraphadError(f"has indices of shape {indices.shape} for {x.shape}")
    rows = [
        ops.reshape(ops.arange(size), [size] + [1] * (ndim - axis - 1))
        for axis, size in enumerate(indices.shape[:batch_axes])
    ]
    return x[(*rows, *(indices[..., each] for each in range(depth)))]


@rule("GatherND")
def _gather_nd(ctx: Context) -> Vertex:
    return _at(ctx[0], ctx[1], ctx.attribute("batch_dims", 0))


@rule("ScatterElements", "ScatterND")
def _scatter(ctx: Context) -> Vertex:
    """The same gather on the flat indices of `x` tells where each update goes."""
    x, indices, updates = ctx[0], ctx[1], ops.ravel(ctx[2])
    places = ops.reshape(ops.arange(product(x.shape)), x.shape)
    if ctx.op == "ScatterND":
        targets = ops.ravel(_at(places, indices))
    else:
        targets = ops.ravel(_picked(places, indices, ctx.axis(len(x.shape))))
    updates, flat = conformed(updates, 0, targets.shape[0]), ops.ravel(x)
    if ctx.choice("reduction", "none", "add") == "add":
        return ops.reshape(ops.scatter_add(flat, targets, updates), x.shape)
    # Of the updates for one place the last wins, as in runtimes that go through them in order.
    order = ops.argsort(targets)
    targets = ops.take(targets, order)
    is_last = ops.not_equal(targets, ops.concat([targets, [-1]])[1:])
    kept = ops.where(is_last, ops.take(updates, order), 0)
    new = ops.cast(ops.scatter_add(ops.zeros_like(flat), targets, kept), x.type.dtype)
    hits = ops.scatter_add(ops.zeros(flat.shape, "int"), targets, 1)
    return ops.reshape(ops.where(hits > 0, new, flat), x.shape)


@rule("OneHot")
def _one_hot(ctx: Context) -> Vertex:
    indices, depth = ops.cast(ctx[0], "int"), ctx.number(1)
    depth = depth if isinstance(depth, Size) else int(depth)
    labels = ops.where(indices < 0, indices + depth, indices)
    hot = ops.where(ops.equal(labels[..., None], ops.arange(depth)), ctx[2][1], ctx[2][0])
    return ops.moveaxis(hot, -1, ctx.axis(len(hot.shape)))


@rule("TopK")
def _top_k(ctx: Context) -> list[Vertex]:
    x = ctx[0]
    axis = ctx.axis(len(x.shape))
    ctx.attribute("sorted")  # any order will do if not
    order = ops.argsort(-x if ctx.attribute("largest") else x, axis)
    (count,) = exactly(1, ctx.sizes(1), "its count")
    if is_below(count, 0) or is_below(x.shape[axis], count):
        raise GraphadError(f"takes {count} elements from an axis of {x.shape[axis]}")
    indices = sliced(order, axis, 0, count, 1)
    return [ops.take_along_axis(x, indices, axis), indices]
