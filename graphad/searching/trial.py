"""The work on one candidate: bred, trained and scored, wherever the executor runs it."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from graphad.dsl.loader import parse_spec
from graphad.edit.pruning import count_params
from graphad.errors import GraphadError, GraphadWarning
from graphad.graph.graph import Graph
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.searching.crossover import bottlenecks, crossed
from graphad.searching.leakage import Causality, reads_its_target
from graphad.searching.mutations import Edited, Mutations
from graphad.searching.settings import Settings
from graphad.training.monitoring import Fault, MonitoredTrainer
from graphad.training.rows import Rows
from graphad.training.scoring import Scorer
from graphad.training.settings import settings_for
from graphad.training.trainer import State, Trainer

_BATCHES_AT_ONCE = 16  # when scoring, which stores nothing for a reverse pass
_ATTEMPTS = 12  # at a change, since many that are drawn turn out impossible


@dataclass(frozen=True)
class Record:
    """A line of `candidates.jsonl`. One that failed has an `error`, and no `score`."""

    id: str
    generation: int
    parents: list[str]
    changes: list[str] = field(default_factory=list)
    parameters: int | None = None
    score: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Candidate:
    """Plain data, the same in memory and on disk, so that a resumed search cannot tell."""

    record: Record
    spec: str
    values: dict[str, Array]
    state: State


@dataclass(frozen=True)
class Setup:
    """What all trials of one search share."""

    settings: Settings
    seed: int
    backend: str
    rows: Rows
    validation: Rows
    causality: Causality

    @property
    def batches(self) -> int:
        """In an epoch. Shuffled rows do without a last, smaller one, and its second program."""
        if not self.settings.shuffle:
            return len(self.rows.starts(self.settings.batch))
        return max(len(self.rows) // self.settings.batch, 1)

    def trainer(self, candidate: Candidate) -> MonitoredTrainer:
        graph = parse_spec(candidate.spec, f"<candidate {candidate.record.id}>", None)
        model = Model(graph, candidate.values, seed=self.seed, backend=self.backend)
        steps = self.settings.generations * self.settings.epochs * self.batches
        trainer = MonitoredTrainer.__new__(MonitoredTrainer)
        trainer.__setstate__(
            (model, settings_for(graph, {}).optimizer, steps, candidate.state, None, None)
        )
        return trainer

    def train(self, trainer: Trainer, random: np.random.Generator) -> None:
        size = self.settings.batch
        for _ in range(self.settings.epochs):
            rows = self.rows
            if self.settings.shuffle:
                rows = rows.shuffled(int(random.integers(2**63)), 0)[: self.batches * size]
            for batch in rows.batches(size):
                trainer.step(batch.data())

    def scores(self, trainer: MonitoredTrainer, rows: Rows) -> dict[str, float]:
        """The loss and the metrics, by path."""
        batch = self.settings.batch * _BATCHES_AT_ONCE
        return Scorer(trainer.model, self.settings.reported, batch).scores(rows)

    def score(self, trainer: MonitoredTrainer, rows: Rows) -> float:
        found, monitor = self.scores(trainer, rows), self.settings.monitor
        if not math.isfinite(found[monitor] + found[str(trainer.model.graph.loss)]):
            raise Fault("the loss or the score on held-out rows", None)
        return found[monitor]


@dataclass(frozen=True)
class Trial:
    """Picklable. Its result depends on nothing but these fields."""

    setup: Setup
    generation: int
    index: int
    parents: tuple[Candidate, ...]
    changes: int
    origin: int = field(default_factory=os.getpid)

    def record(self, **found: Any) -> Record:
        parents = [parent.record.id for parent in self.parents]
        return Record(f"{self.generation}-{self.index}", self.generation, parents, **found)

    def offspring(self, random: np.random.Generator) -> tuple[Candidate, list[str]]:
        child: Trainer = self.setup.trainer(self.parents[0])
        first, notes = child.model.graph, []

        def attempt(change: Callable[[], Edited]) -> Trainer:
            for _ in range(_ATTEMPTS):
                try:
                    edited, note = change()
                except GraphadError:
                    continue
                if self._is_allowed(first, edited.model):
                    notes.append(note)
                    return edited
            return child

        for father in map(self.setup.trainer, self.parents[1:]):
            child = attempt(partial(crossed, child, father, random))
        for _ in range(self.changes):
            child = attempt(Mutations(child, self.setup.settings, random).some)
        model, state = child.model, child.__getstate__()[3]
        return Candidate(self.record(), model.graph.to_yaml(), dict(model.params), state), notes

    def _is_allowed(self, old: Graph, child: Model) -> bool:
        def outline(graph: Graph, path: str) -> list[Any]:
            line = [*graph[path].line(), *graph[path].params] if path in graph else []
            return sorted((vertex.op, str(vertex.shape)) for vertex in line)

        def protected(graph: Graph) -> set[str]:
            """Bottlenecks only. An edge round one would bypass an autoencoder's code."""
            return {v.name for v in bottlenecks(graph) if v.name in protect} if protect else set()

        new, settings = child.graph, self.setup.settings
        protect = settings.protect
        return (
            count_params(new) <= (settings.max_params or math.inf)
            and new.outputs == old.outputs
            and all(outline(old, path) == outline(new, path) for path in protect)
            and protected(old) <= protected(new)
            and not reads_its_target(old, new)
            and self.setup.causality.holds_for(child)
        )


def run_trial(trial: Trial) -> Candidate | Record:
    """The trained candidate, or the record of why there is none."""
    if os.getpid() != trial.origin:  # the other cores have candidates of their own
        os.environ["GRAPHAD_THREADS"] = "1"
        warnings.simplefilter("ignore", GraphadWarning)
    setup, found = trial.setup, dict[str, Any]()
    random = np.random.default_rng([setup.seed % 2**64, trial.generation, trial.index])
    try:
        child, found["changes"] = trial.offspring(random)
        trainer = setup.trainer(child)
        found["parameters"] = count_params(trainer.model.graph)
        setup.train(trainer, random)
        record = trial.record(**found, score=setup.score(trainer, setup.validation))
    except Exception as error:  # whatever befalls one candidate, the search goes on
        return trial.record(**found, error=reason_for(error))
    return Candidate(record, child.spec, dict(trainer.model.params), trainer.state)


def reason_for(error: BaseException) -> str:
    if isinstance(error, Fault):
        return f"it diverged: {error.what} is not finite"
    if isinstance(error, MemoryError):
        return "it ran out of memory"
    return error.message if isinstance(error, GraphadError) else f"{type(error).__name__}: {error}"
