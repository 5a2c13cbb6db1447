"""The size of a graph, box by box: what `graphad check` prints."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphad.graph.graph import Graph
from graphad.graph.lowering import Watch, needed
from graphad.graph.values import atoms, mapped
from graphad.ir.analysis import cost
from graphad.ir.dtypes import dtype_of
from graphad.ir.node import tracing
from graphad.ir.program import finish
from graphad.system import collector
from graphad.viz import wording
from graphad.viz.boxes import Box, Tree
from graphad.viz.outline import folded
from graphad.viz.trial import trial_lowering


@dataclass(frozen=True)
class Summary:
    graph: Graph
    sizes: Mapping[str, int]  # for which the FLOPs are counted
    flops: Mapping[Box, int]

    @property
    def trainable(self) -> int:
        return sum(box.trainable for box in self.flops)

    @property
    def fixed(self) -> int:
        return sum(math.prod(param.shape) for param in self.graph.params.values()) - self.trainable

    @property
    def total_flops(self) -> int:
        return sum(self.flops.values())

    def as_dict(self) -> dict[str, Any]:
        vertices = [
            {
                "name": box.path,
                "ops": wording.ops(box),
                "shape": mapped(box.result.shape, lambda n: n if isinstance(n, int) else str(n)),
                "parameters": box.trainable,
                "flops": flops,
            }
            for box, flops in self.flops.items()
        ]
        return {
            "inputs": list(self.graph.inputs),
            "outputs": self.graph.outputs,
            "loss": self.graph.loss,
            "dtype": self.graph.dtype.name,
            "parameters": self.trainable,
            "fixed_parameters": self.fixed,
            "flops": self.total_flops,
            "sizes": self.sizes,
            "vertices": vertices,
        }


def summarize(graph: Graph, depth: int | None = None) -> Summary:
    outline = folded(Tree(graph), depth)
    used = {operand for vertex in graph.expressions for operand in vertex.operands}
    ends = [v for v in graph.vertices.values() if v.region is None and v not in used]
    ends += [graph[path] for path in (*graph.outputs, graph.loss) if path]
    with collector.paused(), tracing(dtype_of(graph.dtype)):
        lowering = trial_lowering(graph, needed(graph, ends), Watch(set(ends)))
        program = finish(list(atoms(tuple(lowering.values.values()))))
    flops = dict.fromkeys(outline.boxes, 0)
    for node in program.function.nodes:
        if node.origin is not None:
            flops[outline.box_of[graph[node.origin.path]]] += cost.flops(node)
    return Summary(graph, lowering.sizes, flops)
