"""The loop of a run, which may end at any step and leave a checkpoint to go on from."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from graphad.data.writing import strict_json
from graphad.distributed.world import World
from graphad.ir.node import Array
from graphad.model.hooks import Hook
from graphad.model.measuring import NonFiniteError
from graphad.system.signals import deferred_signals
from graphad.training.checkpoint import Checkpoint, snapshot
from graphad.training.feeds import Batches, training_batches
from graphad.training.folder import Folder
from graphad.training.monitoring import Fault, MonitoredTrainer, origin_of
from graphad.training.rows import Rows
from graphad.training.scoring import Scorer
from graphad.training.settings import Settings
from graphad.training.trainer import averaged

if TYPE_CHECKING:
    from tqdm import tqdm


def steps_of(data: Rows | Batches, settings: Settings) -> int | None:
    count = data.count if isinstance(data, Batches) else len(data.starts(settings.batch))
    return count and count * settings.epochs


@dataclass
class TrainingLoop:
    trainer: MonitoredTrainer
    settings: Settings
    rows: Rows | Batches
    held_out: Rows | Batches | None
    checkpoint: Checkpoint  # a copy of where the run began, and then of each whole epoch
    world: World
    hooks: Sequence[Hook] = ()
    folder: Folder = field(init=False)
    _signals: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.progress, self._best = replace(self.checkpoint.progress), self.checkpoint.best
        settings = self.settings
        self._scorer = Scorer(self.trainer.model, settings.reported, settings.batch, self.world)

    @property
    def steps(self) -> int | None:
        """Of the whole run, if that is known."""
        return steps_of(self.rows, self.settings)

    @property
    def is_out_of_patience(self) -> bool:
        waited = self.progress.epochs - (self.progress.best_epoch or 0)
        return self.settings.patience is not None and waited >= self.settings.patience

    def run(self, bar: tqdm[Any]) -> None:
        with deferred_signals(self._signals):
            try:
                while self.progress.epochs < self.settings.epochs and not self.is_out_of_patience:
                    epoch = f"epoch {self.progress.epochs + 1}/{self.settings.epochs}"
                    bar.set_description(epoch, refresh=False)
                    if not self._train(bar):
                        self.checkpoint = self._snapshot()
                        break
                    bar.set_postfix(self._end_epoch(), refresh=False)
            except BaseException as error:
                # A step may be half done, but the last whole epoch is sound.
                self.trainer.model.params.update(self.checkpoint.params)
                is_latest = self.checkpoint.steps >= max(self.folder.saved_steps, 1)
                if is_latest or isinstance(error, Fault):
                    self.folder.save(self.checkpoint)
                raise
            self.folder.save(self.checkpoint)
            self._take(averaged(self.checkpoint.params, self.checkpoint.state))
            # Only now may a signal end a rank, as the launcher then ends the one that saves.
            if self.world.anywhere(bool(self._signals)):
                self._signals[:] = max(self.world.from_all(self._signals))

    def _take(self, values: Mapping[str, Array]) -> None:
        if self.settings.optimizer.arguments.get("average"):
            self.trainer.model.params.update(values)

    def _snapshot(self) -> Checkpoint:
        fixed = {path: self.checkpoint.params[path] for path in self.checkpoint.unchanging}
        params, state = snapshot(self.trainer.model.params, self.trainer.state, fixed)
        progress = replace(self.progress)
        return replace(
            self.checkpoint, progress=progress, params=params, state=state, best=self._best
        )

    def _train(self, bar: tqdm[Any]) -> bool:
        """The rest of an epoch. False if a signal asks to stop before its end."""
        progress, settings, trainer = self.progress, self.settings, self.trainer
        order = settings.batch, settings.shuffle, trainer.model.seed, progress.epochs + 1
        for rows, data in training_batches(self.rows, *order, progress.batches, trainer.data_for):
            if self.world.anywhere(bool(self._signals)):
                return False
            try:
                progress.loss += trainer.step(data, hooks=self.hooks) * rows
            except NonFiniteError as error:
                raise Fault("a guarded value or gradient", error.origin) from None
            progress.batches, progress.rows = progress.batches + 1, progress.rows + rows
            bar.update()
            if time.monotonic() > self.folder.due:
                self.folder.save(self._snapshot())
        return True

    def _end_epoch(self) -> dict[str, float]:
        """Scores an epoch and records it."""
        progress, scores = self.progress, self._scores()
        loss = progress.loss / (len(self.rows) if isinstance(self.rows, Rows) else progress.rows)
        line: dict[str, Any] = {"epoch": progress.epochs + 1, "loss": loss, "validation": {}}
        line["validation" if self.held_out else "training"] = scores
        line["gradient_norms"] = self.trainer.gradient_norms(progress.batches)
        self.checkpoint.lines.append(strict_json(line))
        progress.epochs, progress.batches, progress.loss = progress.epochs + 1, 0, 0.0
        score, progress.rows = self.settings.sign * scores[self.settings.monitor], 0
        self.trainer.observe(score)
        if is_best := score < (math.inf if progress.best_score is None else progress.best_score):
            progress.best_epoch, progress.best_score = progress.epochs, score
        now = self._snapshot()
        self._best = averaged(now.params, now.state) if is_best else self._best
        self.checkpoint = replace(now, best=self._best)
        self.folder.append(self.checkpoint.lines[-1])
        return {"loss": loss, **scores}

    def _scores(self) -> dict[str, float]:
        """The loss and metrics on the held-out rows, or else on the training rows."""
        rows, loss = self.held_out or self.rows, self.settings.reported[0]
        params = self.trainer.model.params
        own = (
            copy.deepcopy(dict(params)) if self.settings.optimizer.arguments.get("average") else {}
        )
        self._take(averaged(own, self.trainer.state) if own else {})
        scores = self._scorer.scores(rows)
        self._take(own)
        if not math.isfinite(scores[loss]):
            what = "the validation loss" if self.held_out else "the loss"
            parts = (
                rows.epoch(0) if isinstance(rows, Batches) else rows.batches(self.settings.batch)
            )
            batches = (each.data() for each in parts)
            raise Fault(what, origin_of(self.trainer.model, batches, loss))
        return scores
