"""Closed subgraphs, and the plain memoised evaluator that runs them on NumPy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import filterfalse
from typing import Any

import numpy as np

from graphad.errors import GraphadError, OpError
from graphad.ir.autodiff import push_forward
from graphad.ir.leaves import full, placeholder_like
from graphad.ir.node import (
    EVALUATE,
    Node,
    ancestors,
    dependents,
    substitute,
)
from graphad.system import collector, locks

# A function, the slots of its arguments, the slots that are dead after it, and its node.
_Step = tuple[Callable[..., Any], tuple[int, ...], tuple[int, ...], Node]


class Function:
    """Results that depend on no leaves but the parameters."""

    def __init__(self, params: Sequence[Node], results: Sequence[Node]) -> None:
        self.params = tuple(params)
        self.results = tuple(results)

    @locks.cached_property
    def nodes(self) -> list[Node]:
        """What it computes, in order."""
        given = set(self.params)
        return [node for node in ancestors(self.results) if node not in given]

    def inline(self, args: Sequence[Node], phase: str = "") -> list[Node]:
        return substitute(self.results, dict(zip(self.params, args, strict=True)), phase)

    def jvp(self, args: Sequence[Node], tangents: Sequence[Node | None]) -> list[Node | None]:
        """The tangents of its results on these arguments."""
        given = {param: t for param, t in zip(self.params, tangents, strict=True) if t}
        seeds = {param: placeholder_like(param) for param in given}
        pushed = push_forward(self.results, seeds)
        outside = dict(zip(self.params, args, strict=True))
        outside |= {seeds[param]: tangent for param, tangent in given.items()}
        found = iter(substitute(list(filter(None, pushed)), outside))
        return [tangent and next(found) for tangent in pushed]

    def __call__(self, *arrays: Any) -> list[Any]:
        """Evaluates each node once, and drops each value after its last use."""
        steps, result_slots = self.schedule
        values = list(arrays)
        try:
            for function, arguments, dead, node in steps:  # noqa: B007 (the handler reads it)
                values.append(function(*[values[slot] for slot in arguments]))
                for slot in dead:
                    values[slot] = None
        except OpError as error:
            raise blame(node, error) from None
        return [values[slot] for slot in result_slots]

    @locks.cached_property
    def schedule(self) -> tuple[list[_Step], list[int]]:
        slots = {node: slot for slot, node in enumerate((*self.params, *self.nodes))}
        results = [slots[result] for result in self.results]
        needed_later, steps = set(results), []
        with collector.paused():
            for node in reversed(self.nodes):
                arguments = tuple(map(slots.__getitem__, node.args))
                dead = tuple(filterfalse(needed_later.__contains__, arguments))
                needed_later.update(dead)
                steps.append((evaluator(node), arguments, dead, node))
        return steps[::-1], results


def bodies_of(node: Node) -> list[Function]:
    return [each for each in node.attrs.values() if isinstance(each, Function)]


def every_node(function: Function) -> Iterator[Node]:
    """What it computes, inside loops too."""
    for node in function.nodes:
        yield node
        if node.is_tuple:
            for body in bodies_of(node):
                yield from every_node(body)


def closed(params: Sequence[Node], results: Sequence[Node]) -> tuple[Function, list[Node]]:
    """What depends on the placeholders as a function, and the other nodes that it takes."""
    first = min((param.serial for param in params), default=0)
    nodes = ancestors(results, lambda node: node.args if node.serial > first else ())
    return _enclosed(params, results, nodes, dependents(nodes, params))


def closed_since(
    serial: int, results: Sequence[Node], outer: Collection[Node] = ()
) -> tuple[Function, list[Node]]:
    """What was made after `serial`, but for `outer`, as a function, and the nodes that it takes."""

    def is_inside(node: Node) -> bool:
        return node.serial > serial and node not in outer

    nodes = ancestors(results, lambda node: node.args if is_inside(node) else ())
    return _enclosed((), results, nodes, set(filter(is_inside, nodes)))


def _enclosed(
    params: Sequence[Node], results: Sequence[Node], nodes: Sequence[Node], inside: set[Node]
) -> tuple[Function, list[Node]]:
    used = [*(arg for node in nodes if node in inside for arg in node.args), *results]
    outer = [node for node in dict.fromkeys(used) if node not in inside and node.prim is not full]
    stand_ins = {node: placeholder_like(node) for node in outer}
    return Function([*params, *stand_ins.values()], substitute(results, stand_ins)), outer


def evaluator(node: Node) -> Callable[..., Any]:
    rule: Callable[..., Any] = EVALUATE[node.prim]
    return partial(rule, **node.attrs) if node.attrs else rule


def results_on_numpy(node: Node, arrays: Sequence[Any]) -> list[Any]:
    """The one or several results of a node, for compiled code that has no kernel for it."""
    try:
        with np.errstate(all="ignore"):
            result = evaluator(node)(*arrays)
    except OpError as error:
        raise blame(node, error) from None
    return list(result) if node.is_tuple else [result]


def blame(node: Node, error: OpError) -> GraphadError:
    """The error, as one about the vertex that the node came from."""
    if node.origin is None:
        return error.about("an op", None)
    return error.about(f"vertex '{node.origin.path}'", node.origin.location)
