"""Keeps the check of a slice in the model, even if later nodes use only the slice's shape."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from graphad.graph.vertex import Vertex, reachable
from graphad.onnx.reading.limits import Budget
from graphad.onnx.reading.values import Value, ops, vertex_of

# By what is checked, a vertex that needs the check. These are shared, and so never changed.
Checked: TypeAlias = dict[str, Vertex]


def _own(vertex: Vertex) -> Checked:
    if vertex.op != "ensure_size" or (part := vertex.operands[0]).op != "getitem":
        return {}
    axis, (source, *indices) = vertex.arguments.get("axis", -1), part.operands
    if indices or len(source.shape) != len(part.shape):
        return {}
    return {f"{source.shape[axis]}, {part.arguments['index'][-1]}, {vertex.shape[axis]}": vertex}


class Checks:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._made: dict[Vertex, Checked] = {}

    def joined(self, parts: Iterable[Checked]) -> Checked:
        whole: Checked = {}
        for part in parts:
            if part is not whole and not part.keys() <= whole.keys():
                whole = part | whole if whole else part
                self._budget.spend(len(whole) // 100)
        return whole

    def made_by(self, value: Value | None) -> Checked:
        """Those that run whenever the value is computed."""
        if not isinstance(value, Vertex):
            return {}
        made = self._made
        for vertex in reachable([value], lambda each: () if each in made else each.operands):
            if vertex not in made:
                made[vertex] = self.joined([*(made[x] for x in vertex.operands), _own(vertex)])
        return made[value]

    def owed_by(self, value: Value | None, inherited: Checked) -> Checked:
        """With those that the value makes. It stands for any that lie inside a loop or a branch."""
        made = self.made_by(value)
        if not isinstance(value, Vertex) or made.keys() <= inherited.keys():
            return inherited
        own = {key: x if x.region is value.region else value for key, x in made.items()}
        return self.joined([inherited, own])

    def kept(self, value: Value, owed: Checked) -> Value:
        """The value, such that it needs the checks, which are made before a program runs."""
        for key, check in reversed(owed.items()):
            if key not in self.made_by(value):
                self._budget.spend(3)
                x = vertex_of(value)
                value = ops.where(ops.any(ops.zeros_like(check)), x, x)
        return value
