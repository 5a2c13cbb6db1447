"""Passing messages along the edges of a graph, without storing one for each edge."""

from __future__ import annotations

from typing import Any

from graphad.backends.planning.in_place import MOST_TERMS
from graphad.ir.node import EVALUATE, Node, primitive, typical_size
from graphad.ir.primitives.indexing import gather, scatter
from graphad.ir.rules import Family
from graphad.ir.sizes import Dim


@primitive(Family.PLANNED)
def scatter_rows(table: Node, targets: Node, sources: Node, *, rows: Dim) -> Node:
    """`scatter(gather(table, sources), targets)`"""
    return scatter_rows.node(
        (table, targets, sources), (rows, *table.shape[1:]), table.dtype, rows=rows
    )


@EVALUATE.register(scatter_rows)
def _(table: Any, targets: Any, sources: Any, *, rows: int) -> Any:
    return EVALUATE[scatter](table[sources], targets, rows=rows)


def rewritten_scatter(node: Node) -> Node:
    values, targets = node.args
    if values.prim is not gather or values.args[1].shape != targets.shape:
        return node
    is_many = typical_size(targets) > MOST_TERMS and typical_size(values) >= 8 * typical_size(
        targets
    )
    return scatter_rows(values.args[0], targets, values.args[1], **node.attrs) if is_many else node
