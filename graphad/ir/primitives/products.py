"""The bilinear primitives: contraction, and convolution with its two transposes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphad.ir.dtypes import DType, dtype_of
from graphad.ir.function import Function
from graphad.ir.leaves import full, placeholder
from graphad.ir.node import EVALUATE, Node, primitive, tracing
from graphad.ir.primitives.views import Walks, flip, move_axis, pad, permute, scatter_view, view
from graphad.ir.rules import Family
from graphad.ir.sizes import Dim, Shape


@primitive(Family.PRODUCT)
def contract(a: Node, b: Node, *, batch: int, inner: int) -> Node:
    """A matrix product `[B, M, K] x [B, K, N] -> [B, M, N]` whose letters are groups of axes.

    `batch` and `inner` count the axes in B and K.
    """
    shape = a.shape[: a.ndim - inner] + b.shape[batch + inner :]
    if 0 in a.shape or 0 in b.shape:
        return full(value=0, shape=shape, dtype=a.dtype)
    return contract.node((a, b), shape, a.dtype, batch=batch, inner=inner)


@EVALUATE.register(contract)
def _(a: Any, b: Any, *, batch: int, inner: int) -> Any:
    count, depth = math.prod(a.shape[:batch]), math.prod(b.shape[batch : batch + inner])
    result = np.reshape(a, (count, -1, depth)) @ np.reshape(b, (count, depth, -1))
    return result.reshape(a.shape[: a.ndim - inner] + b.shape[batch + inner :])


@contract.bilinear
def _(node: Node, ct: Node, index: int) -> Node:
    (a, b), batch, inner = node.args, node.attrs["batch"], node.attrs["inner"]
    rows, columns = a.ndim - batch - inner, b.ndim - batch - inner
    if index == 0:
        return contract(ct, swap_groups(b, batch, inner), batch=batch, inner=columns)
    return contract(swap_groups(a, batch, rows), ct, batch=batch, inner=rows)


def swap_groups(x: Node, batch: int, first: int) -> Node:
    """`[B, X, Y] -> [B, Y, X]`, given the number of axes in B and in X."""
    split = batch + first
    return permute(x, [*range(batch), *range(split, x.ndim), *range(batch, split)])


class Sliding(NamedTuple):
    """How a window slides over the spatial axes of an image `[batch, *space, ...]`."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[Dim, Dim], ...]
    dilation: tuple[int, ...]

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]

    def padded(self, space: Shape) -> Shape:
        return tuple(size + a + b for size, (a, b) in zip(space, self.padding, strict=True))

    def positions(self, space: Shape) -> Shape:
        sizes = zip(self.padded(space), self.spans, self.stride, strict=True)
        return tuple((size - span) // stride + 1 for size, span, stride in sizes)

    def windows(self, x: Node, fill: float = 0) -> Node:
        """`[batch, *space, *rest] -> [batch, *positions, *kernel, *rest]`"""
        end = 1 + len(self.kernel)
        shape = (x.shape[0], *self.positions(x.shape[1:end]), *self.kernel, *x.shape[end:])
        padded = pad(x, [(0, 0), *self.padding, *[(0, 0)] * (x.ndim - end)], fill)
        return view(padded, shape=shape, walks=self._walks(x.ndim), starts=(0,) * x.ndim)

    def overlap_add(self, windows: Node, shape: Shape) -> Node:
        """The transpose of `windows`, giving an image of `shape`."""
        end, ndim = 1 + len(self.kernel), len(shape)
        large = (shape[0], *self.padded(shape[1:end]), *shape[end:])
        padded = scatter_view(windows, shape=large, walks=self._walks(ndim), starts=(0,) * ndim)
        crop = [(-before, -after) for before, after in self.padding]
        return pad(padded, [(0, 0), *crop, *[(0, 0)] * (ndim - end)])

    def _walks(self, ndim: int) -> Walks:
        rest = ((axis, 1) for axis in range(1 + len(self.kernel), ndim))
        return ((0, 1), *enumerate(self.stride, 1), *enumerate(self.dilation, 1), *rest)


class Convolution(NamedTuple):
    """The trilinear form that ties an image, a weight and an output, all channels last."""

    image: Shape  # [batch, *space, groups, channels]
    weight: Shape  # [groups, filters, channels, *kernel]
    sliding: Sliding

    @property
    def output(self) -> Shape:
        return (self.image[0], *self.sliding.positions(self.image[1:-2]), *self.weight[:2])


def given_roles(gives: str) -> list[str]:
    """What the two arguments of `convolve` are."""
    return [role for role in ("image", "weight", "output") if role != gives]


@primitive(Family.PRODUCT)
def convolve(a: Node, b: Node, *, form: Convolution, gives: str) -> Node:
    """One of image, weight and output, from the other two in that order."""
    if 0 in a.shape or 0 in b.shape:
        return full(value=0, shape=getattr(form, gives), dtype=a.dtype)
    return convolve.node((a, b), getattr(form, gives), a.dtype, form=form, gives=gives)


@convolve.bilinear
def _(node: Node, ct: Node, index: int) -> Node:
    given = given_roles(node.attrs["gives"])
    known = {node.attrs["gives"]: ct, given[1 - index]: node.args[1 - index]}
    a, b = (known[role] for role in given_roles(given[index]))
    return convolve(a, b, form=node.attrs["form"], gives=given[index])


def as_correlation(node: Node) -> Node:
    """Without strides, an image comes from sliding the flipped weight over the output."""
    form: Convolution = node.attrs["form"]
    sliding, (weight, output) = form.sliding, node.args
    pairs = zip(sliding.spans, sliding.padding, strict=True)
    margins: Any = tuple((span - 1 - a, span - 1 - b) for span, (a, b) in pairs)
    if node.attrs["gives"] != "image" or max(sliding.stride) > 1 or min(map(min, margins)) < 0:
        return node
    for axis in range(3, weight.ndim):
        weight = flip(weight, axis)
    weight = move_axis(weight, 1, 2)
    flipped = Convolution(output.shape, weight.shape, sliding._replace(padding=margins))
    return convolve(output, weight, form=flipped, gives="output")


def as_contraction(
    a: Node, b: Node, *, form: Convolution, gives: str, product: Callable[..., Node] = contract
) -> Node:
    """What `convolve` gives, from windows and a matrix product."""
    return {"output": _output, "image": _image, "weight": _weight}[gives](a, b, form, product)


@EVALUATE.register(convolve)
def _(a: Any, b: Any, *, form: Convolution, gives: str) -> Any:
    return unfolded(form, gives, dtype_of(a.dtype))(a, b)[0]


@functools.lru_cache(maxsize=256)
def unfolded(form: Convolution, gives: str, dtype: DType) -> Function:
    """A convolution as NumPy computes it."""
    with tracing(dtype):
        a, b = (placeholder(getattr(form, role), dtype) for role in given_roles(gives))
        node = as_correlation(convolve(a, b, form=form, gives=gives))
        return Function([a, b], [as_contraction(*node.args, **node.attrs)])


def _groups_first(x: Node) -> Node:
    return move_axis(x, -2, 0)


def _output(image: Node, weight: Node, form: Convolution, product: Callable[..., Node]) -> Node:
    windows = _groups_first(form.sliding.windows(image))
    taps = permute(weight, [0, *range(3, weight.ndim), 2, 1])
    return move_axis(product(windows, taps, batch=1, inner=taps.ndim - 2), 0, -2)


def _weight(image: Node, output: Node, form: Convolution, product: Callable[..., Node]) -> Node:
    inner = output.ndim - 2
    windows = swap_groups(_groups_first(form.sliding.windows(image)), 1, inner)
    taps = product(windows, _groups_first(output), batch=1, inner=inner)
    return permute(taps, [0, taps.ndim - 1, taps.ndim - 2, *range(1, taps.ndim - 2)])


def _image(weight: Node, output: Node, form: Convolution, product: Callable[..., Node]) -> Node:
    taps = permute(weight, [0, 1, *range(3, weight.ndim), 2])
    windows = product(_groups_first(output), taps, batch=1, inner=1)
    return form.sliding.overlap_add(move_axis(windows, 0, -2), form.image)
