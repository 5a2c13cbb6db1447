"""A whole file: its inputs and their sizes, its outputs, and the report of what is unsupported."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import NamedTuple

import onnx

from graphad.errors import GraphadError, Location, abridge, listing, warn
from graphad.graph import scopes
from graphad.graph.graph import Graph
from graphad.graph.vertex import OPS, Vertex
from graphad.ir.dtypes import FLOAT32, FLOAT64, DType
from graphad.ir.node import Array
from graphad.ir.sizes import Dim, Size, substituted
from graphad.onnx.metadata import DATA_KEY, FIXED_KEY
from graphad.onnx.reading import files, interpreter, limits, names, pytorch
from graphad.onnx.reading.pytorch import Provenance
from graphad.onnx.reading.scope import Reader, Scope
from graphad.onnx.reading.values import SizeConstraint, vertex_of
from graphad.onnx.reading.weights import Weights
from graphad.system import collector

for _rules in ("arithmetic", "control", "indexing", "layers", "resizing", "shapes", "windows"):
    importlib.import_module(f"graphad.onnx.reading.{_rules}")

_MOST_READINGS = 100
_MOST_LINES = 60
Shapes = dict[str, list[Dim]]


class Imported(NamedTuple):
    graph: Graph
    values: dict[str, Array]
    data: str  # under `DATA_KEY`, and not yet checked


def imported(path: str) -> Imported:
    try:
        with collector.paused():
            return _imported(path)
    except limits.TooLarge as error:
        hint = "The manual's page on ONNX has the limits."
        raise GraphadError(f"'{path}' {error}", hint) from None


def _imported(path: str) -> Imported:
    """Reads the file again whenever a node shows that two of its sizes are one."""
    model = files.read_model(path)
    metadata, graph = {entry.key: entry.value for entry in model.metadata_props}, model.graph
    stored, is_ours = files.Tensors(path).stored_in(graph), FIXED_KEY in metadata
    provenance = Provenance() if is_ours else pytorch.provenance_of(model, stored)
    shapes, budget = _input_shapes(graph, has_formulas=is_ours), limits.Budget()
    pinned: list[SizeConstraint] = []
    for _ in range(_MOST_READINGS):
        paths = names.Paths([*shapes, *(each.name for each in graph.output), *stored], graph.node)
        weights = Weights(model, provenance, paths, Location(path, 0))
        try:
            built = _read(model, stored, shapes, Reader(model, weights, _dtype(graph), budget))
        except SizeConstraint as found:
            shapes = _unified(shapes, found)
            pinned += [found] if found.reshape and isinstance(found.size, int) else []
            continue
        if pinned:
            sizes = " and ".join(f"{each.name} = {each.size}" for each in pinned)
            warn(
                f"'{path}' works only with {sizes}, which the Reshape '{pinned[0].reshape}' holds. "
                "For other sizes, export it again; from PyTorch, with dynamo=True."
            )
        values = {key: weights.values[key] for key in built.params}
        return Imported(built, values, metadata.get(DATA_KEY, ""))
    hint = "Give the axes that are equal one name."
    raise GraphadError(f"'{path}' has over {_MOST_READINGS} sizes that must equal others", hint)


def _input_shapes(graph: onnx.GraphProto, *, has_formulas: bool) -> Shapes:
    """Each dynamic axis has a size of its own, unless it shares a name with another.

    The formulas of other exporters are only labels, which need not hold.
    """
    stored = {tensor.name for tensor in graph.initializer}
    inputs = {x.name: x.type.tensor_type.shape.dim for x in graph.input if x.name not in stored}
    labels = {dim.dim_param for dims in inputs.values() for dim in dims}
    sizes, taken = dict[object, Size](), names.Paths(())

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

    return {name: [size(name, *pair) for pair in enumerate(dims)] for name, dims in inputs.items()}


def _unified(shapes: Shapes, constraint: SizeConstraint) -> Shapes:
    every = (each for shape in shapes.values() for each in shape if isinstance(each, Size))
    meanings: dict[str, Dim] = {n: Size.named(n) for each in every for n in each.names()}
    meanings[constraint.name] = constraint.size
    return {key: [substituted(each, meanings) for each in shape] for key, shape in shapes.items()}


def _dtype(graph: onnx.GraphProto) -> DType:
    codes = {each.type.tensor_type.elem_type for each in graph.input}
    codes |= {tensor.data_type for tensor in graph.initializer if tensor.dims}
    return FLOAT64 if onnx.TensorProto.DOUBLE in codes else FLOAT32


def _read(model: onnx.ModelProto, stored: files.Stored, shapes: Shapes, reader: Reader) -> Graph:
    graph, paths = model.graph, reader.paths
    inputs, outputs = [], [each.name for each in graph.output]
    scope = Scope(reader, files.opsets_of(model))
    scope.add_initializers(graph, stored)
    for each in (each for each in graph.input if each.name in shapes):
        try:
            inputs.append(_input(each, shapes[each.name], scope))
            scope.values[each.name] = inputs[-1]
        except GraphadError as error:
            reader.note("input", each.name, error)
            scope.values[each.name] = None
    results = interpreter.run(scope, graph.node, outputs)
    if reader.problems or any(value is None for value in results):
        raise _report(reader.location.file, reader.problems)
    shown: dict[str, Vertex] = {}
    with scopes.at(reader.location, ""):
        for name, value in zip(outputs, results, strict=True):
            assert value is not None
            vertex = shown.get(name, vertex_of(value))
            shown[name] = vertex if vertex.name == paths.of[name] else vertex.named(paths.of[name])
        built = Graph(shown.values(), vertices=inputs, dtype=reader.dtype)
    originals = [(reader.weights.origins[p], p) for p in built.params] + list(paths.of.items())
    aliases = {path: [name] for name, path in originals if path in built and name not in built}
    return built.replace(settings={"aliases": aliases} if aliases else {})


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
