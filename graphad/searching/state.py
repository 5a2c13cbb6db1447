"""Where a search stands after a generation, as one `.safetensors` file."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.model.storage import tensors_content
from graphad.searching.trial import Candidate, Record

FORMAT = 1
_FORMAT_KEY, _CONTENT_KEY = "graphad.search", "graphad.search.state"


@dataclass(frozen=True)
class Progress:
    recipe: dict[str, Any]  # what a resumed search must share with this one
    generations: int = 0
    population: list[Candidate] = field(default_factory=list)  # the fittest first
    front: list[Candidate] = field(default_factory=list)  # the smallest first, so the best last
    history: list[Record] = field(default_factory=list)

    def content(self) -> bytes:
        kept = {each.record.id: each for each in (*self.population, *self.front)}
        arrays: dict[str, Array] = {}
        for id, each in kept.items():
            arrays |= {f"{id}/params/{path}": array for path, array in each.values.items()}
            arrays |= {f"{id}/state/{path}/{name}": a for (path, name), a in each.state.items()}
        content = {
            "recipe": self.recipe,
            "generations": self.generations,
            "population": [each.record.id for each in self.population],
            "front": [each.record.id for each in self.front],
            "specs": {id: each.spec for id, each in kept.items()},
            "history": list(map(asdict, self.history)),
        }
        return tensors_content(
            arrays, {_FORMAT_KEY: str(FORMAT), _CONTENT_KEY: json.dumps(content)}
        )


def ranked(candidates: Iterable[Candidate], sign: int) -> list[Candidate]:
    """By score, then by size. Of equals, the earlier stays ahead."""
    return sorted(candidates, key=lambda each: (_cost(each, sign), each.record.params))


def _cost(candidate: Candidate, sign: int) -> float:
    # A mean over batches in float32 makes equal accuracies differ in their last digits.
    return float(f"{sign * (candidate.record.score or 0.0):.5g}")


def front_of(candidates: Iterable[Candidate], sign: int) -> list[Candidate]:
    """Those that no other beats in score without being larger."""
    front, least = [], math.inf
    for each in ranked(candidates, sign):
        if (size := each.record.params or 0) < least:
            front.append(each)
            least = size
    return front[::-1]


def read(path: Path) -> Progress:
    import safetensors

    try:
        with safetensors.safe_open(str(path), "numpy") as file:
            metadata = file.metadata() or {}
            if int(metadata[_FORMAT_KEY]) > FORMAT:
                raise GraphadError(
                    f"'{path}' has search format {metadata[_FORMAT_KEY]}, "
                    f"and this graphad reads up to {FORMAT}",
                    "Upgrade graphad.",
                )
            content = json.loads(metadata[_CONTENT_KEY])
            records = {each["id"]: Record(**each) for each in content["history"]}
            kept = {id: Candidate(records[id], s, {}, {}) for id, s in content["specs"].items()}
            for key in file.keys():  # noqa: SIM118 (no dict)
                id, part, name, *rest = key.split("/")
                if part == "params":
                    kept[id].values[name] = file.get_tensor(key)
                else:
                    kept[id].state[name, rest[0]] = file.get_tensor(key)
        population, front = ([kept[id] for id in content[key]] for key in ("population", "front"))
        history = list(records.values())
        return Progress(content["recipe"], content["generations"], population, front, history)
    except (OSError, LookupError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise GraphadError(
            f"'{path}' is damaged or is no state of a search: {error}",
            "Search on from the best.safetensors beside it, into another folder.",
        ) from None
