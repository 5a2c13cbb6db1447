"""Elementwise ops, casts and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphad.graph.scopes import as_vertex
from graphad.graph.vertex import OPS, Vertex
from graphad.onnx.reading import patterns
from graphad.onnx.reading.shapes import padded
from graphad.onnx.reading.use import RULES, Use, counted, exactly, rule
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
def _plain(use: Use) -> Vertex:
    y = OPS[_PLAIN[use.op]](*broadcastable(use.all()))
    if use.op in ("Relu", "Erf") and not is_float(use[0]):
        return ops.cast(y, "int")
    return patterns.as_layer(y)


@rule("Sum", "Mean", "Max", "Min")
def _variadic(use: Use) -> Vertex:
    combine = {"Max": ops.maximum, "Min": ops.minimum}.get(use.op, ops.add)
    whole = as_vertex(functools.reduce(combine, broadcastable(use.all())))
    return whole / len(use.inputs) if use.op == "Mean" else whole


def _truncated(a: Any, b: Any) -> Vertex:
    return ops.sign(a) * ops.sign(b) * (ops.abs(a) // ops.abs(b))


@rule("Div")
def _div(use: Use) -> Vertex:
    a, b = broadcastable(use.all())
    return ops.divide(a, b) if is_float(use[0]) else _truncated(a, b)


@rule("Mod")
def _mod(use: Use) -> Vertex:
    a, b = broadcastable(use.all())
    if not use.attribute("fmod"):
        return ops.remainder(a, b)
    rest = ops.remainder(ops.abs(a), ops.abs(b))
    return ops.where(ops.less(a, 0), -rest, rest)


@rule("Pow")
def _pow(use: Use) -> Vertex:
    a, b = broadcastable(use.all())
    if is_float(use[0]) or (type(b) is int and b >= 0):
        return ops.power(a, b)
    return ops.cast(ops.power(ops.cast(a, "float64"), b), "int")


@rule("IsInf")
def _is_inf(use: Use) -> Vertex:
    x = use[0]
    low, high = bool(use.attribute("detect_negative")), bool(use.attribute("detect_positive"))
    return ops.isinf(x) if low and high else ops.isinf(x) & ops.where(x < 0, low, high)


@rule("Clip")
def _clip(use: Use) -> Vertex:
    return ops.clip(use[0], use.operand(1), use.operand(2))


@rule("PRelu")
def _prelu(use: Use) -> Vertex:
    x, slope = broadcastable(use.all())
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
def _activation(use: Use) -> Vertex:
    function, attributes = ACTIVATIONS[use.op]
    return function(use[0], *map(use.attribute, attributes))


@rule("Gelu")
def _gelu(use: Use) -> Vertex:
    return ops.gelu(use[0], {"tanh": "tanh"}.get(use.choice("approximate", "none", "tanh")))


@rule("Softmax", "LogSoftmax", "Hardmax")
def _softmax(use: Use) -> Vertex:
    x = use[0]
    axis = use.axis(len(x.shape))
    axes = [axis] if use.version >= 13 else list(range(axis, len(x.shape)))  # once it flattened
    if use.op != "Hardmax":
        function = ops.softmax if use.op == "Softmax" else ops.log_softmax
        return function(x, axes if axes[1:] else axis - len(x.shape))
    rows = ops.reshape(x, [*x.shape[:axis], -1]) if axes[1:] else x
    hot = ops.one_hot(ops.argmax(rows, axis), rows.shape[axis])
    return ops.reshape(ops.moveaxis(hot, -1, axis), x.shape)


def _cast(use: Use, kind: str) -> Value:
    value, dtype = use.value(0), use.scope.reader.dtype
    kind = "float" if kind == dtype else kind
    own = "float" if isinstance(value, Weight) else use[0].type.dtype.name
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        own = ""  # a literal has the precision of its own array
    return value if own == kind else ops.cast(use.operand(0), "int" if kind == "int64" else kind)


RULES["Cast"] = lambda use: _cast(use, use.dtype_of(use.attribute("to")))
RULES["CastLike"] = lambda use: _cast(
    use, "float" if isinstance(use.value(1), Weight) else use[1].type.dtype.name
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
def _reduce(use: Use) -> Vertex:
    x, keepdims = use[0], bool(use.attribute("keepdims"))
    axes = counted(use.listed("axes", 1) or [], len(x.shape))
    if not use.attribute("noop_with_empty_axes"):
        axes = axes or list(range(len(x.shape)))
    if use.op in ("ReduceMax", "ReduceMin") and is_float(x) and 0 in (x.shape[a] for a in axes):
        return ops.sum(x, axes, keepdims) + (-math.inf if use.op == "ReduceMax" else math.inf)
    y = _REDUCTIONS[use.op](x, axes, keepdims)
    return ops.cast(y, "int") if is_float(y) and not is_float(x) else y


@rule("ArgMax", "ArgMin")
def _argmax(use: Use) -> Vertex:
    x, keepdims = use[0], bool(use.attribute("keepdims"))
    axis, find = use.axis(len(x.shape)), OPS[use.op.lower()]
    if use.attribute("select_last_index"):
        return ops.subtract(x.shape[axis] - 1, find(ops.flip(x, axis), axis, keepdims))
    return find(x, axis, keepdims)


@rule("CumSum", "CumProd")
def _cumulative(use: Use) -> Vertex:
    x, is_reversed = use[0], use.attribute("reverse")
    (axis,) = counted(exactly(1, use.sizes(1), "its axis"), len(x.shape))
    x = ops.flip(x, axis) if is_reversed else x
    if use.attribute("exclusive"):
        widths = [(1, -1) if each == axis else (0, 0) for each in range(len(x.shape))]
        x = padded(x, widths, constant_values=int(use.op == "CumProd"))
    y = OPS[use.op.lower()](x, axis)
    return ops.flip(y, axis) if is_reversed else y


@rule("LpNormalization")
def _lp_normalization(use: Use) -> Vertex:
    x = use[0]
    length = ops.norm(x, use.choice("p", 2, 1), use.axis(len(x.shape)), True)
    return x / ops.where(ops.equal(length, 0), 1.0, length)
