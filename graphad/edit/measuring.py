"""What a model costs and how well it does, for comparing it with an edit of it."""

from __future__ import annotations

import statistics
import timeit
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
    """Size, FLOPs and the time of a step, and with rows the loss and the metrics on them."""
    times = _timed([_step(each, rows) for each in models])
    figures = []
    for model, seconds in zip(models, times, strict=True):
        graph, scores = model.graph, dict[str, float]()
        if rows:
            settings = settings_for(graph, {})
            scores = Scorer(model, settings.reported, settings.batch).scores(rows)
        costs = {"parameters": count_params(graph), "flops": count_flops(graph)}
        loss = scores.pop(graph.loss or "", None)
        figures.append({**costs, "loss": loss, "metrics": scores, "step_seconds": seconds})
    return figures


def _step(model: Model, rows: Rows | None) -> Callable[[], object]:
    """One of Adam, on a copy and at a rate of zero. Without a loss, it is a forward pass."""
    graph = model.graph
    if graph.loss is None:
        return partial(model.run, random_inputs(graph))
    size = settings_for(graph, {}).batch
    data = next(rows.batches(size)).data() if rows else random_inputs(graph)
    copy = Model(graph, model.params, seed=model.seed, backend=model.backend)
    return partial(Trainer(copy, optim.adam(lr=0)).step, data)


def _timed(calls: Sequence[Callable[[], object]]) -> list[float]:
    """The median seconds of each. They take turns, so that a busy spell slows all alike."""
    turns: list[list[float]] = []
    while len(turns) < _WARMING + _LEAST_TURNS or sum(map(sum, turns[_WARMING:])) < _SECONDS:
        turns.append([timeit.timeit(call, number=1) for call in calls])
    return [statistics.median(each) for each in zip(*turns[_WARMING:], strict=True)]
