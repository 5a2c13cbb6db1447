"""How much work nodes with known sizes are."""

from __future__ import annotations

import math
import typing
from typing import NamedTuple

from graphad.ir.function import Function, bodies_of
from graphad.ir.node import Node
from graphad.ir.primitives.pointwise import is_pointwise
from graphad.ir.primitives.products import contract, convolve
from graphad.ir.primitives.reductions import reduce

_USUAL_ITERATIONS = 30  # of a loop that may end early


class Work(NamedTuple):
    steps: int = 0  # evaluations of nodes
    elements: int = 0  # read by them, counting each window of a view
    flops: int = 0


def shape_of(node: Node) -> tuple[int, ...]:
    """The shape of a node that was lowered for known sizes."""
    return typing.cast("tuple[int, ...]", node.shape)


def size_of(node: Node) -> int:
    return math.prod(shape_of(node))


def result_types(node: Node) -> list[tuple[tuple[int, ...], str]]:
    """The shape and dtype of its one or several results."""
    types = node.prim.types(node) if node.dtype == "tuple" else [(node.shape, node.dtype)]
    return typing.cast("list[tuple[tuple[int, ...], str]]", types)


def flops(node: Node) -> int:
    """Floating-point operations, with a multiply-add as two and any pointwise function as one."""
    if node.prim is contract:
        left = shape_of(node.args[0])
        return 2 * size_of(node) * math.prod(left[len(left) - node.attrs["inner"] :])
    if node.prim is convolve:
        form = node.attrs["form"]
        return int(2 * math.prod(form.output) * math.prod(form.weight[2:]))
    if node.prim is reduce:
        return size_of(node.args[0])
    if node.dtype == "tuple":
        return _inner_work(node).flops
    return size_of(node) if is_pointwise(node) else 0


def work(function: Function) -> Work:
    parts = [
        _inner_work(node)
        if node.dtype == "tuple"
        else Work(1, sum(map(size_of, node.args)), flops(node))
        for node in function.nodes
    ]
    return Work(*map(sum, zip(*parts, strict=True)))


def _inner_work(node: Node) -> Work:
    bodies = map(work, bodies_of(node))
    times: int = node.attrs.get("length", 1)
    if node.attrs.get("gate") is not None:
        times = min(times, _USUAL_ITERATIONS)
    return Work(*(times * each for each in max(bodies, default=Work(1))))
