"""A whole file: its inputs, weights and outputs under their names, and what cannot be written."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

import graphad
from graphad.errors import GraphadError, listing, warn
from graphad.graph.graph import Graph
from graphad.graph.lowering import Watch, needed, required_inputs
from graphad.graph.vertex import OPS, Vertex, held_in_float64, is_standardized
from graphad.ir.dtypes import BOOL, FLOAT64, INT64, dtype_of
from graphad.ir.node import Array, Masking, Node, tracing
from graphad.ir.program import simplify
from graphad.ir.sizes import Dim, Size
from graphad.onnx.metadata import DATA_KEY, FIXED_KEY
from graphad.onnx.reading.files import FILE_BYTES, nested
from graphad.onnx.writing.builder import Builder, declared
from graphad.onnx.writing.primitives import Writer, magnified
from graphad.onnx.writing.tracing import Symbolic, layer
from graphad.system import collector

_ROOM = 2**24  # bytes, for all but the weights


def exported(graph: Graph, values: Mapping[str, Array], data: str) -> bytes:
    vertices = needed(graph, [graph[path] for path in graph.outputs])
    originals = {path: name for name, path in graph.aliases.items()}
    names = {path: originals.get(path, path) for path in (*graph.vertices, *graph.params)}
    used = set(required_inputs(graph, vertices, Watch()))
    # An input that nothing reads is still one that callers of the original give.
    unread = set(graph.inputs.values()).difference(*(v.operands for v in graph.expressions))
    inputs = [vertex for vertex in graph.inputs.values() if vertex in used or vertex in unread]
    axes = {
        size.text: (names[vertex.name], axis)
        for vertex in reversed(inputs)
        for axis, size in enumerate(vertex.shape)
        if isinstance(size, Size) and size.is_name
    }
    wide = held_in_float64(x for x in inputs if _is_far_from_zero(x, values))
    dtypes = {
        v.name: FLOAT64 if v in wide else dtype_of(v.dtype)
        for v in (*inputs, *graph.params.values())
    }
    builder = Builder(axes, set(names.values()))
    # A runtime cannot start again with masks, so it gets them at once.
    options = {"masking": Masking.MASKED, "keeps_whole": lambda composite: composite is layer}
    with collector.paused(), tracing(dtype_of(graph.dtype), **options):
        outputs = _write(graph, vertices, names, builder, wide)
    read = {name for node in nested(builder.nodes) for name in node.input}
    read.update(each.name for each in outputs)
    params = [path for path in graph.params if names[path] in read]
    if sum(values[path].nbytes for path in params) > FILE_BYTES - _ROOM:
        hint = "Save it as .safetensors."
        raise GraphadError("the weights are larger than the 2 GiB that an ONNX file holds", hint)
    content = helper.make_graph(
        builder.nodes,
        "graphad",
        [declared(names[v.name], v.shape, dtypes[v.name]) for v in inputs],
        outputs,
    )
    proto = helper.make_model_gen_version(
        content,
        opset_imports=[helper.make_opsetid("", builder.opset)],
        producer_name="graphad",
        producer_version=graphad.__version__,
    )
    proto.graph.initializer.extend(
        numpy_helper.from_array(values[path].astype(dtypes[path], copy=False), names[path])
        for path in params
    )
    fixed = sorted(names[path] for path in set(params) - set(graph.trainable))
    helper.set_model_props(
        proto, {FIXED_KEY: json.dumps(fixed)} | ({DATA_KEY: data} if data else {})
    )
    _warn_of_rules(graph, vertices)
    return bytes(proto.SerializeToString())


def _is_far_from_zero(input: Vertex, values: Mapping[str, Array]) -> bool:
    """Whether float32 would move a standardised input by over a thousandth of its deviation."""
    if not is_standardized(input):
        return False
    mean, scale = (values[input.arguments[key].name] for key in ("mean", "scale"))
    return bool((abs(mean) * 2.0**-24 > 1e-3 * abs(scale)).any())


def _warn_of_rules(graph: Graph, vertices: Sequence[Vertex]) -> None:
    """A user's op that has no rules is a block, and so no vertex."""
    custom = [vertex for vertex in vertices if OPS.get(vertex.op) is not vertex.definition]
    if custom:
        paths = dict.fromkeys(graph.homes[vertex][0].name for vertex in custom)
        ops = dict.fromkeys(vertex.op for vertex in custom)
        warn(
            f"ONNX cannot hold the derivative rules of {listing(ops, 3)}, "
            f"so the file has the same values but may have other gradients at {listing(paths, 3)}. "
            "To go on training, save the model as .safetensors."
        )


def _write(
    graph: Graph,
    vertices: Sequence[Vertex],
    names: Mapping[str, str],
    b: Builder,
    wide: set[Vertex],
) -> list[onnx.ValueInfoProto]:
    sizes = {s.text: s for v in graph.inputs.values() for s in v.shape if isinstance(s, Size)}
    lowering = Symbolic(graph, vertices, sizes, wide)
    shown: dict[str, Node] = {}
    for path in graph.outputs:
        value = lowering.value_of(graph[path])
        if is_standardized(graph[path]):
            raise GraphadError(f"cannot export the standardised input '{path}' as an output")
        parts = enumerate(value) if isinstance(value, tuple) else [(None, value)]
        shown |= {names[path] if i is None else f"{names[path]}[{i}]": x for i, x in parts}
    lines = {
        names[v.name]: lowering.value_of(v)
        for v in vertices
        if v.name and v.op not in ("input", "param") and v.region is None and not v.type.parts
    }
    nodes = simplify([*shown.values(), *lines.values()], {})
    writer = Writer(b, names, magnified(nodes[: len(shown)]))
    writer.write(nodes[: len(shown)])
    _refuse(graph, lowering.refused, writer.refused)
    checks = [_checked(b, margin, path) for margin, path in lowering.assumed.items()]
    renames: dict[str, str] = {}
    for name, node in zip(shown, nodes, strict=False):
        value = writer.whole(node)
        if value == name:  # an input or a parameter
            continue
        for zero in checks:
            value = b("Or" if node.dtype is BOOL else "Sub", value, b.cast(zero, node.dtype))
        if value in renames or value in names.values():
            b.nodes.append(helper.make_node("Identity", [value], [name], b.fresh("Identity")))
        else:
            renames[value] = name
    public = set(names.values())
    for name, node in zip(lines, nodes[len(shown) :], strict=True):
        value, shape = writer.written.get(node, ("", None))
        if name not in shown and shape == node.shape and value not in public:
            renames.setdefault(value, name)
    for each in nested(b.nodes):
        each.input[:] = [renames.get(name, name) for name in each.input]
        each.output[:] = [renames.get(name, name) for name in each.output]
    return [declared(name, node.shape, node.dtype) for name, node in shown.items()]


_REASONS = {"require": "cannot tell in ONNX that it failed", "leaf": "draws random numbers"}
_REASONS |= dict.fromkeys(["join", "real", "imag"], "needs complex numbers, which ONNX lacks")


def _checked(b: Builder, margin: Dim, path: str) -> str:
    is_short = b.cast(b("Less", b.size(margin), b.constant(0)), INT64)
    return b.zero_unless(is_short, f"{path} needs {margin} >= 0")


def _refuse(
    graph: Graph, unsized: Mapping[Vertex, str], unknown: Mapping[tuple[str, str], str]
) -> None:
    problems: dict[tuple[str, str], list[str]] = {}
    for vertex, reason in unsized.items():
        problems.setdefault((vertex.op, reason), []).append(graph.homes[vertex][0].name)
    for (path, op), primitive in unknown.items():
        lack = f"needs {primitive}, which ONNX lacks" if primitive != op else "has no like in ONNX"
        problems.setdefault((op, _REASONS.get(primitive, lack)), []).append(path)
    if problems:
        lines = [f"  {op} in {listing(at, 4)}: {why}" for (op, why), at in problems.items()]
        raise GraphadError(
            "\n".join(["cannot export to ONNX:", *lines]),
            "Choose outputs that do without these, with graph.replace(outputs=...), "
            "or save the model as .safetensors.",
        )
