"""A graph with its values."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphad import backends
from graphad.errors import GraphadError, GraphadWarning
from graphad.graph.graph import Graph
from graphad.graph.values import mapped
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model import questions
from graphad.model.gradients import Paths, as_paths
from graphad.model.hooks import Hook, as_hooks, shapes_of
from graphad.model.params import Params
from graphad.model.query import Query, Recent

Data = Mapping[str, Any] | None


class Model:
    """A graph with values for its parameters.

    Args:
        graph: The structure.
        params: Values by path, which are copied. Without them, they start from `seed`.
        seed: Decides the starting values and the dropout masks.
        backend: `"numpy"`, `"native"`, or `"auto"`: NumPy first, then native code.

    Every method that evaluates takes `training` (batch statistics and dropout) and `step` (which
    dropout masks). None of them changes the model, and their results belong to the caller.
    """

    def __init__(
        self,
        graph: Graph,
        params: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        backend: str = "auto",
    ) -> None:
        if not isinstance(graph, Graph):
            raise GraphadError(
                f"a Model needs a Graph, not a {type(graph).__name__}",
                "Make one with ga.Graph(outputs=..., loss=...), or use ga.load for a file.",
            )
        if not isinstance(seed, int | np.integer):
            raise GraphadError(f"the seed must be a whole number, not {seed!r}")
        self._graph, self._seed, self._backend = graph, int(seed), backends.checked(backend)
        self._params = Params(graph, params, self._seed)
        self._queries: Recent[Query] = Recent(32)

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def params(self) -> Params:
        """Arrays by path, running statistics included. They may be changed in place."""
        return self._params

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def backend(self) -> str:
        return self._backend

    def run(
        self,
        data: Data = None,
        outputs: Paths = None,
        *,
        hooks: Iterable[Hook] = (),
        training: bool = False,
        step: int = 0,
    ) -> dict[str, Any]:
        """The outputs by name. They may be any vertices; only inputs that they need are read."""
        hooks = as_hooks(hooks) if hooks else ()
        key = (questions.values, as_paths(outputs), shapes_of(hooks), training)
        query = self._queries.get(key) or self._new_query(key)
        arrays, layout = query(data, self._seed, step, hooks)
        return {name: mapped(place, arrays.__getitem__) for name, place in layout.items()}

    def value_and_grad(
        self,
        data: Data = None,
        wrt: Paths = None,
        *,
        of: str | Vertex | None = None,
        hooks: Iterable[Hook] = (),
        training: bool = False,
        step: int = 0,
    ) -> tuple[Any, dict[str, Array]]:
        """The loss, or the scalar vertex `of`, and its gradients by path.

        `wrt` lists parameters, inputs or vertices, globs allowed: by default, what trains.
        """
        hooks = as_hooks(hooks) if hooks else ()
        details = as_paths(of), as_paths(wrt), hooks and shapes_of(hooks)
        key = (questions.value_and_gradients, *details, training)
        query = self._queries.get(key) or self._new_query(key)
        arrays, (paths, warning) = query(data, self._seed, step, hooks)
        if warning:
            warnings.warn(warning, GraphadWarning, stacklevel=2)
        return arrays.pop().flat[0], dict(zip(paths, arrays, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `.safetensors` (the values, with the spec as metadata) or `.yaml` (the spec)."""
        from graphad.model.storage import save

        save(self, path)

    def _new_query(self, key: tuple[Any, ...]) -> Query:
        question, *details, training = key

        def make() -> Query:
            targets, watch, ask = question(self._graph, *details)
            options: dict[str, Any] = {"training": bool(training), "backend": self._backend}
            return Query(self._graph, targets, watch, ask, self._params, **options)

        return self._queries.add(key, make)

    def __repr__(self) -> str:
        count = sum(self._params[path].size for path in self._graph.trainable)
        return (
            f"<Model of {len(self._graph.vertices):,} vertices with {count:,} trainable numbers, "
            f"{self._graph.dtype}, backend '{self._backend}'>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._graph, dict(self._params), self._seed, self._backend)


def _restored(graph: Graph, params: Mapping[str, Array], seed: int, backend: str) -> Model:
    return Model(graph, params, seed=seed, backend=backend)
