"""`gradcheck`: which directions are tested, and which vertex is to blame."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphad.data.reading import Source
from graphad.debug.gradcheck.finite_differences import Comparison, compare
from graphad.debug.gradcheck.function import Function, Point
from graphad.errors import Location, describe
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.gradients import Paths, as_paths
from graphad.model.model import Model, checked_seed, require_model

_MOST_SINGLE = 8  # a larger variable is checked along one random direction, not by element
_SIDESTEP = 1e-3  # how far from a kink the gradient is checked in its place
_BLAME_STEP, _BLAME_SHARE = 1e-6, 0.01


class Entry(NamedTuple):
    """The result of `gradcheck` for one variable.

    Attributes:
        path: The variable.
        error: The relative error, or NaN if the value or the gradient is not finite.
        skipped: The number of directions that finite differences could not check, as at a kink.
        ok: Whether it passed.
    """

    path: str
    error: float
    skipped: int
    ok: bool


@dataclass(frozen=True)
class GradientCheck:
    """The result of `gradcheck`. It is true if the check passed, and prints as a table.

    Attributes:
        entries: One `Entry` for each variable.
        vertex: The first vertex whose derivative disagrees, or None.
        location: Where that vertex is defined.
    """

    entries: Sequence[Entry]
    vertex: str | None = None
    location: Location | None = None

    @property
    def ok(self) -> bool:
        """Whether every derivative agrees with finite differences."""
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
    """Compares forward and reverse mode with finite differences, in float64.

    The results of `stop_gradient` are held constant. At a kink, a nearby point is checked instead.

    Args:
        data: By default the spec's file, or else random inputs.
        wrt: By default the trainable parameters, or else the float inputs.
        of: Any float vertex. By default the loss, or else the outputs.
        training: Whether to use dropout and batch statistics.
        seed: For the random inputs. By default, the model's.
    """
    require_model(model, "gradcheck")
    seed = model.seed if seed is None else checked_seed(seed)
    random = np.random.default_rng(seed % 2**64)
    function = Function(model, data, as_paths(wrt), as_paths(of), bool(training), seed)
    values = {vertex: function.values[vertex] for vertex in function.results}
    # A weight of 1 would pass a rule that forgets to multiply by the cotangent.
    weights = {v: _like(x, random) if x.ndim else np.array(0.5) for v, x in values.items()}
    entries, suspect = [], None
    with np.errstate(all="ignore"):
        here = Point(function, weights, {})
        for variable in function.variables:
            found = []
            for direction in _directions(function.values[variable], random):
                found.append(_compare(here, variable, direction))
                if found[-1].is_skipped:
                    aside = {variable: direction * _SIDESTEP * random.uniform(0.5, 1)}
                    nearby = _compare(Point(function, weights, aside), variable, direction)
                    found[-1] = nearby if nearby.is_wrong else found[-1]
                if found[-1].is_wrong and suspect is None:
                    suspect = _first_wrong(here, variable, direction, found[-1].error, random)
            errors = [each.error for each in found if not each.is_skipped]
            ok, skipped = not any(each.is_wrong for each in found), len(found) - len(errors)
            entries.append(Entry(variable.name, float(np.max([0, *errors])), skipped, ok))
    if suspect is None:
        return GradientCheck(entries)
    return GradientCheck(entries, suspect.name, suspect.location)


def _magnitude(values: Array) -> float:
    sizes = np.abs(values[np.isfinite(values)])
    return float(sizes.mean()) if sizes.any() else 1.0


def _like(values: Array, random: np.random.Generator) -> Array:
    drawn = random.normal(size=values.shape)
    return drawn + 1j * random.normal(size=values.shape) if np.iscomplexobj(values) else drawn


def _directions(values: Array, random: np.random.Generator) -> Iterator[Array]:
    if values.size > _MOST_SINGLE:
        yield _like(values, random) * _magnitude(values)
        return
    for part in (1, 1j) if np.iscomplexobj(values) else (1,):
        for unit, value in zip(np.eye(values.size), values.flat, strict=True):
            yield part * unit.reshape(values.shape) * _magnitude(np.array([value]))


def _compare(point: Point, variable: Vertex, direction: Array) -> Comparison:
    slopes, size = point.slopes(variable, direction)
    return compare(lambda h: point.value_at(variable, h * direction), point.value, slopes, size)


def _first_wrong(
    here: Point, variable: Vertex, direction: Array, error: float, random: np.random.Generator
) -> Vertex:
    """Bisects the vertices for the first whose own change along the direction is mispredicted."""
    function, vertices = here.function, here.function.vertices
    if np.isnan(error) and function.faults:
        return function.graph[function.faults[0].vertex]
    everywhere = Point(function, dict.fromkeys(vertices, np.array(0.0)), {})
    behind, middle, ahead = (
        everywhere.outputs_at(variable, h * direction) for h in (-_BLAME_STEP, 0, _BLAME_STEP)
    )
    if not np.isfinite(here.value):
        return next(v for v, x in zip(vertices, middle, strict=True) if not np.isfinite(x).all())
    weights, expected = [], []
    for before, value, after in zip(behind, middle, ahead, strict=True):
        is_smooth = abs(after - 2 * value + before) <= 1e-3 * abs(after - before)
        change = np.where(is_smooth, (after - before) / (2 * _BLAME_STEP), 0)
        size = np.linalg.norm(change) + 1e-3 * np.linalg.norm(np.where(is_smooth, value, 0))
        weights.append(is_smooth * _like(value, random) / (size or 1))
        expected.append(np.vdot(weights[-1], change).real)

    def is_wrong_up_to(last: int) -> bool:
        chosen = {vertices[i]: weight * (i <= last) for i, weight in enumerate(weights)}
        slopes, _ = Point(function, chosen, {}).slopes(variable, direction)
        misses = np.abs(np.subtract(slopes, sum(expected[: last + 1])))
        return not (misses < max(_BLAME_SHARE * error, 1e-6)).all()

    return vertices[bisect.bisect_left(range(len(vertices) - 1), True, key=is_wrong_up_to)]
