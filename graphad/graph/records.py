"""Vertices as a flat list, so that pickling and comparing need no recursion over the graph."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphad.graph.values import Region, mapped
from graphad.graph.vertex import Vertex
from graphad.ir.primitives.leaves import Data


@dataclass(frozen=True)
class _Reference:
    index: int


def to_records(vertices: Sequence[Vertex]) -> list[tuple[Any, ...]]:
    """One record for each of the vertices, which are in order and include all their operands."""
    references = {vertex: _Reference(index) for index, vertex in enumerate(vertices)}

    def refer(atom: Any) -> Any:
        return references[atom] if isinstance(atom, Vertex) else atom

    return [
        (
            v.definition,
            {key: mapped(value, refer) for key, value in v.arguments.items()},
            *(v.type, v.name, v.location, v.region, v.float_dtype),
        )
        for v in vertices
    ]


def from_records(records: Sequence[tuple[Any, ...]]) -> list[Vertex]:
    vertices: list[Vertex] = []

    def follow(atom: Any) -> Any:
        return vertices[atom.index] if isinstance(atom, _Reference) else atom

    for definition, arguments, *rest in records:
        restored = {key: mapped(value, follow) for key, value in arguments.items()}
        vertices.append(Vertex(definition, restored, *rest))
    return vertices


def last_vertex(records: Sequence[tuple[Any, ...]]) -> Vertex:
    return from_records(records)[-1]


def digests(vertices: Sequence[Vertex], salts: Mapping[Vertex, str]) -> dict[str, str]:
    """For each path, a hash of its whole line. `salts` has what else sets a vertex apart."""
    known: dict[Vertex, str] = {}

    def spell(atom: Any) -> str:
        if isinstance(atom, Vertex):
            return f"@{atom.name}" if atom.name else known[atom]
        if isinstance(atom, Data):
            return f"{atom.array.dtype}{atom.array.shape}{_hash(atom.array.tobytes())}"
        return "" if isinstance(atom, Region) else repr(atom)

    for vertex in vertices:
        arguments = sorted((key, mapped(value, spell)) for key, value in vertex.arguments.items())
        depth = len(list(vertex.region.enclosing())) if vertex.region else 0
        known[vertex] = _hash(repr((vertex.op, arguments, depth, salts.get(vertex))).encode())
    return {vertex.name: known[vertex] for vertex in vertices if vertex.name}


def _hash(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()
