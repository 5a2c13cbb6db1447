"""A computation on a batch, which the ranks share."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from graphad.backends.base import Runner
from graphad.distributed.messages import MpiWorld, out_of_step
from graphad.distributed.partition import Share, partitioned
from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.ir.primitives.assertions import NotFinite
from graphad.ir.program import Program
from graphad.model.jit import Jitted


class Batch(Protocol):
    """Rows that are not read yet. `axes` has the batch axis of those `arrays` that have one."""

    @property
    def arrays(self) -> Mapping[str, Array]: ...
    @property
    def axes(self) -> Mapping[str, int]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, part: slice) -> Batch: ...
    def data(self) -> dict[str, Array]: ...


class BatchJitted(Jitted):
    """It is called with a `Batch`."""

    _FUSES = False  # only plain primitives of known sizes can be cut into parts
    _batch: Batch

    def arrays(self, data: Any) -> dict[Any, Array]:
        """Only their shapes: the runner reads the rows that it needs."""
        self._batch = data
        shapes = {vertex.name: list(data.arrays[vertex.name].shape) for vertex in self.inputs}
        for name in shapes.keys() & data.axes.keys():
            shapes[name][data.axes[name]] = len(data)
        return {name: np.broadcast_to(0, shape) for name, shape in shapes.items()}

    def _rows(self, part: slice) -> dict[Any, Array]:
        return super().arrays(self._batch[part].data())

    def _read(self, part: slice, keys: Sequence[Any], arguments: Sequence[Array]) -> list[Array]:
        return list(map(self._rows(part).get, keys, arguments))


class SharedJitted(BatchJitted):
    """Every rank calls it with the same `Batch`, reads its share, and gets the whole results."""

    def __init__(self, world: MpiWorld, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._world = world

    def _runner(self, program: Program) -> Runner:
        world, keys = self._world, program.keys
        share = Share(len(self._batch), world.rank, world.size)
        part = share.part
        own = super()._runner(partitioned(program, self._batch.axes, share, world))

        def run(arguments: Sequence[Array]) -> list[Array]:
            results = None
            try:
                with world.together():
                    results = own(self._read(part, keys, arguments))
            except NotFinite:
                if world.anywhere(results is not None and bool(program.updated)):
                    raise out_of_step() from None
                raise
            except GraphadError:
                # Again for the whole batch, so that the error counts rows as one process does.
                with world.together(), contextlib.suppress(NotFinite), np.errstate(all="ignore"):
                    if world.is_first:
                        on_host = list(map(self._stored.get, keys, arguments))
                        program.function(*self._read(slice(None), keys, on_host))
                raise
            return results

        return run

    def _run_and_explain(self, program: Program, arguments: Sequence[Array]) -> list[Array]:
        """The first rank takes the whole batch, since a fault may cross between shares."""
        updated = [arguments[place] for place in program.updated_places]
        explain = super()._run_and_explain

        def alone() -> tuple[list[Array], list[Array]]:
            return explain(program, self._read(slice(None), program.keys, arguments)), updated

        with self._world.together():
            results, values = self._world.from_first(alone)
        for array, value in zip(updated, values, strict=True):
            array[...] = value
        return results
