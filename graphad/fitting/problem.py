"""A model and its data as functions of one vector of free numbers."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.errors import GraphadError, MissingRuleError
from graphad.fitting.elements import names_of
from graphad.fitting.terms import Terms, as_terms
from graphad.graph.lowering import Lowering, Watch
from graphad.graph.vertex import Vertex, bounds_of
from graphad.ir.dtypes import dtype_of
from graphad.ir.node import Array, Node
from graphad.ir.primitives import pointwise as p
from graphad.model import computations, derivatives, nonfinite
from graphad.model.jit import Jitted
from graphad.model.model import Model
from graphad.model.sparse import Build, Call, Colouring, Jacobian, joined
from graphad.model.stages import Computation, Outputs
from graphad.training.monitoring import origin_of

_MOST_DENSE = 100  # free numbers, up to which no pattern is looked for
_MOST_DENSITY = 0.1


class _NoTerms(Exception):
    pass


class Vector:
    """Nodes as one function of the free numbers, with its Jacobian."""

    shape: Any  # of the first node, once it has been called

    def __init__(
        self, problem: Problem, vertex: Vertex, nodes: Callable[[Lowering], Sequence[Node]]
    ) -> None:
        self._problem, jitted = problem, functools.partial(problem.jitted, vertex)

        def build(lowering: Lowering) -> Outputs:
            parts = nodes(lowering)
            self.shape = parts[0].shape
            return Outputs([joined(parts)])

        self._value, self._size = jitted(build, ""), 0
        self._jacobian = Jacobian(jitted, lambda each: (nodes(each), problem.anchors(each)))

    def __call__(self, x: Array) -> Array:
        """NaN where an op refuses a point other than the first, as `cholesky` may."""
        try:
            found = np.asarray(self._value(*self._problem.at(x))[0][0], "float64")
        except GraphadError:
            if not self._size:
                raise
            return np.full(self._size, math.nan)
        self._size = len(found)
        return found

    @functools.cached_property
    def pattern(self) -> Any:
        """By all the elements of the free parameters, or None if it is too dense to find."""
        return self._jacobian.pattern(self._problem.at(self._problem.start), self._problem.free)

    @functools.cached_property
    def colouring(self) -> Colouring | None:
        """None where a dense matrix is the better."""
        pattern = self.pattern if len(self._problem.start) > _MOST_DENSE else None
        if pattern is None or not 0 < pattern.nnz <= _MOST_DENSITY * math.prod(pattern.shape):
            return None
        return Colouring.of(pattern)

    def jacobian(self, x: Array) -> Any:
        call, is_free = self._problem.at(x), self._problem.is_free
        self._problem.jacobians += 1
        found = self._jacobian.sparse(call, self.colouring) if self.colouring else None
        matrix = self._jacobian.dense(call) if found is None else found
        return matrix if is_free.all() else matrix[:, is_free]

    def times(self, x: Array, directions: Array) -> Array:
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
        self._value = Vector(self, self.loss, lambda lowering: [self.loss_of(lowering)])
        self._gradient = Jitted(
            graph,
            computations.value_and_gradients(graph, None, tuple(free), ()),
            model.params,
            **self._options(""),
        )
        slopes = derivatives.ends(graph, None, tuple(free), is_hessian=True)[2]
        self.slopes = Vector(self, self.loss, lambda lowering: slopes(lowering)[0])
        self.weighted = Vector(self, self.loss, self._weighted)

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
        return self.jitted(self.loss, build, "numpy")(*self.at(x))

    def vector(self, vertex: Vertex) -> Vector:
        return Vector(self, vertex, lambda lowering: [lowering.values[vertex]])

    def loss_of(self, lowering: Lowering) -> Node:
        loss: Node = lowering.values[self.loss]
        return loss

    def anchors(self, lowering: Lowering) -> list[Node]:
        return derivatives.anchors_of(lowering, self._params)

    def terms(self, lowering: Lowering) -> Terms:
        if not (found := as_terms(self.loss_of(lowering), self.anchors(lowering))):
            raise _NoTerms
        return found

    def _weighted(self, lowering: Lowering) -> list[Node]:
        """The residuals. For squares, they are scaled so that their weights are 1."""
        terms = self.terms(lowering)
        scales = (p.sqrt(x.weights) if terms.corner == math.inf else 1 for x in terms.sources)
        pairs = zip(terms.sources, scales, strict=True)
        return [p.where(x.is_used, scale * x.residuals, 0) for x, scale in pairs]

    @functools.cached_property
    def corner(self) -> float | None:
        """See `Terms`. None unless the loss is such a sum, with some weight and no negative one."""

        def build(lowering: Lowering) -> Outputs:
            terms = self.terms(lowering)
            return Outputs([joined([each.weights for each in terms.sources])], aux=terms.corner)

        with contextlib.suppress(_NoTerms):
            (weights,), corner = self.inspect(build, self.start)
            return float(corner) if weights.any() and (weights >= 0).all() else None
        return None

    def require_sound_start(self) -> None:
        if (is_outside := (self.start < self.low) | (self.start > self.high)).any():
            i = int(is_outside.argmax())
            raise GraphadError(
                f"'{self.names[i]}' starts at {self.start[i]:g}, outside its bounds "
                f"[{self.low[i]:g}, {self.high[i]:g}]",
                "Give it a starting value between them.",
                self._params[self.owners[i]].location,
            )
        self.at(self.start)
        if fault := origin_of(self.model, [self.data], self.loss.name):
            raise GraphadError(
                "the loss is not finite at the starting values; "
                f"it starts at '{fault.vertex}', {fault.cause}",
                "Choose other starting values, or look at that row of the data.",
                fault.location,
            )

    @functools.cached_property
    def all_names(self) -> list[str]:
        """Of the elements of the free parameters, with those that are fixed."""
        graph = self.model.graph
        return [name for v in self._params for name in names_of(graph, v.name, v.shape)]

    @property
    def names(self) -> Array:
        return np.asarray(np.array(self.all_names, object)[self.is_free])

    @functools.cached_property
    def owners(self) -> Array:
        """For each free number, the place of its parameter in `free`."""
        return np.searchsorted(self._edges, np.flatnonzero(self.is_free), "right")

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
        self.evaluations += 1
        return float(self._value(x)[0])

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        self.evaluations += 1
        try:
            *gradients, value = self._gradient(*self.at(x))[0]
        except GraphadError as error:
            if isinstance(error, MissingRuleError) or np.array_equal(x, self.start):
                raise
            return math.nan, np.full(len(x), math.nan)
        return float(value.item()), _flat(gradients)[self.is_free]

    def hessian(self, x: Array) -> Any:
        found = self.slopes.jacobian(x)
        found = found if self.is_free.all() else found[self.is_free]
        return (found + found.T) / 2

    def hessian_times(self, x: Array, directions: Array) -> Array:
        return self.slopes.times(x, directions)[:, self.is_free]

    def residuals(self, x: Array) -> Array:
        self.evaluations += 1
        return self.weighted(x)

    def jacobian(self, x: Array) -> Any:
        return self.weighted.jacobian(x)

    @functools.cached_property
    def is_reached(self) -> Array:
        """For each free number, whether a derivative of the loss could be other than zero."""
        pattern = self._value.pattern
        reached = np.ones_like(self.is_free) if pattern is None else pattern.toarray()[0]
        return np.asarray(reached[self.is_free])


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([each.ravel() for each in arrays]).astype(np.float64, copy=False)


def is_dense(matrix: Any) -> bool:
    """A Jacobian or a Hessian is NumPy's array, or else SciPy's sparse one."""
    return isinstance(matrix, np.ndarray)


def is_finite(matrix: Any) -> bool:
    return bool(np.isfinite(matrix if is_dense(matrix) else matrix.data).all())
