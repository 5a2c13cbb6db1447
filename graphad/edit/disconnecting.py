"""Taking an edge out of a sum or a concat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphad.edit.channels import Change, Classes
from graphad.edit.constant_propagation import Varies, propagate
from graphad.edit.preservation import some_of, warn_of_change
from graphad.edit.rewriting import Rewriter
from graphad.edit.splicing import unused_path
from graphad.edit.state import Subject, TrainState, model_of, path_of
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
    """Removes the terms that use `source` from the sums and concats in `target`.

    It removes the smallest such terms. The outputs are as if those terms were zero.
    """
    state = TrainState(model)
    graph, source, target = state.model.graph, path_of(source), path_of(target)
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
            misses = list(_folded_into_biases(state, change, join, rest))
        else:
            misses = [f"all that reads '{target}', which gets shorter"]
    rewriter = Rewriter(graph, change)
    shorter = partial(rewriter.copy, join, arrays=tuple(rest))
    if not rest[1:]:
        is_negated = join.op == "subtract" and rest[0] is join.operands[1]
        op = OPS["negative" if is_negated else "alias"]
        shorter = partial(rewriter.copy, join, op, x=rest[0])
    edited = state.bound_to(rewriter.run({join: shorter}), change)
    if misses:
        warn_of_change(f"zeros from '{source}' would still count for {some_of(misses)}")
    is_read_again = start.name in edges_into(model_of(edited).graph, target)
    return disconnect(edited, source, target) if is_read_again else edited


def _narrowed(graph: Graph, end: Vertex, join: Vertex, place: int, rest: list[Vertex]) -> Change:
    widths = [part.shape[place] for part in parts_of(join)]
    stays = np.repeat([part in rest for part in parts_of(join)], widths)
    classes = Classes(graph, (join, place))
    copies = np.ones(len(classes.roots), int)
    copies[classes.of(classes.after_cut)[~stays]] = 0
    change = Change(classes, np.where(classes.is_free, copies, 1))
    require_move(change, end, [], np.flatnonzero(stays).tolist())
    return change


def _folded_into_biases(
    state: TrainState[Any], change: Change, join: Vertex, rest: list[Vertex]
) -> Iterator[str]:
    """Makes the narrower concat act as one with zeros, and yields the places where it cannot.

    Behind an op such as sigmoid the zeros become other constants, which go into the reader's bias.
    The graph tells whether they are constants, and a run gives their values.
    """
    classes, readings = change.classes, []
    for vertex in (each for each in classes.used if each.definition.broadcasts):
        terms = [each for each in vertex.operands if each.op != "param" and change.drops(each)]
        if terms[1:] and vertex.op != "multiply":  # so other channels go with the zeros
            yield classes.place_of(vertex)
    for reader, axis, mask in classes.sums:
        if (is_lost := change.copies_on(axis) == 0).any():
            summands = classes.summands(reader, axis)
            if not summands or not (mask or reader.op in _IGNORE_ZEROS):
                yield classes.place_of(reader)
            elif summands[0][0] is not join:
                readings.append((reader, *summands[0], is_lost))
    if not readings:
        return
    ends = [operand for _, operand, _, _ in readings]
    varies, found = propagate(change, join, ends, partial(_with_zeros, state.model, join, rest))
    for reader, operand, place, is_lost in readings:
        modes = [np.moveaxis(each, place, -1)[..., is_lost] for each in found.get(operand, ())]
        constants = np.zeros(len(is_lost))
        constants[is_lost] = modes[0].reshape(-1, is_lost.sum())[0] if modes else np.nan
        is_uniform = [np.allclose(each, constants[is_lost], 1e-9, 1e-12) for each in modes]
        is_constant = bool(modes) and is_uniform[0] and varies[operand] < Varies.ALWAYS
        if not is_constant or (constants.any() and not _shift(state, reader, constants)):
            yield classes.place_of(reader)
        elif constants.any() and _is_padded(reader):
            yield f"the padded borders of {classes.place_of(reader)}"
        elif varies[operand] or not all(is_uniform):
            yield f"{classes.place_of(reader)} in training"


def _with_zeros(
    model: Model, join: Vertex, rest: Sequence[Vertex], wanted: Sequence[Vertex]
) -> dict[Vertex, list[Array]]:
    """Their values on random data, in evaluation and in training, as far as those can be had."""
    graph, rewriter = model.graph, Rewriter(model.graph)
    forms = {v: [graph.forms[r].op for r in v.region.enclosing()] for v in wanted if v.region}
    stem = unused_path(graph, "", "probe")
    # A branch that is not taken would show only zeros.
    shown = (v for v in dict.fromkeys(wanted) if "cond" not in forms.get(v, ()))
    names = {vertex: vertex.name or f"{stem}.{i}" for i, vertex in enumerate(shown)}

    def named(old: Vertex) -> Vertex:
        new = rewriter.copy(old)
        return Vertex(new.definition, new.arguments, new.type, names[old], None, new.region)

    def zeros(part: Vertex) -> Vertex:
        like = {"x": rewriter.made[part]}
        return Vertex(OPS["zeros_like"], like, part.type, region=join.region)

    def zeroed() -> Vertex:
        arrays = tuple(rewriter.made[v] if v in rest else zeros(v) for v in parts_of(join))
        arguments = {**join.arguments, "arrays": arrays}
        return Vertex(join.definition, arguments, join.type, join.name, None, join.region)

    zeroing = rewriter.run({**{v: partial(named, v) for v in names}, join: zeroed})
    probe = Model(zeroing.replace(dtype="float64"), model.params, backend="numpy")
    has_modes = any(v.definition.has_modes for v in reachable(names))
    try:
        with np.errstate(all="ignore"):
            data, modes = random_inputs(probe.graph), (False, True)[: 1 + has_modes]
            runs = [probe.run(data, names.values(), training=each) for each in modes if names]
    except GraphadError:  # the model does not run on just any data
        return {}
    return {vertex: [run[name] for run in runs] for vertex, name in names.items()}


def _shift(state: TrainState[Any], layer: Vertex, constants: Array) -> bool:
    """Adds what the layer makes of constant inputs to its bias, if it has one of its own."""
    suffix = "_ih" if "weight_ih" in layer.arguments else ""
    weight, bias = (layer.arguments.get(key + suffix) for key in ("weight", "bias"))
    if not (isinstance(weight, Vertex) and isinstance(bias, Vertex) and layer.op in _TAKE_A_SHIFT):
        return False
    uses = sum(vertex.operands.count(bias) for vertex in state.model.graph.expressions)
    if not weight.op == bias.op == "param" or uses > 1:
        return False
    inputs = constants.reshape(layer.arguments.get("groups", 1), -1)
    taps = state.values[weight.name].reshape(len(inputs), -1, *weight.shape[1:])
    shift = np.einsum("goit,gi->go", taps.reshape(*taps.shape[:3], -1), inputs)
    state.values[bias.name] = state.values[bias.name] + shift.ravel()
    return True


def _is_padded(layer: Vertex) -> bool:
    padding = layer.arguments.get("padding", 0)
    if padding == "same":
        return bool(max(layer.arguments["weight"].shape[2:]) > 1)
    return padding != "valid" and bool(np.any(padding))
