"""Detects target leakage: a child that reads its target, or looks ahead in a causal model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphad.data.dataset import batch_axis
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.values import exact, mapped
from graphad.graph.vertex import Vertex, reachable
from graphad.ir.node import Array
from graphad.model.model import Model

PROBE_ROWS = 8


def reads_its_target(parent: Graph, child: Graph) -> bool:
    """Whether the child is scored by other vertices, or goes round what hid the target."""
    scoring = _scoring(parent)
    if _reads(_scoring(child)) != _reads(scoring):
        return True
    predicting, before = set(_predicting(parent)), _preprocessed(parent)
    learning = predicting - before.keys()
    read = reachable(scoring, lambda v: () if v in learning else v.operands)
    targets = {vertex.name for vertex in read if vertex.op == "input" and vertex in predicting}
    if not targets:
        return False
    given = [*(x for v in learning for x in v.operands), *map(parent.__getitem__, parent.outputs)]
    entries, after = {before[x] for x in given if x in before}, _preprocessed(child)
    outputs = [child[path] for path in child.outputs]
    seen = reachable(outputs, lambda v: () if after.get(v) in entries else v.operands)
    return any(v.op == "input" and v.name in targets and after[v] not in entries for v in seen)


def _predicting(graph: Graph) -> list[Vertex]:
    return needed(graph, [graph[path] for path in graph.outputs])


def _scoring(graph: Graph) -> list[Vertex]:
    """The loss, the metrics, and what only they need."""
    predicting = set(_predicting(graph))
    return [v for v in graph.vertices.values() if v not in predicting and v.op != "input"]


def _reads(vertices: Iterable[Vertex]) -> dict[str, set[str]]:
    return {vertex.name: {each.name for each in vertex.inputs} for vertex in vertices}


def _preprocessed(graph: Graph) -> dict[Vertex, int]:
    """What is made of the data before any parameter, with keys that are alike across graphs."""
    keys: dict[Vertex, int] = {}
    for vertex in graph.expressions:
        if vertex.op == "input":
            keys[vertex] = hash(vertex.name)
        elif vertex.op != "param" and all(each in keys for each in vertex.operands):
            given = tuple(vertex.arguments.items())
            spelt = mapped(given, lambda x: keys[x] if isinstance(x, Vertex) else exact(x))
            keys[vertex] = hash((vertex.op, spelt))
    return keys


class Tail(NamedTuple):
    """An input from a position on."""

    name: str
    axis: int
    start: int


@dataclass(frozen=True)
class Causality:
    """The axes along which a model's outputs never look ahead, as found by changing its data."""

    data: Mapping[str, Array]
    # For each tail, how far from the front it leaves some axes of the outputs as they were.
    intact: Mapping[Tail, Mapping[tuple[str, int], int]]

    @classmethod
    def of(cls, model: Model, data: Mapping[str, Array]) -> Causality:
        graph, probe = model.graph, _Probe(model, data)
        intact: dict[Tail, dict[tuple[str, int], int]] = {}
        for vertex in (v for v in _predicting(graph) if v.op == "input"):
            for axis, length in enumerate(data[vertex.name].shape):
                if length < 2 or axis == batch_axis(vertex):
                    continue
                # Two neighbours, since a stride may hide what lies ahead of one.
                starts = sorted({length // 2, min(length // 2 + 1, length - 1), length - 1})
                found: dict[Tail, dict[tuple[str, int], int]] = {}
                for tail in (Tail(vertex.name, axis, start) for start in starts):
                    ends = probe.left_intact(tail).items()
                    found[tail] = {key: end for key, end in ends if end >= tail.start}
                    if not found[tail]:
                        break
                if causal := set.intersection(*map(set, found.values())):
                    intact |= {tail: {key: found[tail][key] for key in causal} for tail in found}
        return cls(data, intact)

    def holds_for(self, model: Model) -> bool:
        if not self.intact:
            return True
        probe = _Probe(model, self.data)
        for tail, ends in self.intact.items():
            found = probe.left_intact(tail)
            if any(found.get(key, 0) < end for key, end in ends.items()):
                return False
        return True


class _Probe:
    def __init__(self, model: Model, data: Mapping[str, Array]) -> None:
        self._model, self._data = Model(model.graph, model.params, backend="numpy"), data
        random = np.random.default_rng(0)
        for path in model.graph.trainable:  # so that no path is silent for starting at zero
            value = self._model.params[path]
            size = np.where(value, np.abs(value), 0.1)
            value += 0.5 * size * random.uniform(-1, 1, value.shape)
        self._usual = self._outputs(data)

    def _outputs(self, data: Mapping[str, Array]) -> dict[str, Array]:
        try:
            with np.errstate(all="ignore"):
                return dict(self._model.run(data))
        except GraphadError:  # the model does not run on just any data
            return {}

    def left_intact(self, tail: Tail) -> dict[tuple[str, int], int]:
        """For each axis of each output, the first position that other data in the tail reaches."""
        array = np.array(self._data[tail.name])
        part = np.moveaxis(array, tail.axis, 0)[tail.start :]
        part[...] = np.random.default_rng(0).choice(np.unique(array), part.shape)
        ends = {}
        for name, value in self._outputs({**self._data, tail.name: array}).items():
            if isinstance(usual := self._usual.get(name), np.ndarray):
                reached = np.nonzero(np.atleast_1d(~np.isclose(value, usual, 0, 0, True)))
                for axis, size in enumerate(value.shape):
                    if size > 1 and axis != batch_axis(self._model.graph[name]):
                        ends[name, axis] = int(reached[axis].min(initial=size))
        return ends
