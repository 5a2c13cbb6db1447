"""Parameters and optimiser state, carried over to an edited graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from graphad.edit import freezing
from graphad.edit.classes import Change, Move
from graphad.edit.promises import warn_of_dead_part
from graphad.errors import GraphadError, abridge, listing
from graphad.graph import initial
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex, bounds_of
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.system import capacity
from graphad.training.trainer import JOINED, STEPS, State, Trainer

Subject = TypeVar("Subject", bound=Model | Trainer)
_MOST_DRAWS = 100
_OFFSETS = ("bias", "running_mean")
_SMALL = 0.1


def model_of(subject: Any) -> Model:
    if not isinstance(subject, Model | Trainer):
        message = f"an edit needs a Model or a Trainer, not a {type(subject).__name__}"
        raise GraphadError(message, "Make one with ga.load or ga.Model.")
    return subject.model if isinstance(subject, Trainer) else subject


def path_of(vertex: str | Vertex) -> str:
    """A vertex stands for its path, so one of an earlier model serves too."""
    if isinstance(vertex, str):
        return vertex
    if not isinstance(vertex, Vertex):
        raise GraphadError(f"an edit needs one path or vertex, not {abridge(repr(vertex), 60)}")
    if not vertex.name:
        raise GraphadError(f"this {vertex.op} has no path", "Give a vertex that has a name.")
    return vertex.name


class Learnt:
    """What a model or a trainer has learnt. Arrays are replaced here, never changed."""

    def __init__(self, subject: Model | Trainer) -> None:
        self.values: dict[str, Array] = dict(model_of(subject).params)
        self.state: State = dict(subject.__getstate__()[3]) if isinstance(subject, Trainer) else {}
        self.gates: list[set[str]] = []  # something new learns only if one of each set trains

    def reshape(self, path: str, how: Callable[[Array], Array]) -> None:
        """Treats a parameter, and all state that is shaped like it, in one way."""
        self.values[path] = how(self.values[path])
        self.state |= {k: how(v) for k, v in self.state.items() if k[0] == path and v.ndim}

    def adopt(self, other: Learnt, paths: Mapping[str, str]) -> None:
        """Takes some of another's parameters, under new paths. Each keeps its age in steps."""
        self.values |= {new: other.values[old] for old, new in paths.items()}
        self.state = {k: v for k, v in self.state.items() if k[0] not in paths.values()}
        self.state |= {(paths[k[0]], k[1]): v for k, v in other.state.items() if k[0] in paths}
        if lead := self.state.get(STEPS, 0) - other.state.get(STEPS, 0):
            for key in ((path, JOINED) for path in paths.values()):
                self.state[key] = np.asarray(self.state.get(key, 0) + lead, "float64")

    def follow(self, change: Change, graph: Graph, seed: int) -> None:
        """Re-indexes everything for the new graph. New channels start unheard, with no state."""
        classes, old = change.classes, change.classes.graph
        size = sum(math.prod(param.shape) for param in graph.params.values())
        capacity.require(size * graph.dtype.itemsize, "the edited model", "Ask for less.")
        hiders = {hider for _, _, hider in classes.ties.sums}
        offsets = {v.arguments.get(key) for v in old.expressions for key in _OFFSETS}
        for path in old.params.keys() & graph.params.keys():
            axes = enumerate(classes.ties.axes[old[path]])
            if moves := {place: move for place, axis in axes if (move := change.move(axis))}:
                before = self.values[path]
                self.reshape(path, functools.partial(_moved, moves=moves))
                silent = [place for place in moves if (old[path], place) in hiders]
                init = _start_of_new(graph[path], before, is_offset=old[path] in offsets)
                _fill(self.values[path], before, graph[path], init, moves, silent, seed)
        for each in np.flatnonzero(change.copies > 1):
            readers = (hider for _, axis, hider in classes.sums if each in classes.of(axis))
            self.gates.append({hider[0].name for hider in readers if hider} & graph.params.keys())

    def given_to(self, subject: Subject, graph: Graph, change: Change | None = None) -> Subject:
        """The like of `subject`, on another graph."""
        old = model_of(subject)
        if change:
            self.follow(change, graph, old.seed)
        if (settings := freezing.settings_after(old.graph, graph)) != graph.settings:
            graph = graph.replace(settings=settings)
        values = {path: self.values[path] for path in graph.params}
        for path, param in graph.params.items():
            if values[path].shape != param.shape:
                raise GraphadError(
                    f"after this edit, '{path}' would need the shape {param.shape}, "
                    f"in place of the {values[path].shape} that it has learnt",
                    "Keep the shape that this layer reads, or average over space before it.",
                    param.location,
                )
        model = Model(graph, values, seed=old.seed, backend=old.backend)
        model._earlier_calls = old._calls()
        made: Any = model
        optimizer = None
        if isinstance(subject, Trainer):
            _, optimizer, total_steps, _ = subject.__getstate__()
            optimizer = freezing.optimizer_after(optimizer, old.graph, graph)
            state = {k: v for k, v in self.state.items() if k == STEPS or k[0] in graph.params}
            made = type(subject).__new__(type(subject))
            made.__setstate__((model, optimizer, total_steps, state))
        frozen = freezing.untrained(graph, optimizer) if self.gates else set()
        if shut := sorted({path for gate in self.gates if gate <= frozen for path in gate}):
            reason = f"it starts behind zeros in {listing(shut)}, which training leaves alone"
            warn_of_dead_part(reason, "Let those train.")
        return cast("Subject", made)


def _along(place: int, move: Move) -> tuple[Any, ...]:
    return (*[slice(None)] * place, move.is_new)


def _moved(array: Array, moves: Mapping[int, Move]) -> Array:
    for place, move in moves.items():
        array = array.take(move.sources, place)
        array[_along(place, move)] = 0
    return array


def _start_of_new(param: Vertex, before: Array, *, is_offset: bool) -> initial.Init | float | None:
    """None if new channels take after their neighbours."""
    init = param.arguments["init"]
    if isinstance(init, initial.Init):
        return init
    if before.ndim > 1:  # equal units would stay equal
        return initial.Init("normal", (float(before.std()) or _SMALL, float(before.mean())))
    # Zero is the default, also of a factor or a divisor whose values came from a file.
    return init if isinstance(init, float) and (init or is_offset) else None


def _fill(
    value: Array,
    before: Array,
    param: Vertex,
    init: initial.Init | float | None,
    moves: Mapping[int, Move],
    silent: Iterable[int],
    seed: int,
) -> None:
    """Gives new channels their starting values, but leaves zeros where others read them."""
    loud = [place for place, move in moves.items() if move.is_new.any() and place not in silent]
    for place in loud:
        new = _along(place, moves[place])
        if init is None:
            fresh = np.where(before, before, _SMALL)[moves[place].sources][new]
        else:
            fresh = _drawn(init, value, before, place, moves[place], seed, param.name)
        value[new] = fresh
        value[new] = value.clip(*bounds_of(param))[new]
    for place in silent:
        value[_along(place, moves[place])] = 0


def _drawn(
    init: initial.Init | float,
    value: Array,
    before: Array,
    place: int,
    move: Move,
    seed: int,
    path: str,
) -> Array:
    """Values for the new positions of one axis. No rounding has a say in which are drawn."""

    def corners(array: Array) -> set[bytes]:
        rows = np.moveaxis(array, place, 0)[(slice(None), *[slice(2)] * (array.ndim - 1))]
        return {row.tobytes() for row in rows.astype(value.dtype)}

    fresh: Array
    for attempt in range(_MOST_DRAWS):
        key = f"{path} {before.shape} {value.shape} {place} {attempt}"
        if isinstance(init, initial.Init) and not init.values:  # its scale follows the shape
            fresh = initial.draw(init, value.shape, seed, key)[_along(place, move)]
        else:
            shape = (*value.shape[:place], int(move.is_new.sum()), *value.shape[place + 1 :])
            fresh = initial.draw(init, shape, seed, key)
        # The same growth may have been made before, and undone by dropping other units.
        if value.ndim == 1 or corners(fresh).isdisjoint(corners(before)):
            break
    return fresh
