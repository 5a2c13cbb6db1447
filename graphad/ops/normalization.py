"""Normalisation layers."""

from __future__ import annotations

import math
from typing import NamedTuple

from graphad.errors import OpError
from graphad.graph.channels import Axis, Use, channels
from graphad.graph.op import op, op_with
from graphad.graph.site import parameter, site
from graphad.ir.dtypes import FLOAT64
from graphad.ir.leaves import full_like, zeros_like
from graphad.ir.node import Node, current
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.composite import Composite
from graphad.ir.primitives.marks import custom_jvp, stop_gradient
from graphad.ir.primitives.pointwise import absolute, as_float, maximum, sqrt, square, where
from graphad.ir.primitives.reductions import average, restore
from graphad.ir.primitives.views import reshape, spread
from graphad.ir.sizes import is_below, product
from graphad.ops.checks import at_least, laid_out
from graphad.ops.reductions import magnitude


class _Moments(NamedTuple):
    centred: Node
    mean: Node
    variance: Node
    slip: Node | float = 0.0  # of the first mean, by rounding: it may be all of the spread


def _moments(x: Node, axes: tuple[int, ...]) -> _Moments:
    rough = average(x, axes)
    near = x - restore(rough, x.shape, axes)
    slip = stop_gradient(average(near, axes))
    centred = near - restore(slip, x.shape, axes)
    if _is_plain():  # which saves a pass, and is right while the slip is small
        return _Moments(centred, rough + slip, average(square(near), axes) - square(slip), slip)
    return _Moments(centred, rough + slip, average(square(centred), axes))


def _is_plain() -> bool:
    """Whether a masked program can take over."""
    return site().checks_values and not current().masking


def _inverse_root(variance: Node, eps: float) -> Node:
    if not eps >= 0:
        raise OpError(f"has eps={eps}, which must be at least 0")
    return 1 / sqrt(variance + eps)


def _scale(moments: _Moments, axes: tuple[int, ...], eps: float) -> Node:
    """A plain program only tests that the squares are in range. A masked one scales them."""
    x, scale = moments.centred, _inverse_root(moments.variance, eps)
    if _is_plain() and 0 not in x.shape:
        is_safe = (scale > 0) & (scale < x.dtype.tiny**-0.4)
        is_safe = is_safe & (absolute(scale * moments.slip) < 1)
        scale = tested(scale * where(is_safe, full_like(scale, 1), math.nan))
    elif site().checks_values and 0 not in x.shape:
        unit = maximum(magnitude(x, "max", axes), math.sqrt(eps))
        variance = average(square(x / restore(unit, x.shape, axes)), axes)
        scale = 1 / sqrt(variance + square(math.sqrt(eps) / unit)) / unit
    return scale


@Composite
def standardize(x: Node, *, axes: tuple[int, ...], eps: float) -> list[Node]:
    """`x` less its mean and over its deviation, and the inverse of that deviation."""
    moments = _moments(x, axes)
    scale = _scale(moments, axes, eps)
    return [moments.centred * restore(scale, x.shape, axes), scale]


def _standardized(x: Node, axes: tuple[int, ...], eps: float) -> Node:
    # Both means come from the same tangent, so the reverse pass finds them in one loop nest.
    def tangent(y: Node, x: Node, scale: Node, t: Node, _: Node | None) -> Node:
        t = t * scale
        drift, stretch = (restore(average(each, axes), x.shape, axes) for each in (t, t * y))
        return t - drift - stretch * y

    y, scale = standardize.apply(x, axes=axes, eps=eps)
    return custom_jvp(y, x, restore(scale, x.shape, axes), rule=tangent)


def _affine(y: Node, axis: int, weight: Node | None, bias: bool | Node) -> Node:
    size = (y.shape[axis],)
    y = y * spread(parameter("weight", weight, size, 1.0), y.shape, [axis])
    return y if bias is False else y + spread(parameter("bias", bias, size, 0.0), y.shape, [axis])


@op_with(has_modes=True)
def batchnorm(
    x: Node,
    momentum: float = 0.1,
    eps: float = 1e-5,
    weight: Node | None = None,
    bias: bool | Node = True,
    running_mean: Node | None = None,
    running_var: Node | None = None,
) -> Node:
    """Normalises each channel on axis 1: by the batch in training, else by running statistics."""
    laid_out(x, "batch, channels, ...", "batchnorm")
    if not 0 <= momentum <= 1:
        raise OpError(f"has momentum={momentum}, which must be from 0 to 1")
    x, channels, axes = as_float(x), x.shape[1:2], (0, *range(2, x.ndim))
    scale, shift = parameter("weight", weight, channels, 1.0), bias
    if bias is not False:
        shift = parameter("bias", bias, channels, 0.0)
    old_mean = parameter("running_mean", running_mean, channels, 0.0, trainable=False)
    old_var = parameter("running_var", running_var, channels, 1.0, trainable=False)
    # Later layers must learn from the features that inference will give them.
    if not site().training or site().is_frozen(old_mean):
        centred = x - restore(old_mean, x.shape, axes)
        y = centred * restore(_inverse_root(old_var, eps), x.shape, axes)
        return _affine(y, 1, scale, shift)
    count = product(x.shape[axis] for axis in axes)
    if is_below(count, 2):
        raise OpError(
            f"normalises a batch of shape {x.shape}, with a single value for each channel",
            "Batch normalisation in training needs at least two. Use a larger batch, or layernorm.",
        )
    _, mean, variance, _ = _moments(x, axes)
    site().blend(old_mean, stop_gradient(mean), momentum)
    site().blend(old_var, stop_gradient(variance) * count / (count - 1), momentum)
    return _affine(_standardized(x, axes, eps), 1, scale, shift)


@op
def layernorm(
    x: Node, eps: float = 1e-5, weight: Node | None = None, bias: bool | Node = True
) -> Node:
    """Normalises over the last axis, with `weight` and `bias`."""
    laid_out(x, "..., features", "layernorm")
    return _affine(_standardized(as_float(x), (x.ndim - 1,), eps), x.ndim - 1, weight, bias)


@op
def groupnorm(
    x: Node, groups: int, eps: float = 1e-5, weight: Node | None = None, bias: bool | Node = True
) -> Node:
    """Normalises each group of the channels on axis 1, with `weight` and `bias` by channel."""
    laid_out(x, "batch, channels, ...", "groupnorm")
    at_least(1, groups=groups)
    if isinstance(x.shape[1], int) and x.shape[1] % groups:
        raise OpError(f"cannot share {x.shape[1]} channels among {groups} groups")
    grouped = reshape(as_float(x), shape=(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = _standardized(grouped, tuple(range(2, grouped.ndim)), eps)
    return _affine(reshape(y, shape=x.shape), 1, weight, bias)


@op
def rmsnorm(x: Node, eps: float | None = None, weight: Node | None = None) -> Node:
    """Divides by the root mean square of the last axis. `eps` is the dtype's precision if unset."""
    laid_out(x, "..., features", "rmsnorm")
    x, last = as_float(x), (x.ndim - 1,)
    if eps is None:
        eps = 2.0 ** (-52 if x.dtype is FLOAT64 else -23)
    about_zero = _Moments(x, zeros_like(x), average(square(x), last))
    scale = restore(_scale(about_zero, last, eps), x.shape, last)
    return _affine(x * scale, x.ndim - 1, weight, bias=False)


@channels(batchnorm)
def _batchnorm_channels(use: Use) -> list[Axis]:
    """Tracing sees evaluation, but training also sums along every axis but the channels."""
    axes: list[Axis] = use.traced()
    for axis in (axes[0], *axes[2:]):
        use.sums(axis)
    return axes


@channels(groupnorm)
def _groupnorm_channels(use: Use) -> list[Axis]:
    """Several groups come and go whole, which leaves the statistics of the others alone."""
    batch, width, *space = use.axes("x")
    use.pin(*space)
    if use["groups"] == 1:
        use.sums(width)
    elif len(width):
        groups = use.free(use["groups"])
        use.join(width, groups.repeated(len(width) // len(groups)))
        use.follows("groups", groups)
    use.lay("weight", width)
    use.lay("bias", width)
    return [use.join(axis) for axis in (batch, width, *space)]
