"""Parameters and optimiser state, carried over to an edited graph."""

from __future__ import annotations

import functools
import math
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from graphad.edit.classes import Change, Move
from graphad.errors import GraphadError, GraphadWarning
from graphad.graph import initial
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.training.trainer import STEPS, State, Trainer

Subject = TypeVar("Subject", bound=Model | Trainer)


class FunctionChangedWarning(GraphadWarning):
    """An edit that adds to a model could not keep what the model computes."""


def model_of(subject: Any) -> Model:
    if not isinstance(subject, Model | Trainer):
        message = f"an edit needs a Model or a Trainer, not a {type(subject).__name__}"
        raise GraphadError(message, "Make one with ga.load or ga.Model.")
    return subject.model if isinstance(subject, Trainer) else subject


def warn_of_change(reason: str) -> None:
    warnings.warn(f"this edit changes the model's function: {reason}", FunctionChangedWarning, 3)


class Learnt:
    """What a model or a trainer has learnt. Arrays are replaced here, never changed."""

    def __init__(self, subject: Model | Trainer) -> None:
        self.values: dict[str, Array] = dict(model_of(subject).params)
        self.state: State = dict(subject.__getstate__()[3]) if isinstance(subject, Trainer) else {}

    def reshape(self, path: str, how: Callable[[Array], Array]) -> None:
        """Treats a parameter, and all state that is shaped like it, in one way."""
        self.values[path] = how(self.values[path])
        self.state |= {k: how(v) for k, v in self.state.items() if k[0] == path and v.ndim}

    def adopt(self, other: Learnt, paths: Mapping[str, str]) -> None:
        """Takes some of another's parameters, under new paths."""
        self.values |= {new: other.values[old] for old, new in paths.items()}
        self.state = {k: v for k, v in self.state.items() if k[0] not in paths.values()}
        self.state |= {(paths[k[0]], k[1]): v for k, v in other.state.items() if k[0] in paths}

    def follow(self, change: Change, graph: Graph, seed: int) -> None:
        """Re-indexes everything for the new graph. New channels start unheard, with no state."""
        classes, old = change.classes, change.classes.graph
        hiders = {hider for _, _, hider in classes.ties.sums}
        for path in old.params.keys() & graph.params.keys():
            axes = enumerate(classes.ties.axes[old[path]])
            if moves := {place: move for place, axis in axes if (move := change.move(axis))}:
                before = self.values[path]
                self.reshape(path, functools.partial(_moved, moves=moves))
                silent = [place for place in moves if (old[path], place) in hiders]
                _fill(self.values[path], before, graph[path], moves, silent, seed)

    def given_to(self, subject: Subject, graph: Graph) -> Subject:
        """The like of `subject`, on another graph."""
        old = model_of(subject)
        values = {path: self.values[path] for path in graph.params}
        for path, param in graph.params.items():
            if values[path].shape != param.shape:
                raise GraphadError(
                    f"after this edit, '{path}' would need the shape {param.shape}, "
                    f"in place of the {values[path].shape} that it has learnt",
                    "Keep the spatial shape, or average over space before that layer.",
                    param.location,
                )
        model = Model(graph, values, seed=old.seed, backend=old.backend)
        model._earlier_calls = old._calls()
        made: Any = model
        if isinstance(subject, Trainer):
            _, optimizer, total_steps, _ = subject.__getstate__()
            state = {k: v for k, v in self.state.items() if k == STEPS or k[0] in graph.params}
            made = type(subject).__new__(type(subject))
            made.__setstate__((model, optimizer, total_steps, state))
        return cast("Subject", made)


def _along(place: int, move: Move) -> tuple[Any, ...]:
    return (*[slice(None)] * place, move.is_new)


def _moved(array: Array, moves: Mapping[int, Move]) -> Array:
    for place, move in moves.items():
        array = array.take(move.sources, place)
        array[_along(place, move)] = 0
    return array


def _fill(
    value: Array,
    before: Array,
    param: Vertex,
    moves: Mapping[int, Move],
    silent: Iterable[int],
    seed: int,
) -> None:
    """Gives new channels their starting values, but leaves zeros where others read them."""
    loud = [place for place, move in moves.items() if move.is_new.any() and place not in silent]
    if not loud:
        return
    init = param.arguments["init"]
    if not isinstance(init, initial.Init) and value.ndim > 1:  # equal units would stay equal
        init = initial.Init("normal", (float(before.std()) or 0.1, float(before.mean())))
    if isinstance(init, initial.Init | float):
        # The old values are in the key, so that growing twice never draws the same unit twice.
        key = f"{param.name} {zlib.crc32(before.tobytes())}"
        fresh = initial.draw(init, value.shape, seed, key)
    else:
        fresh = before[moves[0].sources]
    fresh = fresh.clip(*param.arguments["bounds"]) if "bounds" in param.arguments else fresh
    for place in loud:
        value[_along(place, moves[place])] = fresh[_along(place, moves[place])]
    for place in silent:
        value[_along(place, moves[place])] = 0


def warn_if_heard(change: Change) -> None:
    """Of new channels that reach a sum, as in a softmax or a layer norm, through no weight."""
    classes, graph = change.classes, change.classes.graph
    results = [graph[path] for path in (*graph.outputs, graph.loss) if path]
    used = set(needed(graph, results))
    places = []
    for vertex, axis, hider in classes.ties.sums:
        low, high = hider[0].arguments.get("bounds", (-math.inf, math.inf)) if hider else (1, 1)
        if vertex in used and not low <= 0 <= high and change.copies[classes.of(axis)].max() > 1:
            places.append(f"{vertex.op} in {classes.line_of(vertex)}")
    if places := list(dict.fromkeys(places)):
        more = f" and {len(places) - 3} more" if places[3:] else ""
        warn_of_change(f"no zero weight hides the new channels from {', '.join(places[:3])}{more}")
