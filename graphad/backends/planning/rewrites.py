"""A function in terms of what has kernels, before it is planned."""

from __future__ import annotations

from graphad.backends.planning import in_place, messages, products
from graphad.backends.planning.abilities import Abilities
from graphad.ir.dtypes import FLOAT32
from graphad.ir.function import Function
from graphad.ir.leaves import placeholder
from graphad.ir.node import Node, tracing, typical_size
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import special
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.indexing import gather, scatter
from graphad.ir.primitives.marks import after
from graphad.ir.primitives.pairs import from_pairs, to_pairs
from graphad.ir.primitives.views import scatter_view
from graphad.ir.program import rewritten, simplify
from graphad.ir.rules import Family


def for_kernels(function: Function, abilities: Abilities, *, uses_winograd: bool) -> Function:
    def rewrite(node: Node) -> Node:
        if node.prim.family is Family.PRODUCT:
            return products.expand(uses_winograd, abilities.has_depthwise, node)
        if node.prim is scatter and abilities.has_kernel(
            joined := messages.rewritten_scatter(node)
        ):
            return joined
        if node.prim is tested:
            return _rewritten_test(node)
        if node.prim in (p.add, p.subtract):
            return in_place.rewritten_sum(node)
        return special.as_series(node) if node.prim is special.polygamma else node

    def may_change(node: Node) -> bool:
        is_listed = node.prim in (scatter, scatter_view, special.polygamma)
        return is_listed or node.prim.family in (Family.PRODUCT, Family.LOOP)

    return rewritten(function, rewrite) if any(map(may_change, function.nodes)) else function


def _rewritten_test(node: Node) -> Node:
    """Of an embedding's gradient, only the rows that were read can be anything but zero."""
    table = node.args[0]
    if table.prim is not scatter or 4 * typical_size(table.args[0]) > typical_size(table):
        return node
    return after(table, tested(gather(table, table.args[1])))


def as_real(function: Function) -> Function:
    """With its complex arguments and results as pairs. No others are left in a program."""
    if not any(node.dtype.is_complex for node in (*function.params, *function.results)):
        return function
    with tracing(FLOAT32):
        params = [
            placeholder((*x.shape, 2), x.dtype.real) if x.dtype.is_complex else x
            for x in function.params
        ]
        bound = {
            x: from_pairs(pairs, x.dtype) for x, pairs in zip(function.params, params, strict=True)
        }
        return Function(params, list(map(to_pairs, simplify(function.results, bound))))
