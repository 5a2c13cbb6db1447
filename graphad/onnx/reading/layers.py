"""Matrix products, normalisation and dropout. Weights keep the layout that the file gives them."""

from __future__ import annotations

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.sizes import Size, is_below, product
from graphad.onnx.reading.context import RULES, Context, fixed, rule
from graphad.onnx.reading.values import broadcastable, conformed, is_float, ops, unnamed

RULES["Det"] = lambda ctx: ops.det(ctx[0])
RULES["Einsum"] = lambda ctx: ops.einsum(
    ctx.attribute("equation"), *map(ctx.operand, range(len(ctx.inputs)))
)


def _transposed(weight: Vertex) -> Vertex:
    inner = unnamed(weight)
    is_undone = inner.op == "transpose" and inner.arguments.get("axes", (1, 0)) == (1, 0)
    source = inner.arguments.get("x")
    return source if is_undone and isinstance(source, Vertex) else ops.transpose(weight)


def _dense(x: Vertex, weight: Vertex, bias: Vertex | bool = False) -> Vertex:
    """With `weight [units, in]`."""
    units, width = weight.shape
    x = conformed(x, -1, width)
    if isinstance(units, int) and units and is_float(x):
        return ops.dense(x, units, bias=bias, weight=weight)
    y = x @ _transposed(weight)
    return y if bias is False else y + bias


@rule("MatMul")
def _matmul(ctx: Context) -> Vertex:
    a, b = ctx[0], ctx[1]
    if len(b.shape) == 2 and "param" in (b.op, _transposed(b).op):
        return _dense(a, _transposed(b))
    a = conformed(a, -1, b.shape[-min(len(b.shape), 2)])
    for axis in range(-min(len(a.shape), len(b.shape)), -2):
        if 1 not in (a.shape[axis], b.shape[axis]):
            b = conformed(b, axis, a.shape[axis])
    return a @ b


@rule("Gemm")
def _gemm(ctx: Context) -> Vertex:
    x, alpha, beta = ctx[0], ctx.attribute("alpha"), ctx.attribute("beta")
    if ctx.attribute("transA") and len(x.shape) > 1:
        x = ops.swapaxes(x, -1, -2)
    weight = ctx[1] if ctx.attribute("transB") else _transposed(ctx[1])
    if ctx.has(2) and alpha == beta == 1 and ctx[2].shape == weight.shape[:1]:
        return _dense(x, weight, ctx[2])
    y = _dense(x, weight) if alpha == 1 else alpha * _dense(x, weight)
    if ctx.has(2) and beta != 0:
        y = ops.add(*broadcastable([y, ctx[2] if beta == 1 else beta * ctx[2]]))
    return ops.cast(y, "int") if is_float(y) and not is_float(x) else y


@rule("BatchNormalization")
def _batchnorm(ctx: Context) -> Vertex:
    ctx.choice("training_mode", 0)
    x, momentum = conformed(ctx[0], 1, ctx[1].shape[0]), round(1 - ctx.attribute("momentum"), 7)
    return ops.batchnorm(x, momentum, ctx.attribute("epsilon"), *(ctx[i] for i in range(1, 5)))


@rule("InstanceNormalization", "GroupNormalization")
def _groupnorm(ctx: Context) -> Vertex:
    x, weight, bias = ctx[0], ctx[1], ctx[2]
    groups = ctx.attribute("num_groups", weight.shape[0])
    if is_below(groups, 1):
        raise GraphadError(f"has {groups} groups")
    if ctx.op == "GroupNormalization" and ctx.version < 21:  # which scaled whole groups
        share = fixed(x.shape[1], "the channels") // groups
        weight, bias = (ops.repeat_elements(each, share) for each in (weight, bias))
    x = conformed(x, 1, weight.shape[0])
    return ops.groupnorm(x, groups, ctx.attribute("epsilon"), weight, bias)


@rule("LayerNormalization", "RMSNormalization")
def _layernorm(ctx: Context) -> list[Vertex]:
    x, eps = ctx[0], ctx.attribute("epsilon")
    axis = ctx.axis(len(x.shape))
    x = broadcastable([x, ctx.value(1)])[0]
    layer = ops.layernorm if ctx.op == "LayerNormalization" else ops.rmsnorm
    given = {key: ctx[i] for i, key in ((1, "weight"), (2, "bias")) if ctx.has(i)}
    no_bias = {"bias": False} if ctx.op == "LayerNormalization" else {}
    if axis == len(x.shape) - 1 and all(each.shape == x.shape[-1:] for each in given.values()):
        y = layer(x, eps, **no_bias | given)
    else:
        rows = ops.reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
        y = ops.reshape(layer(rows, eps, ops.ones(rows.shape[-1]), **no_bias), x.shape) * ctx[1]
        y = y + ctx[2] if ctx.has(2) else y
    axes = list(range(axis, len(x.shape)))
    return [y, ops.mean(x, axes, True), 1 / ops.sqrt(ops.var(x, axes, keepdims=True) + eps)]


@rule("Dropout")
def _dropout(ctx: Context) -> list[Vertex]:
    x, rate = ctx[0], ctx.number(1, ctx.attribute("ratio", 0.5))
    if ctx.number(2, False) and rate:
        raise GraphadError("is in training mode, so it is random", "Export the model in eval mode.")
    if isinstance(rate, Size):
        raise GraphadError("has a size for its ratio")
    return [ops.dropout(x, round(rate, 7)), ops.ones(x.shape, "bool")]
