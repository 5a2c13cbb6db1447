"""Where a search stands after a generation, as one `.safetensors` file."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphad.dsl.loader import parse_spec
from graphad.graph.graph import Graph
from graphad.io.checksummed import checksummed_content, read_checksummed, typed
from graphad.io.formats import SEARCH
from graphad.ir.node import Array
from graphad.model.params import matched
from graphad.searching.trial import Candidate, Record
from graphad.training.settings import settings_for
from graphad.training.trainer import SHAPES, STEPS

ID = re.compile("[0-9]{1,9}-[0-9]{1,9}")  # of a candidate, which also names its file


@dataclass(frozen=True)
class Recipe:
    """What a search is made from."""

    spec: str
    seed: int
    backend: str
    data_fingerprints: list[int]  # of the rows that train, and of those that score
    overrides: dict[str, Any]  # of the spec's settings, by the caller
    settings: dict[str, Any]  # those that must not change

    @property
    def graph(self) -> Graph:
        return parse_spec(self.spec, "the search's spec")

    def differences(self, other: Recipe) -> list[str]:
        """Graphs are compared, since another release may spell the same one differently."""

        def facts(recipe: Recipe) -> dict[str, Any]:
            graph = recipe.graph
            return {
                **{f"'{key}'": value for key, value in recipe.settings.items()},
                "the spec": (graph, graph.settings | dict.fromkeys(["search", "fit", "sample"])),
                "the seed": recipe.seed,
                "the data": recipe.data_fingerprints,
                "the back end": recipe.backend.replace("auto", "native"),
            }

        theirs = facts(other)
        return [key for key, value in facts(self).items() if theirs.get(key) != value]


@dataclass(frozen=True)
class Progress:
    recipe: Recipe
    population: list[Candidate] = field(default_factory=list)  # the fittest first
    front: list[Candidate] = field(default_factory=list)  # the smallest first, so the best last
    history: list[Record] = field(default_factory=list)

    @property
    def generations(self) -> int:
        return self.history[-1].generation if self.history else 0

    def content(self) -> bytes:
        kept = {each.record.id: each for each in (*self.population, *self.front)}
        arrays: dict[str, Array] = {}
        for id, each in kept.items():
            arrays |= {f"{id}/params/{path}": array for path, array in each.values.items()}
            arrays |= {f"{id}/state/{path}/{name}": a for (path, name), a in each.state.items()}
        content = {
            "recipe": asdict(self.recipe),
            "population": [each.record.id for each in self.population],
            "front": [each.record.id for each in self.front],
            "specs": {id: each.spec for id, each in kept.items()},
            "history": list(map(asdict, self.history)),
        }
        return checksummed_content(SEARCH, content, arrays)


def ranked(candidates: Iterable[Candidate], sign: int) -> list[Candidate]:
    """By score, then by size. Of equals, the earlier stays ahead."""
    return sorted(candidates, key=lambda c: (sign * (c.record.score or 0), c.record.parameters))


def pareto_front(candidates: Iterable[Candidate], sign: int) -> list[Candidate]:
    """Those that no other beats in score without being larger."""
    front, least = [], math.inf
    for each in ranked(candidates, sign):
        if (size := each.record.parameters or 0) < least:
            front.append(each)
            least = size
    return front[::-1]


def read(path: Path) -> Progress:
    remedy = "Search on from the best.safetensors beside it, into another folder."
    return read_checksummed(path, SEARCH, _progress, remedy)


def _progress(content: Any, arrays: Mapping[str, Array]) -> Progress:
    recipe = typed(Recipe, content["recipe"])
    history = typed(list[Record], content["history"])
    records = {each.id: each for each in history}
    for each in history:
        is_named = ID.fullmatch(each.id) and each.id.startswith(f"{each.generation}-")
        is_scored = each.score is not None and math.isfinite(each.score)
        is_scored = is_scored and 0 < (each.parameters or 0) < 2**53
        if not is_named or records[each.id] is not each or is_scored != (each.error is None):
            raise ValueError(f"it has the candidate {each}")
    specs = typed(dict[str, str], content["specs"])
    kept = {id: Candidate(records[id], spec, {}, {}) for id, spec in specs.items()}
    for key, array in arrays.items():
        id, part, name = key.split("/", 2)
        path, _, role = name.rpartition("/")
        if part == "params":
            kept[id].values[name] = array
        else:
            kept[id].state[path, role] = array
    ancestor = recipe.graph
    for candidate in kept.values():
        _check(candidate, ancestor)
    ids = (typed(list[str], content[key]) for key in ("population", "front"))
    population, front = ([kept[id] for id in each] for each in ids)
    if not (population and front) or max(e.generation for e in history) != history[-1].generation:
        raise ValueError("it has no whole generation")
    return Progress(recipe, population, front, history)


def _check(candidate: Candidate, ancestor: Graph) -> None:
    """That it is a model for the same task, with state that an optimiser can go on from."""

    def task(graph: Graph) -> tuple[Any, ...]:
        inputs = {name: vertex.type for name, vertex in graph.inputs.items()}
        return inputs, graph.outputs, settings_for(graph, {}).reported, graph.dtype

    subject = f"candidate {candidate.record.id}"
    graph = parse_spec(candidate.spec, subject)
    if candidate.record.error or task(graph) != task(ancestor):
        raise ValueError(f"{subject} does not belong to this search")
    values, steps = matched(graph, candidate.values), candidate.state[STEPS]
    for (path, name), array in candidate.state.items():
        shapes = [()] if not path else [(), values[path].shape]
        shapes += [array.shape] if (path, name) == SHAPES and array.ndim == 2 else []
        if array.shape not in shapes or array.dtype not in (graph.dtype, np.float64):
            raise ValueError(f"the optimiser's '{name}' does not fit '{path}' in {subject}")
    if not 0 <= steps.item() < 2**53:
        raise ValueError(f"{subject} counts {steps} steps")
