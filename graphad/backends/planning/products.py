"""Planning contractions: which go to the matrix kernel, and which way round."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphad.backends.planning import winograd
from graphad.backends.planning.buffers import Ref, allocate
from graphad.backends.planning.steps import Product
from graphad.ir.cost import shape_of
from graphad.ir.node import Node
from graphad.ir.products import as_contraction, as_correlation, contract, convolve
from graphad.ir.reductions import total
from graphad.ir.views import spread

_LEAST_STRETCH, _MOST_PARTS, _SMALL_RESULT = 1024, 16, 1 << 18


def expand(uses_winograd: bool, node: Node) -> Node:
    """A product or a convolution in terms of what has kernels."""
    if node.prim is contract:
        return _thinned(node)
    if node.prim is not convolve:
        return node
    node = as_correlation(node)
    form, gives = node.attrs["form"], node.attrs["gives"]
    if uses_winograd and gives != "image" and winograd.geometry(form):
        return node
    return as_contraction(*node.args, form=form, gives=gives, product=_thin_or_not)


def _thin_or_not(a: Node, b: Node, *, batch: int, inner: int) -> Node:
    return _thinned(contract(a, b, batch=batch, inner=inner))


def _thinned(node: Node) -> Node:
    """A product with nothing to reuse in registers is better fused as a multiply and a sum."""
    (a, b), batch, inner = node.args, node.attrs["batch"], node.attrs["inner"]
    split = a.ndim - inner
    rows, depth = math.prod(shape_of(a)[batch:split]), math.prod(shape_of(a)[split:])
    columns = math.prod(shape_of(b)[batch + inner :])
    if node.is_float and min(rows, depth, columns) > 1 and rows * depth * columns > 64:
        return node
    shape = a.shape + b.shape[batch + inner :]
    right = spread(b, shape, [*range(batch), *range(split, len(shape))])
    return total(spread(a, shape, range(a.ndim)) * right, range(split, a.ndim))


def plan_product(node: Node, a: Ref, b: Ref, wish: Sequence[int] | None) -> tuple[Product, Ref]:
    """The step, and its result with a first axis of parts that are still to be summed.

    `wish` is the order in which the result's axes should lie in memory.
    """
    batch, inner = node.attrs["batch"], node.attrs["inner"]
    shape, split = shape_of(node), len(a.shape) - inner
    # Each group pairs axes of the result with those of the operand that has them.
    rows = {axis: axis for axis in range(batch, split)}
    columns = {axis: axis - split + batch + inner for axis in range(split, len(shape))}
    depths = [(split + i, batch + i) for i in range(inner)]
    if wish and [axis for axis in wish if shape[axis] > 1][-1] in rows:
        a, b, rows, columns = b, a, columns, rows
        depths = [pair[::-1] for pair in depths]
    depths.sort(key=lambda pair: -abs(a.strides[pair[0]]))
    across = sorted(columns, key=lambda axis: -abs(b.strides[columns[axis]]))
    down = sorted(rows, key=lambda axis: -abs(a.strides[rows[axis]]))

    # The split depends on the shape alone, so that results do not depend on the threads.
    depth = math.prod(a.shape[axis] for axis, _ in depths)
    parts = 1
    if math.prod(shape) <= _SMALL_RESULT:
        most = min(depth // _LEAST_STRETCH, _MOST_PARTS, 4 * _SMALL_RESULT // math.prod(shape))
        parts = 1 << max(most.bit_length() - 1, 0)
    outer = [axis for axis in wish or [*range(batch), *down] if axis not in columns]
    result = allocate((parts, *shape), node.dtype, [0, *(1 + axis for axis in outer + across)])
    left = a.along([*range(batch), *(rows[axis] for axis in down), *(k for k, _ in depths)])
    right = b.along([*range(batch), *(k for _, k in depths), *(columns[axis] for axis in across)])
    output = result.along([0, *(1 + axis for axis in [*range(batch), *down, *across])])
    return Product(node, [left, right], [output], batch, inner), result
