"""A function in terms of what has kernels, before it is planned."""

from __future__ import annotations

from graphad.backends.planning import in_place, messages, products
from graphad.backends.planning.abilities import Abilities
from graphad.ir.function import Function
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import special
from graphad.ir.primitives.indexing import scatter
from graphad.ir.primitives.views import scatter_view
from graphad.ir.program import rewritten
from graphad.ir.rules import Family


def for_kernels(function: Function, abilities: Abilities, *, uses_winograd: bool) -> Function:
    def rewrite(node: Node) -> Node:
        if node.prim.family is Family.PRODUCT:
            return products.expand(uses_winograd, abilities.has_depthwise, node)
        if node.prim is scatter and abilities.has_kernel(
            joined := messages.rewritten_scatter(node)
        ):
            return joined
        if node.prim in (p.add, p.subtract):
            return in_place.rewritten_sum(node)
        return special.as_series(node) if node.prim is special.polygamma else node

    def may_change(node: Node) -> bool:
        is_listed = node.prim in (scatter, scatter_view, special.polygamma)
        return is_listed or node.prim.family in (Family.PRODUCT, Family.LOOP)

    return rewritten(function, rewrite) if any(map(may_change, function.nodes)) else function
