"""All that a run needs to go on, as one `.safetensors` file.

Shuffling and dropout follow from the seed, the epoch and the step, so these are the random state.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphad.dsl.loader import parse_spec
from graphad.graph.graph import Graph
from graphad.io.checksummed import checksummed_content, read_checksummed, typed
from graphad.io.formats import CHECKPOINT
from graphad.io.lending import borrowed
from graphad.ir.node import Array
from graphad.optim.config import from_config
from graphad.optim.optimizer import Optimizer
from graphad.system import capacity
from graphad.training.monitoring import SQUARED_NORM
from graphad.training.trainer import STEPS, State

_COPIES = 5  # the trainer's, two snapshots, and two while one is written


@dataclass(frozen=True)
class RunConfig:
    """The model, settings and data of a run, which resuming must find unchanged."""

    spec: str
    seed: int
    backend: str
    overrides: dict[str, Any]  # of the spec's `train` section, by the caller
    settings: dict[str, Any]  # those that must not change
    data_file: str | None
    is_data_given: bool  # by the caller, in place of the spec's
    data_fingerprint: int
    validation_file: str | None = None  # if the caller gave one

    @property
    def graph(self) -> Graph:
        """Graphs are compared, since another release may spell the same one differently."""
        return parse_spec(self.spec, "the checkpoint's spec")


@dataclass
class Progress:
    epochs: int = 0  # that are whole
    batches: int = 0  # of the next
    loss: float = 0.0  # over those batches, times their rows
    best_epoch: int | None = None
    best_score: float | None = None  # the lower the better
    rows: int = 0  # in those batches


@dataclass(frozen=True)
class Checkpoint:
    config: RunConfig
    progress: Progress
    params: dict[str, Array]
    state: State
    best: dict[str, Array] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)  # of `metrics.jsonl`; may run past `progress`
    unchanging: Collection[str] = ()  # parameters, whose arrays all its successors share

    @property
    def steps(self) -> int:
        return int(self.state[STEPS])

    def metrics(self) -> bytes:
        return "".join(f"{line}\n" for line in self.lines[: self.progress.epochs]).encode()

    def content(self, loan: Mapping[str, Any] = {}) -> bytes:
        """Without the parameters that the `loan` names."""
        lent = set(loan.get("names", ()))
        arrays = {f"params/{path}": x for path, x in self.params.items() if path not in lent}
        arrays |= {f"best/{path}": x for path, x in self.best.items() if path not in lent}
        arrays |= {f"state/{path}/{name}": array for (path, name), array in self.state.items()}
        arrays["metrics"] = np.frombuffer(self.metrics(), "uint8")
        content = {"recipe": asdict(self.config), "progress": asdict(self.progress)}
        return checksummed_content(CHECKPOINT, content | ({"loan": loan} if loan else {}), arrays)


def snapshot(
    params: Mapping[str, Array], state: State, fixed: Mapping[str, Array] = {}
) -> tuple[dict[str, Array], State]:
    """Copies, which later steps leave alone. `fixed` has those that were made before."""
    arrays = {path: params[path] for path in params if path not in fixed}, state
    size = sum(array.nbytes for part in arrays for array in part.values())
    hint = "Use a smaller model, or a ga.Trainer, which keeps no copies."
    capacity.require(_COPIES * size, "a run with its checkpoints", hint)
    copies, state = copy.deepcopy(arrays)
    return {path: (fixed if path in fixed else copies)[path] for path in params}, state


def read(path: Path) -> Checkpoint:
    remedy = "Train on from the model.safetensors beside it, into another folder."
    found, loan = read_checksummed(
        path, CHECKPOINT, lambda *x: (_checkpoint(*x), x[0].get("loan")), remedy
    )
    lent = borrowed(path, loan) if loan else {}
    return replace(found, params=found.params | lent, best=found.best and found.best | lent)


def _checkpoint(content: Any, arrays: Mapping[str, Array]) -> Checkpoint:
    parts: dict[str, dict[str, Array]] = {"params": {}, "best": {}, "state": {}}
    for key, array in arrays.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = array
    found = Checkpoint(
        typed(RunConfig, {"validation_file": None, **content["recipe"]}),
        typed(Progress, {"rows": 0, **content["progress"]}),
        parts["params"],
        {(k.rpartition("/")[0], k.rpartition("/")[2]): v for k, v in parts["state"].items()},
        parts["best"],
        parts["metrics"][""].tobytes().decode().splitlines(),
    )
    _check(found)
    return found


def _check(found: Checkpoint) -> None:
    """That the parts agree with each other. Resuming checks the arrays against the model."""
    progress, steps = found.progress, found.state[STEPS]
    if not isinstance(optimizer := from_config(found.config.settings["optimizer"]), Optimizer):
        raise ValueError(f"{optimizer!r} is no optimiser")
    if steps.shape or not 0 <= progress.batches <= steps.item() < 2**53:
        raise ValueError(f"it counts {steps} steps, with {progress.batches} in the last epoch")
    if not 0 <= (progress.best_epoch or 0) <= progress.epochs == len(found.lines):
        raise ValueError(f"it has the metrics of {len(found.lines)} epochs, not {progress.epochs}")
    if any((array < 0).any() for (_, name), array in found.state.items() if name == SQUARED_NORM):
        raise ValueError("a sum of squares in it is negative")
    for epoch, line in enumerate(map(json.loads, found.lines), 1):
        scores = {**line["validation"], **line.get("training", {})}
        numbers = (isinstance(each, float | None) for each in (line["loss"], *scores.values()))
        if not (line["epoch"] == epoch and scores and all(numbers)):
            raise ValueError(f"the metrics of epoch {epoch} are {line}")
