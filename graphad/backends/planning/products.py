"""Planning contractions: which go to the matrix kernel, and which way round."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphad.backends.planning import winograd
from graphad.backends.planning.buffers import Ref, allocate, dense_strides, merged_axes
from graphad.backends.planning.steps import Product
from graphad.ir.node import Node, shape_of, size_of
from graphad.ir.primitives.products import (
    Convolution,
    as_contraction,
    as_correlation,
    contract,
    convolve,
)
from graphad.ir.primitives.reductions import total
from graphad.ir.primitives.views import spread
from graphad.ir.sizes import assume, typical

_LEAST_STRETCH, _MOST_PARTS, _SMALL_RESULT = 1024, 16, 1 << 18
_ROWS, _LANES = 6, 8  # of a typical tile
_COPYING, _TRANSPOSING, _GATHERING = 0.2, 0.5, 1.5  # cycles to pack an element
_FAR, _STRIDING = 64, 0.5  # a stride in elements, and the cycles to read one at such a stride
_OVERLAPPING = 6  # multiply-adds of a vector, for the time of adding one to an image
_MOST_STORED = 1 << 22  # elements of windows
_STEP_CYCLES = 500


def expand(uses_winograd: bool, has_depthwise: bool, node: Node) -> Node:
    """A product or a convolution in terms of what has kernels."""
    if node.prim is contract:
        return _thinned(node)
    if node.prim is not convolve:
        return node
    sliding = node if _is_thin(node.attrs["form"]) else as_correlation(node)
    form, gives = sliding.attrs["form"], sliding.attrs["gives"]
    is_known = all(isinstance(size, int) for size in form.image)
    if uses_winograd and is_known and gives != "image" and winograd.geometry(form):
        return sliding
    # With few positions, windows that overlap and add up are less to move than a flipped weight.
    chosen = node if typical(math.prod(form.image[:-2])) < form.image[-1] else sliding
    groups, filters, channels, *kernel = form.weight
    is_depthwise = groups >= _LANES and filters == channels == 1 and math.prod(kernel) > 1
    is_whole = has_depthwise and is_depthwise and chosen.attrs["gives"] != "image"
    return as_contraction(
        *chosen.args, **chosen.attrs, product=contract if is_whole else _thin_or_not
    )


def _is_thin(form: Convolution) -> bool:
    """Whether an image has so few channels that its gradient is best summed from whole windows.

    Sliding the flipped weight would leave most lanes of each vector empty. But the windows are
    stored, so they must be few, or not much larger than the output.
    """
    groups, filters, channels, *kernel = map(typical, form.weight)
    before, after = (typical(math.prod(shape[:-2])) for shape in (form.image, form.output))
    share, window = channels / (2 * _LANES), channels * math.prod(kernel)
    fits = window <= 4 * filters or after * groups * window <= _MOST_STORED
    return fits and share < 1 and after * (filters * share + _OVERLAPPING) < before * filters


def is_depthwise(node: Node) -> bool:
    """Of a contraction that `expand` has left: no other has a single column."""
    return size_of(node.args[1]) == math.prod(
        shape_of(node.args[1])[: node.attrs["batch"] + node.attrs["inner"]]
    )


def _thin_or_not(a: Node, b: Node, *, batch: int, inner: int) -> Node:
    return _thinned(contract(a, b, batch=batch, inner=inner))


def _thinned(node: Node) -> Node:
    """A product with nothing to reuse in registers is better fused as a multiply and a sum."""
    (a, b), batch, inner = node.args, node.attrs["batch"], node.attrs["inner"]
    split = a.ndim - inner
    rows, depth = math.prod(shape_of(a)[batch:split]), math.prod(shape_of(a)[split:])
    columns = math.prod(shape_of(b)[batch + inner :])
    rows, depth, columns = map(typical, (rows, depth, columns))
    if node.is_float and min(rows, depth, columns) > 1 and rows * depth * columns > 64:
        return node
    shape = a.shape + b.shape[batch + inner :]
    right = spread(b, shape, [*range(batch), *range(split, len(shape))])
    return total(spread(a, shape, range(a.ndim)) * right, range(split, a.ndim))


class _Packing(NamedTuple):
    """A choice of which operand is packed. The groups of axes go from the outermost in.

    `rows` and `columns` pair axes of the result with those of their operand.
    """

    a: Ref
    b: Ref
    rows: list[tuple[int, int]]
    depths: list[tuple[int, int]]  # of `a` and of `b`
    columns: list[tuple[int, int]]
    is_swapped: bool = False

    def sorted(self) -> _Packing:
        a, b = self.a.strides, self.b.strides
        return self._replace(
            rows=sorted(self.rows, key=lambda pair: -abs(a[pair[1]])),
            depths=sorted(self.depths, key=lambda pair: -abs(a[pair[0]])),
            columns=sorted(self.columns, key=lambda pair: -abs(b[pair[1]])),
        )

    def swapped(self) -> _Packing:
        return _Packing(
            self.b, self.a, self.columns, [(j, i) for i, j in self.depths], self.rows, True
        )

    def cycles(self) -> float:
        """For each step along the depth, roughly."""
        down, across = (self.b.along(j for _, j in each) for each in (self.depths, self.columns))
        rows, columns = math.prod(self.a.shape[i] for _, i in self.rows), math.prod(across.shape)
        gathering = _GATHERING * (1 - _in_runs(down)) + _TRANSPOSING * _in_runs(down)
        packing = gathering * (1 - _in_runs(across)) + _COPYING * _in_runs(across)
        vectors = max(-(-columns // _LANES), 1.5)
        # A strip of rows takes a cache line for each step, if the steps lie far apart.
        is_striding = bool(self.depths) and abs(self.a.strides[self.depths[-1][0]]) >= _FAR
        reading = rows * _STRIDING * is_striding
        return columns * packing + reading + -(-rows // _ROWS) * _ROWS * vectors / 2


def _in_runs(ref: Ref) -> float:
    """The share of its vectors whose elements are neighbours."""
    sizes, (strides,) = merged_axes(ref.shape, [ref.strides])
    if not sizes or strides[-1] != 1 or sizes[-1] < _LANES:
        return 0
    return 1 if len(sizes) == 1 or sizes[-1] % _LANES == 0 else 1 - _LANES / sizes[-1]


def plan_product(
    node: Node, a: Ref, b: Ref, preferred: Sequence[int] | None, may_split: bool = True
) -> tuple[Product, Ref, list[int]]:
    """The step; its result, with a first axis of parts still to be summed; and the order to have.

    An order is that of the result's axes in memory, and `preferred` is one that would save a copy.
    """
    batch, inner = node.attrs["batch"], node.attrs["inner"]
    shape, split = tuple(map(typical, node.shape)), len(a.shape) - inner
    rows = [(axis, axis) for axis in range(batch, split)]
    columns = [(axis, axis - split + batch + inner) for axis in range(split, len(shape))]
    depths = [(split + i, batch + i) for i in range(inner)]
    usual = _Packing(a.typical, b.typical, rows, depths, columns).sorted()
    order = list(preferred or [*range(batch), *(axis for axis, _ in usual.rows + usual.columns)])
    depth, size = math.prod(usual.a.shape[split:]), math.prod(shape[batch:])

    def layout(packing: _Packing) -> list[int]:
        across = [axis for axis, _ in packing.columns]
        return [*(axis for axis in order if axis not in across), *across]

    def cycles(packing: _Packing) -> float:
        is_as_preferred = dense_strides(shape, layout(packing)) == dense_strides(shape, order)
        return depth * packing.cycles() + (
            0 if is_as_preferred else 2 * size * _GATHERING + _STEP_CYCLES
        )

    def as_preferred(packing: _Packing) -> _Packing:
        return packing._replace(
            columns=sorted(packing.columns, key=lambda pair: order.index(pair[0]))
        )

    packings = [usual, usual.swapped().sorted()]
    packing = min([*packings, *map(as_preferred, packings)], key=cycles)
    # The split depends on the shape alone, so that results do not depend on the threads.
    parts = 1
    if may_split and math.prod(shape) <= _SMALL_RESULT:
        most = min(depth // _LEAST_STRETCH, _MOST_PARTS, 4 * _SMALL_RESULT // math.prod(shape))
        parts = 1 << max(most.bit_length() - 1, 0)
    assume(math.prod(a.shape[split:]) - parts)
    a, b = (b, a) if packing.is_swapped else (a, b)
    result = allocate(
        (parts, *shape_of(node)), node.dtype, [0, *(1 + axis for axis in layout(packing))]
    )
    left = a.along([*range(batch), *(i for _, i in packing.rows), *(k for k, _ in packing.depths)])
    right = b.along([*range(batch), *(k for _, k in packing.depths + packing.columns)])
    axes = [*range(batch), *(axis for axis, _ in packing.rows + packing.columns)]
    output = result.along([0, *(1 + axis for axis in axes)])
    return Product(node, [left, right], [output], batch, inner), result, order
