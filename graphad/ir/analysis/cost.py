"""How much work nodes with known sizes are."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from graphad.ir.function import Function, bodies_of
from graphad.ir.node import Node, in_programs, shape_of, size_of
from graphad.ir.primitives.indexing import in_range
from graphad.ir.primitives.marks import pick
from graphad.ir.primitives.ordered import argsort, cumprod
from graphad.ir.primitives.products import contract, convolve
from graphad.ir.primitives.reductions import reduce
from graphad.ir.rules import Family, Rules

_USUAL_ITERATIONS = 30  # of a loop that may end early, unless it allows for far more


class Work(NamedTuple):
    steps: int = 0  # evaluations of nodes
    elements: int = 0  # read by them, counting each window of a view
    flops: int = 0


# node -> its floating-point operations: a multiply-add is two, and any pointwise function one
FLOPS: Rules[Callable[[Node], int]] = Rules(
    "flops",
    lambda node: 0,
    "profiles and the choice of a back end count no arithmetic",
    in_programs,
)
FLOPS.declines(Family.SOURCE, Family.MOVE, Family.IDENTITY, Family.OPAQUE, pick, in_range, argsort)
FLOPS.register(Family.POINTWISE, cumprod)(size_of)
FLOPS.register(reduce)(lambda node: size_of(node.args[0]))
FLOPS.register(Family.MATRIX)(lambda node: size_of(node.args[-1]) * shape_of(node.args[0])[-1])
FLOPS.register(Family.LOOP, Family.COMPOSITE)(lambda node: _inner_work(node).flops)


@FLOPS.register(contract)
def _(node: Node) -> int:
    left = shape_of(node.args[0])
    return 2 * size_of(node) * math.prod(left[len(left) - node.attrs["inner"] :])


@FLOPS.register(convolve)
def _(node: Node) -> int:
    form = node.attrs["form"]
    return int(2 * math.prod(form.output) * math.prod(form.weight[2:]))


def flops(node: Node) -> int:
    return FLOPS[node.prim](node)


def work(function: Function) -> Work:
    plain = [node for node in function.nodes if not node.is_tuple]
    shapes: list[Any] = [arg.shape for node in plain for arg in node.args]
    read = sum(map(math.prod, shapes))
    parts = [_inner_work(node) for node in function.nodes if node.is_tuple]
    return Work(*map(sum, zip(Work(len(plain), read, sum(map(flops, plain))), *parts, strict=True)))


def _inner_work(node: Node) -> Work:
    bodies = map(work, bodies_of(node))
    times: int = node.attrs.get("length", 1)
    if node.attrs.get("gate") is not None:
        times = min(times, max(_USUAL_ITERATIONS, times // 30))
    return Work(*(times * each for each in max(bodies, default=Work(1))))
