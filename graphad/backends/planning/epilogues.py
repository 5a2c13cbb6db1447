"""Moves a bias, an activation or a residual into the product before it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphad.backends.planning import fusion
from graphad.backends.planning.steps import LoopNest, Product, Step
from graphad.ir.sizes import typical

_LEAST_SIZE = 1 << 15  # elements; fewer are still in the cache for the next step
_LEAST_COLUMNS = 64  # or a loop nest is faster by itself, where it may run across the rows


def attached(steps: Sequence[Step]) -> list[Step]:
    """The steps, but for the loop nests that have become epilogues."""
    kept: list[Step] = []
    for step in steps:
        last = kept[-1] if kept else None
        if isinstance(last, Product) and isinstance(step, LoopNest) and not last.epilogue:
            last.epilogue = _as_matrix(step, last)
            if last.epilogue:
                continue
        kept.append(step)
    return kept


def _as_matrix(nest: LoopNest, product: Product) -> LoopNest | None:
    """The loop nest over the product's rows and columns, if it can go through them in any order."""
    (a, b), (c,) = product.inputs, product.outputs
    if c.footprint < _LEAST_SIZE or not c.is_contiguous or nest.serial_axes:
        return None
    rows = math.prod(a.shape[product.batch : len(a.shape) - product.inner])
    shape = rows, math.prod(b.shape[product.batch + product.inner :])
    own = [ref for ref in nest.sources() if ref.buffer is c.buffer]
    if typical(shape[1]) < _LEAST_COLUMNS:
        return None
    if not own or not math.prod(shape) == math.prod(nest.shape) == c.buffer.size:
        return None
    if not all(ref.is_contiguous and ref.offset == 0 for ref in own):
        return None
    for ref, _, combine in nest.stores:
        # Other blocks have yet to read the operands, and an update waits for every test.
        owner = ref.buffer.owner
        if combine or owner in (a.buffer.owner, b.buffer.owner) or owner.kind == "input":
            return None
    return fusion.reshaped(nest, shape)
