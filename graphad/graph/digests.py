"""Hashes of lines, by which graphs are compared."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from graphad.graph.values import Region, mapped
from graphad.graph.vertex import Vertex
from graphad.ir.leaves import Data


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
