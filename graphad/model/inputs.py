"""The caller's arrays: checked against the graph's inputs, cast, and read for their sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphad.errors import GraphadError, did_you_mean, listing
from graphad.graph.arrays import converted
from graphad.graph.copying import fixed_batch_hint
from graphad.graph.vertex import Vertex, given_dtype
from graphad.ir import sizes as symbolic
from graphad.ir.node import Array
from graphad.ir.sizes import Size


def gathered(
    inputs: Sequence[Vertex], data: Any, convert: Callable[..., Array] = converted
) -> list[Array]:
    """The array for each of the inputs."""
    if not hasattr(data, "keys"):
        example = ", ".join(f"'{vertex.name}': ..." for vertex in inputs)
        raise GraphadError(
            f"data must map input names to arrays, not be a {type(data).__name__}",
            f"Pass {{{example}}}.",
        )
    missing = [vertex.name for vertex in inputs if vertex.name not in data]
    if missing:
        spare = [str(key) for key in data if all(key != vertex.name for vertex in inputs)]
        hint = f"It has {listing(spare)}. {did_you_mean(missing[0], spare)}" if spare else ""
        raise GraphadError(f"the data lacks the input {listing(missing)}", hint.split(" The ")[0])
    return [convert(data[v.name], given_dtype(v), f"the input '{v.name}'") for v in inputs]


def sizes_from(inputs: Sequence[Vertex], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The value of each named size, once the shapes are known to fit the inputs."""
    sizes: dict[str, int] = {}
    sources: dict[str, str] = {}
    for vertex, shape in zip(inputs, shapes, strict=True):
        for size, length in zip(vertex.shape, shape, strict=False):
            if isinstance(size, Size) and size.is_name and size.text not in sizes:
                sizes[size.text], sources[size.text] = length, vertex.name
    for vertex, shape in zip(inputs, shapes, strict=True):
        fits = len(shape) == len(vertex.shape)
        if not fits or shape != tuple(symbolic.evaluate(size, sizes) for size in vertex.shape):
            raise GraphadError(
                f"the input '{vertex.name}' takes the shape {vertex.shape}, but got {shape}",
                fixed_batch_hint(vertex, shape)
                or (_size_sources(vertex, sizes, sources) if fits else ""),
                vertex.location,
            )
    return sizes


def _size_sources(vertex: Vertex, sizes: Mapping[str, int], sources: Mapping[str, str]) -> str:
    names = [name for name in sizes if name in vertex.shape and sources[name] != vertex.name]
    return " ".join(f"'{sources[name]}' has {name} = {sizes[name]}." for name in names)
