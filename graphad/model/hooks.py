"""Hooks: functions that watch or replace the value and the gradient of named vertices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from graphad.errors import GraphadError, did_you_mean
from graphad.graph.arrays import converted
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.measuring import Measure, Reading
from graphad.system.attributes import Hiding

Globs: TypeAlias = str | Sequence[str]
HookFunction: TypeAlias = Callable[[Vertex, Array], Any]
# What a compiled program knows of a hook: its globs, whether it acts in each pass, and its measure.
HookShape: TypeAlias = tuple[tuple[str, ...], bool, bool, Measure | None]


@dataclass(frozen=True)
class Hook:
    """Inspects or replaces the values and gradients of named vertices.

    Each function is called as `f(vertex, array)`, and may keep the array. It returns an array to
    replace it, or None to leave it. For a vertex inside `scan`, it receives all the iterations
    stacked, and cannot replace them.

    Attributes:
        forward: Called with each value, in topological order.
        backward: Called with each vertex's total gradient, in reverse order.
        match: A glob of paths, or a list of globs.
    """

    forward: HookFunction | None = None
    backward: HookFunction | None = None
    match: Globs = "*"

    def __post_init__(self) -> None:
        if not all(each is None or callable(each) for each in (self.forward, self.backward)):
            raise GraphadError("a hook's forward and backward must be functions f(vertex, array)")
        if not isinstance(self.match, Iterable) or not all(isinstance(g, str) for g in self.match):
            raise GraphadError(f"a hook's match is a glob or a list of them, not {self.match!r}")

    @property
    def _globs(self) -> tuple[str, ...]:
        return (self.match,) if isinstance(self.match, str) else tuple(self.match)


@dataclass(frozen=True)
class ChangingHook(Hook):
    """A ready hook that changes gradients, without which its run must not be resumed."""

    name: str = ""

    @property
    def label(self) -> str:
        return f"{self.name}({', '.join(self._globs)})"


class MeasuringHook(Hook, Hiding):
    """A hook that the program does not call out to: it is handed its readings afterwards."""

    _INTERNAL = "begin", "measure", "receive"

    def __init__(self, measure: Measure, match: Globs) -> None:
        super().__init__(match=match)
        self.measure = measure

    def begin(self, folder: Path, step: int) -> None:
        """A training run in this folder is about to take this step."""

    def receive(self, step: int, readings: Sequence[Reading]) -> None:
        """The values and then the gradients, as other hooks left them."""


def as_hooks(hooks: Hook | Iterable[Hook] | None) -> tuple[Hook, ...]:
    listed = tuple(hooks) if isinstance(hooks, Iterable) else () if hooks is None else (hooks,)
    if not all(isinstance(hook, Hook) for hook in listed):
        raise GraphadError("hooks must be a list of ga.Hook", "Write [ga.Hook(forward=f)].")
    return listed


def shapes_of(hooks: Sequence[Hook]) -> tuple[HookShape, ...]:
    return tuple(
        (h._globs, h.forward is not None, h.backward is not None, getattr(h, "measure", None))
        for h in hooks
    )


def _matches(path: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(path, glob) for glob in globs)


def hooked(
    graph: Graph, shapes: Sequence[HookShape]
) -> tuple[set[Vertex], set[Vertex], list[tuple[Measure, list[Vertex]]]]:
    """The vertices with a forward hook, those with a backward hook, and those of each measure."""
    measures = []
    forward: set[Vertex] = set()
    backward: set[Vertex] = set()
    for globs, has_forward, has_backward, measure in shapes:
        chosen = [vertex for path, vertex in graph.vertices.items() if _matches(path, globs)]
        if not chosen and (globs or measure is None):
            hint = did_you_mean(globs[0], graph.vertices) if globs else ""
            raise GraphadError(f"a hook's match {list(globs)} fits no vertex", hint)
        forward.update(chosen if has_forward else ())
        backward.update(chosen if has_backward else ())
        measures += [(measure, chosen)] if measure else []
    return forward, backward, measures


def listener_for(hooks: Sequence[Hook]) -> Callable[[Any, Any], Any]:
    """Answers callbacks by calling the hooks in order. A second run gets the same answers."""
    caller_settings = np.geterr()
    replacements: dict[Any, Array | None] = {}

    def listen(key: Any, array: Any) -> Any:
        if key not in replacements:
            answer = ask_hooks(key, array)
            replacements[key] = None if answer is array else answer
        return array if replacements[key] is None else replacements[key]

    def ask_hooks(key: Any, array: Any) -> Any:
        which, vertex, is_stacked = key[:3]
        for hook in hooks:
            function = getattr(hook, which)
            if function is None or not _matches(vertex.name, hook._globs):
                continue
            with np.errstate(**caller_settings):
                answer = function(vertex, np.array(array, order="C"))
            if answer is not None:
                array = _replacement(answer, array, f"the {which} hook on '{vertex.name}'")
                if is_stacked:
                    raise GraphadError(
                        f"the {which} hook on '{vertex.name}' returned an array, "
                        "but inside a loop a hook may only observe",
                        "Return None for this vertex, or hook the loop's result.",
                    )
        return array

    return listen


def _replacement(answer: Any, original: Any, who: str) -> Array:
    array = converted(answer, original.dtype, f"the result of {who}")
    if array.shape != original.shape:
        raise GraphadError(
            f"{who} returned the shape {array.shape} in place of {original.shape}",
            "Return an array of the same shape, or None to observe.",
        )
    return array.copy()
