"""Turns the nodes of a graph, a function or a body into vertices, and notes all that fails."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, defs

from graphad.errors import GraphadError, abridge
from graphad.graph import scopes
from graphad.graph.vertex import Vertex
from graphad.onnx.reading import files, folding, functions, limits, names
from graphad.onnx.reading.context import RULES, Context
from graphad.onnx.reading.scope import Reader, Scope
from graphad.onnx.reading.values import Value, unnamed

OLDEST, NEWEST = 11, 29  # the opsets whose rules are known
# The rules check what they rely on. One that has missed a case still refuses only its node.
_MALFORMED = (ArithmeticError, LookupError, ValueError, TypeError, RecursionError)


class _AlreadyReported(Exception):
    """A value that is needed could not be read, and the reason is noted."""


def run(scope: Scope, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Value | None]:
    """Reads the nodes that the outputs need. An output that could not be read is None."""
    if scope.depth > limits.DEEPEST:
        raise limits.TooManyNodes
    reader, live, needed = scope.reader, set(outputs), []
    for node in reversed(nodes):
        if not live.isdisjoint(filter(None, node.output)):
            needed.append(node)
            for each in files.nested([node]):
                live.update(each.input)
                live.update(out.name for g in files.subgraphs(each) for out in g.output)
    reader.budget.spend(len(nodes) // 20)  # for the search, which unused nodes cost too
    for node in reversed(needed):
        reader.budget.spend(1 + (len(node.input) + len(node.output)) // 8)
        _read(scope, node, [bool(name) and name in live for name in node.output])
    for name in filter(None, outputs):
        if name not in scope.values:
            reader.note("output", name, GraphadError("is computed by no node"))
        if name in scope.sequences:
            reader.note("output", name, GraphadError("is a sequence", "Stack its parts."))
    if scope.depth and not scope.narrow.isdisjoint(outputs):  # the caller would take it for int64
        raise GraphadError("gives integers narrower than 32 bits, or unsigned", "Use int64.")
    return [_guarded(scope, name, scope.values.get(name)) for name in outputs]


def run_body(outer: Scope, graph: GraphProto, arguments: Sequence[Value]) -> list[Value]:
    """The results of a branch, or of one step of a loop."""
    if len(graph.input) != len(arguments) or not graph.output:
        raise GraphadError(
            f"gives {len(arguments)} values to a body with {len(graph.input)} inputs and "
            f"{len(graph.output)} outputs"
        )
    values, sequences = outer.values.new_child(), outer.sequences.new_child()
    scope = replace(outer, depth=outer.depth + 1, values=values, sequences=sequences, guards={})
    scope.reader.budget.spend(len(graph.initializer))
    scope.add_initializers(graph, scope.reader.tensors.stored_in(graph))
    values.update(zip((each.name for each in graph.input), arguments, strict=True))
    results = run(scope, graph.node, [each.name for each in graph.output])
    if any(value is None for value in results):
        raise _AlreadyReported
    return [value for value in results if value is not None]


def _read(scope: Scope, node: NodeProto, wanted: Sequence[bool]) -> None:
    """Binds the node's outputs. Those that are not `wanted`, or that fail, are None."""
    op = f"{node.domain}.{node.op_type}" if files.domain_of(node) else node.op_type
    reader, label = scope.reader, scope.caller or (op, node.name or node.output[0])
    results: Sequence[Value | None] = []
    try:
        with scopes.at(reader.location, ""):
            bound = functions.bound(node, scope.attributes, scope.absent)
            results = _results(scope, bound, wanted, label)
        if any(wanted[len(results) :]):
            raise GraphadError(f"has its output {wanted.index(True, len(results))} in use")
    except GraphadError as error:
        error.message = f"in its {op}, {error.message}" if scope.caller else error.message
        reader.note(*label, error)
    except _MALFORMED as error:
        reader.note(*label, GraphadError(f"is malformed ({abridge(str(error), 60)})"))
    except _AlreadyReported:
        pass
    read = (name for each in files.nested([node]) for name in each.input)
    inherited = reader.guarding.union(scope.guards[name] for name in read if name in scope.guards)
    for slot, name in enumerate(node.output):
        value = results[slot] if slot < len(results) and wanted[slot] else None
        scope.guards[name] = reader.guarding.required_by(value, inherited)
        if isinstance(value, Vertex):  # sizes stay formulas, and only pass their guards on
            value = _guarded(scope, name, value)
        if isinstance(value, Vertex) and not (value.name or scope.depth):
            value = _named(reader, value, name)
        scope.values[name] = value


def _guarded(scope: Scope, name: str, value: Value | None) -> Value | None:
    if value is None or not scope.guards.get(name):
        return value
    ratios = scope.reader.ratios
    with scopes.at(scope.reader.location, ""):
        guarded = scope.reader.guarding.attached(value, scope.guards[name])
    if isinstance(value, Vertex) and isinstance(guarded, Vertex) and value in ratios:
        ratios[guarded] = ratios[value]
    return guarded


def _named(reader: Reader, vertex: Vertex, name: str) -> Vertex:
    paths = reader.paths
    if reader.weights.fixed is not None and "/" in name and name not in paths.of:
        return vertex  # graphad wrote this file, and this was a part of a line
    path = paths.of.get(name) or paths.fresh(_layer_path(vertex, paths) or names.of_result(name))
    with scopes.at(reader.location, path):
        return vertex.named(path)


def _layer_path(vertex: Vertex, paths: names.Paths) -> str | None:
    """`conv1` for the layer of `conv1.weight`, as in a spec, unless a later node adds its bias."""
    arguments = unnamed(vertex).arguments
    for key in ("weight", "bias"):
        param = arguments.get(key)
        if isinstance(param, Vertex) and (found := re.fullmatch(rf"(.+)\.{key}", param.name)):
            if arguments.get("bias") is False and f"{found[1]}.bias" in paths.of:
                return None
            if found[1] not in paths.taken:
                return found[1]
    return None


def _results(
    scope: Scope, node: NodeProto, wanted: Sequence[bool], label: tuple[str, str]
) -> Sequence[Value | None]:
    """By a function of the file, else by graphad's rule, else by ONNX's own definition."""

    def call(
        function: FunctionProto, defaults: Iterable[AttributeProto], caller: tuple[str, str] | None
    ) -> list[Value | None]:
        opsets = {**scope.opsets, **files.opsets_of(function)}
        attributes = {each.name: each for each in (*defaults, *node.attribute)}
        inner = Scope(scope.reader, opsets, scope.depth + 1, attributes, caller=caller)
        given = zip(function.input, _inputs(scope, node), strict=False)
        inner.values.update({name: value for name, value in given if value is not None})
        inner.absent = set(function.input) - set(inner.values)
        pairs = zip(function.output, wanted, strict=False)
        return run(inner, function.node, [name if is_wanted else "" for name, is_wanted in pairs])

    if function := scope.reader.functions.get((node.domain, node.op_type, node.overload)):
        return call(function, function.attribute_proto, scope.caller)
    schema = _schema(scope, node)
    ctx = Context(node, schema, _inputs(scope, node), scope)
    if node.op_type not in RULES:
        defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
        return call(functions.definition(schema, ctx), defaults, label)
    results = folding.results_of(ctx)
    ctx.refuse_unread()
    return results


def _schema(scope: Scope, node: NodeProto) -> defs.OpSchema:
    version, is_standard = scope.opsets.get("", 0), not files.domain_of(node)
    if is_standard and not 0 < version <= defs.onnx_opset_version():
        raise GraphadError(f"is of opset {version}, which ONNX does not have")
    if not (is_standard and defs.has(node.op_type, version)):
        raise GraphadError("is not supported")
    schema = defs.get_schema(node.op_type, version)
    # ONNX's own definitions keep to what the old ops share with their successors.
    is_old = version < OLDEST and not scope.caller
    if is_old and defs.get_schema(node.op_type, OLDEST).since_version > version:
        hint = "Export the model again, or raise its opset with onnx.version_converter."
        raise GraphadError(f"is of opset {version}, and is read from {OLDEST} on", hint)
    if schema.since_version > NEWEST:
        raise GraphadError(f"is of version {schema.since_version}", "Upgrade graphad.")
    if node.op_type not in RULES and not functions.has_definition(schema):
        raise GraphadError("is not supported")
    return schema


def _inputs(scope: Scope, node: NodeProto) -> list[Value | None]:
    """None is an optional input that the node leaves out."""
    for name in filter(None, node.input):
        if name not in scope.values:
            raise GraphadError(f"reads '{abridge(name, 60)}', which no earlier node gives")
        if name in scope.sequences and node.op_type != "SequenceAt":
            raise GraphadError("reads a sequence", "graphad only takes single parts of one.")
    if any(scope.values[name] is None for name in node.input if name):
        raise _AlreadyReported
    if node.op_type in folding.MOVES:
        if not scope.narrow.isdisjoint(node.input[folding.MOVES[node.op_type]]):
            scope.narrow.update(node.output)
    elif not scope.narrow.isdisjoint(node.input) and node.op_type not in ("Cast", "Shape", "Size"):
        hint = "Cast them to int64 or to a float first."
        raise GraphadError("computes with integers narrower than 32 bits, or unsigned", hint)
    return [scope.values[name] if name else None for name in node.input]
