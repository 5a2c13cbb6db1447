"""Activations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from graphad.graph.op import elementwise, op
from graphad.ir.leaves import as_node
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.marks import custom_jvp
from graphad.ir.primitives.reductions import restore, total
from graphad.ir.primitives.special import normal_cdf, normal_density
from graphad.ops.arithmetic import clip, unary
from graphad.ops.checks import sorted_axes
from graphad.ops.reductions import log_mass, normalized_exp, relative, shifted

unary("relu", p.relu, "`maximum(x, 0)`, with slope 0 at 0.")
unary("sigmoid", p.sigmoid, "`1 / (1 + exp(-x))`, without overflow.")
unary("softplus", p.softplus, "`log(1 + exp(x))`, without overflow.")


@elementwise
def leaky_relu(x: Node, negative_slope: float = 0.01) -> Node:
    """`x` above 0, and `negative_slope * x` elsewhere."""
    return p.where(x > 0, x, x * float(negative_slope))


@elementwise
def elu(x: Node, alpha: float = 1.0) -> Node:
    """`x` above 0, and `alpha * (exp(x) - 1)` elsewhere."""
    positive = x > 0
    return p.where(positive, x, alpha * p.expm1(p.where(positive, 0, x)))


@elementwise
def selu(x: Node) -> Node:
    """The self-normalising `elu` of Klambauer and others (2017)."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def _times_slope(_: Node, x: Node, slope: Node, t: Node, _slope: Node) -> Node:
    return t * slope


@elementwise
def gelu(x: Node, approximate: Literal["none", "tanh"] | None = None) -> Node:
    """`x` times the normal distribution function of `x`; exact unless `approximate=tanh`."""
    if approximate == "tanh":
        z = clip(x, as_node(-30), as_node(30))  # it is flat by then, and the cube stays finite
        return x * p.sigmoid(math.sqrt(8 / math.pi) * (z + 0.044715 * p.power(z, 3)))
    share = normal_cdf(x := p.as_float(x))
    # Made here, the slope is the one array that is kept for the reverse pass, in place of three.
    slope = p.multiply_add(x, normal_density(x), share)
    return custom_jvp(x * share, x, slope, rule=_times_slope, is_shortcut=True)


@elementwise
def silu(x: Node) -> Node:
    """`x * sigmoid(x)`."""
    return x * p.sigmoid(x)


@elementwise
def mish(x: Node) -> Node:
    """`x * tanh(softplus(x))`."""
    return x * p.tanh(p.softplus(x))


@elementwise
def softsign(x: Node) -> Node:
    """`x / (1 + abs(x))`."""

    def tangent(_: Node, x: Node, t: Node) -> Node:  # the rule for a quotient would cancel
        return t * p.square(1 / (1 + p.absolute(x)))

    x = p.as_float(x)
    return custom_jvp(x / (1 + p.absolute(x)), x, rule=tangent)


@elementwise
def relu6(x: Node) -> Node:
    """`clip(x, 0, 6)`."""
    return clip(p.as_float(x), as_node(0), as_node(6))


@elementwise
def hardsigmoid(x: Node) -> Node:
    """`relu6(x + 3) / 6`."""
    return relu6(x + 3) / 6


@elementwise
def hardswish(x: Node) -> Node:
    """`x * hardsigmoid(x)`."""
    return x * hardsigmoid(x)


@elementwise
def log_sigmoid(x: Node) -> Node:
    """`log(sigmoid(x))`, without overflow."""
    return -p.softplus(-x)


@op
def softmax(x: Node, axis: int | Sequence[int] = -1) -> Node:
    """`exp(x) / sum(exp(x))` along an axis, without overflow. A row of all -inf gives zeros."""
    return normalized_exp(p.as_float(x), sorted_axes(axis, x.shape))


@op
def log_softmax(x: Node, axis: int | Sequence[int] = -1) -> Node:
    """`log(softmax(x))`, without overflow."""
    x, axes = p.as_float(x), sorted_axes(axis, x.shape)

    def tangent(y: Node, _: Node, t: Node) -> Node:
        t = relative(t, p.exp(y), axes)
        return t - restore(total(t * p.exp(y), axes), y.shape, axes)

    small, _ = shifted(x, axes)
    drop = log_mass(small, axes)
    value = small - restore(p.where(p.equal(drop, -math.inf), 0, drop), x.shape, axes)
    return custom_jvp(value, x, rule=tangent)
