"""A whole file: its inputs and their sizes, its outputs, and the report of what is unsupported."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Mapping

import onnx

from graphad.errors import GraphadError, Location, abridge, listing, warn
from graphad.graph import scopes
from graphad.graph.graph import Graph
from graphad.graph.vertex import OPS, Vertex
from graphad.ir import sizes as symbolic
from graphad.ir.node import Array
from graphad.ir.sizes import Dim, Size
from graphad.onnx import DATA_KEY, FIXED_KEY, Imported
from graphad.onnx.reading import files, limits, names, pytorch
from graphad.onnx.reading.values import Equate, vertex_of
from graphad.onnx.reading.walk import Reader, Scope, opsets_of
from graphad.onnx.reading.weights import Weights
from graphad.system import collector

for _rules in ("arithmetic", "control", "indexing", "layers", "resizing", "shapes", "windows"):
    importlib.import_module(f"graphad.onnx.reading.{_rules}")

_MOST_READINGS = 100
_MOST_LINES = 60
Shapes = dict[str, list[Dim]]


def imported(path: str) -> Imported:
    with collector.paused(), _within_limits(path):
        model, stored, findings = _opened(path)
        shapes, budget = _input_shapes(model), limits.Budget()
        outputs = [each.name for each in model.graph.output]
        pinned: list[Equate] = []
        for _ in range(_MOST_READINGS):
            paths = names.Paths([*shapes, *outputs, *stored], _homes(model.graph))
            weights = Weights(model, findings.roles, paths, Location(path, 0))
            try:
                reader = Reader(model, weights, _dtype(model.graph), budget)
                graph, values = _read(model, stored, shapes, reader)
                _warn_if_pinned(path, pinned)
                data = next((e.value for e in model.metadata_props if e.key == DATA_KEY), "")
                return Imported(graph, values, _doubts(graph, findings, weights), data)
            except Equate as found:
                shapes = _equated(shapes, found.name, found.size)
                pinned += [found] if found.reshape and isinstance(found.size, int) else []
    hint = "Give the axes that are equal one name."
    raise GraphadError(f"'{path}' has over {_MOST_READINGS} sizes that must equal others", hint)


def _warn_if_pinned(path: str, pinned: list[Equate]) -> None:
    if pinned:
        sizes = " and ".join(f"{each.name} = {each.size}" for each in pinned)
        warn(
            f"'{path}' works only with {sizes}, which the Reshape '{pinned[0].reshape}' holds. "
            "For other sizes, export it again; from PyTorch, with dynamo=True."
        )


def _doubts(graph: Graph, findings: pytorch.Findings, weights: Weights) -> dict[str, str]:
    """By path, or by its old name for what has none."""
    doubts, paths = findings.lost | weights.doubts, {weights.origins[p]: p for p in graph.params}
    trainable = set(graph.trainable)
    for name, path in paths.items():
        is_guessed_fixed = findings.roles.get(name) == "buffer"
        if name in findings.doubts and (path in trainable or is_guessed_fixed):
            doubts[path] = findings.doubts[name]
        elif name in findings.recorded and path not in trainable:
            doubts[path] = "was a parameter, but does not train"
    return doubts


@contextlib.contextmanager
def _within_limits(path: str) -> Iterator[None]:
    try:
        yield
    except limits.TooLarge as error:
        hint = "The manual's page on ONNX has the limits."
        raise GraphadError(f"'{path}' {error}", hint) from None


def _opened(path: str) -> tuple[onnx.ModelProto, files.Stored, pytorch.Findings]:
    model = files.read_model(path)
    opset = opsets_of(model.opset_import).get("", 0)
    newest = onnx.defs.onnx_opset_version()
    if opset > newest:
        message = f"'{path}' has opset {opset}, and the onnx package knows those up to {newest}"
        raise GraphadError(message, "Upgrade it with `pip install --upgrade onnx`.")
    stored = files.Tensors(path).stored_in(model.graph)
    findings = pytorch.Findings() if _is_ours(model) else pytorch.restore(model.graph, stored)
    return model, stored, findings


def _is_ours(model: onnx.ModelProto) -> bool:
    return any(entry.key == FIXED_KEY for entry in model.metadata_props)


def _input_shapes(model: onnx.ModelProto) -> Shapes:
    """Each dynamic axis has a size of its own, unless it shares a name with another."""
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in stored]
    sizes: dict[object, Size] = {}
    taken = names.Paths(())
    # Other exporters' formulas are only labels, which need not hold.
    has_formulas = _is_ours(model)
    labels = {dim.dim_param for each in inputs for dim in each.type.tensor_type.shape.dim}

    def size(name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        if has_formulas and (formula := names.as_formula(dim.dim_param, labels)) is not None:
            return formula
        given = dim.dim_param if dim.dim_param not in ("?", "None", "-1") else ""
        key = given or (name, axis)
        if key not in sizes:
            sizes[key] = Size.named(taken.fresh(names.as_size_name(given or f"{name}_{axis}")))
        return sizes[key]

    return {
        each.name: [size(each.name, *pair) for pair in enumerate(each.type.tensor_type.shape.dim)]
        for each in inputs
    }


def _equated(shapes: Shapes, name: str, size: Dim) -> Shapes:
    every = (each for shape in shapes.values() for each in shape if isinstance(each, Size))
    meanings: dict[str, Dim] = {n: Size.named(n) for each in every for n in each.names()}
    meanings[name] = size
    return {
        key: [symbolic.substituted(each, meanings) for each in shape]
        for key, shape in shapes.items()
    }


def _homes(graph: onnx.GraphProto) -> dict[str, str]:
    """PyTorch's nameless weights go under the module that reads them, where globs find them."""
    return {
        name: names.of_result(node.name).rpartition("/")[0]
        for node in reversed(graph.node)
        for name in node.input
        if name.startswith("onnx::") and "/" in node.name
    }


def _dtype(graph: onnx.GraphProto) -> str:
    codes = {each.type.tensor_type.elem_type for each in graph.input}
    codes |= {tensor.data_type for tensor in graph.initializer if tensor.dims}
    return "float64" if onnx.TensorProto.DOUBLE in codes else "float32"


def _read(
    model: onnx.ModelProto, stored: files.Stored, shapes: Shapes, reader: Reader
) -> tuple[Graph, dict[str, Array]]:
    graph, paths = model.graph, reader.paths
    outputs = [each.name for each in graph.output]
    scope = Scope(reader, opsets_of(model.opset_import))
    scope.add_initializers(graph, stored)
    inputs = []
    for each in (each for each in graph.input if each.name in shapes):
        try:
            inputs.append(_input(each, shapes[each.name], scope))
        except GraphadError as error:
            reader.note("input", each.name, error)
            scope.values[each.name] = None
    results = scope.run(graph.node, outputs)
    if reader.problems or any(value is None for value in results):
        raise _report(reader.location.file, reader.problems)
    shown: dict[str, Vertex] = {}
    with scopes.at(reader.location, ""):
        for name, value in zip(outputs, results, strict=True):
            assert value is not None
            vertex = shown.get(name, vertex_of(value))
            shown[name] = vertex if vertex.name == paths.of[name] else vertex.named(paths.of[name])
        built = Graph(shown.values(), vertices=inputs, dtype=reader.dtype)
    weights = reader.weights
    originals = [(weights.origins[p], p) for p in built.params] + list(paths.of.items())
    aliases = {path: name for name, path in originals if path in built and name not in built}
    built = built.replace(settings={"aliases": aliases} if aliases else {})
    return built, {path: weights.values[path] for path in built.params}


def _input(declared: onnx.ValueInfoProto, shape: list[Dim], scope: Scope) -> Vertex:
    tensor, reader = declared.type.tensor_type, scope.reader
    if not declared.type.HasField("tensor_type"):
        raise GraphadError("is no tensor", "graphad has no sequences, maps or optional values.")
    if not tensor.HasField("shape"):
        raise GraphadError("has no shape", "Declare its axes.")
    limits.check_shape(tuple(shape))
    if declared.name in scope.values:
        raise GraphadError("is declared twice")
    scope.narrow |= {declared.name} if tensor.elem_type in files.NARROW else set()
    path, kind = reader.paths.of[declared.name], files.kind_of(tensor.elem_type, "the tensor")
    with scopes.at(reader.location, path):
        vertex: Vertex = OPS["input"].public(path, shape, kind)
    scope.values[declared.name] = vertex
    return vertex


def _report(path: str, problems: Mapping[tuple[str, str, str], Mapping[str, None]]) -> GraphadError:
    lines = [
        f"  {abridge(op, 60)} {listing(nodes, 4)}: {message}. {hint}".rstrip()
        for (op, message, hint), nodes in problems.items()
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"  and {len(lines) - _MOST_LINES:,} more"]
    hint = (
        "Export the model without these, or cut them off with onnx.utils.extract_model. "
        "The manual's page on ONNX lists what graphad reads."
    )
    # Weights that cannot be read are not to be cut off, and each has its own remedy.
    has_ops = any(op != "initializer" for op, _, _ in problems)
    return GraphadError("\n".join([f"cannot import '{path}':", *lines]), hint if has_ops else "")
