"""Matrix products, normalisation and dropout. Weights keep the layout that the file gives them."""

from __future__ import annotations

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.sizes import Size, is_below, product
from graphad.onnx.reading.use import RULES, Use, fixed, rule
from graphad.onnx.reading.values import broadcastable, conformed, is_float, ops, unnamed

RULES["Det"] = lambda use: ops.det(use[0])
RULES["Einsum"] = lambda use: ops.einsum(
    use.attribute("equation"), *map(use.operand, range(len(use.inputs)))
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
def _matmul(use: Use) -> Vertex:
    a, b = use[0], use[1]
    if len(b.shape) == 2 and "param" in (b.op, _transposed(b).op):
        return _dense(a, _transposed(b))
    a = conformed(a, -1, b.shape[-min(len(b.shape), 2)])
    for axis in range(-min(len(a.shape), len(b.shape)), -2):
        if 1 not in (a.shape[axis], b.shape[axis]):
            b = conformed(b, axis, a.shape[axis])
    return a @ b


@rule("Gemm")
def _gemm(use: Use) -> Vertex:
    x, alpha, beta = use[0], use.attribute("alpha"), use.attribute("beta")
    if use.attribute("transA") and len(x.shape) > 1:
        x = ops.swapaxes(x, -1, -2)
    weight = use[1] if use.attribute("transB") else _transposed(use[1])
    if use.has(2) and alpha == beta == 1 and use[2].shape == weight.shape[:1]:
        return _dense(x, weight, use[2])
    y = _dense(x, weight) if alpha == 1 else alpha * _dense(x, weight)
    if use.has(2) and beta != 0:
        y = ops.add(*broadcastable([y, use[2] if beta == 1 else beta * use[2]]))
    return ops.cast(y, "int") if is_float(y) and not is_float(x) else y


@rule("BatchNormalization")
def _batchnorm(use: Use) -> Vertex:
    use.choice("training_mode", 0)
    x, momentum = conformed(use[0], 1, use[1].shape[0]), round(1 - use.attribute("momentum"), 7)
    return ops.batchnorm(x, momentum, use.attribute("epsilon"), *(use[i] for i in range(1, 5)))


@rule("InstanceNormalization", "GroupNormalization")
def _groupnorm(use: Use) -> Vertex:
    x, weight, bias = use[0], use[1], use[2]
    groups = use.attribute("num_groups", weight.shape[0])
    if is_below(groups, 1):
        raise GraphadError(f"has {groups} groups")
    if use.op == "GroupNormalization" and use.version < 21:  # which scaled whole groups
        share = fixed(x.shape[1], "the channels") // groups
        weight, bias = (ops.repeat_elements(each, share) for each in (weight, bias))
    x = conformed(x, 1, weight.shape[0])
    return ops.groupnorm(x, groups, use.attribute("epsilon"), weight, bias)


@rule("LayerNormalization", "RMSNormalization")
def _layernorm(use: Use) -> list[Vertex]:
    x, eps = use[0], use.attribute("epsilon")
    axis = use.axis(len(x.shape))
    x = broadcastable([x, use.value(1)])[0]
    layer = ops.layernorm if use.op == "LayerNormalization" else ops.rmsnorm
    given = {key: use[i] for i, key in ((1, "weight"), (2, "bias")) if use.has(i)}
    no_bias = {"bias": False} if use.op == "LayerNormalization" else {}
    if axis == len(x.shape) - 1 and all(each.shape == x.shape[-1:] for each in given.values()):
        y = layer(x, eps, **no_bias | given)
    else:
        rows = ops.reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
        y = ops.reshape(layer(rows, eps, ops.ones(rows.shape[-1]), **no_bias), x.shape) * use[1]
        y = y + use[2] if use.has(2) else y
    axes = list(range(axis, len(x.shape)))
    return [y, ops.mean(x, axes, True), 1 / ops.sqrt(ops.var(x, axes, keepdims=True) + eps)]


@rule("Dropout")
def _dropout(use: Use) -> list[Vertex]:
    x, rate = use[0], use.number(1, use.attribute("ratio", 0.5))
    if use.number(2, False) and rate:
        raise GraphadError("is in training mode, so it is random", "Export the model in eval mode.")
    if isinstance(rate, Size):
        raise GraphadError("has a size for its ratio")
    return [ops.dropout(x, round(rate, 7)), ops.ones(x.shape, "bool")]
