"""The loop of a run, which may end at any step and leave a checkpoint to go on from."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from graphad.data.writing import strict_json
from graphad.distributed.world import World
from graphad.model.hooks import Hook
from graphad.model.measuring import NonFiniteError
from graphad.system.signals import deferred_signals
from graphad.training.checkpoint import Checkpoint, snapshot
from graphad.training.folder import Folder
from graphad.training.monitoring import Fault, MonitoredTrainer, origin_of
from graphad.training.rows import Rows
from graphad.training.scoring import Scorer
from graphad.training.settings import Settings

if TYPE_CHECKING:
    from tqdm import tqdm


@dataclass
class TrainingLoop:
    trainer: MonitoredTrainer
    settings: Settings
    rows: Rows
    held_out: Rows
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
            # Only now may a signal end a rank, as the launcher then ends the one that saves.
            if self.world.anywhere(bool(self._signals)):
                self._signals[:] = max(self.world.from_all(self._signals))

    def _snapshot(self) -> Checkpoint:
        params, state = snapshot(self.trainer.model.params, self.trainer.state)
        progress = replace(self.progress)
        return replace(
            self.checkpoint, progress=progress, params=params, state=state, best=self._best
        )

    def _train(self, bar: tqdm[Any]) -> bool:
        """The rest of an epoch. False if a signal asks to stop before its end."""
        progress, rows = self.progress, self.rows
        if self.settings.shuffle:
            rows = rows.shuffled(self.trainer.model.seed, progress.epochs + 1)
        for batch in rows.batches(self.settings.batch, progress.batches):
            if self.world.anywhere(bool(self._signals)):
                return False
            try:
                data = self.trainer.data_for(batch)
                progress.loss += self.trainer.step(data, hooks=self.hooks) * len(batch)
            except NonFiniteError as error:
                raise Fault("a guarded value or gradient", error.origin) from None
            progress.batches += 1
            bar.update()
            if time.monotonic() > self.folder.due:
                self.folder.save(self._snapshot())
        return True

    def _end_epoch(self) -> dict[str, float]:
        """Scores an epoch and records it."""
        progress, scores = self.progress, self._scores()
        loss = progress.loss / len(self.rows)
        line: dict[str, Any] = {"epoch": progress.epochs + 1, "loss": loss, "validation": {}}
        line["validation" if self.held_out else "training"] = scores
        line["gradient_norms"] = self.trainer.gradient_norms(progress.batches)
        self.checkpoint.lines.append(strict_json(line))
        progress.epochs, progress.batches, progress.loss = progress.epochs + 1, 0, 0.0
        score = self.settings.sign * scores[self.settings.monitor]
        if is_best := score < (math.inf if progress.best_score is None else progress.best_score):
            progress.best_epoch, progress.best_score = progress.epochs, score
        now = self._snapshot()
        self._best = now.params if is_best else self._best
        self.checkpoint = replace(now, best=self._best)
        self.folder.append(self.checkpoint.lines[-1])
        return {"loss": loss, **scores}

    def _scores(self) -> dict[str, float]:
        """The loss and metrics on the held-out rows, or else on the training rows."""
        rows, loss = self.held_out or self.rows, self.settings.reported[0]
        scores = self._scorer.scores(rows)
        if not math.isfinite(scores[loss]):
            what = "the validation loss" if self.held_out else "the loss"
            batches = (each.data() for each in rows.batches(self.settings.batch))
            raise Fault(what, origin_of(self.trainer.model, batches, loss))
        return scores
