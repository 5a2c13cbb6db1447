"""Closed subgraphs, and the plain memoised evaluator that runs them on NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from graphad.errors import GraphadError, OpError
from graphad.ir.node import Node, ancestors, substitute

# A function, the slots of its arguments, the slots that are dead after it, and its node.
_Step = tuple[Callable[..., Any], list[int], list[int], Node]


class Function:
    """Results that depend on no leaves but the parameters."""

    def __init__(self, params: Sequence[Node], results: Sequence[Node]) -> None:
        self.params = tuple(params)
        self.results = tuple(results)

    @cached_property
    def nodes(self) -> list[Node]:
        """What it computes, in order."""
        given = set(self.params)
        return [node for node in ancestors(self.results) if node not in given]

    def inline(self, args: Sequence[Node]) -> list[Node]:
        return substitute(self.results, dict(zip(self.params, args, strict=True)))

    def __call__(self, *arrays: Any) -> list[Any]:
        """Evaluates each node once, and drops each value after its last use."""
        steps, result_slots = self._schedule
        values = list(arrays)
        try:
            for function, arguments, dead, node in steps:  # noqa: B007 (the handler reads it)
                values.append(function(*[values[slot] for slot in arguments]))
                for slot in dead:
                    values[slot] = None
        except OpError as error:
            raise blame(node, error) from None
        return [values[slot] for slot in result_slots]

    @cached_property
    def _schedule(self) -> tuple[list[_Step], list[int]]:
        slots = {node: slot for slot, node in enumerate((*self.params, *self.nodes))}
        needed_later = set(self.results)
        steps = []
        for node in reversed(self.nodes):
            dead = [slots[arg] for arg in node.args if arg not in needed_later]
            needed_later.update(node.args)
            steps.append((evaluator(node), [slots[arg] for arg in node.args], dead, node))
        return steps[::-1], [slots[result] for result in self.results]


def evaluator(node: Node) -> Callable[..., Any]:
    return partial(node.prim.evaluate, **node.attrs) if node.attrs else node.prim.evaluate


def blame(node: Node, error: OpError) -> GraphadError:
    """The error, as one about the vertex that the node came from."""
    if node.origin is None:
        return error.about("an op", None)
    return error.about(f"vertex '{node.origin.path}'", node.origin.location)
