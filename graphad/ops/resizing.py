"""Changing the spatial size of images and sequences, channels first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.ir.leaves import iota
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import gather
from graphad.ir.sizes import Dim
from graphad.ops.checks import at_least, at_most, laid_out
from graphad.ops.convolution import PerAxis, per_axis
from graphad.ops.shapes import repeat_elements


@op
def upsample(
    x: Node,
    scale: PerAxis = 2,
    mode: Literal["nearest", "bilinear"] = "nearest",
    size: Dim | Sequence[Dim] | None = None,
    align_corners: bool = False,
) -> Node:
    """Every spatial axis made `scale` times as long, or else of the `size`, as in PyTorch."""
    laid_out(x, "batch, channels, length, ...", "upsample")
    factors = per_axis(x.ndim - 2, 1, scale=scale)
    sizes = [size] * len(factors) if size is not None and not isinstance(size, Sequence) else size
    if sizes is not None and (len(sizes) != len(factors) or scale != 2):
        raise OpError(f"needs either a scale, or one size or {len(factors)}")
    for axis, factor in enumerate(factors, 2):
        if sizes is not None or align_corners:
            length = x.shape[axis] * factor if sizes is None else sizes[axis - 2]
            at_least(1, size=length, length=x.shape[axis])
            x = views.move_axis(
                _resampled(views.move_axis(x, axis, 0), length, mode, align_corners), 0, axis
            )
        elif mode == "nearest":
            x = repeat_elements(x, factor, axis)
        else:
            x = _interpolated(x, axis, factor)
    return x


def _resampled(x: Node, length: Dim, mode: str, align_corners: bool) -> Node:
    """Along the first axis. Places are fractions of whole numbers, so that nothing is rounded."""
    new, old = iota(length=length), x.shape[0]
    if mode == "nearest":
        if align_corners:
            raise OpError("aligns the corners, which only mode=bilinear can")
        return gather(x, p.floor_divide(new * old, length))
    above, below = (
        (new * (old - 1), p.maximum(length - 1, 1))
        if align_corners
        else (p.maximum((2 * new + 1) * old - length, 0), 2 * length)
    )
    low, x = p.floor_divide(above, below), p.as_float(x)
    first, second = gather(x, low), gather(x, p.minimum(low + 1, old - 1))
    share = views.spread(p.cast(above - low * below, dtype=x.dtype) / below, first.shape, [0])
    return first * (1 - share) + second * share


def _interpolated(x: Node, axis: int, factor: int) -> Node:
    at_most(1000, scale=factor)
    length = x.shape[axis]
    ends = views.narrow(x, axis, 0, 1), views.narrow(x, axis, length - 1, 1)
    padded = views.concat(ends[0], x, ends[1], axis=axis)
    phases = []
    for phase in range(factor):
        offset = (phase + 0.5) / factor - 0.5
        neighbour = views.narrow(padded, axis, 0 if offset < 0 else 2, length)
        phases.append(x * (1 - abs(offset)) + neighbour * abs(offset) if offset else p.as_float(x))
    shape = views.with_size(x.shape, axis, length * factor)
    return views.reshape(views.stack(phases, axis + 1), shape=shape)
