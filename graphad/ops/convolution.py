"""Convolution and pooling, channels first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from graphad.errors import OpError
from graphad.graph.channels import Axis, Use, channels
from graphad.graph.initial import fan_in_uniform
from graphad.graph.op import op
from graphad.graph.site import parameter
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import full, iota
from graphad.ir.node import Node
from graphad.ir.primitives import views
from graphad.ir.primitives.marks import custom_jvp, stop_gradient
from graphad.ir.primitives.pointwise import as_float, cast, equal, is_nan, promote, where
from graphad.ir.primitives.products import Convolution, Sliding, convolve
from graphad.ir.primitives.reductions import average, reduce, restore, total
from graphad.ir.sizes import Dim, Shape, is_below
from graphad.ops.checks import at_least, laid_out

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int] | Literal["same", "valid"]
_LAYOUTS = {1: "batch, channels, length", 2: "batch, channels, height, width"}
_LAYOUTS[3] = "batch, channels, depth, height, width"


def per_axis(count: int, least: int, **option: PerAxis) -> tuple[int, ...]:
    ((name, value),) = option.items()
    values = (value,) * count if isinstance(value, int) else tuple(value)
    if len(values) != count:
        raise OpError(f"has {name}={list(values)}", f"Give one number, or a list of {count}.")
    at_least(least, **{name: min(values)})
    return values


def _sliding(
    count: int, kernel: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis = 1
) -> Sliding:
    sliding = Sliding(
        per_axis(count, 1, kernel=kernel),
        per_axis(count, 1, stride=stride),
        ((0, 0),) * count,
        per_axis(count, 1, dilation=dilation),
    )
    if not isinstance(padding, str):
        return sliding._replace(padding=tuple((p, p) for p in per_axis(count, 0, padding=padding)))
    if padding == "valid":
        return sliding
    # With a stride, this gives ceil(size / stride) positions.
    return sliding._replace(padding=tuple(((span - 1) // 2, span // 2) for span in sliding.spans))


def _require_room(x: Node, sliding: Sliding) -> None:
    if any(is_below(size, 1) for size in sliding.positions(x.shape[2:])):
        raise OpError(
            f"slides a window of {sliding.spans} over {x.shape}, which is too small for it",
            "Use a smaller kernel, more padding or less pooling before it.",
        )


def _share(count: Dim, groups: int, what: str) -> Dim:
    if isinstance(count, int) and count % groups:
        raise OpError(f"cannot share {count} {what} among {groups} groups")
    return count // groups


def _grouped(x: Node, groups: int) -> Node:
    """`[batch, channels, *space] -> [batch, *space, groups, channels / groups]`"""
    last = views.move_axis(x, 1, -1)
    return views.reshape(last, shape=(*last.shape[:-1], groups, x.shape[1] // groups))


def _biased(y: Node, bias: bool | Node, fan_in: Dim) -> Node:
    """Undoes `_grouped`, and adds the bias."""
    y = views.reshape(y, shape=(*y.shape[:-2], y.shape[-2] * y.shape[-1]))
    if bias is not False:
        y = y + parameter("bias", bias, y.shape[-1:], fan_in_uniform(fan_in))
    return views.move_axis(y, -1, 1)


def _conv(
    x: Node, filters: int, sliding: Sliding, groups: int, bias: bool | Node, weight: Node | None
) -> Node:
    laid_out(x, _LAYOUTS[len(sliding.kernel)], f"conv{len(sliding.kernel)}d")
    at_least(1, filters=filters, groups=groups)
    _require_room(x, sliding)
    taps = (_share(x.shape[1], groups, "channels"), *sliding.kernel)
    fan_in = taps[0] * math.prod(sliding.kernel)
    kernels = parameter("weight", weight, (filters, *taps), fan_in_uniform(fan_in))
    kernels = views.reshape(kernels, shape=(groups, _share(filters, groups, "filters"), *taps))
    image, kernels = promote([_grouped(x, groups), kernels], FLOAT)
    form = Convolution(image.shape, kernels.shape, sliding)
    return _biased(convolve(image, kernels, form=form, gives="output"), bias, fan_in)


@op
def conv1d(
    x: Node,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Node = True,
    weight: Node | None = None,
) -> Node:
    """Convolves `[batch, in, length]`, with `weight [filters, in / groups, k]` and `bias`."""
    return _conv(x, filters, _sliding(1, kernel, stride, padding, dilation), groups, bias, weight)


@op
def conv2d(
    x: Node,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Node = True,
    weight: Node | None = None,
) -> Node:
    """Convolves `[batch, in, h, w]`, with `weight [filters, in / groups, kh, kw]` and `bias`."""
    return _conv(x, filters, _sliding(2, kernel, stride, padding, dilation), groups, bias, weight)


@op
def conv3d(
    x: Node,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Node = True,
    weight: Node | None = None,
) -> Node:
    """Convolves `[batch, in, d, h, w]`, with `weight [filters, in / groups, kd, kh, kw]`."""
    return _conv(x, filters, _sliding(3, kernel, stride, padding, dilation), groups, bias, weight)


@op
def conv_transpose1d(
    x: Node,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Node = True,
    output_padding: PerAxis = 0,
    weight: Node | None = None,
) -> Node:
    """The transpose of `conv1d`, with `weight [in, filters / groups, k]` and `bias`."""
    sliding = _sliding(1, kernel, stride, padding, dilation)
    return _conv_transpose(x, filters, sliding, groups, bias, output_padding, weight)


@op
def conv_transpose2d(
    x: Node,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Node = True,
    output_padding: PerAxis = 0,
    weight: Node | None = None,
) -> Node:
    """The transpose of `conv2d`, with `weight [in, filters / groups, kh, kw]` and `bias`."""
    sliding = _sliding(2, kernel, stride, padding, dilation)
    return _conv_transpose(x, filters, sliding, groups, bias, output_padding, weight)


def _conv_transpose(
    x: Node,
    filters: int,
    sliding: Sliding,
    groups: int,
    bias: bool | Node,
    output_padding: PerAxis,
    weight: Node | None,
) -> Node:
    count = len(sliding.kernel)
    laid_out(x, _LAYOUTS[count], f"conv_transpose{count}d")
    at_least(1, filters=filters, groups=groups)
    extras = per_axis(count, 0, output_padding=output_padding)
    if any(
        e >= max(s, d) for e, s, d in zip(extras, sliding.stride, sliding.dilation, strict=True)
    ):
        raise OpError(
            f"has output_padding={list(extras)}, which must be less than the stride or the dilation"
        )
    axes = zip(x.shape[2:], sliding.stride, sliding.spans, sliding.padding, extras, strict=True)
    space: Shape = tuple((n - 1) * s + span - a - b + extra for n, s, span, (a, b), extra in axes)
    if any(is_below(size, 1) for size in space):
        raise OpError(f"has so much padding that nothing is left of {x.shape}")
    taps = (_share(filters, groups, "filters"), *sliding.kernel)
    fan_in = taps[0] * math.prod(sliding.kernel)
    kernels = parameter("weight", weight, (x.shape[1], *taps), fan_in_uniform(fan_in))
    kernels = views.reshape(kernels, shape=(groups, _share(x.shape[1], groups, "channels"), *taps))
    kernels, output = promote([kernels, _grouped(x, groups)], FLOAT)
    form = Convolution((x.shape[0], *space, groups, taps[0]), kernels.shape, sliding)
    # Beyond a stride, the extra rows are those of more positions, at which the input is zero.
    margins = [(0, extra // step) for extra, step in zip(extras, sliding.stride, strict=True)]
    output = views.pad(output, [(0, 0), *margins, (0, 0), (0, 0)])
    return _biased(convolve(kernels, output, form=form, gives="image"), bias, fan_in)


def _pooling(
    x: Node, name: str, kernel: PerAxis, stride: PerAxis | None, padding: Padding
) -> Sliding:
    count = int(name[-2])
    laid_out(x, _LAYOUTS[count], name)
    sliding = _sliding(count, kernel, kernel if stride is None else stride, padding)
    _require_room(x, sliding)
    if any(
        is_below(k // 2, pair[1]) for k, pair in zip(sliding.kernel, sliding.padding, strict=True)
    ):
        raise OpError(f"has padding={padding}, which is more than half of its kernel")
    return sliding


def _window_axes(sliding: Sliding) -> tuple[int, ...]:
    count = len(sliding.kernel)
    return tuple(range(1 + count, 1 + 2 * count))


def _max_pool(x: Node, sliding: Sliding) -> Node:
    axes = _window_axes(sliding)
    image = views.move_axis(as_float(x), 1, -1)

    def tangent(largest: Node, image: Node, t: Node) -> Node:
        windows, count = sliding.windows(stop_gradient(image), -math.inf), math.prod(sliding.kernel)
        places = views.reshape(cast(iota(length=count), dtype=t.dtype), shape=sliding.kernel)
        places = views.spread(places, windows.shape, axes)
        if any(any(pair) for pair in sliding.padding):  # which ties with a window of -inf
            inside = sliding.windows(full(value=1, shape=(1, *image.shape[1:-1], 1), dtype=t.dtype))
            places = where(inside > 0, places, count)
        wins = equal(windows, restore(largest, windows.shape, axes)) | is_nan(windows)
        first = reduce(where(wins, places, count), kind="min", axes=axes)
        chosen = equal(places, restore(first, windows.shape, axes))
        return total(where(chosen, sliding.windows(t), 0), axes)

    largest = reduce(sliding.windows(image, -math.inf), kind="max", axes=axes)
    return views.move_axis(custom_jvp(largest, image, rule=tangent), -1, 1)


def _avg_pool(x: Node, sliding: Sliding) -> Node:
    windows = sliding.windows(views.move_axis(x, 1, -1))
    return views.move_axis(average(windows, _window_axes(sliding)), -1, 1)


@op
def max_pool1d(
    x: Node, kernel: PerAxis, stride: PerAxis | None = None, padding: Padding = 0
) -> Node:
    """As `max_pool2d`, on `[batch, channels, length]`."""
    return _max_pool(x, _pooling(x, "max_pool1d", kernel, stride, padding))


@op
def max_pool2d(
    x: Node, kernel: PerAxis, stride: PerAxis | None = None, padding: Padding = 0
) -> Node:
    """The largest in each window. `stride` is `kernel` if unset.

    The first of equal elements gets the gradient.
    """
    return _max_pool(x, _pooling(x, "max_pool2d", kernel, stride, padding))


@op
def avg_pool1d(
    x: Node, kernel: PerAxis, stride: PerAxis | None = None, padding: Padding = 0
) -> Node:
    """As `avg_pool2d`, on `[batch, channels, length]`."""
    return _avg_pool(x, _pooling(x, "avg_pool1d", kernel, stride, padding))


@op
def avg_pool2d(
    x: Node, kernel: PerAxis, stride: PerAxis | None = None, padding: Padding = 0
) -> Node:
    """The mean of each window, in which padding counts as zeros. `stride` is `kernel` if unset."""
    return _avg_pool(x, _pooling(x, "avg_pool2d", kernel, stride, padding))


@channels(conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d)
def _convolution_channels(use: Use) -> list[Axis]:
    batch, given, *space = use.axes("x")
    groups, filters = use["groups"], use["filters"]
    use.pin(*space)
    is_depthwise = groups == len(given) > 1
    if is_depthwise:  # each channel takes its group with it
        made = use.join(given).repeated(filters // groups)
        read, share = use.fixed(1), use.fixed(filters // groups)
        use.follows("groups", given)
    else:  # every group gains and loses the same places
        read, share = use.free(len(given) // groups), use.free(filters // groups)
        made = share.tiled(groups)
        use.join(given, read.tiled(groups))
    if "transpose" in use.vertex.op:
        weights = use.lay("weight", given, share)[0]
    else:
        weights = use.lay("weight", made, read)[1]
    if not is_depthwise:
        use.sums(given, weights)
    use.lay("bias", made)
    use.follows("filters", made)
    return [use.join(batch), made, *map(use.fixed, use.vertex.type.shape[2:])]
