"""Computes large activations again in the reverse pass, in place of keeping them until then.

It takes only those that a wide matrix product reads, beside which one more pass costs little.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from graphad.backends.planning import fusion
from graphad.ir.analysis.cost import flops
from graphad.ir.dtypes import FLOAT32
from graphad.ir.function import Function
from graphad.ir.node import Node, ancestors, tracing, typical_size
from graphad.ir.primitives.marks import after
from graphad.ir.primitives.pointwise import is_pointwise
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.views import reshape, view
from graphad.ir.sizes import typical

_LEAST_SAVED = 32 << 20  # bytes; less is not worth any time
_LEAST_FLOPS = 512  # of the product, for each element
_MOST_NODES = 48  # that are computed again for one array
_REVERSE = "backward", "partial"


def rematerialized(function: Function, is_fusible: Callable[[Node], bool]) -> Function:
    operands = {
        base
        for node in function.nodes
        if node.prim is contract and node.phase == "backward"
        for base in map(_base, node.args)
        if base.phase == "forward" and is_pointwise(base)
        if typical(flops(node)) >= _LEAST_FLOPS * typical_size(base)
    }
    if sum(map(_bytes, operands)) < _LEAST_SAVED:
        return function
    kept = _kept(function, fusion.fused_nodes(function, is_fusible))
    groups, saved = _groups(function, operands, kept)
    return _with_copies(function, groups) if saved >= _LEAST_SAVED else function


def _base(node: Node) -> Node:
    while node.prim in (view, reshape):
        node = node.args[0]
    return node


def _bytes(node: Node) -> int:
    return typical_size(node) * node.dtype.itemsize


def _kept(function: Function, fused: Collection[Node]) -> list[Node]:
    """The arrays of the forward pass that wait for the reverse pass."""
    read = [_base(arg) for node in function.nodes if node.phase in _REVERSE for arg in node.args]
    reached = ancestors(read, lambda node: map(_base, node.args) if node in fused else ())
    return [node for node in reached if node.phase == "forward" and node not in fused]


def _expression(root: Node, held: Collection[Node]) -> set[Node]:
    """The pointwise nodes that lead to it from others, or nothing if they are too many."""
    nodes: set[Node] = set()
    stack = [root]
    while stack and len(nodes) <= _MOST_NODES:
        nodes.add(node := stack.pop())
        stack += [x for x in node.args if is_pointwise(x) and x not in held and x not in nodes]
    return nodes if len(nodes) <= _MOST_NODES else set()


def _groups(
    function: Function, operands: Collection[Node], kept: Sequence[Node]
) -> tuple[dict[Node, list[Node]], int]:
    """For each array that is not to be kept, the nodes to compute again; and the bytes saved."""
    held = {*kept, *function.params, *function.results}
    # Those from the same arrays go together, such as an activation and its slope.
    by_sources: dict[frozenset[Node], dict[Node, set[Node]]] = {}
    for root in (node for node in kept if is_pointwise(node) and node not in function.results):
        if nodes := _expression(root, held):
            by_sources.setdefault(frozenset(map(_base, _sources(nodes))), {})[root] = nodes
    groups: dict[Node, list[Node]] = {}
    saved = 0
    for sources, roots in by_sources.items():
        gain = sum(map(_bytes, roots)) - sum(map(_bytes, sources - held))
        if gain > 0 and not roots.keys().isdisjoint(operands) and sources.isdisjoint(groups):
            together = sorted(set().union(*roots.values()), key=lambda node: node.serial)
            groups |= dict.fromkeys(roots, together)
            saved += gain
    return groups, saved


def _sources(nodes: Collection[Node]) -> list[Node]:
    """The arrays of their full size that they read."""
    outer = (arg for node in nodes for arg in node.args if arg not in nodes and arg.args)
    return [arg for arg in outer if typical_size(_base(arg)) >= typical_size(arg)]


def _with_copies(function: Function, groups: Mapping[Node, Sequence[Node]]) -> Function:
    new = {param: param for param in function.params}
    copies: dict[Node, Node] = {}

    def copy_of(node: Node) -> Node:
        views = []
        while node not in groups:
            views.append(node)
            node = node.args[0]
        if node not in copies:
            # A node of its own for each source keeps the copies from being merged with the first.
            made = {x: after(new[x], new[x]) for x in _sources(groups[node])}
            for each in groups[node]:
                made[each] = each.rebuilt([made.get(arg) or new[arg] for arg in each.args])
            copies.update({each: made[each] for each in groups[node] if each in groups})
        copy = copies[node]
        for each in reversed(views):
            copy = each.rebuilt([copy])
        return copy

    def argument(reader: Node, arg: Node) -> Node:
        # An inner gradient may come before the end of a group.
        group = groups.get(_base(arg)) if reader.phase in _REVERSE else None
        return copy_of(arg) if group and group[-1] in new else new[arg]

    with tracing(FLOAT32):
        for node in function.nodes:
            new[node] = node.rebuilt([argument(node, arg) for arg in node.args])
    return Function(function.params, [new[result] for result in function.results])
