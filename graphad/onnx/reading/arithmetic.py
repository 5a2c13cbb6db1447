"""Elementwise ops, casts and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphad.graph.scopes import as_vertex
from graphad.graph.vertex import OPS, Vertex
from graphad.ir.dtypes import FLOAT, INT64, DType
from graphad.onnx.reading import patterns
from graphad.onnx.reading.context import RULES, Context, exactly, normalized_axes, rule
from graphad.onnx.reading.shapes import padded
from graphad.onnx.reading.values import Value, Weight, broadcastable, is_float, ops

# fmt: off
_SAME_NAME = [
    "Abs", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Mish", "Relu",
    "Reciprocal", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Tan",
    "Tanh", "IsNaN", "HardSwish", "Equal", "Less", "Greater", "Where",
]
_PLAIN = {op: op.lower() for op in _SAME_NAME} | {
    "Acos": "arccos", "Acosh": "arccosh", "Asin": "arcsin", "Asinh": "arcsinh", "Atan": "arctan",
    "Atanh": "arctanh", "Neg": "negative", "Not": "logical_not", "And": "logical_and",
    "Or": "logical_or", "Xor": "logical_xor", "LessOrEqual": "less_equal",
    "GreaterOrEqual": "greater_equal", "Add": "add", "Sub": "subtract", "Mul": "multiply",
}
# fmt: on


@rule(*_PLAIN)
def _plain(ctx: Context) -> Vertex:
    y = OPS[_PLAIN[ctx.op]](*broadcastable(ctx.all()))
    if ctx.op in ("Relu", "Erf") and not is_float(ctx[0]):
        return ops.cast(y, "int")
    return patterns.as_layer(y)


@rule("Sum", "Mean", "Max", "Min")
def _variadic(ctx: Context) -> Vertex:
    combine = {"Max": ops.maximum, "Min": ops.minimum}.get(ctx.op, ops.add)
    whole = as_vertex(functools.reduce(combine, broadcastable(ctx.all())))
    return whole / len(ctx.inputs) if ctx.op == "Mean" else whole


def _truncated(a: Any, b: Any) -> Vertex:
    return ops.sign(a) * ops.sign(b) * (ops.abs(a) // ops.abs(b))


@rule("Div")
def _div(ctx: Context) -> Vertex:
    a, b = broadcastable(ctx.all())
    return ops.divide(a, b) if is_float(ctx[0]) else _truncated(a, b)


@rule("Mod")
def _mod(ctx: Context) -> Vertex:
    a, b = broadcastable(ctx.all())
    if not ctx.attribute("fmod"):
        return ops.remainder(a, b)
    rest = ops.remainder(ops.abs(a), ops.abs(b))
    return ops.where(ops.less(a, 0), -rest, rest)


@rule("Pow")
def _pow(ctx: Context) -> Vertex:
    a, b = broadcastable(ctx.all())
    if is_float(ctx[0]) or (type(b) is int and b >= 0):
        return ops.power(a, b)
    return ops.cast(ops.power(ops.cast(a, "float64"), b), "int")


@rule("IsInf")
def _is_inf(ctx: Context) -> Vertex:
    x = ctx[0]
    low, high = bool(ctx.attribute("detect_negative")), bool(ctx.attribute("detect_positive"))
    return ops.isinf(x) if low and high else ops.isinf(x) & ops.where(x < 0, low, high)


@rule("Clip")
def _clip(ctx: Context) -> Vertex:
    return ops.clip(ctx[0], ctx.operand(1), ctx.operand(2))


@rule("PRelu")
def _prelu(ctx: Context) -> Vertex:
    x, slope = broadcastable(ctx.all())
    return ops.where(ops.greater(x, 0), x, ops.multiply(x, slope))


# Each with its attributes, in order.
ACTIVATIONS: dict[str, tuple[Callable[..., Vertex], dict[str, float]]] = {
    "LeakyRelu": (ops.leaky_relu, {"alpha": 0.01}),
    "Elu": (ops.elu, {"alpha": 1.0}),
    "HardSigmoid": (lambda x, a, b: ops.clip(a * x + b, 0.0, 1.0), {"alpha": 0.2, "beta": 0.5}),
    "ThresholdedRelu": (lambda x, alpha: ops.where(x > alpha, x, 0.0), {"alpha": 1.0}),
    "Selu": (lambda x, alpha, gamma: gamma * ops.elu(x, alpha), {"alpha": 0, "gamma": 0}),
}


@rule(*ACTIVATIONS)
def _activation(ctx: Context) -> Vertex:
    function, attributes = ACTIVATIONS[ctx.op]
    return function(ctx[0], *map(ctx.attribute, attributes))


@rule("Gelu")
def _gelu(ctx: Context) -> Vertex:
    return ops.gelu(ctx[0], {"tanh": "tanh"}.get(ctx.choice("approximate", "none", "tanh")))


@rule("Softmax", "LogSoftmax", "Hardmax")
def _softmax(ctx: Context) -> Vertex:
    x = ctx[0]
    axis = ctx.axis(len(x.shape))
    axes = [axis] if ctx.version >= 13 else list(range(axis, len(x.shape)))  # once it flattened
    if ctx.op != "Hardmax":
        function = ops.softmax if ctx.op == "Softmax" else ops.log_softmax
        return function(x, axes if axes[1:] else axis - len(x.shape))
    rows = ops.reshape(x, [*x.shape[:axis], -1]) if axes[1:] else x
    hot = ops.one_hot(ops.argmax(rows, axis), rows.shape[axis])
    return ops.reshape(ops.moveaxis(hot, -1, axis), x.shape)


def _cast(ctx: Context, kind: DType) -> Value:
    value, dtype = ctx.value(0), ctx.reader.dtype
    kind = FLOAT if kind == dtype else kind
    own: DType | None = FLOAT if isinstance(value, Weight) else ctx[0].type.dtype
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        own = None  # a literal has the precision of its own array
    return value if own is kind else ops.cast(ctx.operand(0), "int" if kind is INT64 else kind)


RULES["Cast"] = lambda ctx: _cast(ctx, ctx.dtype_of(ctx.attribute("to")))
RULES["CastLike"] = lambda ctx: _cast(
    ctx, FLOAT if isinstance(ctx.value(1), Weight) else ctx[1].type.dtype
)

_REDUCTIONS: dict[str, Callable[..., Vertex]] = {
    "ReduceSum": ops.sum,
    "ReduceMean": ops.mean,
    "ReduceMax": ops.max,
    "ReduceMin": ops.min,
    "ReduceProd": ops.prod,
    "ReduceLogSumExp": ops.logsumexp,
    "ReduceL2": lambda x, *rest: ops.norm(x, None, *rest),
    "ReduceL1": lambda x, *rest: ops.sum(ops.abs(x), *rest),
    "ReduceSumSquare": lambda x, *rest: ops.sum(ops.square(x), *rest),
    "ReduceLogSum": lambda x, *rest: ops.log(ops.sum(x, *rest)),
}


@rule(*_REDUCTIONS)
def _reduce(ctx: Context) -> Vertex:
    x, keepdims = ctx[0], bool(ctx.attribute("keepdims"))
    axes = normalized_axes(ctx.listed("axes", 1) or [], len(x.shape))
    if not ctx.attribute("noop_with_empty_axes"):
        axes = axes or list(range(len(x.shape)))
    if ctx.op in ("ReduceMax", "ReduceMin") and is_float(x) and 0 in (x.shape[a] for a in axes):
        return ops.sum(x, axes, keepdims) + (-math.inf if ctx.op == "ReduceMax" else math.inf)
    y = _REDUCTIONS[ctx.op](x, axes, keepdims)
    return ops.cast(y, "int") if is_float(y) and not is_float(x) else y


@rule("ArgMax", "ArgMin")
def _argmax(ctx: Context) -> Vertex:
    x, keepdims = ctx[0], bool(ctx.attribute("keepdims"))
    axis, find = ctx.axis(len(x.shape)), OPS[ctx.op.lower()]
    if ctx.attribute("select_last_index"):
        return ops.subtract(x.shape[axis] - 1, find(ops.flip(x, axis), axis, keepdims))
    return find(x, axis, keepdims)


@rule("CumSum", "CumProd")
def _cumulative(ctx: Context) -> Vertex:
    x, is_reversed = ctx[0], ctx.attribute("reverse")
    (axis,) = normalized_axes(exactly(1, ctx.sizes(1), "its axis"), len(x.shape))
    x = ops.flip(x, axis) if is_reversed else x
    if ctx.attribute("exclusive"):
        widths = [(1, -1) if each == axis else (0, 0) for each in range(len(x.shape))]
        x = padded(x, widths, constant_values=int(ctx.op == "CumProd"))
    y = OPS[ctx.op.lower()](x, axis)
    return ops.flip(y, axis) if is_reversed else y


@rule("LpNormalization")
def _lp_normalization(ctx: Context) -> Vertex:
    x = ctx[0]
    length = ops.norm(x, ctx.choice("p", 2, 1), ctx.axis(len(x.shape)), True)
    return x / ops.where(ops.equal(length, 0), 1.0, length)
