"""New vertices, which start by changing nothing."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphad.dsl.loader import parse_spec
from graphad.edit.channels import Move
from graphad.edit.preservation import warn_if_unmasked, warn_of_change, warn_of_dead_part
from graphad.edit.splicing import Subgraph, editable, fitted_to, is_taken, spliced, unused_path
from graphad.edit.state import Subject, TrainState, model_of, path_of
from graphad.errors import GraphadError
from graphad.graph import scopes
from graphad.graph.graph import Graph
from graphad.graph.values import atoms
from graphad.graph.vertex import CUSTOM_OPS, OPS, Vertex, cuts_gradient, reachable
from graphad.ir.leaves import Data
from graphad.ir.node import Array
from graphad.model.model import Model

_STEMS = ("_", "_source")
_NEVER_NEGATIVE = ("relu", "relu6", "sigmoid", "softplus", "softmax", "abs", "exp", "square")
_KEEP_SIGN = {"alias", "concat", "concatenate", "dropout", "flatten", "reshape", "mean", "upsample"}
_KEEP_SIGN |= {name for name in OPS if "_pool" in name}
# Each may leave most values as they are, and so pass for the identity on any sample.
_HAVE_THRESHOLDS = ("clip", "minimum", "maximum", "relu6", "remainder", "mod", "hard")
_BEND_AT_ZERO = ("relu", "leaky_relu", "elu", "abs")
_PROBE_SIZES = 2, 32  # for those that the data gives: the batch, and the others


def insert(
    model: Subject,
    after: str | Vertex,
    layer: str | Callable[[Vertex], Vertex],
    *,
    name: str | None = None,
) -> Subject:
    """Adds a vertex between `after` and the vertices that use it.

    `layer` is an expression in which `_` stands for `after`, or a function of that vertex. New
    layers are initialised to the identity. In `_ + branch`, the branch's last weights are zeros.
    """
    if not (isinstance(layer, str) or callable(layer)):
        hint = 'Pass an expression such as "relu(dense(_, 32))", or a function of a vertex.'
        raise GraphadError(f"cannot insert {layer!r}", hint)
    return added(model, [editable(model_of(model).graph, path_of(after))], layer, name, "added")


def added(
    subject: Subject,
    reads: Sequence[Vertex],
    layer: str | Callable[..., Vertex],
    name: str | None,
    stem: str,
) -> Subject:
    """Puts a function of some vertices in the place of the first."""
    model, target = model_of(subject), reads[0]
    path = unused_path(model.graph, target.name, stem) if name is None else name
    if not scopes.checked_name(path) or is_taken(model.graph, path):
        raise GraphadError(f"the path '{path}' is already taken", "Choose another name.")
    graph = _graph_of(layer, reads, stem)
    given = {graph[key]: vertex for key, vertex in zip(_STEMS, reads, strict=False)}
    is_own = (v in given or v.op != "input" for v in graph.expressions)
    if graph["_"] not in reachable([graph[stem]]) or graph[stem].type.parts or not all(is_own):
        message = f"a layer after '{target.name}' must make one array from _, and read nothing else"
        raise GraphadError(message, "For another edge, use ga.edit.connect.", target.location)

    def rename(own: str) -> str:
        return path + own[len(stem) :] if own.split(".")[0] == stem else f"{path}.{own}"

    part = Subgraph(graph, graph[stem], given, rename)
    place, change = fitted_to(model, target, part)
    move = change.move(change.classes.after_cut) if change else None
    seed = model.seed + zlib.crc32(f"{path} {len(model.graph.expressions)}".encode())
    piece = Model(graph, seed=seed, backend="numpy")
    zeroed, brought = _make_identity(piece, move), TrainState(piece)
    if zeroed is not None:
        brought.zeroed.append(set(_params_of(zeroed)))
    edited = spliced(subject, target, part, brought, change)
    data = _probe(graph, is_positive=_is_never_negative(model.graph, target))
    if when := _difference(piece, data, place, move) or _hidden_difference(graph, zeroed):
        warn_of_change(f"'{path}' cannot start as the identity{when.rstrip()}")
    elif change:
        warn_if_unmasked(change)
    if zeroed is not None and _is_stuck(piece, zeroed, data):
        reason = f"the branch of '{path}' starts at zero, where it has no slope"
        warn_of_dead_part(reason, "End it with the layer, as in _ + dense(relu(_), n).")
    return edited


def _graph_of(layer: str | Callable[..., Vertex], reads: Sequence[Vertex], name: str) -> Graph:
    """The layer alone, with an input for each vertex that it reads."""
    sizes: dict[Any, str] = {}

    def spelt(size: Any) -> Any:
        if isinstance(size, int) or size.is_name:
            return size if isinstance(size, int) else size.text
        return sizes.setdefault(size, f"size_{len(sizes)}")

    shapes = {key: list(map(spelt, v.shape)) for key, v in zip(_STEMS, reads, strict=False)}
    if isinstance(layer, str):
        inputs = ", ".join(f"{key}: [{', '.join(map(str, s))}]" for key, s in shapes.items())
        line = f"{name}: {json.dumps(layer, ensure_ascii=False)}"
        ops = json.dumps(list(CUSTOM_OPS), ensure_ascii=False)
        text = f"dtype: float64\ninputs: {{{inputs}}}\nvertices:\n  {line}\ncustom_ops: {ops}\n"
        return parse_spec(text, "<layer>", None)
    given = [OPS["input"].public(key, shape) for key, shape in shapes.items()]
    result = scopes.named(layer(*given), name)
    for param in (v for v in reachable([result]) if v.op == "param" and v.serial < given[0].serial):
        hint = "Make its parameters inside the function. To tie weights, edit the spec."
        raise GraphadError(f"a new layer cannot share the parameter '{param.name}'", hint)
    return Graph([result], vertices=given, dtype="float64")


def _has_own(layer: Vertex, key: str) -> bool:
    return isinstance(given := layer.arguments.get(key), Vertex) and given.op == "param"


def _params_of(layer: Vertex) -> list[str]:
    keys = (
        k for k in layer.arguments if layer.op == "multiply" or k.startswith(("weight", "bias"))
    )
    return [layer.arguments[key].name for key in keys if _has_own(layer, key)]


def _make_identity(piece: Model, move: Move | None) -> Vertex | None:
    """Sets the values that make it the identity, if any do. Gives the layer that is all zeros."""
    graph = piece.graph
    result, given = graph[graph.outputs[0]], graph["_"]
    layers = [vertex for vertex in graph.expressions if _has_own(vertex, "weight")]
    last = result
    while len(last.operands) == 1 and last.operands[0] is not given:  # as in relu(_ + branch)
        last = last.operands[0]
    if last.op in ("add", "subtract") and given in last.operands:
        ends = [v for v in graph.expressions if v in layers or _has_own(v, "weight_ih")]
        zeroed = next(iter([*_factors(piece, last, ends), *reversed(ends)]), None)
        for path in _params_of(zeroed) if zeroed is not None else ():
            piece.params[path][...] = 0
        return zeroed
    linear = [vertex for vertex in layers if len(vertex.arguments["weight"].shape) > 1]
    for layer in layers:
        weight = piece.params[layer.arguments["weight"].name]
        if layer.op == "batchnorm":
            weight[...] = math.sqrt(1 + layer.arguments.get("eps", 1e-5))
        elif layer in linear:
            is_moved = move and layer is linear[-1] and len(move.sources) == len(weight)
            _copy_channels(piece, layer, weight, move if is_moved else None)
    return None


def _factors(piece: Model, total: Vertex, layers: Sequence[Vertex]) -> list[Vertex]:
    """The factor to zero in a branch that is a product: a gain that starts so, or a layer."""
    products = [vertex for vertex in total.operands if vertex.op == "multiply"]
    gained = [v for v in products if any(not piece.params[p].any() for p in _params_of(v))]
    return gained or [x for v in products for x in reversed(v.operands) if x in layers]


def _copy_channels(piece: Model, layer: Vertex, weight: Array, move: Move | None) -> None:
    """Outputs copy inputs. Those beyond the inputs keep their random weights."""
    groups = layer.arguments.get("groups", 1)
    rows = np.arange(min(len(weight), weight.shape[1] * groups))
    columns = rows
    if move and "transpose" not in layer.op:
        rows = np.flatnonzero(~move.is_new & (move.sources < weight.shape[1] * groups))
        columns = move.sources[rows]
    centre = ((size - 1) // 2 for size in weight.shape[2:])
    weight[rows] = 0
    weight[(rows, columns % weight.shape[1], *centre)] = 1
    if _has_own(layer, "bias"):
        piece.params[layer.arguments["bias"].name][...] = 0


def _is_never_negative(graph: Graph, vertex: Vertex) -> bool:
    """Whether a relu after it changes nothing. A derivative by it would show the kink at 0."""

    def passed(each: Vertex) -> Sequence[Vertex]:
        has_constant = any(isinstance(x, Data) for x in atoms(tuple(each.arguments.values())))
        keeps_sign = not has_constant and each.op in _KEEP_SIGN
        return each.operands if keeps_sign else ()

    if any(v.arguments[key] is vertex for v in graph.expressions for key in v.definition.anchored):
        return False
    return all(v.op in _NEVER_NEGATIVE for v in reachable([vertex], passed) if not passed(v))


def _probe(graph: Graph, *, is_positive: bool) -> dict[str, Array]:
    random, data = np.random.default_rng(0), {}
    for name, vertex in graph.inputs.items():
        shape = [n if isinstance(n, int) else _PROBE_SIZES[n != "batch"] for n in vertex.shape]
        # Of every magnitude, so that a clip far from zero shows.
        data[name] = random.normal(size=shape) * 10 ** random.uniform(-1, 3, shape)
    return data | {"_": np.abs(data["_"])} if is_positive else data


def _is_stuck(piece: Model, zeroed: Vertex, data: dict[str, Array]) -> bool:
    """Whether no gradient reaches the zeros that a branch ends in."""
    if any(zeroed in v.operands and v.op in ("add", "subtract") for v in piece.graph.expressions):
        return False
    with np.errstate(all="ignore"):
        (found,) = piece.run(data).values()
        _, gradients = piece.vjp(data, found, _params_of(zeroed))
    return not any(each.any() for each in gradients.values())


def _difference(piece: Model, data: dict[str, Array], place: int, move: Move | None) -> str:
    """When the layer fails to give the data back, as the end of a sentence; else empty."""
    has_modes = any(v.definition.has_modes for v in piece.graph.expressions)
    shapes = (piece.graph[path].shape for path in ("_", *piece.graph.outputs))
    if any(a != b and not isinstance(a, int) for a, b in zip(*shapes, strict=False)):
        return " for all sizes"
    for training in (False, True)[: 1 + has_modes]:
        with np.errstate(all="ignore"):
            (found,) = piece.run(data, training=training).values()
        found = found.compress(~move.is_new, place) if move else found
        if found.shape != data["_"].shape or not np.allclose(found, data["_"], 1e-9, 1e-9):
            return " in training" if training else " "
    return ""


def _hidden_difference(graph: Graph, zeroed: Vertex | None) -> str:
    """The same for what a sample cannot show: a threshold beyond it, or a rare dropout."""
    varying, shifted, when = {graph["_"]}, set[Vertex](), ""
    used = reachable([graph[graph.outputs[0]]], lambda v: () if v is zeroed else v.operands)
    for vertex in (v for v in used if v is not zeroed and not varying.isdisjoint(v.operands)):
        varying.add(vertex)
        is_offset = vertex.op in ("add", "subtract") and len(vertex.operands) < 2
        if is_offset or not shifted.isdisjoint(vertex.operands):
            shifted.add(vertex)
        is_bent = vertex.op in _BEND_AT_ZERO and vertex in shifted
        if cuts_gradient(vertex) or is_bent or vertex.op.startswith(_HAVE_THRESHOLDS):
            return f" for all values, because of its {vertex.op}"
        if vertex.op == "dropout":
            when = " in training" if vertex.arguments.get("rate") != 0 else when
    return when
