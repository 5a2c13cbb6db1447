"""The body of a tiny loop, spelt out number by number for any code generator.

Its arrays become NumPy arrays of the generator's values, so rearranging them generates no code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from graphad.backends.planning.fusion import COMBINING, cost_of
from graphad.ir.analysis.cost import shape_of, size_of
from graphad.ir.function import Function, evaluator
from graphad.ir.node import Array, Node
from graphad.ir.primitives.views import view

_MOVES = ("view", "reshape", "concat", "after", "remat")
_CONSTANTS = ("full", "constant", "iota")
_MOST_COST, _MOST_SIZE = 1500, 64


class Arithmetic(Protocol):
    """Generates the code for single numbers."""

    def number(self, value: float, dtype: str) -> Any: ...

    def apply(self, op: str, dtype: str, args: Sequence[Any]) -> Any: ...

    def test(self, value: Any) -> None:
        """Raises the alarm unless it is finite."""


def is_tiny(node: Node, knows: Callable[[str], bool]) -> bool:
    """Whether a scan fits in registers, given which pointwise primitives there is code for."""
    body: Function = node.attrs["body"]
    if node.attrs["gate"] is not None:
        return False
    cost = sum(map(size_of, body.params))
    for each in body.nodes:
        name = each.prim.name
        if name in ("reduce", "scatter_view", "tested"):
            cost += size_of(each.args[0])
        elif knows(name):
            cost += cost_of(name) * size_of(each)
        elif name not in _MOVES + _CONSTANTS:
            return False
    return cost <= _MOST_COST and max(map(size_of, [*body.params, *body.nodes])) <= _MOST_SIZE


def evaluate(code: Arithmetic, body: Function, args: Sequence[Array]) -> list[Array]:
    values = dict(zip(body.params, args, strict=True))
    for node in body.nodes:
        name, operands = node.prim.name, [values[arg] for arg in node.args]
        items: Sequence[Any]
        if name in _CONSTANTS:
            items = [code.number(each, node.dtype) for each in np.ravel(evaluator(node)()).tolist()]
        elif name in _MOVES:
            pool, places = flat(operands), iter(range(sum(each.size for each in operands)))
            indices = [np.fromiter(places, int, each.size).reshape(each.shape) for each in operands]
            items = [pool[index] for index in np.ravel(evaluator(node)(*indices))]
        elif name == "tested":
            items = flat(operands)
            for item in items:
                code.test(item)
        elif name == "scatter_view":
            items = _scatter_view(code, node, operands[0])
        elif name == "reduce":
            axes = node.attrs["axes"]
            rows = np.moveaxis(operands[0], axes, range(len(axes))).reshape(-1, size_of(node)).T
            items = [_reduced(code, node, row) for row in rows]
        else:
            columns = zip(*(each.flat for each in operands), strict=True)
            items = [code.apply(name, node.dtype, column) for column in columns]
        values[node] = array(items, node)
    return [values[result] for result in body.results]


def _reduced(code: Arithmetic, node: Node, terms: Array) -> Any:
    op = COMBINING[node.attrs["kind"]]
    return functools.reduce(lambda a, b: code.apply(op, node.dtype, [a, b]), terms)


def _scatter_view(code: Arithmetic, node: Node, source: Array) -> list[Any]:
    indices = np.arange(size_of(node)).reshape(shape_of(node))
    walk = {key: node.attrs[key] for key in ("walks", "starts")}
    fill = code.number(node.attrs["fill"], node.dtype)
    items = [fill] * size_of(node)
    for index, value in zip(
        view.evaluate(indices, shape=source.shape, **walk).flat, source.flat, strict=True
    ):
        is_first = items[index] is fill
        items[index] = value if is_first else code.apply("add", node.dtype, [items[index], value])
    return items


def array(items: Sequence[Any], like: Node) -> Array:
    found = np.empty(len(items), object)
    for index, item in enumerate(items):
        found[index] = item
    return found.reshape(shape_of(like))


def flat(arrays: Sequence[Array]) -> list[Any]:
    return [item for each in arrays for item in each.flat]
