"""Which primitives native code computes with a kernel of their own."""

from __future__ import annotations

from typing import Any

from graphad.backends.native import attention, elementary, indexing, linalg, ordered, tiny_loops
from graphad.backends.planning.in_place import add_to_rows
from graphad.backends.planning.messages import scatter_rows
from graphad.backends.planning.planner import takes_a_kernel
from graphad.ir.node import Node
from graphad.ir.primitives.indexing import gather, scatter
from graphad.ir.primitives.loops import scan
from graphad.ir.primitives.ordered import argsort, cumprod, cumsum
from graphad.ir.rules import Family, Rules

# A `Kernel` step -> its `Launch`, or a list of them. Arrays are contiguous, but for a composite.
KERNELS: Rules[Any] = Rules("native kernel", None, "native code calls out to NumPy", takes_a_kernel)
KERNELS.update(
    {
        gather: indexing.gather,
        scatter: indexing.scatter,
        add_to_rows: indexing.scatter,
        scatter_rows: indexing.by_row,
        cumsum: ordered.running,
        cumprod: ordered.running,
        argsort: ordered.argsort,
        "attend": attention.launch,
        "attend_backward": attention.launch,
        scan: tiny_loops.launch,
        Family.MATRIX: linalg.launch,
    }
)
KERNELS.declines(Family.OPAQUE)
KERNELS.declines(Family.COMPOSITE)  # which then expands


class Abilities:
    has_winograd = has_depthwise = has_epilogues = loops_over_rows = splits_products = True

    def fuses(self, node: Node) -> bool:
        return elementary.fuses(node)

    def has_kernel(self, node: Node) -> bool:
        if node.prim.family is Family.MATRIX and not node.args[0].shape[-1]:
            return False  # LAPACK takes no empty matrix
        return bool(KERNELS[node.prim]) and (node.prim is not scan or tiny_loops.is_tiny(node))
