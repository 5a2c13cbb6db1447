"""Convolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from graphad.errors import GraphadError
from graphad.graph.vertex import OPS, Vertex
from graphad.ir.sizes import Dim, Size, product
from graphad.onnx.bounds import is_at_least
from graphad.onnx.reading.context import Context, exactly, fixed, rule
from graphad.onnx.reading.limits import check_shape
from graphad.onnx.reading.shapes import padded
from graphad.onnx.reading.values import along, conformed, ops

_WIDEST = 1000  # of a window that no layer covers, which takes a vertex for each place
Pairs = list[tuple[Any, Any]]


class _Window:
    def __init__(self, ctx: Context, kernel: Sequence[int]) -> None:
        self.space: tuple[Dim, ...] = ctx[0].shape[2:]
        count = len(self.space)
        self.kernel = list(kernel)
        self.strides = ctx.attribute("strides") or [1] * count
        self.dilations = ctx.attribute("dilations") or [1] * count
        self.mode = ctx.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
        pads = ctx.attribute("pads") or [0] * (2 * count)
        steps = [self.kernel, self.strides, self.dilations]
        is_whole = {*map(len, steps), len(pads) / 2} == {count}
        if not is_whole or min(map(min, steps)) < 1 or min(pads) < 0:
            raise GraphadError(f"has a window that does not fit an array of shape {ctx[0].shape}")
        self.pads: Pairs = list(zip(pads[:count], pads[count:], strict=True))
        check_shape(tuple(self.kernel))
        self.spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilations, strict=True)]

    def halves(self, total: Dim) -> tuple[Dim, Dim]:
        half = total // 2
        return (half, total - half) if self.mode == "SAME_UPPER" else (total - half, half)

    def padding(self) -> Pairs:
        if not self.mode.startswith("SAME"):
            return [(0, 0)] * len(self.space) if self.mode == "VALID" else self.pads
        return [self.halves(_not_below_zero(total)) for total in self._totals()]

    def _totals(self) -> list[Dim]:
        """The padding of each axis under `SAME`."""
        axes = zip(self.space, self.strides, self.spans, strict=True)
        return [((n + s - 1) // s - 1) * s + span - n for n, s, span in axes]

    def may_leave_out(self, count: int) -> bool:
        """Whether so many elements may follow the last window under `SAME`."""
        return not all(is_at_least(total, 1 - count) for total in self._totals())

    def overhangs(self, padding: Pairs) -> list[Dim]:
        """What `ceil_mode` adds at the ends. No window starts in the padding there."""
        extras: list[Dim] = []
        for n, s, span, (a, b) in zip(self.space, self.strides, self.spans, padding, strict=True):
            if isinstance(n, Size) and b < span < s + b:
                extras.append(span - 1 - b)  # for every window that starts before the padding
                continue
            last = (n + a + b - span + s - 1) // s * s
            if not is_at_least(n + a - 1, last):
                last -= s * (fixed(last, "ceil_mode") >= n + a)
            extras.append(_not_below_zero(last + span - n - a - b))
        return extras


def _not_below_zero(size: Dim) -> Dim:
    if is_at_least(0, size):
        return 0
    return size if is_at_least(size, 0) else fixed(size, "its padding")


def _brief(values: Sequence[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else values


def _is_even(padding: Pairs) -> bool:
    return all(isinstance(a, int) and a == b and a >= 0 for a, b in padding)


def _padded(x: Vertex, padding: Pairs, fill: float = 0) -> Vertex:
    return padded(x, [(0, 0), (0, 0), *padding], constant_values=fill)


def _convolution(ctx: Context) -> _Window:
    kernel = [fixed(size, "its kernel") for size in ctx[1].shape[2:]]
    if len(kernel) not in (1, 2):
        raise GraphadError(f"slides over {len(kernel)} axes", "graphad convolves over one or two.")
    ctx.choice("kernel_shape", kernel, [])
    return _Window(ctx, kernel)


@rule("Conv")
def _conv(ctx: Context) -> Vertex:
    window, weight, groups = _convolution(ctx), ctx[1], ctx.attribute("group")
    x, padding = conformed(ctx[0], 1, weight.shape[1] * groups), window.padding()
    if not _is_even(padding):
        x, padding = _padded(x, padding), [(0, 0)]
    options = window.kernel, window.strides, [a for a, _ in padding], window.dilations
    layer = OPS[f"conv{len(window.kernel)}d"]
    return layer(x, weight.shape[0], *map(_brief, options), groups, ctx.operand(2, False), weight)


@rule("ConvTranspose")
def _conv_transpose(ctx: Context) -> Vertex:
    window, weight, groups = _convolution(ctx), ctx[1], ctx.attribute("group")
    x, count = conformed(ctx[0], 1, weight.shape[0]), len(window.kernel)
    extras = [*exactly(count, ctx.attribute("output_padding") or [0] * count, "output_padding")]
    axes = zip(window.space, window.strides, window.spans, extras, strict=True)
    whole = [(n - 1) * s + span + extra for n, s, span, extra in axes]
    wanted = (ctx.attribute("output_shape") or [])[-count:]
    if not wanted and window.mode.startswith("SAME"):
        wanted = [n * s for n, s in zip(window.space, window.strides, strict=True)]
    exactly(count, wanted or whole, "output_shape")
    check_shape(tuple(whole))
    totals = [fixed(a - b, "its output") for a, b in zip(whole, wanted, strict=False)]
    padding: Pairs = [window.halves(t) if t > 0 else (0, t) for t in totals] or window.padding()

    def layer(margins: list[int], extras: list[int], bias: Any) -> Vertex:
        options = [window.kernel, window.strides, margins, window.dilations, extras]
        image, taps = x, weight
        if count == 1:
            image, taps = x[..., None], weight[..., None]
            options = [[*each, n] for each, n in zip(options, (1, 1, 0, 1, 0), strict=True)]
        *sliding, ends = map(_brief, options)
        y = ops.conv_transpose2d(image, taps.shape[1] * groups, *sliding, groups, bias, ends, taps)
        return y[..., 0] if count == 1 else y

    if _is_even(padding) and all(e < s for e, s in zip(extras, window.strides, strict=True)):
        return layer([a for a, _ in padding], extras, ctx.operand(2, False))
    crops = [(-a, extra - b) for (a, b), extra in zip(padding, extras, strict=True)]
    y = _padded(layer([0] * count, [0] * count, False), crops)
    return y + ctx[2][(slice(None), *[None] * count)] if ctx.has(2) else y


def _pooled(x: Vertex, window: _Window, padding: Pairs, kind: str) -> Vertex:
    """The largest or the mean of each window, in which padding counts."""
    count, fill = len(window.kernel), -math.inf if kind == "max" else 0
    if count <= 2 and set(window.dilations) == {1}:
        is_narrow = (a <= k // 2 for (a, _), k in zip(padding, window.kernel, strict=True))
        if not (_is_even(padding) and all(is_narrow)):
            x, padding = _padded(x, padding, fill), [(0, 0)]
        options = window.kernel, window.strides, [a for a, _ in padding]
        return OPS[f"{kind}_pool{count}d"](x, *map(_brief, options))
    if max(window.kernel) > _WIDEST:
        raise GraphadError(f"has a window wider than {_WIDEST:,}")
    x = _padded(x, padding, fill)
    combine: Callable[..., Vertex] = ops.max if kind == "max" else ops.mean
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True), 2):
        starts = range(0, span, window.dilations[axis - 2])
        reach = (x.shape[axis] - span) // stride * stride + 1
        x = combine(ops.stack([x[along(axis, slice(i, i + reach, stride))] for i in starts]), 0)
    return x


def _order(ctx: Context) -> int:
    p: int = ctx.attribute("p")
    if p < 1:
        raise GraphadError(f"has p={p}")
    return p


@rule("MaxPool", "AveragePool", "LpPool")
def _pool(ctx: Context) -> Vertex:
    x, window = ctx[0], _Window(ctx, ctx.attribute("kernel_shape"))
    if len(window.kernel) > 2 or max(window.dilations) > 1:
        ctx.reader.budget.spend(min(sum(window.kernel), _WIDEST * len(window.kernel)))
    if window.mode.startswith("SAME") and window.may_leave_out(2):
        # ONNX's formula then gives a negative padding, which its runtimes share out differently.
        hint = "Give its pads as numbers."
        raise GraphadError("has auto_pad, with a stride that may leave the last elements out", hint)
    padding = window.padding()
    is_ceiled = ctx.attribute("ceil_mode") and window.mode in ("NOTSET", "")
    extras = window.overhangs(padding) if is_ceiled else [0] * len(padding)
    wide = [(a, b + extra) for (a, b), extra in zip(padding, extras, strict=True)]
    if ctx.op == "MaxPool":
        ctx.attribute("storage_order")  # of the indices, which are refused
        return _pooled(x, window, wide, "max")
    if ctx.op == "LpPool":
        p = _order(ctx)
        mean = _pooled(abs(x) ** p, window, wide, "avg")
        return ops.power(mean * math.prod(window.kernel), 1 / p)
    mean, counted = _pooled(x, window, wide, "avg"), ops.ones([1, 1, *window.space])
    if ctx.attribute("count_include_pad"):
        if any(extras) and max(window.dilations) > 1:  # ONNX's own test and onnxruntime disagree
            raise GraphadError("has ceil_mode, count_include_pad and dilations together")
        counted, wide = _padded(counted, padding, 1), [(0, extra) for extra in extras]
    if not any(a or b for a, b in wide):
        return mean
    return mean / _pooled(counted, window, wide, "avg")


@rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(ctx: Context) -> Vertex:
    x = ctx[0]
    axes = list(range(2, len(x.shape)))
    if ctx.op == "GlobalLpPool":
        p = _order(ctx)
        return functools.reduce(lambda y, axis: ops.norm(y, p, axis, True), axes, x)
    return (ops.max if ctx.op == "GlobalMaxPool" else ops.mean)(x, axes, True)


@rule("LRN")
def _local_response(ctx: Context) -> Vertex:
    x, size = ctx[0], ctx.attribute("size")
    rows = ops.reshape(ops.square(x), [x.shape[0], 1, x.shape[1], product(x.shape[2:])])
    mean = ops.avg_pool2d(_padded(rows, [((size - 1) // 2, size // 2), (0, 0)]), [size, 1], 1)
    scale = ctx.attribute("bias") + ctx.attribute("alpha") * ops.reshape(mean, x.shape)
    return x / ops.power(scale, ctx.attribute("beta"))
