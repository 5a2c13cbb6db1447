"""The body of a tiny loop, spelt out number by number for any code generator.

Its arrays become NumPy arrays of the generator's values, so rearranging them generates no code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphad.backends.planning.fusion import COMBINING, cost_of
from graphad.ir.dtypes import DType
from graphad.ir.function import Function, evaluator
from graphad.ir.node import (
    EVALUATE,
    Array,
    Node,
    in_programs,
    shape_of,
    size_of,
)
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.indexing import gather, in_range, scatter
from graphad.ir.primitives.marks import pick
from graphad.ir.primitives.ordered import argsort, cumsum
from graphad.ir.primitives.pointwise import is_pointwise
from graphad.ir.primitives.reductions import reduce
from graphad.ir.primitives.views import concat, reshape, scatter_view, view
from graphad.ir.rules import Family, Rules

_MOST_COST, _MOST_SIZE = 1500, 64


class Arithmetic(Protocol):
    """Generates the code for single numbers."""

    def number(self, value: float, dtype: DType) -> Any: ...

    def apply(self, op: str, dtype: DType, args: Sequence[Any]) -> Any: ...

    def test(self, value: Any) -> None:
        """Raises the alarm unless it is finite."""


class Unrolling(NamedTuple):
    elements: Callable[..., Sequence[Any]]  # (code, node, *arguments) -> the result's, in order
    cost: Callable[[Node], int] = lambda node: 0  # in additions


def is_tiny(node: Node, fuses: Callable[[Node], bool]) -> bool:
    """Whether a scan fits in registers, given which pointwise nodes there is code for."""
    body: Function = node.attrs["body"]
    if node.attrs["gate"] is not None:
        return False
    cost = sum(map(size_of, body.params))
    for each in body.nodes:
        rule = UNROLLING[each.prim]
        if rule is None or (is_pointwise(each) and not fuses(each)):
            return False
        cost += rule.cost(each)
    return cost <= _MOST_COST and max(map(size_of, [*body.params, *body.nodes])) <= _MOST_SIZE


def evaluate(code: Arithmetic, body: Function, args: Sequence[Array]) -> list[Array]:
    values = dict(zip(body.params, args, strict=True))
    for node in body.nodes:
        rule = UNROLLING[node.prim]
        assert rule
        values[node] = array(rule.elements(code, node, *(values[arg] for arg in node.args)), node)
    return [values[result] for result in body.results]


def _constant(code: Arithmetic, node: Node) -> list[Any]:
    return [code.number(each, node.dtype) for each in np.ravel(evaluator(node)()).tolist()]


def _moved(code: Arithmetic, node: Node, *operands: Array) -> list[Any]:
    pool, places = flat(operands), iter(range(sum(each.size for each in operands)))
    indices = [np.fromiter(places, int, each.size).reshape(each.shape) for each in operands]
    return [pool[index] for index in np.ravel(evaluator(node)(*indices))]


def _tested(code: Arithmetic, node: Node, x: Array) -> list[Any]:
    for item in x.flat:
        code.test(item)
    return flat([x])


def _pointwise(code: Arithmetic, node: Node, *operands: Array) -> list[Any]:
    columns = zip(*(each.flat for each in operands), strict=True)
    return [code.apply(node.prim.name, node.dtype, column) for column in columns]


def _reduce(code: Arithmetic, node: Node, x: Array) -> list[Any]:
    op, axes = COMBINING[node.attrs["kind"]], node.attrs["axes"]
    rows = np.moveaxis(x, axes, range(len(axes))).reshape(-1, size_of(node)).T
    return [functools.reduce(lambda a, b: code.apply(op, node.dtype, [a, b]), row) for row in rows]


def _scatter_view(code: Arithmetic, node: Node, source: Array) -> list[Any]:
    indices = np.arange(size_of(node)).reshape(shape_of(node))
    walk = {key: node.attrs[key] for key in ("walks", "starts")}
    fill = code.number(node.attrs["fill"], node.dtype)
    items = [fill] * size_of(node)
    for index, value in zip(
        EVALUATE[view](indices, shape=source.shape, **walk).flat, source.flat, strict=True
    ):
        is_first = items[index] is fill
        items[index] = value if is_first else code.apply("add", node.dtype, [items[index], value])
    return items


def _each_read(node: Node) -> int:
    return size_of(node.args[0])


UNROLLING: Rules[Unrolling | None] = Rules(
    "unrolling", None, "a loop that holds it keeps its arrays in memory", in_programs
)
UNROLLING.declines(Family.PRODUCT, Family.MATRIX, Family.LOOP, Family.COMPOSITE, Family.OPAQUE)
UNROLLING.declines(pick, in_range, gather, scatter, cumsum, argsort)
UNROLLING.update(
    {
        Family.SOURCE: Unrolling(_constant),
        Family.POINTWISE: Unrolling(_pointwise, lambda n: cost_of(n.prim.name) * size_of(n)),
        **dict.fromkeys([Family.IDENTITY, view, reshape, concat], Unrolling(_moved)),
        tested: Unrolling(_tested, _each_read),
        reduce: Unrolling(_reduce, _each_read),
        scatter_view: Unrolling(_scatter_view, _each_read),
    }
)


def array(items: Sequence[Any], like: Node) -> Array:
    found = np.empty(len(items), object)
    for index, item in enumerate(items):
        found[index] = item
    return found.reshape(shape_of(like))


def flat(arrays: Sequence[Array]) -> list[Any]:
    return [item for each in arrays for item in each.flat]
