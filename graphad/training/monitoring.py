"""The trainer of a run: it measures gradients as it goes, and stops at what is not finite."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from graphad.backends import for_one_call
from graphad.graph.lowering import Lowering, Watch
from graphad.graph.vertex import reachable, vertices_in
from graphad.ir.dtypes import FLOAT64
from graphad.ir.leaves import leaf
from graphad.ir.node import Array, Node
from graphad.ir.primitives.assertions import tested
from graphad.model.jit import Jitted
from graphad.model.model import Model
from graphad.model.nonfinite import NonFinite
from graphad.model.stages import Computation, Outputs
from graphad.optim.optimizer import UPDATE, Updates, squared_norm
from graphad.training.rows import Rows
from graphad.training.trainer import State, Trainer, advised

SQUARED_NORM = "gradient_energy"  # the key of its sum over the steps, in saved states


class Fault(Exception):
    """A step met an infinity or a NaN, and changed nothing."""

    def __init__(self, what: str, origin: NonFinite | None) -> None:
        self.what, self.origin = what, origin


class MonitoredTrainer(Trainer):
    def data_for(self, batch: Rows) -> Any:
        """What `step` takes."""
        return batch.trimmed()

    def _updates(self, found: Mapping[str, Node]) -> Updates:
        sums = {leaf(key=(k, SQUARED_NORM), shape=(), dtype=FLOAT64): g for k, g in found.items()}
        values, tests = super()._updates(found)
        return Updates(values | {old: old + squared_norm(g) for old, g in sums.items()}, tests)

    def _warn_of_raw_inputs(self) -> None:
        """A run has all the rows, and has standardised its inputs from them."""

    def _report(self, found: NonFinite) -> None:
        what = "a gradient" if found.is_derivative else "the loss"
        raise Fault("an update" if found.op == UPDATE else what, advised(found))

    def gradient_norms(self, steps: int) -> dict[str, float]:
        """By path, the root mean square of the norm over the steps since the last call."""
        norms = {}
        for path in (path for path in self.model.graph.trainable if path not in self._kept):
            total = self._state.get((path, SQUARED_NORM))
            norms[path] = 0.0 if total is None else math.sqrt(total / steps)
            if total is not None:
                total[...] = 0
        return norms

    @property
    def state(self) -> State:
        state: State = self.__getstate__()[3]
        return state

    @property
    def unchanging(self) -> list[str]:
        """The parameters that no step changes."""
        graph = self.model.graph
        layers = (vertex for vertex in graph.expressions if vertex.op == "batchnorm")
        moving = {
            *graph.trainable,
            *(
                x.name
                for v in layers
                for x in reachable(
                    vertices_in(tuple(v.arguments[k] for k in ("running_mean", "running_var")))
                )
            ),
        }
        return [path for path in graph.params if path in self._kept or path not in moving]

    def restore(self, params: Mapping[str, Array], state: State) -> None:
        self.model.params.update(params)
        self.__setstate__((self._model, self._optimizer, self._total_steps, state, *self._choice))


def origin_of(model: Model, batches: Iterable[Mapping[str, Array]], path: str) -> NonFinite | None:
    """Where it begins, if this vertex is not finite on one of the batches."""
    vertex, found = model.graph[path], list[NonFinite]()

    def build(lowering: Lowering) -> Outputs:
        return Outputs([tested(lowering.values[vertex])])

    options: dict[str, Any] = {"training": False, "report": found.append}
    options["backend"] = for_one_call(model.backend)
    jitted = Jitted(
        model.graph, Computation([vertex], Watch({vertex}), build), model.params, **options
    )
    for data in batches:
        jitted(data, model.seed, 0)
        if found:
            return found[0]
    return None
