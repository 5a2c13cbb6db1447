"""Both passes on real data, with statistics of each vertex taken by hooks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphad.debug.diagnosis.activations import Activity, activations
from graphad.debug.diagnosis.figures import Figures, figures_of
from graphad.debug.diagnosis.structure import downstream, ends, variables
from graphad.graph.lowering import Lowering, Watch
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex
from graphad.ir.leaves import full_like
from graphad.ir.node import Array
from graphad.model import gradients
from graphad.model.hooks import Hook
from graphad.model.jit import Jitted
from graphad.model.measuring import vetted
from graphad.model.model import Model
from graphad.model.nonfinite import NonFinite
from graphad.model.stages import Computation, Outputs

# These have finite values with an infinite slope.
_STEEP = ("sqrt", "cbrt", "power", "arcsin", "arccos", "arccosh")


@dataclass
class Observation:
    sizes: Mapping[str, int]
    values: dict[str, Figures] = field(default_factory=dict)
    gradients: dict[str, Figures] = field(default_factory=dict)
    activities: dict[Vertex, Activity] = field(default_factory=dict)
    unreached: list[Vertex] = field(default_factory=list)  # variables with no path to the loss
    fault: NonFinite | None = None
    non_finite_rows: dict[str, int] = field(default_factory=dict)  # the first, by path


class Observer:
    def __init__(self, model: Model, *, training: bool) -> None:
        self._model, self._graph, self._training = model, model.graph, training
        self._variables = variables(model.graph) if model.graph.loss else []
        self._activations = activations(model.graph)
        # An infinite gradient counts even if it is discarded further back, as in sqrt(relu(x)).
        moving = downstream(model.graph, self._variables)
        bases = (v.arguments[next(iter(v.arguments))] for v in moving if v.op in _STEEP)
        self._bases = sorted(moving.intersection(bases), key=lambda vertex: vertex.serial)
        self._faults: list[NonFinite] = []
        seen = [*model.graph.vertices.values(), *self._activations]
        self._plain = self._jitted([])
        self._watched = self._jitted([*seen, *(each.operands[0] for each in self._activations)])

    def _jitted(self, seen: Sequence[Vertex]) -> Jitted:
        graph, wrt = self._graph, [*self._variables, *self._bases]
        targets = [graph[path] for path in ends(graph)]

        def build(lowering: Lowering) -> Outputs:
            values = [vetted(node) for v in targets for node in atoms(lowering.values[v])]
            if not graph.loss:
                return Outputs(values, aux=[])
            loss = lowering.values[targets[0]]
            found, effects = gradients.reverse_pass(lowering, loss, full_like(loss, 1), wrt)
            reached = [vertex for vertex, node in zip(wrt, found, strict=True) if node]
            return Outputs([*filter(None, found), *values], effects, aux=reached)

        passed = gradients.on_the_way(graph.expressions, wrt) if graph.loss else set()
        watch = Watch(set(targets), set(wrt), set(seen), passed.intersection(seen))
        return Jitted(
            graph,
            Computation(targets, watch, build),
            self._model.params,
            training=self._training,
            backend=self._model.backend,
            report=self._faults.append,
        )

    def is_finite(self, data: Mapping[str, Array]) -> bool:
        self._faults.clear()
        self._plain(data, self._model.seed, 0)
        return not self._faults

    def observe(self, data: Mapping[str, Array]) -> Observation:
        seen = Observation(self._watched.sizes(data))
        seen.activities = {vertex: Activity(vertex) for vertex in self._activations}
        fed: dict[Vertex, list[Activity]] = defaultdict(list)
        for vertex, activity in seen.activities.items():
            fed[vertex.operands[0]].append(activity)
        parts: dict[tuple[str, bool], list[Array]] = defaultdict(list)

        def note(vertex: Vertex, array: Array, *, is_gradient: bool) -> None:
            if vertex.type.parts:  # a tuple comes one part at a time
                parts[vertex.name, is_gradient].append(array.ravel())
                array = np.concatenate(parts[vertex.name, is_gradient])
            if vertex.name:
                (seen.gradients if is_gradient else seen.values)[vertex.name] = figures_of(array)

        def forward(vertex: Vertex, array: Array) -> None:
            note(vertex, array, is_gradient=False)
            for activity in fed[vertex]:
                activity.see_argument(array)
            if "batch" in vertex.shape and not np.isfinite(array).all():
                axis = vertex.shape.index("batch") - len(vertex.shape)
                seen.non_finite_rows[vertex.name] = int(np.nonzero(~np.isfinite(array))[axis].min())

        def backward(vertex: Vertex, array: Array) -> None:
            note(vertex, array, is_gradient=True)
            if vertex in seen.activities:
                seen.activities[vertex].see_gradient(array)

        self._faults.clear()
        with np.errstate(all="ignore"):
            arrays, reached = self._watched(data, self._model.seed, 0, [Hook(forward, backward)])
        seen.values |= {path: figures_of(array) for path, array in self._model.params.items()}
        seen.gradients |= {
            v.name: figures_of(g) for v, g in zip(reached, arrays, strict=False) if v.name
        }
        seen.unreached = [v for v in self._variables if v.name not in seen.gradients]
        seen.fault = next(iter(self._faults), None)
        return seen
