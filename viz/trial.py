"""Lowering a graph when there is no data to give its sizes."""

from __future__ import annotations

from collections.abc import Sequence

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.lowering import Lowering, Watch
from graphad.graph.vertex import Vertex
from graphad.ir.sizes import Size

# For `batch` and for every other size. An image of one pixel is too small for a convolution.
_TRIALS = ((1, 1), (1, 32), (1, 256), (256, 256))


def trial_lowering(
    graph: Graph, vertices: Sequence[Vertex], watch: Watch, least: int = 1, training: bool = False
) -> Lowering:
    """In the current trace, for the first small sizes from `least` up that the graph accepts."""
    shapes = [size for vertex in graph.inputs.values() for size in vertex.shape]
    names = sorted({name for size in shapes if isinstance(size, Size) for name in size.names()})

    def lowered(batch: int, other: int) -> Lowering:
        sizes = {name: max(least, batch if name == "batch" else other) for name in names}
        return Lowering(graph, vertices, sizes, watch, training)

    for trial in _TRIALS[:-1]:
        try:
            return lowered(*trial)
        except GraphadError:
            continue
    return lowered(*_TRIALS[-1])
