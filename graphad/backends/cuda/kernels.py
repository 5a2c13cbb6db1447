"""Which primitives the GPU computes with a kernel of their own."""

from __future__ import annotations

from typing import Any

from graphad.backends.cuda import elementary, indexing, tiny_loops
from graphad.backends.planning.in_place import add_to_rows
from graphad.backends.planning.planner import takes_a_kernel
from graphad.ir.node import Node
from graphad.ir.primitives.indexing import gather, scatter
from graphad.ir.primitives.loops import scan
from graphad.ir.primitives.ordered import argsort, cumprod, cumsum
from graphad.ir.rules import Family, Rules

# A `Kernel` step, whose arrays are contiguous -> the steps that launch it
KERNELS: Rules[Any] = Rules(
    "CUDA kernel", None, "the GPU calls out to CuPy or NumPy", takes_a_kernel
)
KERNELS.update(
    {
        gather: indexing.gather,
        scatter: indexing.scatter,
        add_to_rows: indexing.scatter,
        scan: tiny_loops.launches,
    }
)
KERNELS.declines(Family.MATRIX, Family.OPAQUE, cumsum, cumprod, argsort)
KERNELS.declines(Family.COMPOSITE)  # which then expands


class Abilities:
    has_winograd = has_depthwise = has_epilogues = loops_over_rows = False
    splits_products = False  # cuBLAS decides that

    def fuses(self, node: Node) -> bool:
        return elementary.fuses(node)

    def has_kernel(self, node: Node) -> bool:
        return bool(KERNELS[node.prim]) and (node.prim is not scan or tiny_loops.is_tiny(node))
