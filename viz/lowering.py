"""Lowering a graph when there is no data to give its sizes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.lowering import Lowering, Watch, needed
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import dtype_of
from graphad.ir.node import tracing
from graphad.ir.sizes import Size
from graphad.system import collector

# For `batch` and for every other size. An image of one pixel is too small for a convolution.
_TRIALS = ((1, 1), (1, 32), (1, 256), (256, 256))


@contextmanager
def lowered(
    graph: Graph,
    ends: Collection[Vertex],
    wrt: Collection[Vertex] = (),
    least: int = 1,
    training: bool = False,
) -> Iterator[Lowering]:
    """Within a new trace, for the first small sizes from `least` up that the graph accepts."""
    shapes = [size for vertex in graph.inputs.values() for size in vertex.shape]
    names = sorted({name for size in shapes if isinstance(size, Size) for name in size.names()})
    vertices, watch = needed(graph, ends), Watch(set(ends), set(wrt))
    with collector.paused(), tracing(dtype_of(graph.dtype)):
        for batch, other in _TRIALS:
            sizes = {name: max(least, batch if name == "batch" else other) for name in names}
            try:
                lowering = Lowering(graph, vertices, sizes, watch, training)
                break
            except GraphadError:
                if (batch, other) == _TRIALS[-1]:
                    raise
        yield lowering
