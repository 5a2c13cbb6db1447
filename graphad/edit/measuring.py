"""What a model costs and how well it does, for comparing it with an edit of it."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from graphad import optim
from graphad.data.reading import Source, inputs_for, read_data
from graphad.edit.pruning import count_flops, count_params
from graphad.model.model import Model
from graphad.model.samples import random_inputs
from graphad.model.sources import data_file
from graphad.training.rows import Rows
from graphad.training.scoring import Scorer
from graphad.training.settings import settings_for
from graphad.training.trainer import Trainer

_SECONDS, _LEAST_TURNS = 0.5, 3
_WARMING = 2  # turns, in one of which each is compiled


def rows_for(model: Model, data: Source | None) -> tuple[Rows, Rows] | None:
    """The rows that `train` would train on and those that it would hold out, if there is data."""
    graph = model.graph
    if graph.loss is None or (data is None and data_file(graph) is None):
        return None
    settings = settings_for(graph, {})
    dataset = read_data(graph, inputs_for(graph, settings.reported), data)
    return Rows.of(graph, dataset.arrays).split(settings.validation, model.seed, dataset.labels)


def measured(models: Sequence[Model], rows: Rows | None) -> list[dict[str, Any]]:
    """Size, FLOPs and the time of a step, and with rows the loss and the metrics on them.

    Without a loss, a step is a forward pass.
    """
    figures: list[dict[str, Any]] = [
        {"parameters": count_params(each.graph), "flops": count_flops(each.graph)}
        for each in models
    ]
    graph = models[0].graph
    if graph.loss is None:
        data = random_inputs(graph)
        times = _timed([partial(each.run, data) for each in models])
        unscored: dict[str, Any] = {"loss": None, "metrics": {}}
        return [
            each | {"step_seconds": t} | unscored for each, t in zip(figures, times, strict=True)
        ]
    settings = settings_for(graph, {})
    batch = next(rows.batches(settings.batch)).data() if rows else random_inputs(graph)
    # On copies, and at a rate of zero, so that no step can diverge.
    copies = (Model(m.graph, m.params, seed=m.seed, backend=m.backend) for m in models)
    for model, found in zip(models, figures, strict=True):
        scores = Scorer(model, settings.reported, settings.batch).scores(rows) if rows else {}
        found |= {"loss": scores.pop(graph.loss, None), "metrics": scores}
    steppers = [Trainer(copy, optim.adam(lr=0)) for copy in copies]
    times = _timed([partial(each.step, batch) for each in steppers])
    return [each | {"step_seconds": t} for each, t in zip(figures, times, strict=True)]


def _timed(calls: Sequence[Callable[[], object]]) -> list[float]:
    """The median seconds of each. They take turns, so that a busy spell slows all alike."""
    turns: list[list[float]] = []
    while len(turns) < _WARMING + _LEAST_TURNS or sum(map(sum, turns[_WARMING:])) < _SECONDS:
        turns.append(list(map(_seconds, calls)))
    return [statistics.median(each) for each in zip(*turns[_WARMING:], strict=True)]


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
