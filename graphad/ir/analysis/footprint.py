"""How much memory a function of known sizes takes, worked out before it runs."""

from __future__ import annotations

import math

from graphad.errors import OpError
from graphad.ir.analysis.cost import result_types, size_of
from graphad.ir.function import Function, blame, bodies_of, every_node
from graphad.ir.node import Node
from graphad.ir.primitives.loops import scan
from graphad.ir.primitives.pointwise import is_pointwise
from graphad.ir.primitives.products import convolve, unfolded
from graphad.ir.primitives.reductions import reduce
from graphad.ir.sizes import check_shape

ITERATIONS = 10**9
_NUMPY_AXES = 64  # a window or a Jacobian has more axes than a vertex may
_ITEM_BYTES = {"bool": 1, "float32": 4}
_VIEWS = ("view", "full")
_ALIASES = ("pick", "reshape", "tested", "after")


def bytes_of(node: Node) -> int:
    if node.dtype != "tuple":
        return size_of(node) * _ITEM_BYTES.get(node.dtype, 8)
    return sum(math.prod(shape) * _ITEM_BYTES.get(dtype, 8) for shape, dtype in result_types(node))


def check_sizes(function: Function) -> None:
    """Refuses what no machine could go through."""
    for node in every_node(function):
        if not node.shape and node.dtype != "tuple":
            continue
        try:
            is_whole_loop = node.prim is scan and node.attrs["gate"] is None
            if is_whole_loop and (length := node.attrs["length"]) > ITERATIONS:
                raise OpError(f"loops {length:,} times, and the limit is {ITERATIONS:,}")
            for shape, _ in result_types(node):
                check_shape(shape, _NUMPY_AXES)
        except OpError as error:
            raise blame(node, error) from None


def peak(function: Function) -> int:
    """About the most bytes that the NumPy evaluator holds at once, beside the arguments."""
    owners: dict[Node, Node] = {}  # of the memory of those that have none of their own
    last_uses: dict[Node, Node] = {}
    for node in function.nodes:
        if _borrows(node):
            owners[node] = owners.get(node.args[0], node.args[0]) if node.args else node
        for arg in node.args:
            last_uses[owners.get(arg, arg)] = node
    for kept in (*function.params, *function.results):
        last_uses.pop(owners.get(kept, kept), None)
    held = most = 0
    freed: dict[Node, int] = {}
    for node in function.nodes:
        if node not in owners:
            size = bytes_of(node)
            held += size
            most = max(most, held + scratch(node))
            if last := last_uses.get(node):
                freed[last] = freed.get(last, 0) + size
        held -= freed.pop(node, 0)
    return max(most, held + sum(bytes_of(each) for each in function.results if each in owners))


def _borrows(node: Node) -> bool:
    name = node.prim.name
    is_copy = name == "reshape" and node.args[0].prim.name in _VIEWS
    return name in _VIEWS or (name in _ALIASES and not is_copy)


def scratch(node: Node) -> int:
    """The bytes that NumPy needs only while it computes the node."""
    if is_pointwise(node) or node.prim is reduce:
        return 0
    if node.prim is convolve:
        return peak(unfolded(**node.attrs, dtype=node.dtype)) - bytes_of(node)
    if bodies := bodies_of(node):
        return max(map(peak, bodies))
    return sum(bytes_of(arg) for arg in node.args if arg.prim.name in _VIEWS)
