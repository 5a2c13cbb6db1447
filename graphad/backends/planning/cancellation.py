"""Keeps Winograd's method from blurring exact zeros and the neighbours of an outlier.

Such an element is small beside the terms that the last transform adds up. Each function here gives
the steps, and a boolean that says whether the whole convolution must be summed directly after all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphad.backends.planning.buffers import Ref, allocate
from graphad.backends.planning.delivery import filled
from graphad.backends.planning.steps import Cancellation, Recompute, Step
from graphad.ir.dtypes import BOOL, INT64, DType
from graphad.ir.function import Function
from graphad.ir.leaves import placeholder
from graphad.ir.node import Node, tracing
from graphad.ir.primitives.pointwise import absolute, where
from graphad.ir.primitives.products import Convolution
from graphad.ir.primitives.reductions import average, reduce, restore, total
from graphad.ir.primitives.views import narrow

# The step that puts a function of the convolution's two arguments somewhere, if a gate is open.
Planned: TypeAlias = Callable[[Function, Ref, Ref | None], Step]
Transformed: TypeAlias = Callable[[Cancellation], list[Step]]

_ALONE, _TOGETHER = 3e-6, 7e-4  # see `Cancellation`; float32 rounds by up to 1e-7 of the terms
_RECOMPUTED = 512  # at most one in so many elements, since each costs as much as dozens
_ROUNDING = 3  # units of precision of the terms
_WIDE_RANGE = 8192  # between an array's largest magnitude and a quarter of those that are not zero
_SPARSE = 32  # elements for each that is not zero, beyond which a sum may have one tiny term
_SAMPLED = 3  # every so many columns are counted for those two


def recomputed(
    node: Node, arrays: Sequence[Ref], transformed: Transformed
) -> tuple[list[Step], Ref]:
    """For an output, whose cancelled elements are few and are summed again one by one."""
    image, weight, result = arrays
    listed = allocate([16 + result.buffer.size // _RECOMPUTED], INT64)
    is_overfull = allocate((), BOOL)
    before = [pair[0] for pair in node.attrs["form"].sliding.padding]
    return [
        filled(node, listed.narrowed(0, 0, 1), 0),
        *transformed(Cancellation(listed, _ALONE, _TOGETHER)),
        Recompute(node, [image, weight, listed], [result, is_overfull], before),
    ], is_overfull


def zeroed(node: Node, planned: Planned, transformed: Transformed) -> tuple[list[Step], Ref]:
    """For a weight's gradient, to which channels that are nearly dead give many exact zeros.

    What is only rounding is taken for one, unless that could hide a true sum.
    """
    is_uneven = allocate((), BOOL)
    steps = transformed(Cancellation(None, _ROUNDING * node.dtype.eps))
    return [
        *steps,
        planned(_unevenness(node.attrs["form"], node.dtype), is_uneven, None),
    ], is_uneven


@functools.lru_cache(maxsize=256)
def _unevenness(form: Convolution, dtype: DType) -> Function:
    def is_uneven(x: Node, axes: range) -> Node:
        by_channel = reduce(absolute(x), kind="max", axes=tuple(axes[:-2]))  # which runs in vectors
        largest = reduce(by_channel, kind="max", axes=(axes[0], axes[0] + 1))
        size = absolute(narrow(x, 2, 0, -(-x.shape[2] // _SAMPLED), _SAMPLED))
        is_small = size < restore(largest / _WIDE_RANGE, size.shape, axes)
        votes = total(where(size > 0, where(is_small, 3.0, -1.0), 0.0), axes)
        is_sparse = average(size > 0) < 1 / _SPARSE
        return (total(where(votes > 0, 1.0, 0.0)) > 0) | is_sparse

    with tracing(dtype):
        image, output = placeholder(form.image, dtype), placeholder(form.output, dtype)
        # Gradients differ by orders of magnitude between easy and hard images, and do no harm.
        uneven = is_uneven(image, range(image.ndim)) | is_uneven(output, range(1, output.ndim))
        return Function([image, output], [uneven])
