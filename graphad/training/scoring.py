"""The loss and the metrics: their values on all the rows at once, unless they pair rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.distributed.all_rows import InBatches
from graphad.distributed.world import ALONE, World
from graphad.graph.lowering import Lowering, Watch, needed
from graphad.graph.vertex import Vertex
from graphad.ir.sizes import Size
from graphad.model import computations
from graphad.model.jit import Jitted
from graphad.model.model import Model
from graphad.model.stages import Computation, Outputs
from graphad.training.feeds import Batches
from graphad.training.rows import Rows


class Scorer:
    def __init__(
        self, model: Model, paths: Sequence[str], batch: int, world: World = ALONE
    ) -> None:
        graph = model.graph
        paired = [path for path in paths if any(map(_pairs_rows, needed(graph, [graph[path]])))]
        exact = [path for path in paths if path not in paired]
        self._exact = AllRows(model, exact, batch, world) if exact else None
        # A last row joins the batch before it.
        self._paired = AllRows(model, paired, batch + 1, ALONE) if paired else None
        options: dict[str, Any] = {
            "training": False,
            "backend": model.backend,
            "reproducible": True,
        }
        self._each = Jitted(graph, computations.values(graph, paths, ()), model.params, **options)
        self._paths, self._size, self._world = paths, batch, world

    def scores(self, rows: Rows | Batches) -> dict[str, float]:
        """By path. Without rows there are none. Those of batches are weighted by their rows."""
        if isinstance(rows, Batches):
            return self._of_batches(rows)
        if not rows:
            return {}
        found = self._exact.values(rows) if self._exact else {}
        found |= self._over_batches(self._paired, rows) if self._paired else {}
        # From one rank, so that rounding cannot make another stop early by itself.
        return self._world.from_first(lambda: {path: found[path] for path in self._paths})

    def _of_batches(self, batches: Batches) -> dict[str, float]:
        totals, count = dict.fromkeys(self._paths, 0.0), 0
        for rows in batches.epoch(0):
            for path, value in zip(
                self._paths, self._each(rows.arrays, batches.model.seed, 0)[0], strict=True
            ):
                totals[path] += value.item() * len(rows)
            count += len(rows)
        return {path: total / count for path, total in totals.items()}

    def _over_batches(self, jitted: AllRows, rows: Rows) -> dict[str, float]:
        world, totals = self._world, dict.fromkeys(jitted.paths, 0.0)
        with world.together():
            for batch in itertools.islice(rows.batches(self._size), world.rank, None, world.size):
                for path, value in jitted.values(batch).items():
                    totals[path] += value * len(batch)
        shares = world.from_all(totals)
        return {path: sum(share[path] for share in shares) / len(rows) for path in totals}


def _pairs_rows(vertex: Vertex) -> bool:
    """Whether it has two axes of rows, so that its batch defines it, as in a contrastive loss."""
    shapes = [each.shape for each in vertex.type.parts or [vertex.type]]
    if vertex.op == "attention":  # its weights are no vertex
        shapes.append(tuple(np.shape(vertex.arguments[key])[1] for key in "qk"))
    return any(
        sum(isinstance(size, Size) and "batch" in size.names() for size in shape) > 1
        for shape in shapes
    )


class AllRows(InBatches):
    """Runs `batch` rows at a time. It keeps to one back end, so that a resumed run agrees."""

    def __init__(self, model: Model, paths: Sequence[str], batch: int, world: World) -> None:
        targets = [model.graph[path] for path in paths]

        def build(lowering: Lowering) -> Outputs:
            return Outputs([lowering.values[target] for target in targets])

        computation = Computation(targets, Watch(targets), build)
        super().__init__(model, computation, batch, world, training=False, reproducible=True)
        self.paths, self._seed = paths, model.seed

    def values(self, rows: Rows) -> dict[str, float]:
        self._masking_state.needs_masks = False  # which a resumed run would not know
        arrays, _ = self(rows, self._seed, 0)
        return {path: float(x.item()) for path, x in zip(self.paths, arrays, strict=True)}
