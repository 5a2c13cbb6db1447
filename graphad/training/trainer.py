"""One compiled step: the loss, its gradients and the update."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.errors import GraphadError, GraphadWarning
from graphad.graph.lowering import Lowering, Watch
from graphad.ir.alarms import tested
from graphad.ir.leaves import full_like, leaf
from graphad.ir.node import Array, Node, stamped
from graphad.model import faults, gradients, questions
from graphad.model.hooks import Hook, HookShape, as_hooks, hooked, shapes_of
from graphad.model.model import Model
from graphad.model.query import Answer, Query, Recent
from graphad.training.rules import Optimizer, Step

_COUNT = ("", "count")


def _skipped(found: faults.NonFinite) -> None:
    faults.warn(found.described("the loss or a gradient is not finite, so this step is skipped"))


class Trainer:
    """Trains a model in place. A step that raises leaves model and optimiser as they were."""

    def __init__(self, model: Model, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise GraphadError(
                f"a Trainer needs an optimiser, not {optimizer!r}", "Pass ga.optim.adam(lr=1e-3)."
            )
        self._loss = questions.scalar(model.graph, None)
        if not model.graph.trainable:
            raise GraphadError("the model has no trainable parameters")
        self._model, self._optimizer = model, optimizer
        self._state: dict[tuple[str, str], Array] = {_COUNT: np.zeros(())}
        self._connect()

    def _connect(self) -> None:
        self._stored: dict[Any, Array] = {**self._model.params, **self._state}
        self._queries: Recent[Query] = Recent(4)
        self._lock = threading.RLock()

    @property
    def model(self) -> Model:
        return self._model

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def steps(self) -> int:
        """How many steps it has taken."""
        return int(self._state[_COUNT])

    def step(self, batch: Mapping[str, Any] | None = None, *, hooks: Iterable[Hook] = ()) -> float:
        """Updates the model on one batch, in training mode, and gives the loss before that."""
        hooks = as_hooks(hooks) if hooks else ()
        key = shapes_of(hooks)
        query = self._queries.get(key) or self._queries.add(key, lambda: self._query(key))
        with self._lock:
            arrays, _ = query(batch, self._model.seed, self.steps, hooks)
        return float(arrays[0].item())

    def _query(self, hooks: Sequence[HookShape]) -> Query:
        graph = self._model.graph
        params = gradients.variables(graph, None)

        def ask(lowering: Lowering) -> Answer:
            loss = lowering.values[self._loss]
            checked = tested(loss)
            found, effects = gradients.reverse_pass(lowering, loss, full_like(loss, 1), params)
            if zeros := [param for param, node in zip(params, found, strict=True) if node is None]:
                reason = gradients.why_zero(graph, lowering.vertices, self._loss, zeros)
                warnings.warn(
                    f"{reason}; training leaves these alone", GraphadWarning, stacklevel=2
                )
            named = {param.name: node for param, node in zip(params, found, strict=True) if node}
            with stamped(phase="update", origin=None):
                return Answer([checked], effects, lowering.blended() | self._updates(named))

        watch = Watch({self._loss}, set(params), *hooked(graph, hooks))
        options: dict[str, Any] = {"training": True, "backend": self._model.backend, "steady": True}
        return Query(graph, [self._loss], watch, ask, self._stored, report=_skipped, **options)

    def _updates(self, found: Mapping[str, Node]) -> dict[Node, Node]:
        taken = leaf(key=_COUNT, shape=(), dtype="float64")
        updates = {taken: taken + 1}
        for path, gradient in found.items():
            param = leaf(key=path, shape=gradient.shape, dtype=gradient.dtype)
            step = Step(param, updates[taken], functools.partial(self._recall, param))
            updates[param] = self._optimizer.updated(gradient, step)
            updates |= step.state
        return updates

    def _recall(self, param: Node, name: str) -> Node:
        key = (param.attrs["key"], name)
        if key not in self._state:
            self._state[key] = self._stored[key] = np.zeros_like(self._model.params[key[0]])
        return leaf(key=key, shape=param.shape, dtype=param.dtype)

    def __repr__(self) -> str:
        return f"<Trainer with {self._optimizer} after {self.steps:,} steps>"

    def __getstate__(self) -> tuple[Any, ...]:
        return self._model, self._optimizer, self._state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._model, self._optimizer, arrays = state
        self._state = {key: np.array(array) for key, array in arrays.items()}
        self._loss = questions.scalar(self._model.graph, None)
        self._connect()
