"""Complex parameters as two real ones, for solvers that move a vector of real numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphad.graph.graph import Graph
from graphad.graph.values import mapped
from graphad.graph.vertex import OPS, Type, Vertex
from graphad.ir.dtypes import FLOAT

PARTS = ("real", "imag")


def complex_params(graph: Graph) -> list[str]:
    return [path for path, vertex in graph.params.items() if vertex.type.dtype.is_complex]


def with_real_params(graph: Graph) -> Graph:
    """Each complex parameter `z` becomes a vertex, made from parameters `z.real` and `z.imag`."""
    new: dict[Vertex, Vertex] = {}
    for old in graph.expressions:
        arguments = {
            key: mapped(value, lambda x: new[x] if isinstance(x, Vertex) else x)
            for key, value in old.arguments.items()
        }
        definition = old.definition
        if old.op == "param" and old.type.dtype.is_complex:
            own = {"shape": old.shape, "init": 0.0, "trainable": old.arguments["trainable"]}
            parts = (
                Vertex(definition, own, Type(old.shape, FLOAT), f"{old.name}.{x}", old.location)
                for x in PARTS
            )
            definition, arguments = OPS["from_parts"], dict(zip("xy", parts, strict=True))
        new[old] = Vertex(definition, arguments, old.type, old.name, old.location, old.region)
    outputs, loss = (
        [new[graph[path]] for path in graph.outputs],
        new[graph[graph.loss]] if graph.loss else None,
    )
    named = [vertex for vertex in new.values() if vertex.name]
    return Graph(outputs, loss, vertices=named, dtype=graph.dtype, settings=graph.settings)


def split_values(graph: Graph, values: Mapping[str, Any]) -> dict[str, Any]:
    """By the paths of `with_real_params(graph)`. A path may end with an index."""
    found, paths = dict[str, Any](), complex_params(graph)
    for key, value in values.items():
        path, bracket, index = key.partition("[")
        parts = {
            f"{path}.{x}{bracket}{index}": getattr(np, x)(value) for x in PARTS if path in paths
        }
        found |= parts or {key: value}
    return found


class Joined(dict[str, Any]):
    """Values by path, in which `z` gives what `z.real` and `z.imag` make together."""

    def __missing__(self, path: str) -> Any:
        if not all(f"{path}.{part}" in self for part in PARTS):
            raise KeyError(path)
        real, imag = (np.asarray(self[f"{path}.{part}"]) for part in PARTS)
        return np.stack([real, imag], -1).view(np.result_type(real, np.complex64))[..., 0]
