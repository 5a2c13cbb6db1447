"""The size of a graph, box by box: what `graphad check` prints."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from graphad.graph.graph import Graph
from graphad.graph.values import atoms, mapped
from graphad.ir.analysis import cost
from graphad.ir.program import finish
from graphad.viz import labels
from graphad.viz.boxes import Box, Tree
from graphad.viz.lowering import lowered
from graphad.viz.outline import folded


class Summary(NamedTuple):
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
                "ops": labels.ops(box),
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
    with lowered(graph, ends) as lowering:
        program = finish(list(atoms(tuple(lowering.values.values()))))
    flops = dict.fromkeys(outline.boxes, 0)
    for node in program.function.nodes:
        if node.origin is not None:
            flops[outline.box_of[graph[node.origin.path]]] += cost.flops(node)
    return Summary(graph, lowering.sizes, flops)
