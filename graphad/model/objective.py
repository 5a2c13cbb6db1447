"""A loss as a function of one flat vector, as SciPy's optimisers want it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from graphad.errors import GraphadError, listing, warn
from graphad.graph.arrays import converted
from graphad.graph.graph import Graph
from graphad.graph.splitting import complex_params
from graphad.ir.node import Array
from graphad.model import computations
from graphad.model.jit import Jitted, Repeated
from graphad.model.params import Params
from graphad.system import locks

_FLOAT64 = np.dtype("float64")


class Model(Protocol):
    """What an objective uses of the model that makes it."""

    @property
    def graph(self) -> Graph: ...
    @property
    def params(self) -> Params: ...
    @property
    def seed(self) -> int: ...
    @property
    def backend(self) -> str: ...
    def value_and_grad(self, data: Any) -> tuple[Any, dict[str, Array]]: ...
    def hvp(self, data: Any, vector: Mapping[str, Any]) -> dict[str, Array]: ...
    def hessian(self, data: Any) -> dict[str, dict[str, Any]]: ...


class Objective:
    """Made by `Model.objective`. It computes in float64, on its own copy of the model.

    The vector holds each trainable parameter once, in the order of `graph.trainable`.
    """

    def __init__(self, model: Model, data: Any, options: Mapping[str, Any]) -> None:
        if not model.graph.trainable:
            raise GraphadError("the model has no trainable parameters")
        if found := complex_params(model.graph):
            hint = "Make each from two real parameters, or use ga.fit."
            raise GraphadError(
                f"a vector of real numbers cannot hold the complex {listing(found)}", hint
            )
        self._model, self._data, self._options = model, {} if data is None else data, options
        self._shapes = {path: model.params[path].shape for path in model.graph.trainable}
        self._edges = list(itertools.accumulate(model.params[path].size for path in self._shapes))
        self._start = self.flatten(model.params)
        self._lock = locks.lock()
        self._vector = self._start.copy()
        computation = computations.flat_gradient(model.graph, options["of"])
        settings = {"training": options["training"], "backend": model.backend, "reproducible": True}
        jitted = Jitted(model.graph, computation, model.params, **settings)
        extras = {computations.VECTOR: self._vector}
        self._gradient = Repeated(jitted, model.seed, options["step"], extras)

    @property
    def x0(self) -> Array:
        """The model's values when the objective was made."""
        return self._start.copy()

    def flatten(self, arrays: Mapping[str, Any]) -> Array:
        """Packs parameters or gradients, given by path, into one vector."""
        shapes = self._shapes.items()
        if wrong := [p for p, shape in shapes if p not in arrays or np.shape(arrays[p]) != shape]:
            raise GraphadError(f"missing or of the wrong shape: {listing(wrong)}")
        parts = (converted(arrays[path], _FLOAT64, f"'{path}'").ravel() for path in self._shapes)
        return np.concatenate(list(parts))

    def unflatten(self, x: Any) -> dict[str, Array]:
        """Unpacks a vector into arrays by path, for `model.params.update`."""
        vector = self._checked(x).copy()
        parts = zip(self._shapes.items(), np.split(vector, self._edges[:-1]), strict=True)
        return {path: part.reshape(shape) for (path, shape), part in parts}

    def value_and_grad(self, x: Any) -> tuple[float, Array]:
        """The loss at `x`, and its gradient as a vector."""
        vector = self._vector
        if type(x) is not np.ndarray or x.dtype is not _FLOAT64 or x.shape != vector.shape:
            x = self._checked(x)
        with self._lock:  # solvers and samplers call this millions of times
            vector[...] = x
            if outputs := self._gradient(self._data):
                if warning := self._gradient.aux[1]:
                    warn(warning)
                return outputs[0].item(-1), outputs[0][:-1].copy()
        with self._at(x) as model:  # which says what is not finite
            value, gradients = model.value_and_grad(self._data, **self._options)
        return float(value), self.flatten(gradients)

    def hvp(self, x: Any, v: Any) -> Array:
        """The Hessian at `x` times the vector `v`."""
        with self._at(x) as model:
            return self.flatten(model.hvp(self._data, self.unflatten(v), **self._options))

    def hessian(self, x: Any) -> Array:
        """The Hessian matrix at `x`."""
        with self._at(x) as model:
            blocks = model.hessian(self._data, **self._options)
        sizes = {path: model.params[path].size for path in self._shapes}
        return np.block(
            [[blocks[a][b].reshape(sizes[a], sizes[b]) for b in sizes] for a in self._shapes]
        )

    def _checked(self, x: Any) -> Array:
        vector = converted(x, _FLOAT64, "the vector")
        if vector.shape != self._start.shape:
            raise GraphadError(
                f"the vector needs the shape {self._start.shape}, not {vector.shape}"
            )
        return vector

    @contextmanager
    def _at(self, x: Any) -> Iterator[Model]:
        with self._lock:
            self._model.params.update(self.unflatten(x))
            yield self._model

    def __repr__(self) -> str:
        return f"<Objective of {len(self._start):,} numbers in {listing(self._shapes)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Objective, (self._model, self._data, self._options), {"_start": self._start}
