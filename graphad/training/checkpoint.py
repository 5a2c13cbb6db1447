"""All that a run needs to go on, as one `.safetensors` file.

Shuffling and dropout follow from the seed, the epoch and the step, so these are the random state.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.model.storage import CHECKPOINT_KEY, SPEC_KEY, tensors_content
from graphad.training.trainer import STEPS, State

FORMAT = 1
_RUN_KEY = "graphad.run"


@dataclass(frozen=True)
class Recipe:
    """What a run is made from."""

    spec: str
    seed: int
    backend: str
    overrides: dict[str, Any]  # of the spec's `train` section, by the caller
    settings: dict[str, Any]  # those that must not change
    structure: str  # the spec without its sections for use
    data_file: str | None
    is_data_given: bool  # by the caller, in place of the spec's
    data_fingerprint: int


@dataclass
class Progress:
    epochs: int = 0  # that are whole
    batches: int = 0  # of the next
    loss: float = 0.0  # over those batches, times their rows
    best_epoch: int | None = None
    best_score: float | None = None  # the lower the better


@dataclass(frozen=True)
class Checkpoint:
    recipe: Recipe
    progress: Progress
    params: dict[str, Array]
    state: State
    best: dict[str, Array] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)  # of `metrics.jsonl`; may run past `progress`

    @property
    def steps(self) -> int:
        return int(self.state[STEPS])

    def metrics(self) -> bytes:
        return "".join(f"{line}\n" for line in self.lines[: self.progress.epochs]).encode()

    def content(self) -> bytes:
        arrays = {f"params/{path}": array for path, array in self.params.items()}
        arrays |= {f"best/{path}": array for path, array in self.best.items()}
        arrays |= {f"state/{path}/{name}": array for (path, name), array in self.state.items()}
        arrays["metrics"] = np.frombuffer(self.metrics(), "uint8")
        recipe = asdict(self.recipe)
        metadata = {CHECKPOINT_KEY: str(FORMAT), SPEC_KEY: recipe.pop("spec")}
        metadata[_RUN_KEY] = json.dumps({"recipe": recipe, "progress": asdict(self.progress)})
        return tensors_content(arrays, metadata)


def read(path: Path) -> Checkpoint:
    import safetensors

    try:
        with safetensors.safe_open(str(path), "numpy") as file:
            metadata = file.metadata() or {}
            if int(metadata[CHECKPOINT_KEY]) > FORMAT:
                raise GraphadError(
                    f"'{path}' has checkpoint format {metadata[CHECKPOINT_KEY]}, "
                    f"and this graphad reads up to {FORMAT}",
                    "Upgrade graphad.",
                )
            parts: dict[str, dict[str, Array]] = {"params": {}, "best": {}, "state": {}}
            for key in file.keys():  # noqa: SIM118 (no dict)
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = file.get_tensor(key)
        run = json.loads(metadata[_RUN_KEY])
        return Checkpoint(
            Recipe(metadata[SPEC_KEY], **run["recipe"]),
            Progress(**run["progress"]),
            parts["params"],
            {(k.rpartition("/")[0], k.rpartition("/")[2]): v for k, v in parts["state"].items()},
            parts["best"],
            parts["metrics"][""].tobytes().decode().splitlines(),
        )
    except (OSError, KeyError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise GraphadError(
            f"'{path}' is damaged or is no checkpoint: {error}",
            "Train on from the model.safetensors beside it, into another folder.",
        ) from None
