"""Parameters made from others, such as a complex one from two reals, which a solver can move."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.graph.graph import Graph
from graphad.graph.values import mapped
from graphad.graph.vertex import OPS, Type, Vertex
from graphad.ir.dtypes import FLOAT

PARTS = ("real", "imag")


def complex_params(graph: Graph) -> list[str]:
    return [path for path, vertex in graph.params.items() if vertex.type.dtype.is_complex]


def rebuilt(
    graph: Graph,
    replace: Callable[[Vertex], Vertex | None],
    terms: Sequence[Vertex] = (),
    without: Collection[Vertex] = (),
) -> Graph:
    """`replace` gives the vertex that takes another's place, or None to keep that.

    The `terms`, to which it may add, are subtracted from the loss. Those in `without` are dropped.
    """
    new: dict[Vertex, Vertex] = {}
    for old in graph.expressions:
        arguments = {
            key: mapped(value, lambda x: new[x] if isinstance(x, Vertex) else x)
            for key, value in old.arguments.items()
        }
        made = replace(old)
        new[old] = (
            made
            if made is not None
            else Vertex(old.definition, arguments, old.type, old.name, old.location, old.region)
        )
    outputs, loss = (
        [new[graph[path]] for path in graph.outputs],
        new[graph[graph.loss]] if graph.loss else None,
    )
    for i, term in enumerate(terms, 1):
        assert loss is not None
        name = f"{graph.loss}.corrected" if i == len(terms) else ""
        loss = Vertex(OPS["subtract"], {"x": loss, "y": term}, loss.type, name, loss.location)
    named = [vertex for old, vertex in new.items() if vertex.name and old not in without]
    return Graph(outputs, loss, vertices=named, dtype=graph.dtype, settings=graph.settings)


def part_of(param: Vertex, name: str, shape: tuple[int, ...], **arguments: Any) -> Vertex:
    """A real parameter from which another is made."""
    own = {"shape": shape, "init": 0.0, "trainable": param.arguments["trainable"], **arguments}
    return Vertex(OPS["param"], own, Type(shape, FLOAT), f"{param.name}.{name}", param.location)


def with_real_params(graph: Graph) -> Graph:
    """Each complex parameter `z` becomes a vertex, made from parameters `z.real` and `z.imag`."""

    def joined(old: Vertex) -> Vertex | None:
        if old.op != "param" or not old.type.dtype.is_complex:
            return None
        parts = {key: part_of(old, part, old.shape) for key, part in zip("xy", PARTS, strict=True)}
        return Vertex(OPS["from_parts"], parts, old.type, old.name, old.location, old.region)

    return rebuilt(graph, joined)


def whole_of(graph: Graph, path: str) -> str:
    """`z` for `z.real`, if the graph has only that."""
    stem, _, part = path.rpartition(".")
    return stem if part in PARTS and path not in graph else path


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
