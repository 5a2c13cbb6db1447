"""Parameters and optimiser state, carried over to an edited graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, cast

import numpy as np

from graphad.backends.native import memory
from graphad.edit import globs
from graphad.edit.channels import Change, Move
from graphad.edit.preservation import warn_of_dead_part
from graphad.errors import GraphadError, abridge, listing
from graphad.graph import initial
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex, bounds_of
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.system import capacity
from graphad.training.trainer import JOINED, MASKED, SHAPES, STEPS, State, Trainer

Subject = TypeVar("Subject", bound=Model | Trainer)
Start = initial.Init | float | None  # None if new channels take after their neighbours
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


class TrainState(Generic[Subject]):
    """Parameters, and an optimiser's `slots` for them. Arrays are replaced here, never changed."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.model = subject, model_of(subject)
        self.values: dict[str, Array] = dict(self.model.params)
        self.slots: State = subject.__getstate__()[3] if isinstance(subject, Trainer) else {}
        self.zeroed: list[set[str]] = []  # what is new learns only if one of each set trains

    def reshape(self, path: str, how: Callable[[Array], Array]) -> None:
        """Treats a parameter, and all state that is shaped like it, in one way."""
        self.values[path] = how(self.values[path])
        self.slots |= {k: how(v) for k, v in self.slots.items() if k[0] == path and v.ndim}

    def renew(self, path: str) -> None:
        """The optimiser starts afresh with a parameter."""
        self.slots = {key: value for key, value in self.slots.items() if key[0] != path}
        if self.slots.get(STEPS):
            self.slots[path, JOINED] = np.array(self.slots[STEPS])

    def adopt(self, other: TrainState[Any], paths: Mapping[str, str]) -> None:
        """Takes some of another's parameters, under new paths. Each keeps its age in steps."""
        self.values |= {new: other.values[old] for old, new in paths.items()}
        self.slots = {k: v for k, v in self.slots.items() if k[0] not in paths.values()}
        self.slots |= {(paths[k[0]], k[1]): v for k, v in other.slots.items() if k[0] in paths}
        if lead := self.slots.get(STEPS, 0) - other.slots.get(STEPS, 0):
            for key in ((path, JOINED) for path in paths.values()):
                self.slots[key] = np.asarray(self.slots.get(key, 0) + lead, "float64")

    def follow(self, change: Change, graph: Graph) -> None:
        """Re-indexes everything for the new graph. New channels get zero outgoing weights."""
        classes, old = change.classes, change.classes.graph
        size = sum(math.prod(param.shape) for param in graph.params.values())
        capacity.require(size * graph.dtype.itemsize, "the edited model", "Ask for less.")
        masks = {mask for _, _, mask in classes.ties.sums}
        offsets = {v.arguments.get(key) for v in old.expressions for key in _OFFSETS}
        for path in old.params.keys() & graph.params.keys():
            axes = enumerate(classes.ties.axes[old[path]])
            if moves := {place: move for place, axis in axes if (move := change.move(axis))}:
                before = self.values[path]
                self.reshape(path, functools.partial(_moved, moves=moves))
                init = _start_of_new(graph[path], before, is_offset=old[path] in offsets)
                outgoing = [place for place in moves if (old[path], place) in masks]
                for place in (p for p in moves if moves[p].is_new.any() and p not in outgoing):
                    self._fill(graph[path], before, init, place, moves[place])
                for place in outgoing:
                    self.values[path][_along(place, moves[place])] = 0
        for each in np.flatnonzero(change.copies > 1):
            readers = (mask for _, axis, mask in classes.sums if each in classes.of(axis))
            self.zeroed.append({mask[0].name for mask in readers if mask} & graph.params.keys())

    def _fill(self, param: Vertex, before: Array, init: Start, place: int, move: Move) -> None:
        """Fills the new positions of one axis. What is drawn does not depend on rounding."""
        value, new, seed = self.values[param.name], _along(place, move), self.model.seed

        def corners(array: Array) -> set[bytes]:
            rows = np.moveaxis(array, place, 0)[(slice(None), *[slice(2)] * (array.ndim - 1))]
            return {row.tobytes() for row in rows.astype(value.dtype)}

        for attempt in range(_MOST_DRAWS):
            key = f"{param.name} {before.shape} {value.shape} {place} {attempt}"
            if init is None:
                value[new] = np.where(before, before, _SMALL)[move.sources][new]
            elif isinstance(init, initial.Init) and not init.values:  # its scale follows the shape
                value[new] = initial.draw(init, value.shape, seed, key)[new]
            else:
                value[new] = initial.draw(init, value[new].shape, seed, key)
            # The same growth may have been made before, and undone by dropping other units.
            if value.ndim == 1 or corners(value[new]).isdisjoint(corners(before)):
                break
        value[new] = value.clip(*bounds_of(param))[new]

    def bound_to(self, graph: Graph, change: Change | None = None) -> Subject:
        """A new model or trainer with this state, on an edited graph."""
        subject, old = self.subject, self.model
        if change:
            self.follow(change, graph)
        if (settings := globs.settings_after(old.graph, graph)) != graph.settings:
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
        memory.reserve(model)  # the old model may be gone before this one runs
        made: Any = model
        optimizer = None
        if isinstance(subject, Trainer):
            _, optimizer, total_steps, _, *choice = subject.__getstate__()
            optimizer = globs.optimizer_after(optimizer, old.graph, graph)
            state = {k: v for k, v in self.slots.items() if _is_kept(k, graph)}
            made = type(subject).__new__(type(subject))
            made.__setstate__((model, optimizer, total_steps, state, *choice))
        frozen = globs.untrained(graph, optimizer) if self.zeroed else set()
        if shut := sorted({path for paths in self.zeroed if paths <= frozen for path in paths}):
            reason = f"it starts behind zeros in {listing(shut)}, which training leaves alone"
            warn_of_dead_part(reason, "Let those train.")
        return cast("Subject", made)


def _is_kept(key: tuple[str, str], graph: Graph) -> bool:
    return key[0] in graph.params or (not key[0] and key not in (MASKED, SHAPES))


def _along(place: int, move: Move) -> tuple[Any, ...]:
    return (*[slice(None)] * place, move.is_new)


def _moved(array: Array, moves: Mapping[int, Move]) -> Array:
    for place, move in moves.items():
        array = array.take(move.sources, place)
        array[_along(place, move)] = 0
    return array


def _start_of_new(param: Vertex, before: Array, *, is_offset: bool) -> Start:
    init = param.arguments["init"]
    if isinstance(init, initial.Init):
        return init
    if before.ndim > 1:  # equal units would stay equal
        return initial.Init("normal", (float(before.std()) or _SMALL, float(before.mean())))
    # Zero is the default, also of a factor or a divisor whose values came from a file.
    return init if isinstance(init, float) and (init or is_offset) else None
