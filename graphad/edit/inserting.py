"""New vertices, which start by changing nothing."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphad.dsl.loader import parse_spec
from graphad.edit.carrying import Learnt, Subject, model_of, warn_if_heard, warn_of_change
from graphad.edit.classes import Move
from graphad.edit.splicing import Part, editable, fitted_to, is_taken, spliced, unused_path
from graphad.errors import GraphadError
from graphad.graph import scopes
from graphad.graph.graph import Graph
from graphad.graph.vertex import OPS, Vertex, reachable
from graphad.ir.node import Array
from graphad.model.model import Model

_STEMS = ("_", "_source")
_NEVER_NEGATIVE = ("relu", "relu6", "sigmoid", "softplus", "softmax", "abs", "exp", "square")
_KEEP_SIGN = ("alias", "concat", "dropout", "flatten", "reshape", "mean", "upsample", "_pool")
_PROBE_SIZES = 2, 32  # for those that the data gives: the batch, and the others


def insert(
    model: Subject, after: str, layer: str | Callable[[Vertex], Vertex], *, name: str | None = None
) -> Subject:
    """Adds a vertex that reads `after`, and that all others then read in its place.

    `layer` is an expression in which `_` is `after`, or a function of that vertex. Its layers start
    as the identity. In `_ + branch`, the branch ends in zeros.
    """
    if not (isinstance(layer, str) or callable(layer)):
        hint = 'Pass an expression such as "relu(dense(_, 32))", or a function of a vertex.'
        raise GraphadError(f"cannot insert {layer!r}", hint)
    return added(model, [editable(model_of(model).graph, after)], layer, name, "added")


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

    part = Part(graph, graph[stem], given, rename)
    place, change = fitted_to(model, target, part)
    move = change.move(change.classes.seen) if change else None
    seed = model.seed + zlib.crc32(f"{path} {len(model.graph.expressions)}".encode())
    piece = Model(graph, seed=seed, backend="numpy")
    _neutralize(piece, move)
    edited = spliced(subject, target, part, Learnt(piece), change)
    if when := _difference(piece, target, place, move):
        warn_of_change(f"'{path}' cannot start as the identity{when.rstrip()}")
    elif change:
        warn_if_heard(change)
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
        text = f"dtype: float64\ninputs: {{{inputs}}}\nvertices:\n  {line}\n"
        return parse_spec(text, "<layer>", None)
    given = [OPS["input"].public(key, shape) for key, shape in shapes.items()]
    return Graph([scopes.named(layer(*given), name)], vertices=given, dtype="float64")


def _has_own(layer: Vertex, key: str) -> bool:
    return isinstance(given := layer.arguments.get(key), Vertex) and given.op == "param"


def _neutralize(piece: Model, move: Move | None) -> None:
    """Sets the starting values that make the layer the identity, if there are such."""
    graph = piece.graph
    result, given = graph[graph.outputs[0]], graph["_"]
    layers = [vertex for vertex in graph.expressions if _has_own(vertex, "weight")]
    last = result
    while len(last.operands) == 1 and last.operands[0] is not given:  # as in relu(_ + branch)
        last = last.operands[0]
    if last.op in ("add", "subtract") and given in last.operands:
        for key in ("weight", "bias") if layers else ():
            if _has_own(layers[-1], key):
                piece.params[layers[-1].arguments[key].name][...] = 0
        return
    linear = [vertex for vertex in layers if len(vertex.arguments["weight"].shape) > 1]
    for layer in layers:
        weight = piece.params[layer.arguments["weight"].name]
        if layer.op == "batchnorm":
            weight[...] = math.sqrt(1 + layer.arguments.get("eps", 1e-5))
        elif layer in linear:
            is_moved = move and layer is linear[-1] and len(move.sources) == len(weight)
            _copy_channels(piece, layer, weight, move if is_moved else None)


def _copy_channels(piece: Model, layer: Vertex, weight: Array, move: Move | None) -> None:
    """Outputs copy inputs. Those beyond the inputs keep their random weights."""
    groups = layer.arguments.get("groups", 1)
    rows = np.arange(min(len(weight), weight.shape[1] * groups))
    columns = rows
    if move and layer.op != "conv_transpose2d":
        rows = np.flatnonzero(~move.is_new & (move.sources < weight.shape[1] * groups))
        columns = move.sources[rows]
    centre = ((size - 1) // 2 for size in weight.shape[2:])
    weight[rows] = 0
    weight[(rows, columns % weight.shape[1], *centre)] = 1
    if _has_own(layer, "bias"):
        piece.params[layer.arguments["bias"].name][...] = 0


def _is_never_negative(vertex: Vertex) -> bool:
    def passed(each: Vertex) -> Sequence[Vertex]:
        return each.operands if any(part in each.op for part in _KEEP_SIGN) else ()

    return all(v.op in _NEVER_NEGATIVE for v in reachable([vertex], passed) if not passed(v))


def _difference(piece: Model, target: Vertex, place: int, move: Move | None) -> str:
    """Tries the layer on random values. Unless it gives them back, says when it does not."""
    random, data = np.random.default_rng(0), {}
    for name, vertex in piece.graph.inputs.items():
        shape = [n if isinstance(n, int) else _PROBE_SIZES[n != "batch"] for n in vertex.shape]
        # Of every magnitude, so that a clip far from zero shows.
        data[name] = random.normal(size=shape) * 10 ** random.uniform(-1, 3, shape)
    if _is_never_negative(target):
        data["_"] = np.abs(data["_"])
    has_modes = any(v.op in ("batchnorm", "dropout") for v in piece.graph.expressions)
    for training in (False, True)[: 1 + has_modes]:
        with np.errstate(all="ignore"):
            (found,) = piece.run(data, training=training).values()
        found = found.compress(~move.is_new, place) if move else found
        if found.shape != data["_"].shape or not np.allclose(found, data["_"], 1e-9, 1e-9):
            return " in training" if training else " "
    return ""
