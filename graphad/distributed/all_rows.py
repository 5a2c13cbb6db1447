"""A computation on all the rows, which holds the work of only a batch of them at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphad.backends.base import Runner
from graphad.backends.reference import Reference
from graphad.distributed.batches import InTurns
from graphad.distributed.jit import BatchJitted
from graphad.distributed.world import ALONE, World
from graphad.graph.values import mapped
from graphad.ir.analysis import footprint
from graphad.ir.node import Array, size_of
from graphad.ir.program import Program
from graphad.model import computations
from graphad.model.jit import Jitted
from graphad.model.model import Model
from graphad.model.stages import Computation

_BATCH_BYTES = 1 << 26


class InBatches(BatchJitted):
    def __init__(
        self, model: Model, computation: Computation, size: int, world: World, **options: Any
    ) -> None:
        super().__init__(model.graph, computation, model.params, backend=model.backend, **options)
        self.size, self._world, self._is_on_gpu = size, world, model.backend == "cuda"

    def _runner(self, program: Program) -> Runner:
        rows, axes = len(self._batch), self._batch.axes
        if rows <= self.size or axes.keys().isdisjoint(program.keys):
            whole = super()._runner(program)
            return lambda arguments: whole(self._read(slice(None), program.keys, arguments))
        turns = InTurns(program, axes, rows, self.size, self._stage_runner, self._world)
        return lambda arguments: turns(self._read(slice(0), program.keys, arguments), self._rows)

    def _stage_runner(self, program: Program) -> Runner:
        """What only finishes a few sums is not worth compiling."""
        is_small = all(not x.is_tuple and size_of(x) <= 1 for x in program.function.nodes)
        if is_small and not self._is_on_gpu:
            return Reference(program)
        return super()._runner(program)

    def _run_and_explain(self, program: Program, arguments: Sequence[Array]) -> list[Array]:
        return super()._run_and_explain(program, self._read(slice(None), program.keys, arguments))


@dataclass
class _Arrays:
    """A `Batch` of all the rows."""

    arrays: Mapping[str, Array]
    axes: Mapping[str, int]

    def __len__(self) -> int:
        return next(int(self.arrays[name].shape[axis]) for name, axis in self.axes.items())

    def __getitem__(self, part: slice) -> _Arrays:
        cut = {
            name: self.arrays[name][(*[slice(None)] * axis, part)]
            for name, axis in self.axes.items()
        }
        return _Arrays({**self.arrays, **cut}, self.axes)

    def data(self) -> dict[str, Array]:
        return dict(self.arrays)


def run_in_batches(
    model: Model, arrays: Mapping[str, Array], paths: Sequence[str], *, training: bool
) -> dict[str, Any]:
    """What `model.run` gives, even if the rows are not independent."""
    computation = computations.values(model.graph, paths, ())
    jitted = InBatches(model, computation, 0, ALONE, training=training)
    axes = {x.name: x.shape.index("batch") for x in jitted.inputs if x.shape.count("batch") == 1}
    rows = _Arrays(arrays, axes)
    shapes = tuple(arrays[x.name].shape for x in jitted.inputs)
    if not axes:
        return model.run(arrays, paths, training=training)
    # Batches cannot keep layers whole, so they may need more than all the rows at once.
    whole = Jitted(model.graph, computation, model.params, backend=model.backend, training=training)
    at_once, in_parts = (
        footprint.peak(each.simplify(shapes).program.function, has_kernels=True)
        for each in (whole, jitted)
    )
    jitted.size = max(len(rows) * _BATCH_BYTES // max(in_parts, 1), 2)
    if at_once <= _BATCH_BYTES or at_once * len(rows) <= in_parts * jitted.size:
        return model.run(arrays, paths, training=training)
    results, layout = jitted(rows, model.seed, model._step(None, training))
    return {name: mapped(place, results.__getitem__) for name, place in layout.items()}
