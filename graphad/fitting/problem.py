"""A model and its data as functions of one vector: the variables, which the fit may move."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.backends import for_one_call
from graphad.errors import GraphadError
from graphad.fitting.parameters import element_names
from graphad.fitting.residuals import NoResiduals, ResidualForm, residual_form
from graphad.graph.lowering import Lowering, Watch
from graphad.graph.vertex import Vertex, bounds_of
from graphad.ir.dtypes import dtype_of
from graphad.ir.node import Array, Node
from graphad.ir.primitives.pairs import to_pairs
from graphad.model import computations, derivatives, nonfinite
from graphad.model.jit import Jitted
from graphad.model.model import Model
from graphad.model.sparse import Build, Call, Colouring, Jacobian, joined
from graphad.model.stages import Computation, Outputs
from graphad.system import locks
from graphad.training.monitoring import origin_of

_MOST_DENSE = 100  # variables, up to which no sparsity pattern is looked for
_MOST_DENSITY = 0.1


class VectorFunction:
    """Some nodes, flattened and joined, as a function of the variables."""

    shape: Any  # of the first node, once it has been called

    def __init__(
        self, problem: Problem, vertex: Vertex, nodes: Callable[[Lowering], Sequence[Node]]
    ) -> None:
        self._problem, jitted = problem, functools.partial(problem.jitted, vertex)
        self._is_of_loss = vertex is problem.loss

        def build(lowering: Lowering) -> Outputs:
            parts = nodes(lowering)
            self.shape = parts[0].shape
            return Outputs([joined(parts)])

        self._value, self._size = jitted(build, ""), 0
        self._jacobian = Jacobian(jitted, lambda each: (nodes(each), problem.anchors(each)))

    def __call__(self, x: Array) -> Array:
        """NaN where an op refuses a point other than the first, as `cholesky` may."""
        self._problem.evaluations += self._is_of_loss
        try:
            found = np.asarray(self._value(*self._problem.at(x))[0][0], "float64")
        except GraphadError:
            if not self._size:
                raise
            return np.full(self._size, math.nan)
        self._size = len(found)
        return found

    @locks.cached_property
    def pattern(self) -> Any:
        """Its columns include the fixed elements. None if it is too dense to find."""
        return self._jacobian.pattern(self._problem.at(self._problem.start), self._problem.free)

    @locks.cached_property
    def colouring(self) -> Colouring | None:
        """None where a dense matrix is the better."""
        pattern = self.pattern if len(self._problem.start) > _MOST_DENSE else None
        if pattern is None or not 0 < pattern.nnz <= _MOST_DENSITY * math.prod(pattern.shape):
            return None
        return Colouring.of(pattern)

    def jacobian(self, x: Array) -> Any:
        """NumPy's array, or SciPy's sparse one if there is a colouring."""
        call, is_free = self._problem.at(x), self._problem.is_free
        self._problem.jacobians += 1
        found = self._jacobian.sparse(call, self.colouring) if self.colouring else None
        matrix = self._jacobian.dense(call) if found is None else found
        return matrix if is_free.all() else matrix[:, is_free]

    def jvp(self, x: Array, directions: Array) -> Array:
        """The Jacobian times each row."""
        whole = np.zeros((len(directions), len(self._problem.is_free)))
        whole[:, self._problem.is_free] = directions
        return self._jacobian.times(self._problem.at(x), whole)


class Problem:
    """It changes `model`. `evaluations` counts the points at which the loss was computed.

    `free` has a mask for each parameter. Where an op refuses a point, the loss there is NaN.
    """

    def __init__(self, model: Model, data: Mapping[str, Array], free: Mapping[str, Array]) -> None:
        graph = model.graph
        self.model, self.data, self.free = model, dict(data), dict(free)
        self.evaluations = self.jacobians = 0
        self.fault: nonfinite.NonFinite | None = None  # of the last derivative that was not finite
        self.loss, self.eps = computations.scalar(graph, None), dtype_of(graph.dtype).eps
        self._params = [graph[path] for path in free]
        self._edges = np.cumsum([mask.size for mask in free.values()])[:-1]
        self.is_free = np.concatenate([mask.ravel() for mask in free.values()])
        self._whole = _flat([model.params[path] for path in free])
        self.start = self._whole[self.is_free]
        self.low, self.high = (
            _flat([np.broadcast_to(bounds_of(v)[end], v.shape) for v in self._params])[self.is_free]
            for end in (0, 1)
        )
        # For each variable, the place of its parameter in `free`.
        self.owners = np.searchsorted(self._edges, np.flatnonzero(self.is_free), "right")
        slopes = derivatives.ends(graph, None, tuple(free), is_hessian=True)[2]
        of_loss = functools.partial(VectorFunction, self, self.loss)
        self._value = self.function(self.loss)
        self._value_and_grad = of_loss(lambda each: [each.values[self.loss], *slopes(each)[0]])
        self.gradient = of_loss(lambda lowering: slopes(lowering)[0])
        self.residuals = of_loss(lambda lowering: self.residual_form(lowering).weighted())

    @property
    def work(self) -> int:
        """So far, in evaluations of the loss. A Jacobian is followed by a factorisation."""
        return self.evaluations + 10 * self.jacobians

    def _options(self, backend: str) -> dict[str, Any]:
        options = {
            "training": False,
            "backend": backend or self.model.backend,
            "reproducible": True,
        }
        return options | {"report": functools.partial(setattr, self, "fault")}

    def jitted(self, vertex: Vertex, build: Build, backend: str) -> Jitted:
        watch, model = Watch({vertex}, set(self._params)), self.model
        return Jitted(
            model.graph, Computation([vertex], watch, build), model.params, **self._options(backend)
        )

    def inspect(self, build: Build, x: Array) -> tuple[list[Array], Any]:
        """For what is computed from the loss only once."""
        return self.jitted(self.loss, build, for_one_call(self.model.backend))(*self.at(x))

    def function(self, vertex: Vertex) -> VectorFunction:
        return VectorFunction(self, vertex, lambda lowering: [to_pairs(lowering.values[vertex])])

    def anchors(self, lowering: Lowering) -> list[Node]:
        return derivatives.anchors_of(lowering, self._params)

    def residual_form(self, lowering: Lowering) -> ResidualForm:
        return residual_form(lowering.values[self.loss], self.anchors(lowering))

    @locks.cached_property
    def delta(self) -> float | None:
        """See `ResidualForm`. None unless the loss has one, with some weight and none negative."""

        def build(lowering: Lowering) -> Outputs:
            form = self.residual_form(lowering)
            return Outputs([joined([block.weights for block in form.blocks])], aux=form.delta)

        try:
            (weights,), delta = self.inspect(build, self.start)
        except NoResiduals:
            return None
        return float(delta) if weights.any() and (weights >= 0).all() else None

    def is_feasible(self, x: Array) -> bool:
        return bool(((x >= self.low) & (x <= self.high)).all())

    def clip(self, x: Array) -> Array:
        return np.asarray(np.clip(x, self.low, self.high))

    def check_start(self) -> None:
        if (is_outside := (self.start < self.low) | (self.start > self.high)).any():
            i = int(is_outside.argmax())
            raise GraphadError(
                f"'{self.names[i]}' starts at {self.start[i]:g}, outside its bounds "
                f"[{self.low[i]:g}, {self.high[i]:g}]",
                "Give it a starting value between them.",
                self._params[self.owners[i]].location,
            )
        if fault := origin_of(self.model, [self.data], self.loss.name):
            raise GraphadError(
                "the loss is not finite at the starting values; "
                f"it starts at '{fault.vertex}', {fault.cause}",
                "Choose other starting values, or look at that row of the data.",
                fault.location,
            )

    @locks.cached_property
    def all_names(self) -> list[str]:
        """Of the elements of the free parameters, with those that are fixed."""
        graph = self.model.graph
        return [name for v in self._params for name in element_names(graph, v.name, v.shape)]

    @property
    def names(self) -> Array:
        return np.asarray(np.array(self.all_names, object)[self.is_free])

    def by_path(self, x: Array, fixed: float | None = None) -> dict[str, Array]:
        """With this number, or else their values, for the elements that are fixed."""
        whole = self._whole.copy() if fixed is None else np.full_like(self._whole, fixed)
        whole[self.is_free] = x
        parts = zip(self._params, np.split(whole, self._edges), strict=True)
        return {param.name: part.reshape(param.shape) for param, part in parts}

    def at(self, x: Array) -> Call:
        """Moves the model there, and gives the arguments for a `Jitted`."""
        for path, values in self.by_path(x).items():
            self.model.params[path][...] = values
        return Call(self.data, self.model.seed, 0)

    def value(self, x: Array) -> float:
        return float(self._value(x)[0])

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        found = self._value_and_grad(x)
        return float(found[0]), found[1:][self.is_free]

    def hessian(self, x: Array) -> Any:
        found = self.gradient.jacobian(x)
        found = found if self.is_free.all() else found[self.is_free]
        return (found + found.T) / 2

    def hvp(self, x: Array, directions: Array) -> Array:
        return self.gradient.jvp(x, directions)[:, self.is_free]

    @locks.cached_property
    def is_used(self) -> Array:
        """For each variable, whether the derivative of the loss by it can be other than zero."""
        pattern = self._value.pattern
        used = np.ones_like(self.is_free) if pattern is None else pattern.toarray()[0]
        return np.asarray(used[self.is_free])


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([each.ravel() for each in arrays]).astype(np.float64, copy=False)
