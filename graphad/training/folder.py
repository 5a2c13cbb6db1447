"""The folder in which a run keeps its models and its metrics."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.tables.writing import strict_json

LAST, BEST, METRICS = "model.safetensors", "best.safetensors", "metrics.jsonl"
_SECONDS_BETWEEN_SAVES = 2.0  # short epochs would otherwise spend their time on the disk


class Folder:
    """Keeps copies of the last and the best parameters, and saves them with `graph` as the spec."""

    def __init__(self, path: Path, graph: Graph, seed: int) -> None:
        self.path, self._graph, self._seed = path, graph, seed
        self._unsaved: dict[str, Mapping[str, Array]] = {}
        self._saved_at = -math.inf

    def keep(self, params: Mapping[str, Array], line: Mapping[str, Any], *, is_best: bool) -> None:
        self._unsaved |= dict.fromkeys([LAST, BEST] if is_best else [LAST], params)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()
        with _writing(self.path / METRICS), (self.path / METRICS).open("a") as file:
            file.write(strict_json(line) + "\n")

    def save(self, last: Mapping[str, Array] | None = None) -> None:
        for name, params in (self._unsaved | ({LAST: last} if last else {})).items():
            Model(self._graph, params, seed=self._seed).save(self.path / name)
        self._unsaved, self._saved_at = {}, time.monotonic()


def claimed(out: str | os.PathLike[str], *, overwrite: bool) -> Path:
    """The folder `out`, made if need be, with no run in it."""
    path = Path(out)
    earlier = [path / name for name in (LAST, BEST, METRICS) if (path / name).exists()]
    if earlier and not overwrite:
        raise GraphadError(
            f"'{path}' already holds a run",
            "Choose another folder, or replace it with --overwrite (overwrite=True in Python).",
        )
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)
        for file in earlier:
            file.unlink()
    return path


def fresh(name: str) -> Path:
    """A new folder: `runs/name`, or else `runs/name-2` and so on."""
    with _writing(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            path = Path("runs", name if number == 1 else f"{name}-{number}")
            try:
                path.mkdir()  # of two runs that start at once, only one succeeds
            except FileExistsError:
                continue
            break
    return path


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphadError(f"cannot write '{path}': {error.strerror or error}") from None
