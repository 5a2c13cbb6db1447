"""The folder in which a run keeps its checkpoint, its models and its metrics."""

from __future__ import annotations

import itertools
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from graphad.errors import GraphadError
from graphad.io import lending
from graphad.io.atomic import write_atomically, writing
from graphad.ir.node import Array
from graphad.model import storage
from graphad.training.checkpoint import Checkpoint, read
from graphad.training.trainer import averaged

LAST, BEST, METRICS = "model.safetensors", "best.safetensors", "metrics.jsonl"
CHECKPOINT, CURVES = "checkpoint.safetensors", "curves.png"
_FILES = LAST, BEST, METRICS, CURVES, CHECKPOINT  # the one that can restore the others goes last
OWN = (*_FILES, "statistics.jsonl", "recordings/step-*.npz")  # with those of hooks
_SECONDS_BETWEEN_SAVES = 2.0
_LEAST_LENT = 1 << 20  # bytes
_SHARE_SPENT_SAVING = 0.03  # at most, so a large model is saved less often


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.due = -math.inf  # when the next checkpoint is, on the monotonic clock
        self.saved_steps = 0
        self._best_epoch: int | None = None
        self._loan: dict[str, Any] | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """The system lets go of the lock when the process ends, however that happens."""
        import filelock

        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                message = f"another run is training in '{self.path}'"
                raise GraphadError(message, "Wait for it, or choose another folder.") from None
            except NotImplementedError:
                pass  # some network file systems have no locks
        try:
            for draft in (each for name in _FILES for each in self.path.glob(f".{name}.*.part")):
                draft.unlink(missing_ok=True)
            yield
        finally:
            lock.release()

    def holds_a_run(self) -> bool:
        return any((self.path / name).exists() for name in _FILES)

    def holds_empty_run(self) -> bool:
        """Whether its run failed in the first step, and so has nothing to lose."""
        with suppress(GraphadError):
            return not (self.path / METRICS).exists() and not read(self.path / CHECKPOINT).steps
        return False

    def save(self, checkpoint: Checkpoint) -> None:
        """The checkpoint goes first, since a resumed run writes the rest again from it.

        But many weights that never change are only in the last model, which then must be there.
        """
        started, config = time.monotonic(), checkpoint.config
        last = averaged(checkpoint.params, checkpoint.state)
        if self._loan is None:
            fixed = {path: checkpoint.params[path] for path in checkpoint.unchanging}
            is_large = sum(array.nbytes for array in fixed.values()) >= _LEAST_LENT
            self._loan = lending.loan(LAST, fixed) if is_large else {}

        def write(name: str, params: Mapping[str, Array], loan: Mapping[str, Any] = {}) -> None:
            content = storage.model_content(params, config.spec, config.seed, loan)
            write_atomically(self.path / name, content)

        if self._loan:
            write(LAST, last)
        write_atomically(self.path / CHECKPOINT, checkpoint.content(self._loan))
        self.saved_steps = checkpoint.steps
        if not self._loan:
            write(LAST, last)
        if checkpoint.best and checkpoint.progress.best_epoch != self._best_epoch:
            write(BEST, checkpoint.best, self._loan)
            self._best_epoch = checkpoint.progress.best_epoch
        now = time.monotonic()
        self.due = now + max(_SECONDS_BETWEEN_SAVES, (now - started) / _SHARE_SPENT_SAVING)

    def restart_metrics(self, checkpoint: Checkpoint) -> None:
        write_atomically(self.path / METRICS, checkpoint.metrics())

    def append(self, line: str) -> None:
        with writing(self.path / METRICS), (self.path / METRICS).open("ab") as file:
            file.write(f"{line}\n".encode())


class RemoteFolder(Folder):
    """The folder that another rank keeps. This one may not even see it."""

    def save(self, checkpoint: Checkpoint) -> None:
        self.due = math.inf

    def restart_metrics(self, checkpoint: Checkpoint) -> None:
        pass

    def append(self, line: str) -> None:
        pass


def fresh(name: str) -> Path:
    """A new folder: `runs/name`, or else `runs/name-2` and so on."""
    with writing(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(max(_numbered(name), default=0) + 1):
            path = Path("runs", name if number == 1 else f"{name}-{number}")
            with suppress(FileExistsError):
                path.mkdir()  # of two runs that start at once, only one succeeds
                break
    return path


def latest(name: str) -> Path | None:
    """The last folder that `fresh` made for this name."""
    folders = _numbered(name)
    return folders[max(folders)] if folders else None


def _numbered(name: str) -> dict[int, Path]:
    pattern = re.compile(re.escape(name) + r"(?:-([1-9][0-9]*))?")
    found = ((pattern.fullmatch(path.name), path) for path in Path("runs").glob("*/"))
    return {int(match[1] or 1): path for match, path in found if match}
