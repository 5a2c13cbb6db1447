"""How much memory a function of known sizes takes, worked out before it runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from graphad.errors import OpError
from graphad.ir.function import Function, blame, bodies_of, every_node
from graphad.ir.leaves import full
from graphad.ir.node import Node, in_programs, result_types, size_of
from graphad.ir.primitives.indexing import in_range
from graphad.ir.primitives.loops import scan
from graphad.ir.primitives.marks import pick
from graphad.ir.primitives.ordered import argsort, cumprod
from graphad.ir.primitives.products import contract, convolve, unfolded
from graphad.ir.primitives.reductions import reduce
from graphad.ir.primitives.views import reshape, view
from graphad.ir.rules import Family, Rules
from graphad.ir.sizes import check_shape

ITERATIONS = 10**9
_NUMPY_AXES = 64  # a window or a Jacobian has more axes than a vertex may


def bytes_of(node: Node) -> int:
    if not node.is_tuple:
        return size_of(node) * node.dtype.itemsize
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in result_types(node))


def check_sizes(function: Function) -> None:
    """Refuses what no machine could go through."""
    for node in every_node(function):
        if not node.shape and not node.is_tuple:
            continue
        try:
            is_whole_loop = node.prim is scan and node.attrs["gate"] is None
            if is_whole_loop and (length := node.attrs["length"]) > ITERATIONS:
                raise OpError(f"loops {length:,} times, and the limit is {ITERATIONS:,}")
            for shape, _ in result_types(node):
                check_shape(shape, _NUMPY_AXES)
        except OpError as error:
            raise blame(node, error) from None


def peak(function: Function, *, has_kernels: bool = False) -> int:
    """About the most bytes that the NumPy evaluator holds at once, beside the arguments.

    If it `has_kernels` for them, composites need only their results.
    """
    owners: dict[Node, Node] = {}  # of the memory of those that have none of their own
    last_uses: dict[Node, Node] = {}
    memories: dict[Node, Memory] = {}
    for node in function.nodes:
        is_kernel = has_kernels and node.prim.family is Family.COMPOSITE
        memory = memories[node] = Memory() if is_kernel else MEMORY[node.prim](node)
        if memory.is_view:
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
            most = max(most, held + memories[node].scratch)
            if last := last_uses.get(node):
                freed[last] = freed.get(last, 0) + size
        held -= freed.pop(node, 0)
    return max(most, held + sum(bytes_of(each) for each in function.results if each in owners))


class Memory(NamedTuple):
    """What NumPy needs for a node, beside a new array for its result."""

    is_view: bool = False  # of its first argument, so that it needs no such array
    scratch: int = 0  # bytes, only while it is computed


def _is_strided(node: Node) -> bool:
    return node.prim in (view, full)


def _with_dense_arguments(node: Node) -> Memory:
    return Memory(scratch=sum(map(bytes_of, filter(_is_strided, node.args))))


MEMORY: Rules[Callable[[Node], Memory]] = Rules(
    "memory", _with_dense_arguments, "it takes a new array, and copies of views", in_programs
)
MEMORY.declines(Family.SOURCE, Family.MOVE, Family.MATRIX, Family.OPAQUE)
MEMORY.declines(contract, cumprod, argsort, in_range)
MEMORY.register(Family.POINTWISE, reduce)(lambda node: Memory())
MEMORY.register(Family.IDENTITY, view, full, pick)(lambda node: Memory(is_view=True))


@MEMORY.register(reshape)
def _(node: Node) -> Memory:
    return _with_dense_arguments(node) if _is_strided(node.args[0]) else Memory(is_view=True)


@MEMORY.register(convolve)
def _(node: Node) -> Memory:
    return Memory(scratch=peak(unfolded(**node.attrs, dtype=node.dtype)) - bytes_of(node))


@MEMORY.register(Family.LOOP, Family.COMPOSITE)
def _(node: Node) -> Memory:
    return Memory(scratch=max(map(peak, bodies_of(node))))
