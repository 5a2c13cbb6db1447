"""Gradients that vanish, explode, are zero or are cut, and the vertex at which that starts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from graphad.debug.diagnosis.findings import Finding, finding
from graphad.debug.diagnosis.observation import Observation
from graphad.debug.diagnosis.structure import branch_weights, downstream, trains
from graphad.errors import listing
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.vertex import Vertex, reachable
from graphad.model import gradients

# Of a layer's gradient norm to that where the reverse pass begins. As that is a ratio, neither the
# scale of the loss nor how far it has converged matters.
_VANISHED, _EXPLODED = 1e-5, 1e4
_SMALL_GAIN = 1e-2  # a residual branch that ends in smaller weights is meant to start quietly
_REMEDIES = {
    "vanishes": "Add residual connections or normalisation, prefer relu to sigmoid and tanh, "
    "or start from larger weights (init: he).",
    "explodes": "Start from smaller weights (init: he or glorot), add normalisation, "
    "or clip the gradient.",
}


class Flow:
    """`main_reader` has, for each named vertex, the one that likely gives most of its gradient."""

    def __init__(self, graph: Graph, seen: Observation) -> None:
        self.graph, self.values = graph, seen.values
        self.norms = {graph[path]: each.norm for path, each in seen.gradients.items()}
        self.backwards = list(graph.vertices.values())[::-1]
        self.main_reader: dict[Vertex, Vertex] = {}
        self.layers: dict[Vertex, list[Vertex]] = {}
        for reader in (vertex for vertex in graph.vertices.values() if vertex in self.norms):
            if params := list(filter(trains, reader.params)):
                self.layers[reader] = params
            for source in reader.inputs:
                if self.norms[reader] >= self.norms[self.main_reader.get(source, reader)]:
                    self.main_reader[source] = reader

    def out_of_scale(self) -> Iterator[Finding]:
        baselines = self._baselines()
        # A sum over the rows is zero at an optimum, but the gradient of each row is not.
        of_rows = downstream(self.graph, self.graph.inputs.values())
        affected: dict[str, list[Vertex]] = defaultdict(list)
        for layer in reversed(self.layers):
            norm, start = self.norms[layer], self.norms.get(baselines.get(layer, layer), 0)
            if 0 < norm < start * _VANISHED and layer in of_rows and layer.shape:
                affected["vanishes"].append(layer)
            elif 0 < start * _EXPLODED < norm < math.inf:
                affected["explodes"].append(layer)
        for verb, layers in affected.items():
            worst = (min if verb == "vanishes" else max)(layers, key=self.norms.__getitem__)
            route = [worst]
            while route[-1] is not baselines[worst]:
                route.append(self.main_reader[route[-1]])
            yield self._blame(verb, route[::-1], layers)

    def _baselines(self) -> dict[Vertex, Vertex]:
        """For each vertex, the array that sets its scale: the first on the way from the loss.

        Behind a small gain that ends a residual branch, as in LayerScale, there is a new baseline,
        if the gain itself has a gradient to grow by.
        """
        gains = {
            end: gain
            for end, gain in branch_weights(self.graph)
            if max(-self.values[gain.name].min, self.values[gain.name].max) < _SMALL_GAIN
        }
        baselines: dict[Vertex, Vertex] = {}
        for vertex in self.backwards:
            reader = self.main_reader.get(vertex, vertex)
            if reader in baselines:
                least = self.norms.get(baselines[reader], 0) * _VANISHED
                ends = (end for end in reader.line() if end in gains) if gains else ()
                gates = {end for end in ends if self.norms.get(gains[end], 0) > least}
                is_gated = _is_behind(gates, vertex, reader)
                baselines[vertex] = vertex if is_gated else baselines[reader]
            elif vertex.shape:
                baselines[vertex] = vertex
        return baselines

    def _blame(self, verb: str, route: Sequence[Vertex], affected: Sequence[Vertex]) -> Finding:
        """Blames the first line on the route that takes a real share in the change."""
        sign = -1 if verb == "vanishes" else 1
        powers = [sign * math.log10(self.norms[vertex] or math.ulp(0)) for vertex in route]
        changes = [after - before for before, after in pairwise(powers)]
        is_sudden = max(changes) > (powers[-1] - powers[0]) / 2
        least = max(changes) if is_sudden else max(changes) / 3
        index = next(index for index, change in enumerate(changes) if change >= least)
        first, worst, names = route[index], route[-1], [vertex.name for vertex in affected]
        how = "at once" if is_sudden else "step by step"
        return finding(
            self.graph,
            first,
            "vanishing_gradient" if verb == "vanishes" else "exploding_gradient",
            "backward",
            f"is where the gradient {verb}, {how}: its norm is {self.norms[first]:.2g} here and "
            f"{self.norms[worst]:.2g} at '{worst.name}', which harms {listing(names, 4)}",
            f"Look at the scale of this line. {_REMEDIES[verb]}" if is_sudden else _REMEDIES[verb],
            affected=tuple(names),
        )

    def blocked(self, flat: Collection[str]) -> Iterator[Finding]:
        """Parameters that the pass reaches with nothing but zeros, unless a finding says why."""
        blocked: dict[Vertex, list[str]] = defaultdict(list)
        blockers: dict[Vertex, Vertex] = {}
        for vertex in self.backwards:
            if self.norms.get(vertex) == 0 and (reader := self.main_reader.get(vertex)) is not None:
                blockers[vertex] = blockers.get(reader, reader)
        for layer, params in self.layers.items():
            if layer.name in self.values and all(self.norms.get(p) == 0 for p in params):
                blocked[blockers.get(layer, layer)] += [param.name for param in params]
        explained = downstream(self.graph, (self.graph[path] for path in flat))
        for blocker, paths in blocked.items():
            is_solved = blocker.name == self.graph.loss and self.values[blocker.name].norm == 0
            if not (blocker in explained or is_solved or self._recovers(blocker)):
                yield finding(
                    self.graph,
                    blocker,
                    "no_gradient",
                    "backward",
                    f"passes on a gradient of exactly zero on this data, so {listing(paths)} "
                    "cannot learn",
                    "Look on this line for a factor of zero, weights that start at zero, or an "
                    "argument outside the range in which its op has a slope.",
                    affected=tuple(dict.fromkeys(paths)),
                )

    def _recovers(self, blocker: Vertex) -> bool:
        """A weight that starts at zero on purpose blocks the gradient only until its first step."""
        return any(
            self.values[param.name].norm == 0 and self.norms.get(param, 0) > 0
            for param in self.layers.get(blocker, ())
            if not param.name.endswith("bias")
        )


def unreached(graph: Graph, seen: Observation) -> Iterator[Finding]:
    """Parameters on which the loss does not depend, by the op that cuts them off if one does."""
    if not (params := list(filter(trains, seen.unreached))):
        return
    cuts = gradients.cuts_of(needed(graph, [graph[str(graph.loss)]]))
    users = {param: v for v in list(graph.vertices.values())[::-1] for param in v.params}
    groups: dict[tuple[Vertex, bool], list[str]] = defaultdict(list)
    for param in params:
        groups[cuts.get(param, users.get(param, param)), param in cuts].append(param.name)
    for (vertex, is_cut), paths in sorted(groups.items(), key=lambda group: not group[0][1]):
        if is_cut:
            what = f"cuts the gradient with {vertex.op}, so {listing(paths)} cannot learn"
            remedy = f"Take the {vertex.op} off this path, or use a smooth stand-in for it."
        else:
            learners = "it" if vertex.op == "param" else listing(paths)
            what = f"has no effect on the loss '{graph.loss}', so {learners} cannot learn"
            remedy = "Use it on the way to the loss, or remove it."
        remedy += " If this is meant, mark the parameters as not trainable."
        yield finding(graph, vertex, "no_gradient", "backward", what, remedy, affected=(*paths,))


def _is_behind(gates: Collection[Vertex], source: Vertex, reader: Vertex) -> bool:
    """Whether the reader's line uses the source only through the gates."""

    def around(vertex: Vertex) -> Sequence[Vertex]:
        is_open = vertex not in gates and (vertex is reader or not vertex.name)
        return vertex.operands if is_open else ()

    return bool(gates) and source not in reachable([reader], around)
