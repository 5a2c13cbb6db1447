"""The float tensors of an exported file, and what is learnt about where they came from."""

from __future__ import annotations

import copy
import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, helper

from graphad.ir.node import Array
from graphad.onnx.reading import files, limits
from graphad.onnx.reading.names import MADE_UP

Role: TypeAlias = Literal["parameter", "buffer", "constant"]
Sources: TypeAlias = tuple[str, ...]  # the module's tensors that one of the file is made from


@dataclass
class Provenance:
    roles: dict[str, Role] = field(default_factory=dict)  # by the name of a tensor in the file
    ambiguities: dict[str, str] = field(default_factory=dict)  # likewise
    lost: dict[str, str] = field(default_factory=dict)  # by the name of a parameter in the module
    is_recorded: bool = False  # whether the file states the roles


class File:
    def __init__(self, graph: GraphProto, stored: files.Stored) -> None:
        self.graph, self.stored, self.provenance = graph, stored, Provenance()
        self.floats = {
            name: array
            for name, array in stored.items()
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size
        }
        self.outputs = {each.name for each in graph.output}
        self.taken = {*stored, *(each.name for each in graph.input)}
        self.taken.update(name for node in self.nodes() for name in node.output)
        self.is_uniform = functools.cache(lambda n: self.floats[n].min() == self.floats[n].max())
        self._added = 0

    def nodes(self) -> Iterator[NodeProto]:
        return files.nested(list(self.graph.node))

    def flag(self, name: str, ambiguity: str) -> None:
        """Notes why a tensor may not train as it did. The first reason stays."""
        self.provenance.ambiguities.setdefault(name, ambiguity)

    def _spend(self, count: int) -> None:
        self._added += count
        if self._added > limits.REPEATED_BYTES:
            raise limits.TooLarge(f"copies its weights into over {limits.REPEATED_BYTES:,} bytes")

    def add(self, name: str, array: Array) -> None:
        self._spend(array.nbytes)
        self.stored[name] = self.floats[name] = array
        self.taken.add(name)

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += f"_{len(self.taken)}"
        self.taken.add(name)
        return name

    def repeated(self, node: NodeProto, names: dict[str, str]) -> NodeProto:
        """A copy of the node that reads the new `names`, and adds those of its results."""
        self._spend(node.ByteSize())
        names |= {name: self.fresh(name) for name in node.output if name}
        node = copy.deepcopy(node)
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        return node

    def tie(self, sources: Mapping[str, Sources], folded: Mapping[str, bool]) -> None:
        """Replaces a nameless matrix by a `Transpose` of another, if it equals that.

        `folded` has those that the exporter computed, and whether it did so by transposing.
        """
        originals = _Matrices(self.floats)
        for name in sorted(self.floats, key=lambda n: n in folded or bool(MADE_UP.fullmatch(n))):
            array, source = self.floats[name], sources.get(name)
            if array.ndim != 2 or name in self.outputs:
                continue
            may_be_tied = folded.get(name, re.match(r"val_\d|onnx::", name))
            others = originals.transposes(name, source) if may_be_tied else []
            # With no record, only numbers too varied to agree by chance are evidence.
            sample = np.diagonal(array[::-1])[:32]
            if others and (source or len(set(sample)) > max(len(sample) // 2, 1)):
                del self.stored[name], self.floats[name]
                self.graph.node.insert(0, helper.make_node("Transpose", others[:1], [name]))
                if not source:
                    rival = f", which may be tied to '{others[1]}' instead" if others[1:] else ""
                    reason = f"is taken to be tied to its transpose '{name}'{rival}"
                    self.provenance.ambiguities[others[0]] = reason
                continue
            if others and source is None:
                self.flag(name, f"trains apart from its transpose '{others[0]}'")
            originals.add(name, source)


def _digest(array: Array) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()


class _Matrices:
    """Finds transposes, and reads a matrix whole only once its first row has matched."""

    def __init__(self, floats: Mapping[str, Array]) -> None:
        self._floats = floats
        self._by_row: dict[object, list[str]] = {}
        self._by_value: defaultdict[object, list[str]] = defaultdict(list)

    def add(self, name: str, source: Sources | None) -> None:
        array = self._floats[name]
        self._by_row.setdefault((source, array.shape, array[0].tobytes()), []).append(name)

    def transposes(self, name: str, source: Sources | None) -> list[str]:
        array = self._floats[name].T
        if (key := (source, array.shape, array[0].tobytes())) not in self._by_row:
            return []
        for other in self._by_row[key]:
            self._by_value[key, _digest(self._floats[other])].append(other)
        self._by_row[key].clear()
        return self._by_value[key, _digest(array)]
