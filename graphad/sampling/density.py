"""A posterior as a function of one unbounded vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.backends import for_one_call
from graphad.errors import GraphadError, listing, warn
from graphad.fitting import coordinates
from graphad.graph.lowering import Lowering
from graphad.ir.dtypes import FLOAT64
from graphad.ir.node import Array
from graphad.ir.primitives.pairs import as_complex, to_pairs
from graphad.ir.primitives.pointwise import cast
from graphad.model import computations
from graphad.model.computations import VECTOR
from graphad.model.jit import Jitted, Repeated
from graphad.model.model import Model
from graphad.model.nonfinite import NonFinite
from graphad.model.stages import Computation, Outputs
from graphad.training.monitoring import origin_of

_NOT_ZERO = 1e-100  # nutpie refuses to adapt at a point where a slope is exactly 0
LogDensity = Callable[[Array], tuple[float, Array]]


class Density:
    """`start` stands for the model's own values."""

    def __init__(self, model: Model, data: Mapping[str, Array]) -> None:
        made = coordinates.constrained(model, model.graph.trainable)
        self._model = coordinates.unbounded(
            coordinates.in_coordinates(model, made, is_density=True)
        )
        self._data, graph = dict(data), self._model.graph
        self.start: Array = np.concatenate([self._model.params[k] for k in graph.trainable], None)
        gradient = computations.flat_gradient(graph, str(graph.loss))

        def negated(lowering: Lowering) -> Outputs:
            outputs = gradient.build(lowering)
            return Outputs([_NOT_ZERO - outputs.nodes[0]], outputs.effects)

        self._gradient = self._jitted(gradient._replace(build=negated))

    def _jitted(self, computation: Computation) -> Jitted:
        model = self._model
        options: dict[str, Any] = {
            "training": False,
            "backend": model.backend,
            "reproducible": True,
        }
        return Jitted(model.graph, computation, model.params, **options)

    def function(self, failed: Callable[[Array], None], *, gives_up: bool = True) -> LogDensity:
        """The log density and its gradient, for one thread. Where it fails, that is -inf."""
        vector = self.start.copy()
        repeated = Repeated(
            self._gradient, self._model.seed, 0, {VECTOR: vector}, gives_up=gives_up
        )
        run: Callable[[], list[Array] | None] = lambda: repeated(self._data)  # noqa: E731

        def log_density(x: Array) -> tuple[float, Array]:
            nonlocal run
            vector[...] = x
            try:
                outputs, run = run(), repeated.again
            except Exception:  # a user's op may raise anything
                outputs = None
            if outputs and math.isfinite(value := outputs[0].item(-1)):
                return value, outputs[0][:-1]
            failed(x)
            return -math.inf, np.zeros(len(x))

        return log_density

    def fault_at(self, x: Array) -> GraphadError | None:
        """Why the density fails there, worked out at leisure."""
        graph, end, faults = self._model.graph, 0, list[NonFinite]()
        for own in (self._model.params[path] for path in graph.trainable):
            own[...] = x[end : (end := end + own.size)].reshape(own.shape)
        gradient = computations.value_and_gradients(graph, None, None, ())
        options: dict[str, Any] = {
            "backend": for_one_call(self._model.backend),
            "report": faults.append,
        }
        try:
            fault = origin_of(self._model, [self._data], str(graph.loss))
            fault or Jitted(graph, gradient, self._model.params, training=False, **options)(
                self._data, self._model.seed, 0
            )
        except Exception as error:
            return (
                error
                if isinstance(error, GraphadError)
                else GraphadError(f"an op raises {error!r}")
            )
        for vertex, _, location, _, _, cause, remedy, _ in filter(None, [fault, *faults]):
            return GraphadError(f"it stops being finite at '{vertex}', {cause}", remedy, location)
        return None

    def reader(
        self, paths: Sequence[str], example: Array, seed: int
    ) -> Callable[[Array], dict[str, Array]]:
        """Gives the vertices at each of some points. Random ops draw afresh at each."""
        graph = self._model.graph

        def reals(lowering: Lowering) -> Outputs:
            nodes = [to_pairs(lowering.values[graph[path]]) for path in paths]
            return Outputs([cast(x, dtype=FLOAT64) for x in nodes], aux=[x.shape for x in nodes])

        by_path = computations.values(graph, paths, ())._replace(build=reals)
        jitted = self._jitted(computations.flattened(graph, by_path))
        (first,), shapes = jitted(self._data, seed, 0, extras={VECTOR: example})
        edges = np.cumsum([math.prod(shape) for shape in shapes])[:-1]

        def read(points: Array) -> dict[str, Array]:
            rows, failure = np.full((points[..., 0].size, len(first)), np.nan), None
            for i, x in enumerate(points.reshape(len(rows), -1)):
                try:
                    rows[i] = jitted(self._data, seed, i, extras={VECTOR: x})[0][0]
                except GraphadError as error:
                    failure = error
            if failure and paths[1:]:  # so that only those that fail are lost
                return {
                    k: x
                    for path in paths
                    for k, x in self.reader([path], example, seed)(points).items()
                }
            if failure:
                warn(f"{listing(paths)} is NaN in the draws where it fails. {failure}")
            found = {}
            for path, shape, part in zip(paths, shapes, np.split(rows, edges, 1), strict=True):
                array, dtype = part.reshape(*points.shape[:-1], *shape), graph[path].dtype
                array = as_complex(array) if dtype.kind == "c" else array
                found[path] = array if failure else array.astype(dtype)
            return found

        return read
