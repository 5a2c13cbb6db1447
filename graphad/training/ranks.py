"""What changes in a run when several ranks share it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphad.distributed.jit import SharedJitted
from graphad.distributed.messages import MpiWorld
from graphad.errors import warn
from graphad.ir.node import Array
from graphad.model.hooks import Hook, MeasuringHook, shapes_of
from graphad.model.jit import Jitted
from graphad.training.loop import TrainingLoop
from graphad.training.monitoring import MonitoredTrainer
from graphad.training.rows import Rows


class SharedTrainer(MonitoredTrainer):
    """Each rank takes its share of a batch, and all make the same update."""

    def __init__(self, world: MpiWorld, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._world = world

    def _new_jitted(self, *args: Any, **options: Any) -> Jitted:
        return SharedJitted(self._world, *args, **options)

    def data_for(self, batch: Rows) -> Any:
        return batch


def align(loop: TrainingLoop, world: MpiWorld) -> None:
    """Refuses ranks that would train different models, and leaves the records to the first."""
    config, params = loop.checkpoint.config, loop.trainer.model.params
    world.require_same(
        {
            "the spec": loop.trainer.model.graph.replace(settings={}).to_yaml(),
            "the seed": config.seed,
            "the back end": config.backend,
            **{f"'{key}'": value for key, value in config.settings.items()},
            **{f"'{key}'": getattr(loop.settings, key) for key in ("epochs", "patience")},
            "the metrics": loop.settings.reported,
            "the hooks": [(*shape[:3], bool(shape[3])) for shape in shapes_of(loop.hooks)],
            "the data": f"checksum {config.data_fingerprint:08x}",
        }
    )
    # Starting values may round differently on another machine, which is no disagreement.
    first = world.from_first(lambda: dict(params))
    is_close = all(np.allclose(params[k], first[k], 1e-5, 1e-6, equal_nan=True) for k in first)
    if is_close:
        params.update(first)
    world.require_same({"the starting values": f"checksum {_checksum(params.values()):08x}"})
    if not world.is_first:
        loop.hooks = _without_recording(loop.hooks)
    elif (rows := loop.settings.batch if getattr(loop.rows, "axes", ()) else 0) < world.size:
        why = f"a batch has {rows} rows" if rows else "no input has a size named 'batch'"
        warn(f"{why}, so not all of the {world.size} ranks have a share of the work")


def _checksum(arrays: Iterable[Array]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def _without_recording(hooks: Sequence[Hook]) -> list[Hook]:
    return [
        MeasuringHook(hook.measure, hook.match) if isinstance(hook, MeasuringHook) else hook
        for hook in hooks
    ]
