"""Keeps the `ensure_size` of a slice in the model, even if later nodes use only its shape."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from graphad.graph.vertex import Vertex, reachable
from graphad.onnx.reading.limits import Budget
from graphad.onnx.reading.values import Value, ops, vertex_of

# For each condition on sizes, a vertex that checks it. These are shared, and so never changed.
Guards: TypeAlias = dict[str, Vertex]


def _own(vertex: Vertex) -> Guards:
    if vertex.op != "ensure_size" or (part := vertex.operands[0]).op != "getitem":
        return {}
    axis, (source, *indices) = vertex.arguments.get("axis", -1), part.operands
    if indices or len(source.shape) != len(part.shape):
        return {}
    return {f"{source.shape[axis]}, {part.arguments['index'][-1]}, {vertex.shape[axis]}": vertex}


class Guarding:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._known: dict[Vertex, Guards] = {}

    def union(self, parts: Iterable[Guards]) -> Guards:
        whole: Guards = {}
        for part in parts:
            if part is not whole and not part.keys() <= whole.keys():
                whole = part | whole if whole else part
                self._budget.spend(len(whole) // 100)
        return whole

    def _run_by(self, value: Value | None) -> Guards:
        """The guards that run whenever the value is computed."""
        if not isinstance(value, Vertex):
            return {}
        known = self._known
        for vertex in reachable([value], lambda each: () if each in known else each.operands):
            if vertex not in known:
                known[vertex] = self.union([*(known[x] for x in vertex.operands), _own(vertex)])
        return known[value]

    def required_by(self, value: Value | None, inherited: Guards) -> Guards:
        """Adds those that the value runs. It stands in for any inside a loop or a branch."""
        own = self._run_by(value)
        if not isinstance(value, Vertex) or own.keys() <= inherited.keys():
            return inherited
        visible = {key: x if x.region is value.region else value for key, x in own.items()}
        return self.union([inherited, visible])

    def attached(self, value: Value, guards: Guards) -> Value:
        """The same value, made to depend on the guards."""
        for key, guard in reversed(guards.items()):
            if key not in self._run_by(value):
                self._budget.spend(3)
                x = vertex_of(value)
                value = ops.where(ops.any(ops.zeros_like(guard)), x, x)
        return value
