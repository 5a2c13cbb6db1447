"""Seeded random data for a graph, for commands that are given none."""

from __future__ import annotations

import math

import numpy as np

from graphad.graph.graph import Graph
from graphad.graph.lowering import Lowering, Watch
from graphad.ir.dtypes import dtype_of
from graphad.ir.leaves import leaf
from graphad.ir.node import Array, Node, ancestors, tracing
from graphad.ir.primitives.indexing import in_range
from graphad.ir.sizes import Size, evaluate
from graphad.system import capacity

_BATCH, _OTHER_SIZE = 4, 32


def random_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Floats are positive, which suits logarithms and probabilities; integers are valid indices."""
    names = {
        n for v in graph.inputs.values() for s in v.shape if isinstance(s, Size) for n in s.names()
    }
    sizes = {name: _BATCH if name == "batch" else _OTHER_SIZE for name in names}
    watch = Watch({v for v in graph.vertices.values() if v.region is None})
    with tracing(dtype_of(graph.dtype)):
        lowering = Lowering(graph, graph.expressions, sizes, watch, training=False)
    ends = _index_bounds(list(lowering.frames[0].exports.values()))
    random = np.random.default_rng(seed % 2**64)
    data = {}
    for name, vertex in graph.inputs.items():
        shape = tuple(evaluate(size, sizes) for size in vertex.shape)
        what = f"a random value for the input '{name}', of shape {shape},"
        capacity.require(16 * math.prod(filter(None, shape)), what, "Give data.", vertex.location)
        if vertex.dtype.kind in "fc":
            data[name] = np.asarray(random.uniform(0.1, 1, shape), vertex.dtype)
        else:
            data[name] = np.asarray(random.integers(0, ends.get(name, 2), shape), vertex.dtype)
    return data


def _index_bounds(roots: list[Node]) -> dict[str, int]:
    """For each input that is used as an index, the least bound on it."""
    ends: dict[str, int] = {}
    for node in ancestors(roots):
        if node.prim is in_range:
            sources = ancestors([node], lambda each: () if each.is_float else each.args)
            for key in (each.attrs["key"] for each in sources if each.prim is leaf):
                ends[key] = max(min(ends.get(key, node.attrs["end"]), node.attrs["end"]), 1)
    return ends
