"""The primitives at which ranks meet.

Each takes a token and gives the next. That chain keeps a back end from dropping, merging, hoisting
or reordering on one rank what another rank runs.
"""

from __future__ import annotations

from typing import Any

from graphad.distributed.messages import MpiWorld
from graphad.ir.dtypes import TUPLE, DType
from graphad.ir.node import EVALUATE, JVP, Node, primitive
from graphad.ir.rules import Family


@primitive(Family.OPAQUE)
def all_reduce(token: Node, x: Node, *, world: MpiWorld) -> Node:
    """The sum of a vector over the ranks."""
    return all_reduce.node((token, x), (), TUPLE, world=world)


all_reduce.types = lambda node: [(arg.shape, arg.dtype) for arg in node.args]
EVALUATE.register(all_reduce)(lambda token, x, world: (token, world.sum(x)))


@primitive(Family.OPAQUE)
def all_gather(token: Node, x: Node, *, counts: tuple[int, ...], world: MpiWorld) -> Node:
    """From each rank in turn, as many of the first rows of `x` as `counts` says."""
    return all_gather.node((token, x), (), TUPLE, counts=counts, world=world)


def _gathered_types(node: Node) -> list[tuple[Any, DType]]:
    token, x = node.args
    return [((), token.dtype), ((sum(node.attrs["counts"]), *x.shape[1:]), x.dtype)]


JVP.declines(all_reduce, all_gather)
all_gather.types = _gathered_types
EVALUATE.register(all_gather)(lambda token, x, counts, world: (token, world.joined(x, counts)))
