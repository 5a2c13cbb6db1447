"""What the planner asks of a back end."""

from __future__ import annotations

from typing import Protocol

from graphad.ir.node import Node


class Abilities(Protocol):
    """What a back end has code for."""

    has_winograd: bool = False
    has_depthwise: bool = False
    has_epilogues: bool = False
    loops_over_rows: bool = False  # with a row in each lane of a vector
    splits_products: bool = True  # into parts along their depth, for threads to share

    def fuses(self, node: Node) -> bool:
        """Whether it is a pointwise node that a loop nest can compute."""

    def has_kernel(self, node: Node) -> bool:
        """Whether one kernel computes it from contiguous arrays."""
