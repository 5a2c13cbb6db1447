"""The primitives at which ranks meet.

Each takes a token and gives the next. That chain keeps a back end from dropping, merging, hoisting
or reordering on one rank what another rank runs.
"""

from __future__ import annotations

from typing import Any

from graphad.distributed.messages import MpiWorld
from graphad.ir.node import Node, Primitive


@Primitive
def all_reduce(token: Node, x: Node, *, world: MpiWorld) -> Node:
    """The sum of a vector over the ranks."""
    return all_reduce.node((token, x), (), "tuple", world=world)


all_reduce.types = lambda node: [(arg.shape, arg.dtype) for arg in node.args]
all_reduce.evaluates(lambda token, x, world: (token, world.sum(x)))


@Primitive
def all_gather(token: Node, x: Node, *, counts: tuple[int, ...], world: MpiWorld) -> Node:
    """From each rank in turn, as many of the first rows of `x` as `counts` says."""
    return all_gather.node((token, x), (), "tuple", counts=counts, world=world)


def _gathered_types(node: Node) -> list[tuple[Any, str]]:
    token, x = node.args
    return [((), token.dtype), ((sum(node.attrs["counts"]), *x.shape[1:]), x.dtype)]


all_gather.types = _gathered_types
all_gather.evaluates(lambda token, x, counts, world: (token, world.joined(x, counts)))
all_reduce.is_costly = all_gather.is_costly = True
