"""The vertices that ONNX has an op for, so that runtimes and graphad see them as layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from graphad.ir.dtypes import FLOAT32
from graphad.ir.node import Node
from graphad.onnx.metadata import CUT_NOTE
from graphad.onnx.writing.builder import Builder
from graphad.ops.checks import one_axis

# Given the op's arguments, in which each array is the name of a value, and its first array's node.
Spelling: TypeAlias = Callable[[Builder, Mapping[str, Any], Node], str]


def _given(a: Mapping[str, Any], *keys: str) -> list[str]:
    return [a[key] for key in keys if isinstance(a[key], str)]


def _per_axis(value: int | Sequence[int], x: Node) -> list[int]:
    return [value] * (x.ndim - 2) if isinstance(value, int) else list(value)


def _window(a: Mapping[str, Any], x: Node) -> dict[str, list[int]]:
    kernel, dilations = _per_axis(a["kernel"], x), _per_axis(a.get("dilation", 1), x)
    reaches = [(k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
    if a["padding"] == "same":
        pads = [n // 2 for n in reaches] + [(n + 1) // 2 for n in reaches]
    else:
        pads = 2 * _per_axis(0 if a["padding"] == "valid" else a["padding"], x)
    strides = _per_axis(a["stride"] or kernel, x)
    window = {"kernel_shape": kernel, "strides": strides, "pads": pads}
    return window | ({"dilations": dilations} if "dilation" in a else {})


def _dense(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    if x.ndim == 2:
        return b("Gemm", *_given(a, "x", "weight", "bias"), transB=1)
    y = b("MatMul", a["x"], b.transpose(a["weight"], [1, 0]))
    return b("Add", y, a["bias"]) if a["bias"] else y


def _conv(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    return b("Conv", *_given(a, "x", "weight", "bias"), group=a["groups"], **_window(a, x))


def _conv_transpose(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    options = {"group": a["groups"], "output_padding": _per_axis(a["output_padding"], x)}
    return b("ConvTranspose", *_given(a, "x", "weight", "bias"), **options, **_window(a, x))


def _shift(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    bias: str = a["bias"] or b("Expand", b.constant(0, x.dtype), b.sizes(x.shape[1:2]))
    return bias


def _batchnorm(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    inputs = a["x"], a["weight"], _shift(b, a, x), a["running_mean"], a["running_var"]
    return b("BatchNormalization", *inputs, epsilon=float(a["eps"]), momentum=1.0 - a["momentum"])


def _groupnorm(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    inputs = a["x"], a["weight"], _shift(b, a, x)
    return b("GroupNormalization", *inputs, epsilon=float(a["eps"]), num_groups=a["groups"])


def _layernorm(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    return b("LayerNormalization", *_given(a, "x", "weight", "bias"), epsilon=float(a["eps"]))


def _rmsnorm(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    b.opset = 23
    eps = 2.0**-23 if a["eps"] is None else float(a["eps"])
    return b("RMSNormalization", a["x"], a["weight"], epsilon=eps)


def _upsample(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    scales = b.constant([1, 1, *_per_axis(a["scale"], x)], FLOAT32)
    return b("Resize", a["x"], "", scales, mode="nearest" if a["mode"] == "nearest" else "linear")


def _softmax(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    """ONNX's gives NaN for a row that is all -inf."""
    axis = one_axis(a["axis"], x.shape)
    largest = b("ReduceMax", a["x"], b.constant([axis]))
    is_masked = b("Equal", largest, b.constant(float("-inf"), x.dtype))
    return b("Where", is_masked, b.constant(0, x.dtype), b("Softmax", a["x"], axis=axis))


def _max_pool(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    return b("MaxPool", a["x"], **_window(a, x))


def _avg_pool(b: Builder, a: Mapping[str, Any], x: Node) -> str:
    return b("AveragePool", a["x"], count_include_pad=1, **_window(a, x))


SPELLINGS: dict[str, Spelling] = {
    "dense": _dense,
    "conv1d": _conv,
    "conv2d": _conv,
    "conv_transpose1d": _conv_transpose,
    "conv_transpose2d": _conv_transpose,
    "max_pool1d": _max_pool,
    "max_pool2d": _max_pool,
    "avg_pool1d": _avg_pool,
    "avg_pool2d": _avg_pool,
    "upsample": _upsample,
    "batchnorm": _batchnorm,
    "groupnorm": _groupnorm,
    "layernorm": _layernorm,
    "rmsnorm": _rmsnorm,
    "softmax": _softmax,
    "gelu": lambda b, a, x: b("Gelu", a["x"], approximate=a["approximate"] or "none"),
    "leaky_relu": lambda b, a, x: b("LeakyRelu", a["x"], alpha=float(a["negative_slope"])),
    "elu": lambda b, a, x: b("Elu", a["x"], alpha=float(a["alpha"])),
    "stop_gradient": lambda b, a, x: b("Identity", a["x"], doc_string=CUT_NOTE),
    "det": lambda b, a, x: b("Det", a["a"]),
}
# ONNX has their settings, or their sums, in float32 whatever the dtype of the data.
_IN_FLOAT32 = {"layernorm", "groupnorm", "rmsnorm", "leaky_relu", "elu", "gelu"}


def has_spelling(op: str, arguments: Mapping[str, Any], result: Node) -> bool:
    if op not in SPELLINGS or not result.is_float:
        return False
    if op == "softmax":
        return isinstance(arguments["axis"], int)
    if op == "upsample":
        return result.ndim <= 5 and arguments["size"] is None and not arguments["align_corners"]
    if op == "groupnorm" and result.ndim < 3:
        return False
    return result.dtype is FLOAT32 or op not in _IN_FLOAT32
