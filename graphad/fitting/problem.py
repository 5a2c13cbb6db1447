"""A model and its data as functions of one vector of free parameters."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphad.errors import GraphadError
from graphad.fitting.squares import Squares, as_squares
from graphad.graph.lowering import Lowering, Watch
from graphad.ir.node import Array, Node
from graphad.model import derivatives, faults, questions
from graphad.model.model import Model
from graphad.model.query import Answer, Query
from graphad.model.questions import Question
from graphad.training.watching import origin_of


class _NotSquares(Exception):
    pass


class Problem:
    """It changes `model`. `evaluations` counts the points at which the loss was computed."""

    def __init__(self, model: Model, data: Mapping[str, Array], free: Sequence[str]) -> None:
        graph = model.graph
        self.model, self.data, self.free = model, dict(data), tuple(free)
        self.evaluations = 0
        self.fault: faults.NonFinite | None = None  # of the last derivative that was not finite
        self._loss = questions.scalar(graph, None)
        sizes = [model.params[path].size for path in free]
        self._edges = np.cumsum(sizes)[:-1]
        self.start = self._flat([model.params[path] for path in free])
        bounds = [graph[path].arguments.get("bounds", (-math.inf, math.inf)) for path in free]
        self.low, self.high = np.repeat(bounds, sizes, axis=0).T
        self.eps = float(np.finfo(graph.dtype).eps)
        self._value = self._query(questions.values(graph, [self._loss.name], ()))
        self._gradient = self._query(questions.value_and_gradients(graph, None, self.free, ()))
        self._hessian = self._query(derivatives.hessian(graph, None, self.free))
        self._residuals = self._of_squares(lambda s, _: [s.weighted()])
        self._jacobian = self._of_squares(
            lambda s, xs: derivatives.jacobian_blocks([s.weighted()], xs)[0]
        )

    def _query(self, question: Question, backend: str = "") -> Query:
        def note(fault: faults.NonFinite) -> None:
            self.fault = fault

        model = self.model
        return Query(
            model.graph,
            *question,
            model.params,
            training=False,
            backend=backend or model.backend,
            steady=True,
            report=note,
        )

    def _of_squares(
        self, wanted: Callable[[Squares, list[Node]], list[Node]], backend: str = ""
    ) -> Query:
        """`wanted` is given the loss as squares, and the parameters."""
        params = [self.model.graph[path] for path in self.free]

        def ask(lowering: Lowering) -> Answer:
            anchors = derivatives.anchors_of(lowering, params)
            if not (found := as_squares(lowering.values[self._loss], anchors)):
                raise _NotSquares
            return Answer(wanted(found, anchors))

        return self._query(([self._loss], Watch({self._loss}, set(params)), ask), backend)

    def is_squares(self) -> bool:
        """Whether the loss is a sum of squares, with some weight and no negative one."""
        with contextlib.suppress(_NotSquares):
            (weights,) = self._at(self.start, self._of_squares(lambda s, _: [s.weights], "numpy"))
            return bool(weights.any() and (weights >= 0).all())
        return False

    def residual_count(self, x: Array) -> int:
        """Of those that are not zero, or that follow the measurements or the parameters."""
        counts = self._flat(self._at(x, self._residuals)) != 0
        if not counts.all():
            (moved,) = self._at(x, self._of_squares(lambda s, _: [s.remeasured()], "numpy"))
            counts |= abs(moved) > 0
        if not counts.all():
            counts |= (abs(self.jacobian(x)) > 0).any(1)
        return int(counts.sum())

    def require_sound_start(self) -> None:
        if (is_outside := (self.start < self.low) | (self.start > self.high)).any():
            i = int(is_outside.argmax())
            name = self.names()[i]
            raise GraphadError(
                f"'{name}' starts at {self.start[i]:g}, outside its bounds "
                f"[{self.low[i]:g}, {self.high[i]:g}]",
                "Give it a starting value between them.",
                self.model.graph[name.partition("[")[0]].location,
            )
        self.move_to(self.start)
        if fault := origin_of(self.model, [self.data], self._loss.name):
            raise GraphadError(
                "the loss is not finite at the starting values; "
                f"it starts at '{fault.vertex}', {fault.cause}",
                "Choose other starting values, or look at that row of the data.",
                fault.location,
            )

    def names(self) -> list[str]:
        """Of the vector's elements."""
        shapes = {path: self.model.params[path].shape for path in self.free}
        return [f"{k}{list(i) or ''}" for k, shape in shapes.items() for i in np.ndindex(shape)]

    def by_path(self, x: Array) -> dict[str, Array]:
        parts = zip(self.free, np.split(x, self._edges), strict=True)
        return {path: part.reshape(self.model.params[path].shape) for path, part in parts}

    def move_to(self, x: Array) -> None:
        for path, values in self.by_path(x).items():
            self.model.params[path][...] = values

    def _at(self, x: Array, query: Query) -> list[Array]:
        self.move_to(x)
        return query(self.data, self.model.seed, 0)[0]

    @staticmethod
    def _flat(arrays: Sequence[Array]) -> Array:
        return np.concatenate([each.ravel() for each in arrays]).astype(np.float64, copy=False)

    def value(self, x: Array) -> float:
        self.evaluations += 1
        return float(self._at(x, self._value)[0].item())

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        self.evaluations += 1
        *gradients, value = self._at(x, self._gradient)
        return float(value.item()), self._flat(gradients)

    def hessian(self, x: Array) -> Array:
        blocks, sizes = iter(self._at(x, self._hessian)), np.diff([0, *self._edges, len(x)])
        found = np.block([[next(blocks).reshape(a, b) for b in sizes] for a in sizes])
        return np.asarray((found + found.T) / 2, "float64")

    def residuals(self, x: Array) -> Array:
        self.evaluations += 1
        return self._flat(self._at(x, self._residuals))

    def jacobian(self, x: Array) -> Array:
        blocks = self._at(x, self._jacobian)
        return np.hstack([block.reshape(len(block), -1) for block in blocks], dtype="float64")
