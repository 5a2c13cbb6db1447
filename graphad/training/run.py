"""A whole training run: epochs over a table, with validation, progress and saved models."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.ir.node import Array
from graphad.model.gradients import Paths
from graphad.model.model import Model
from graphad.tables.reading import Source, inputs_for, read_data, spec_file
from graphad.training.folder import LAST, Folder, claimed, fresh
from graphad.training.rows import Rows, standardize
from graphad.training.rules import Optimizer
from graphad.training.settings import Settings, settings_for
from graphad.training.trainer import Trainer


@dataclass
class Run:
    """What `train` did. `history` has the lines of `metrics.jsonl`, one for each whole epoch."""

    out: Path
    history: list[dict[str, Any]] = field(default_factory=list, repr=False)
    best_epoch: int | None = None

    @property
    def loss(self) -> float:
        """The mean loss of the last epoch's batches."""
        return float(self.history[-1]["loss"]) if self.history else math.nan

    @property
    def validation(self) -> dict[str, float]:
        """The last model's loss and metrics on the held-out rows, by path."""
        return dict(self.history[-1]["validation"]) if self.history else {}


class DivergedError(GraphadError):
    """The loss or a parameter stopped being finite. `run` has the epochs before that."""

    run: Run


def train(
    model: Model,
    data: Source | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    optimizer: Optimizer | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    validation: float | None = None,
    metrics: Paths = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Trains a model in place. What is not given comes from the spec's `data` and `train` sections.

    Args:
        model: Its seed decides the validation rows and the order of the batches.
        data: A `.csv` or `.npz` file, or arrays by input name.
        out: The folder for `model.safetensors`, `best.safetensors` and `metrics.jsonl`: by
            default, a new one under `runs/`.
        optimizer: One of `ga.optim`.
        epochs: How often to go through the rows.
        batch: The rows in one step, along the size named `batch`.
        validation: The share of the rows to hold out.
        metrics: Scalar vertices to report after each epoch, beside the loss.
        overwrite: Whether to replace a run that `out` already holds.
        progress: Whether to show a bar on standard error.

    If the run diverges or is interrupted, the model goes back to its last whole epoch and is saved.
    """
    if not isinstance(model, Model):
        raise GraphadError(
            f"train needs a Model, not a {type(model).__name__}",
            "Make one with ga.load or ga.Model.",
        )
    graph = model.graph
    settings = settings_for(
        graph,
        optimizer=optimizer,
        epochs=epochs,
        batch=batch,
        validation=validation,
        metrics=metrics,
    )
    trainer = Trainer(model, settings.optimizer)
    reported = list(dict.fromkeys([str(graph.loss), *settings.metrics]))
    dataset = read_data(graph, inputs_for(graph, reported), data)
    rows, held_out = Rows.of(graph, dataset.arrays).split(settings.validation, model.seed)
    spec = spec_file(graph)
    path = (
        fresh(spec.stem if spec else "model") if out is None else claimed(out, overwrite=overwrite)
    )
    folder = Folder(path, _for_new_data(graph, dataset.learnt.get("columns", {})), model.seed)
    standardize(model, rows)
    steps = settings.epochs * len(rows.starts(settings.batch))
    with tqdm(total=steps, unit="step", disable=not progress, dynamic_ncols=True) as bar:
        return _Epochs(trainer, settings, rows, held_out, reported, folder, bar).run()


def _for_new_data(graph: Graph, columns: Mapping[str, list[str]]) -> Graph:
    """The graph to save: without the file, and with its columns by name, whatever their order."""
    settings = graph.settings
    section = {key: value for key, value in settings.pop("data", {}).items() if key != "file"}
    if columns:
        section["columns"] = {**section.get("columns", {}), **columns}
    return graph.replace(settings=settings | ({"data": section} if section else {}))


@dataclass
class _Epochs:
    trainer: Trainer
    settings: Settings
    rows: Rows
    held_out: Rows
    reported: Sequence[str]  # the loss first
    folder: Folder
    bar: tqdm[Any]

    def run(self) -> Run:
        run, lowest, good = Run(self.folder.path), math.inf, self._snapshot()
        try:
            for epoch in range(1, self.settings.epochs + 1):
                self.bar.set_description(f"epoch {epoch}/{self.settings.epochs}", refresh=False)
                loss = self._train(epoch, run)
                scores = self._score(epoch, run)
                line = {"epoch": epoch, "loss": loss, "validation": {}}
                line["validation" if self.held_out else "training"] = scores
                if scores[self.reported[0]] < lowest:
                    lowest, run.best_epoch = scores[self.reported[0]], epoch
                good = self._snapshot()
                run.history.append(line)
                self.folder.keep(good, line, is_best=run.best_epoch == epoch)
                self.bar.set_postfix({"loss": loss, **scores}, refresh=False)
        finally:
            self.trainer.model.params.update(good)
            self.folder.save(good)
        return run

    def _snapshot(self) -> dict[str, Array]:
        return {path: array.copy() for path, array in self.trainer.model.params.items()}

    def _train(self, epoch: int, run: Run) -> float:
        total = 0.0
        for batch in self.rows.shuffled(self.trainer.model.seed, epoch).batches(
            self.settings.batch
        ):
            loss = self.trainer.step(batch.data())
            if not math.isfinite(loss):
                raise _diverged(f"the loss became {loss} at step {self.trainer.steps}", epoch, run)
            total += loss * len(batch)
            self.bar.update()
        return total / len(self.rows)

    def _score(self, epoch: int, run: Run) -> dict[str, float]:
        """The loss and metrics on the held-out rows, or else on the training rows."""
        model, rows = self.trainer.model, self.held_out or self.rows
        for path, array in model.params.items():
            if not np.isfinite(array).all():
                raise _diverged(f"the parameter '{path}' stopped being finite", epoch, run)
        totals = dict.fromkeys(self.reported, 0.0)
        for batch in rows.batches(self.settings.batch):
            for path, value in model.run(batch.data(), self.reported).items():
                totals[path] += value.item() * len(batch)
        if not math.isfinite(loss := totals[self.reported[0]]):
            which = "validation loss" if self.held_out else "loss"
            raise _diverged(f"the {which} became {loss}", epoch, run)
        return {path: total / len(rows) for path, total in totals.items()}


def _diverged(cause: str, epoch: int, run: Run) -> DivergedError:
    kept = f"the model after epoch {epoch - 1}" if epoch > 1 else "the starting values"
    error = DivergedError(
        f"training stopped in epoch {epoch}: {cause}",
        f"'{run.out / LAST}' has {kept}. Try a lower learning rate or standardised inputs; "
        "`graphad grad --trace` counts the non-finite numbers of each vertex.",
    )
    error.run = run
    return error
