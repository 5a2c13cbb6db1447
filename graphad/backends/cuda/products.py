"""A product as one strided batched call of cuBLAS, with copies of what is no stack of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from graphad.backends.cuda import loop_nests
from graphad.backends.cuda.blas import Layout, Shape
from graphad.backends.cuda.launch import Call
from graphad.backends.planning import fusion
from graphad.backends.planning.buffers import Ref, allocate, memory_order, merged_axes
from graphad.backends.planning.steps import LoopNest, Product, Step
from graphad.errors import OpError
from graphad.ir.dtypes import DType
from graphad.ir.function import blame

_MOST = 2**31 - 1  # cuBLAS takes its sizes as C's int


@dataclass(eq=False)
class Multiply(Call):
    dtype: DType
    shape: Shape
    layouts: tuple[Layout, ...]


def launches(step: Product) -> list[Step]:
    (a, b), (parts,), batch = step.inputs, step.outputs, step.batch
    assert parts.shape[0] == 1 and not step.adds
    c, split = parts.along(range(1, len(parts.shape))), len(a.shape) - step.inner
    groups = a.shape[:batch], a.shape[batch:split], a.shape[split:], c.shape[split:]
    shape = Shape(*map(math.prod, groups))
    if max(shape) > _MOST:
        message = f"multiplies matrices with {max(shape):,} rows or columns, too many for cuBLAS"
        raise blame(step.node, OpError(message, "Use a smaller batch."))

    steps: list[Step] = []
    refs, layouts = [], []
    for ref, edge in ((a, split), (b, batch + step.inner), (c, split)):
        layout = _layout(ref, batch, edge)
        # cuBLAS ignores the status word, so it must never write a parameter itself.
        if ref is c and layout and (layout.is_transposed or c.buffer.owner.kind == "input"):
            layout = None
        dense = ref if layout else _matrices_like(ref, batch, edge, may_transpose=ref is not c)
        steps += loop_nests.copying(ref, dense) if dense is not ref and ref is not c else []
        layout = _layout(dense, batch, edge)
        assert layout
        refs.append(dense)
        layouts.append(layout)
    steps.append(Multiply(step.node, refs, c.buffer.dtype, shape, tuple(layouts)))
    if step.is_tested:
        testing = LoopNest(step.node, c.shape)
        testing.tests.append(testing.load(refs[2]))
        steps += loop_nests.launches(
            fusion.reordered(testing, memory_order(refs[2:], len(c.shape)))
        )
    return steps + (loop_nests.copying(refs[2], c) if refs[2] is not c else [])


def _groups(ref: Ref, batch: int, edge: int) -> Sequence[range]:
    return range(batch), range(batch, edge), range(edge, len(ref.shape))


def _layout(ref: Ref, batch: int, edge: int) -> Layout | None:
    """How cuBLAS can take an array whose axes before `edge` are the batch and the rows."""
    found = []
    for group in map(ref.along, _groups(ref, batch, edge)):
        sizes, (strides,) = merged_axes(group.shape, [group.strides])
        if len(sizes) > 1 or min(strides, default=0) < 0:
            return None
        found.append((math.prod(sizes), sum(strides)))
    (_, stride), (rows, down), (columns, across) = found
    if across == 1 and columns <= down <= _MOST:
        return Layout(False, down, stride)
    return Layout(True, across, stride) if down == 1 and rows <= across <= _MOST else None


def _matrices_like(ref: Ref, batch: int, edge: int, *, may_transpose: bool) -> Ref:
    """Room for a copy, which runs along the same group of axes as the original."""
    stack, rows, columns = _groups(ref, batch, edge)
    down, across = (
        min(filter(None, map(abs, ref.along(axes).strides)), default=math.inf)
        for axes in (rows, columns)
    )
    inner = [*columns, *rows] if may_transpose and down < across else [*rows, *columns]
    return allocate(ref.shape, ref.buffer.dtype, [*stack, *inner])
