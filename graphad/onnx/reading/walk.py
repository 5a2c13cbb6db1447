"""Reads the nodes of a graph, a function or a loop's body in order, and notes all that fails."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, defs

from graphad.errors import GraphadError, abridge
from graphad.graph import scopes
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.onnx.reading import files, folding, functions, limits, names
from graphad.onnx.reading.checks import Checked, Checks
from graphad.onnx.reading.use import RULES, Use
from graphad.onnx.reading.values import Value, unnamed
from graphad.onnx.reading.weights import Weights

OLDEST, NEWEST = 11, 29  # the opsets whose rules are known
# The rules check what they rely on. One that has missed a case still refuses only its node.
_MALFORMED = (ArithmeticError, LookupError, ValueError, TypeError, RecursionError)


class Failed(Exception):
    """What is needed could not be read, and the reason is noted."""


class Reader:
    """What all parts of one reading of a file share."""

    def __init__(
        self, model: onnx.ModelProto, weights: Weights, dtype: str, budget: limits.Budget
    ) -> None:
        self.weights, self.dtype, self.budget = weights, dtype, budget
        self.paths, self.location = weights.paths, weights.location
        self.tensors = files.Tensors(self.location.file)
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.problems: dict[tuple[str, str, str], dict[str, None]] = {}  # op, fault, hint: nodes
        self.ratios: dict[Vertex, Array] = {}
        self.checks = Checks(budget)
        self._counts: dict[tuple[str, str, str], int] = {}
        if self._count(model.graph.node, 0) > limits.MOST_NODES:  # long before the budget would
            raise limits.too_many_nodes()

    def _count(self, nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > limits.DEEPEST:
            raise limits.too_many_nodes()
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


class Scope:
    """The values by name. One that could not be read is None."""

    def __init__(self, reader: Reader, opsets: Mapping[str, int], depth: int = 0) -> None:
        if depth > limits.DEEPEST:
            raise limits.too_many_nodes()
        self.reader, self.opsets, self.depth = reader, opsets, depth
        self.values: ChainMap[str, Value | None] = ChainMap()
        self.narrow: set[str] = set()
        self.owed: dict[str, Checked] = {}  # what must hold for each value to be right
        self.sequences: ChainMap[str, Callable[[int], Vertex]] = ChainMap()  # each gives its parts
        self.attributes: Mapping[str, AttributeProto] = {}  # of the function that this is a call of
        self.caller: tuple[str, str] | None = None  # the op and node that a built-in body serves

    def add_initializers(self, graph: GraphProto, stored: files.Stored) -> None:
        self.narrow |= {each.name for each in graph.initializer if each.data_type in files.NARROW}
        for name, array in stored.items():
            if isinstance(array, GraphadError):
                self.reader.note("initializer", name, array)
                self.values[name] = None
            else:
                self.values[name] = self.reader.weights.value(name, array, is_initializer=True)

    def body(self, graph: GraphProto, arguments: Sequence[Value]) -> list[Value]:
        """The results of a branch, or of one step of a loop."""
        if len(graph.input) != len(arguments) or not graph.output:
            raise GraphadError(
                f"gives {len(arguments)} values to a body with {len(graph.input)} inputs and "
                f"{len(graph.output)} outputs"
            )
        inner = Scope(self.reader, self.opsets, self.depth + 1)
        inner.values, inner.narrow = self.values.new_child(), self.narrow
        inner.attributes, inner.caller = self.attributes, self.caller
        inner.sequences = self.sequences.new_child()
        self.reader.budget.spend(len(graph.initializer))
        inner.add_initializers(graph, self.reader.tensors.stored_in(graph))
        inner.values.update(zip((each.name for each in graph.input), arguments, strict=True))
        return _whole(inner.run(graph.node, [each.name for each in graph.output]))

    def run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Value | None]:
        live, needed = set(outputs), []
        for node in reversed(nodes):
            if not live.isdisjoint(filter(None, node.output)):
                needed.append(node)
                for each in files.nested([node]):
                    live.update(each.input)
                    live.update(out.name for g in files.subgraphs(each) for out in g.output)
        self.reader.budget.spend(len(nodes) // 20)  # for the search, which unused nodes cost too
        for node in reversed(needed):
            self.reader.budget.spend(1 + (len(node.input) + len(node.output)) // 8)
            self._read(node, [bool(name) and name in live for name in node.output])
        for name in (name for name in outputs if name and name not in self.values):
            self.reader.note("output", name, GraphadError("is computed by no node"))
        for name in filter(self.sequences.__contains__, outputs):
            self.reader.note("output", name, GraphadError("is a sequence", "Stack its parts."))
        return [self._checked(name, self.values.get(name)) for name in outputs]

    def _checked(self, name: str, value: Value | None) -> Value | None:
        if value is None or not self.owed.get(name):
            return value
        with scopes.at(self.reader.location, ""):
            checked, ratios = self.reader.checks.kept(value, self.owed[name]), self.reader.ratios
        if isinstance(value, Vertex) and isinstance(checked, Vertex) and value in ratios:
            ratios[checked] = ratios[value]
        return checked

    def _read(self, node: NodeProto, wanted: Sequence[bool]) -> None:
        op = f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type
        label = self.caller or (op, node.name or node.output[0])
        results: Sequence[Value | None] = []
        try:
            with scopes.at(self.reader.location, ""):
                results = self._results(
                    functions.with_attributes(node, self.attributes), wanted, label
                )
            if any(wanted[len(results) :]):
                raise GraphadError(f"has its output {wanted.index(True, len(results))} in use")
        except GraphadError as error:
            error.message = f"in its {op}, {error.message}" if self.caller else error.message
            self.reader.note(*label, error)
        except _MALFORMED as error:
            self.reader.note(*label, GraphadError(f"is malformed ({abridge(str(error), 60)})"))
        except Failed:
            pass
        checks = self.reader.checks
        read = (name for each in files.nested([node]) for name in each.input)
        owed = checks.joined(self.owed[name] for name in read if name in self.owed)
        for slot, name in enumerate(node.output):
            value = results[slot] if slot < len(results) and wanted[slot] else None
            self.owed[name] = checks.owed_by(value, owed)
            if isinstance(value, Vertex):  # sizes stay formulas, and pass on what they owe
                value = self._checked(name, value)
            is_new = isinstance(value, Vertex) and not value.name
            if not self.depth and is_new and isinstance(value, Vertex):
                value = self._named(value, name)
            self.values[name] = value

    def _named(self, vertex: Vertex, name: str) -> Vertex:
        paths = self.reader.paths
        if self.reader.weights.listed is not None and "/" in name and name not in paths.of:
            return vertex  # graphad wrote this file, and this was a part of a line
        path = paths.of.get(name) or paths.fresh(
            _layer_path(vertex, paths) or names.of_result(name)
        )
        with scopes.at(self.reader.location, path):
            return vertex.named(path)

    def _results(
        self, node: NodeProto, wanted: Sequence[bool], label: tuple[str, str]
    ) -> Sequence[Value | None]:
        function = self.reader.functions.get((node.domain, node.op_type, node.overload))
        if function is not None:
            return self._call(function, node, wanted, function.attribute_proto, self.caller)
        schema = self._schema(node)
        use = Use(node, schema, self._inputs(node), self, wanted)
        if node.op_type not in RULES:
            function = functions.definition(schema, use, self.opsets[""])
            defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
            return self._call(function, node, wanted, defaults, label)
        results = folding.results_of(use)
        use.refuse_unread()
        return results

    def _schema(self, node: NodeProto) -> defs.OpSchema:
        version = self.opsets.get("", 0)
        if not _domain(node.domain) and not 0 < version <= defs.onnx_opset_version():
            raise GraphadError(f"is of opset {version}, which ONNX does not have")
        if _domain(node.domain) or not defs.has(node.op_type, version):
            raise GraphadError("is not supported")
        schema = defs.get_schema(node.op_type, version)
        # ONNX's own definitions keep to what the old ops share with their successors.
        is_old = version < OLDEST and not self.caller
        if is_old and defs.get_schema(node.op_type, OLDEST).since_version > version:
            hint = "Export the model again, or raise its opset with onnx.version_converter."
            raise GraphadError(f"is of opset {version}, and is read from {OLDEST} on", hint)
        if schema.since_version > NEWEST:
            raise GraphadError(f"is of version {schema.since_version}", "Upgrade graphad.")
        if node.op_type not in RULES and not functions.is_defined_by_others(schema):
            raise GraphadError("is not supported")
        return schema

    def _inputs(self, node: NodeProto) -> list[Value | None]:
        for name in filter(None, node.input):
            if name not in self.values:
                raise GraphadError(f"reads '{abridge(name, 60)}', which no earlier node gives")
            if name in self.sequences and node.op_type != "SequenceAt":
                raise GraphadError("reads a sequence", "graphad only takes single parts of one.")
        inputs = [self.values[name] if name else None for name in node.input]
        _whole([value for name, value in zip(node.input, inputs, strict=True) if name])
        if not self.narrow.isdisjoint(node.input):
            if node.op_type in folding.MOVES:
                moved = node.input[folding.MOVES[node.op_type]]
                self.narrow.update(() if self.narrow.isdisjoint(moved) else node.output)
            elif node.op_type not in ("Cast", "Shape", "Size"):
                hint = "Cast them to int64 or to a float first."
                raise GraphadError(
                    "computes with integers narrower than 32 bits, or unsigned", hint
                )
        return inputs

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        wanted: Sequence[bool],
        defaults: Iterable[AttributeProto],
        caller: tuple[str, str] | None,
    ) -> list[Value | None]:
        opsets = {**self.opsets, **opsets_of(function.opset_import)}
        inner = Scope(self.reader, opsets, self.depth + 1)
        inner.attributes = {each.name: each for each in (*defaults, *node.attribute)}
        inner.caller = caller
        given = dict(zip(function.input, self._inputs(node), strict=False))
        inner.values.update({name: value for name, value in given.items() if value is not None})
        absent = set(function.input) - set(inner.values)
        nodes = [functions.without(each, absent) for each in function.node]
        pairs = zip(function.output, wanted, strict=False)
        return inner.run(nodes, [name if is_wanted else "" for name, is_wanted in pairs])


def _whole(values: Sequence[Value | None]) -> list[Value]:
    if any(value is None for value in values):
        raise Failed
    return [value for value in values if value is not None]


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _layer_path(vertex: Vertex, paths: names.Paths) -> str | None:
    """`conv1` for the layer of `conv1.weight`, as in a spec. One that awaits its bias has none."""
    for key in ("weight", "bias"):
        param = unnamed(vertex).arguments.get(key)
        found = isinstance(param, Vertex) and re.fullmatch(rf"(.+)\.{key}", param.name)
        is_awaited = found and key == "weight" and f"{found[1]}.bias" in paths.of
        if is_awaited and unnamed(vertex).arguments.get("bias") is False:
            return None
        if found and found[1] not in paths.taken:
            return found[1]
    return None
