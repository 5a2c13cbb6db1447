"""Taking an edge out of a sum or a concat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from graphad.edit.carrying import Learnt, Subject, model_of, path_of
from graphad.edit.classes import Change, Classes
from graphad.edit.promises import some_of, warn_of_change
from graphad.edit.rebuilding import Rebuilding
from graphad.edit.splicing import unused_path
from graphad.edit.steadiness import Steadiness, Varies
from graphad.edit.structure import JOINS, is_source, line_of, parts_of, require_move, sources_of
from graphad.errors import GraphadError, listing
from graphad.graph.graph import Graph
from graphad.graph.vertex import OPS, Vertex, reachable, vertices_in
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.model.samples import random_inputs

_IGNORE_ZEROS = ("sum", "matmul", "einsum")  # as layers do, though they have no weights
_TAKE_A_SHIFT = ("dense", "conv1d", "conv2d", "lstm", "gru")


def edges_into(graph: Graph, target: str) -> dict[str, tuple[Vertex, list[Vertex]]]:
    """For each source that a line could do without: the innermost sum or concat, and its rest."""
    edges: dict[str, tuple[Vertex, list[Vertex]]] = {}
    for join in line_of(graph[target]):
        if join.op in JOINS or (join.op in ("add", "subtract") and len(join.operands) == 2):
            parts = vertices_in(tuple(join.arguments.values()))
            reads = [[part] if is_source(part) else sources_of(part) for part in parts]
            for source in (each for read in reads for each in read if each.name):
                rest = [part for part, read in zip(parts, reads, strict=True) if source not in read]
                if rest and source.op != "param":
                    edges[source.name] = join, rest
    # What is left of a sum must not have been broadcast by what goes.
    return {
        source: (join, rest)
        for source, (join, rest) in edges.items()
        if join.op in JOINS or rest[0].shape == join.shape
    }


def disconnect(model: Subject, source: str | Vertex, target: str | Vertex) -> Subject:
    """Takes the smallest terms that read the source out of the target line's sums and concats.

    The outputs are those of the original with zeros in the place of those terms.
    """
    old, learnt = model_of(model), Learnt(model)
    graph, source, target = old.graph, path_of(source), path_of(target)
    start, end, edges = graph[source], graph[target], edges_into(graph, target)
    if start.name not in edges:
        raise GraphadError(
            f"'{target}' has no sum or concat that could do without '{source}'",
            f"It could lose {listing(edges)}." if edges else "To take it out, use ga.edit.remove.",
            end.location,
        )
    (join, rest), change, misses = edges[start.name], None, []
    if join.op in JOINS:
        place = join.arguments.get("axis", 0) % len(join.shape)
        if isinstance(join.shape[place], int):
            change = _narrowed(graph, end, join, place, rest)
            misses = list(_made_up_for(learnt, old, change, join, rest))
        else:
            misses = [f"all that reads '{target}', which gets shorter"]
    rebuilding = Rebuilding(graph, change)
    shorter = partial(rebuilding.copy, join, arrays=tuple(rest))
    if not rest[1:]:
        is_negated = join.op == "subtract" and rest[0] is join.operands[1]
        op = OPS["negative" if is_negated else "alias"]
        shorter = partial(rebuilding.copy, join, op, x=rest[0])
    edited = learnt.given_to(model, rebuilding.run({join: shorter}), change)
    if misses:
        warn_of_change(f"zeros from '{source}' would still count for {some_of(misses)}")
    is_read_again = start.name in edges_into(model_of(edited).graph, target)
    return disconnect(edited, source, target) if is_read_again else edited


def _narrowed(graph: Graph, end: Vertex, join: Vertex, place: int, rest: list[Vertex]) -> Change:
    widths = [part.shape[place] for part in parts_of(join)]
    stays = np.repeat([part in rest for part in parts_of(join)], widths)
    classes = Classes(graph, (join, place))
    copies = np.ones(len(classes.roots), int)
    copies[classes.of(classes.seen)[~stays]] = 0
    change = Change(classes, np.where(classes.is_free, copies, 1))
    require_move(change, end, [], np.flatnonzero(stays).tolist())
    return change


def _made_up_for(
    learnt: Learnt, model: Model, change: Change, join: Vertex, rest: list[Vertex]
) -> Iterator[str]:
    """Gives the places where the narrower concat differs from one with zeros.

    Behind an op such as sigmoid those zeros are other constants, which go into the reader's bias.
    The graph says whether they are constants, and a run only which.
    """
    classes, readings = change.classes, []
    for vertex in (each for each in classes.used if each.definition.broadcasts):
        terms = [each for each in vertex.operands if each.op != "param" and change.drops(each)]
        if terms[1:] and vertex.op != "multiply":  # so other channels go with the zeros
            yield classes.place_of(vertex)
    for reader, axis, hider in classes.sums:
        if (is_lost := change.copies[classes.of(axis)] == 0).any():
            carriers = classes.carriers(reader, axis)
            if not carriers or not (hider or reader.op in _IGNORE_ZEROS):
                yield classes.place_of(reader)
            elif carriers[0][0] is not join:
                readings.append((reader, *carriers[0], is_lost))
    if not readings:
        return
    steadiness = Steadiness(change, join, [each[1] for each in readings])
    found = _with_zeros(model, join, rest, [*(each[1] for each in readings), *steadiness.factors])
    varies = steadiness.judged(found)
    for reader, operand, place, is_lost in readings:
        modes = [np.moveaxis(each, place, -1)[..., is_lost] for each in found.get(operand, ())]
        constants = np.zeros(len(is_lost))
        constants[is_lost] = modes[0].reshape(-1, is_lost.sum())[0] if modes else np.nan
        is_steady = [np.allclose(each, constants[is_lost], 1e-9, 1e-12) for each in modes]
        is_constant = bool(modes) and is_steady[0] and varies[operand] < Varies.ALWAYS
        if not is_constant or (constants.any() and not _shift(learnt, model, reader, constants)):
            yield classes.place_of(reader)
        elif constants.any() and _is_padded(reader):
            yield f"the padded borders of {classes.place_of(reader)}"
        elif varies[operand] or not all(is_steady):
            yield f"{classes.place_of(reader)} in training"


def _with_zeros(
    model: Model, join: Vertex, rest: Sequence[Vertex], wanted: Sequence[Vertex]
) -> dict[Vertex, list[Array]]:
    """Their values on random data, in evaluation and in training, as far as those can be had."""
    graph, rebuilding = model.graph, Rebuilding(model.graph)
    forms = {v: [graph.forms[r].op for r in v.region.enclosing()] for v in wanted if v.region}
    stem = unused_path(graph, "", "probe")
    # A branch that is not taken would show only zeros.
    shown = (v for v in dict.fromkeys(wanted) if "cond" not in forms.get(v, ()))
    names = {vertex: vertex.name or f"{stem}.{i}" for i, vertex in enumerate(shown)}

    def named(old: Vertex) -> Vertex:
        new = rebuilding.copy(old)
        return Vertex(new.definition, new.arguments, new.type, names[old], None, new.region)

    def zeros(part: Vertex) -> Vertex:
        like = {"x": rebuilding.made[part]}
        return Vertex(OPS["zeros_like"], like, part.type, region=join.region)

    def zeroed() -> Vertex:
        arrays = tuple(rebuilding.made[v] if v in rest else zeros(v) for v in parts_of(join))
        arguments = {**join.arguments, "arrays": arrays}
        return Vertex(join.definition, arguments, join.type, join.name, None, join.region)

    zeroing = rebuilding.run({**{v: partial(named, v) for v in names}, join: zeroed})
    probe = Model(zeroing.replace(dtype="float64"), model.params, backend="numpy")
    has_modes = any(v.definition.has_modes for v in reachable(names))
    try:
        with np.errstate(all="ignore"):
            data, modes = random_inputs(probe.graph), (False, True)[: 1 + has_modes]
            runs = [probe.run(data, names.values(), training=each) for each in modes if names]
    except GraphadError:  # the model does not run on just any data
        return {}
    return {vertex: [run[name] for run in runs] for vertex, name in names.items()}


def _shift(learnt: Learnt, model: Model, layer: Vertex, constants: Array) -> bool:
    """Adds what the layer makes of constant inputs to its bias, if it has one of its own."""
    suffix = "_ih" if "weight_ih" in layer.arguments else ""
    weight, bias = (layer.arguments.get(key + suffix) for key in ("weight", "bias"))
    if not (isinstance(weight, Vertex) and isinstance(bias, Vertex) and layer.op in _TAKE_A_SHIFT):
        return False
    uses = sum(vertex.operands.count(bias) for vertex in model.graph.expressions)
    if not weight.op == bias.op == "param" or uses > 1:
        return False
    inputs = constants.reshape(layer.arguments.get("groups", 1), -1)
    taps = learnt.values[weight.name].reshape(len(inputs), -1, *weight.shape[1:])
    shift = np.einsum("goit,gi->go", taps.reshape(*taps.shape[:3], -1), inputs)
    learnt.values[bias.name] = learnt.values[bias.name] + shift.ravel()
    return True


def _is_padded(layer: Vertex) -> bool:
    padding = layer.arguments.get("padding", 0)
    if padding == "same":
        return bool(max(layer.arguments["weight"].shape[2:]) > 1)
    return padding != "valid" and bool(np.any(padding))
