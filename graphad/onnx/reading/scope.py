"""The state of one reading of a file, and the names that are bound in each of its graphs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import DType
from graphad.ir.node import Array
from graphad.onnx.reading import files, limits
from graphad.onnx.reading.guards import Guarding, Guards
from graphad.onnx.reading.values import Value
from graphad.onnx.reading.weights import Weights


class Reader:
    """What all scopes share."""

    def __init__(
        self, model: ModelProto, weights: Weights, dtype: DType, budget: limits.Budget
    ) -> None:
        self.weights, self.dtype, self.budget = weights, dtype, budget
        self.paths, self.location = weights.paths, weights.location
        self.tensors = files.Tensors(self.location.file)
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.problems: dict[tuple[str, str, str], dict[str, None]] = {}  # op, fault, hint: nodes
        self.ratios: dict[Vertex, Array] = {}  # the exact values of floats that come from sizes
        self.guarding = Guarding(budget)
        self._counts: dict[tuple[str, str, str], int] = {}
        if self._count(model.graph.node, 0) > limits.MOST_NODES:  # long before the budget would
            raise limits.TooManyNodes

    def _count(self, nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > limits.DEEPEST:
            raise limits.TooManyNodes
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in self.functions and key not in self._counts:
                self._counts[key] = self._count(self.functions[key].node, depth + 1)
            bodies = sum(self._count(graph.node, depth + 1) for graph in files.subgraphs(node))
            # A loop's body is read once to learn its shapes, and then again.
            total += 1 + self._counts.get(key, 0) + bodies * (1 if node.op_type == "If" else 3)
        return total

    def note(self, op: str, node: str, error: GraphadError) -> None:
        self.problems.setdefault((op, error.message, error.remedy), {})[node] = None


@dataclass
class Scope:
    """The main graph, the body of a loop or a branch, or one call of a function."""

    reader: Reader
    opsets: Mapping[str, int]
    depth: int = 0
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the call
    absent: set[str] = field(default_factory=set)  # the optional inputs that the call leaves out
    caller: tuple[str, str] | None = None  # the op and the node, inside ONNX's own definition
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)  # None if unreadable
    sequences: ChainMap[str, Callable[[int], Vertex]] = field(default_factory=ChainMap)
    narrow: set[str] = field(default_factory=set)  # the values of a type in `files.NARROW`
    guards: dict[str, Guards] = field(default_factory=dict)  # that each value relies on

    def add_initializers(self, graph: GraphProto, stored: files.Stored) -> None:
        self.narrow |= {each.name for each in graph.initializer if each.data_type in files.NARROW}
        for name, array in stored.items():
            if isinstance(array, GraphadError):
                self.reader.note("initializer", name, array)
                self.values[name] = None
            else:
                self.values[name] = self.reader.weights.value(name, array, is_initializer=True)
