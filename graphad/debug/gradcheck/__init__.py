"""Gradients against finite differences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphad.data.reading import Source
from graphad.debug.gradcheck.differences import Verdict, compare
from graphad.debug.gradcheck.subject import Point, Subject
from graphad.errors import Location, describe
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.gradients import Paths, as_paths
from graphad.model.model import Model, checked_seed, require_model

_MOST_SINGLE = 8  # a larger variable is checked along one random direction, not by element
_SIDESTEP = 1e-3  # how far from a kink the gradient is checked in its place
_BLAME_STEP, _BLAME_SHARE = 1e-6, 0.01


class Entry(NamedTuple):
    path: str
    error: float  # relative; NaN where the value or the gradient is not finite
    skipped: int  # directions in which differences say nothing, as at a kink
    ok: bool


@dataclass(frozen=True)
class GradientCheck:
    """What `gradcheck` found. It is true if all agrees, and prints as a table."""

    entries: Sequence[Entry]
    vertex: str | None = None  # the first whose derivative disagrees
    location: Location | None = None

    @property
    def ok(self) -> bool:
        return all(entry.ok for entry in self.entries)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        width = max(len(entry.path) for entry in self.entries)
        lines = [
            f"{path:{width}}  {'ok   ' if ok else 'WRONG'}  error {error:.1e}"
            + f"  ({skipped} skipped: a kink, or only rounding)" * bool(skipped)
            for path, error, skipped, ok in self.entries
        ]
        if self.ok:
            return "\n".join([*lines, "the gradients agree with finite differences"])
        message = f"vertex '{self.vertex}' is the first that disagrees with finite differences"
        hint = "Look at the derivative rules of its ops, and at whether its value is finite."
        return "\n".join([*lines, describe(message, hint, self.location)])


def gradcheck(
    model: Model,
    data: Source | None = None,
    *,
    wrt: Paths = None,
    of: str | Vertex | None = None,
    training: bool = False,
    seed: int | None = None,
) -> GradientCheck:
    """Tests both modes of differentiation against finite differences, in float64.

    `of` is any float vertex: by default the loss, or else the outputs. `wrt` is by default the
    trainable parameters, or else the float inputs. `data` is by default the spec's file, or else
    random, from `seed` or the model's. What `stop_gradient` cuts is held fixed, and at a kink a
    point nearby is checked instead.
    """
    require_model(model, "gradcheck")
    seed = model.seed if seed is None else checked_seed(seed)
    random = np.random.default_rng(seed % 2**64)
    subject = Subject(model, data, as_paths(wrt), as_paths(of), bool(training), seed, random)
    entries, suspect = [], None
    with np.errstate(all="ignore"):
        here = subject.at({})
        for variable in subject.variables:
            verdicts = []
            for direction in _directions(subject.value_of(variable), random):
                verdicts.append(_verdict(here, variable, direction, random))
                if verdicts[-1].is_wrong and suspect is None:
                    suspect = _first_wrong(here, variable, direction, verdicts[-1].error, random)
            errors = [each.error for each in verdicts if not each.is_skipped]
            ok = not any(each.is_wrong for each in verdicts)
            skipped = len(verdicts) - len(errors)
            entries.append(Entry(variable.name, float(np.max([0, *errors])), skipped, ok))
    if suspect is None:
        return GradientCheck(entries)
    return GradientCheck(entries, suspect.name, suspect.location)


def _magnitude(values: Array) -> float:
    sizes = np.abs(values[np.isfinite(values)])
    return float(sizes.mean()) if sizes.any() else 1.0


def _directions(values: Array, random: np.random.Generator) -> Iterator[Array]:
    if values.size > _MOST_SINGLE:
        yield random.normal(size=values.shape) * _magnitude(values)
        return
    for unit, value in zip(np.eye(values.size), values.flat, strict=True):
        yield unit.reshape(values.shape) * _magnitude(np.array([value]))


def _verdict(
    here: Point, variable: Vertex, direction: Array, random: np.random.Generator
) -> Verdict:
    def at(point: Point) -> Verdict:
        slopes, size = point.slopes(variable, direction)
        return compare(lambda step: point.total({variable: step * direction}), slopes, size)

    verdict = at(here)
    if not verdict.is_kink:
        return verdict
    nearby = at(here.subject.at({variable: direction * _SIDESTEP * random.uniform(0.5, 1)}))
    return nearby if nearby.is_wrong else verdict


def _first_wrong(
    here: Point, variable: Vertex, direction: Array, error: float, random: np.random.Generator
) -> Vertex:
    """Bisects the vertices for the first whose own change along the direction is mispredicted."""
    vertices, faults = here.subject.vertices, here.subject.faults
    if np.isnan(error) and faults:
        return here.subject.graph[faults[0].vertex]
    behind, middle, ahead = (
        here.values({variable: step * direction}) for step in (-_BLAME_STEP, 0, _BLAME_STEP)
    )
    weights: list[Any] = []
    changes = []
    for before, value, after in zip(behind, middle, ahead, strict=True):
        change = (after - before) / (2 * _BLAME_STEP)
        is_smooth = abs(after - 2 * value + before) <= 1e-3 * abs(after - before)
        changes.append(np.where(is_smooth, change, 0))
        size = np.linalg.norm(changes[-1]) + 1e-3 * np.linalg.norm(np.where(is_smooth, value, 0))
        weights.append(is_smooth * random.normal(size=value.shape) / (size or 1))

    def is_wrong(count: int) -> bool:
        chosen = [w if i < count else np.zeros_like(w) for i, w in enumerate(weights)]
        expected = sum(np.vdot(w, change) for w, change in zip(chosen, changes, strict=True))
        slopes, _ = here.slopes(variable, direction, chosen)
        bound = max(_BLAME_SHARE * error, 1e-6)
        return not all(abs(slope - expected) < bound for slope in slopes)

    if not np.isfinite(here.total({})):
        return next(v for v, x in zip(vertices, middle, strict=True) if not np.isfinite(x).all())
    sound, faulty = 0, len(vertices)
    while faulty - sound > 1:
        count = (sound + faulty) // 2
        sound, faulty = (sound, count) if is_wrong(count) else (count, faulty)
    return vertices[faulty - 1]
