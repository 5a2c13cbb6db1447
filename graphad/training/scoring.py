"""The loss and the metrics: the values that their vertices have on all the rows at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphad import backends
from graphad.distributed.query import BatchQuery
from graphad.distributed.turns import InTurns
from graphad.distributed.world import ALONE, World
from graphad.graph.lowering import Lowering, Watch
from graphad.ir.cost import size_of
from graphad.ir.node import Array
from graphad.ir.program import Program
from graphad.model.model import Model
from graphad.model.query import Answer
from graphad.training.rows import Rows


class Scorer(BatchQuery):
    """Runs `batch` rows at a time. It keeps to one back end, so that a resumed run agrees."""

    def __init__(
        self, model: Model, paths: Sequence[str], batch: int, world: World = ALONE
    ) -> None:
        targets = [model.graph[path] for path in paths]

        def ask(lowering: Lowering) -> Answer:
            return Answer([lowering.values[target] for target in targets])

        options: dict[str, Any] = {"training": False, "backend": model.backend, "steady": True}
        super().__init__(model.graph, targets, Watch(targets), ask, model.params, **options)
        self._paths, self._size, self._world, self._seed = paths, batch, world, model.seed

    def scores(self, rows: Rows) -> dict[str, float]:
        """By path. Without rows there are none."""
        if not rows:
            return {}
        arrays, _ = self(rows, self._seed, 0)
        found = {path: float(x.item()) for path, x in zip(self._paths, arrays, strict=True)}
        # From one rank, so that rounding cannot make another stop early by itself.
        return self._world.from_first(lambda: found)

    def _runner(self, program: Program) -> backends.Runner:
        rows, axes = len(self._batch), self._batch.axes
        if rows <= self._size or axes.keys().isdisjoint(program.keys):
            whole = super()._runner(program)
            return lambda arguments: whole(self._read(slice(None), program.keys, arguments))
        turns = InTurns(program, axes, rows, self._size, self._stage_runner, self._world)
        return lambda arguments: turns(self._read(slice(0), program.keys, arguments), self._rows)

    def _stage_runner(self, program: Program) -> backends.Runner:
        """What only finishes a few sums is not worth compiling."""
        is_small = all(x.dtype != "tuple" and size_of(x) <= 1 for x in program.function.nodes)
        if is_small and self._backend != "cuda":
            return backends.runner(program, "numpy")
        return super()._runner(program)

    def _run_and_explain(self, program: Program, arguments: Sequence[Array]) -> list[Array]:
        return super()._run_and_explain(program, self._read(slice(None), program.keys, arguments))
