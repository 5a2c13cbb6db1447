"""The function that `gradcheck` tests: a model in float64, whose variables can be perturbed."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphad.data.fallback import read_or_random
from graphad.data.reading import Source
from graphad.errors import GraphadError, MissingRuleError
from graphad.graph.lowering import Lowering, Watch, needed, refuse_integer
from graphad.graph.vertex import Vertex
from graphad.ir.leaves import leaf, zeros_like
from graphad.ir.node import Array, Node
from graphad.ir.primitives.marks import listener
from graphad.ir.transforms import modes
from graphad.model import gradients
from graphad.model.jit import Jitted
from graphad.model.model import Model
from graphad.model.nonfinite import NonFinite
from graphad.model.stages import Computation, Outputs
from graphad.system import locks
from graphad.training.rows import standardized

# From the nodes of the outputs and of the variables, to what is computed.
Mode: TypeAlias = Callable[[list[Node], list[Node]], list[Node]]


def _is_float(vertex: Vertex) -> bool:
    return vertex.type.dtype.is_float and vertex.region is None


def _seeds(likes: Sequence[Node]) -> list[Node]:
    return [leaf(key=("seed", i), shape=x.shape, dtype=x.dtype) for i, x in enumerate(likes)]


def _values(values: list[Node], anchors: list[Node]) -> list[Node]:
    return values


def _jvp(values: list[Node], anchors: list[Node]) -> list[Node]:
    found = modes.jvp(values, dict(zip(anchors, _seeds(anchors), strict=True)))
    return [tangent or zeros_like(value) for tangent, value in zip(found, values, strict=True)]


def _vjp(values: list[Node], anchors: list[Node]) -> list[Node]:
    found = modes.vjp(values, _seeds(values), anchors)
    return [gradient or zeros_like(x) for gradient, x in zip(found, anchors, strict=True)]


class Function:
    """`vertices` are the named floats that `results` need. `values` are at the start."""

    def __init__(
        self,
        model: Model,
        data: Source | None,
        wrt: Sequence[str] | None,
        of: Sequence[str] | None,
        training: bool,
        seed: int,
    ) -> None:
        self.graph = graph = model.graph.replace(dtype="float64")
        if of is None and graph.loss is None:
            of = [path for path in graph.outputs if _is_float(graph[path])] or graph.outputs
        self.results = [graph[path] for path in of or [str(graph.loss)]]
        for vertex in self.results:
            refuse_integer(vertex)
        used = needed(graph, self.results)
        self.vertices = [v for v in used if v.name and v.op != "param" and _is_float(v)]
        self.vertices += [v for v in self.results if v.op == "param"]
        inputs = [vertex for vertex in self.vertices if vertex.op == "input"]
        self.variables = gradients.variables(graph, wrt) or inputs
        if not self.variables:
            raise GraphadError("the model has no trainable parameter and no float input to check")
        if inside := [vertex.name for vertex in self.variables if vertex.region is not None]:
            raise GraphadError(f"'{inside[0]}' is inside a loop or branch, so cannot be moved")
        paths = [vertex.name for vertex in (*self.results, *self.variables)]
        self._data, self._training = read_or_random(graph, paths, data, seed).arrays, training
        copy = Model(graph, model.params, seed=model.seed, backend=model.backend)
        self.model = standardized(copy, self._data)
        self.faults: list[NonFinite] = []
        self._jitted = functools.cache(self._new_jitted)
        known = [*self.results, *self.variables]
        self.values = dict(zip(known, self.run(known, {}), strict=True))

    def _new_jitted(self, build: Mode, outputs: tuple[Vertex, ...]) -> Jitted:
        def answer(lowering: Lowering) -> Outputs:
            values = [lowering.values[vertex] for vertex in outputs]
            return Outputs(build(values, [lowering.anchors[vertex] for vertex in self.variables]))

        inner = {vertex for vertex in self.variables if vertex.op != "param"}
        watch = Watch(set(outputs), set(self.variables), inner, is_checked=True)
        # Differences need only values, so NumPy is an independent witness of any back end.
        backend = "numpy" if build is _values else self.model.backend
        options: dict[str, Any] = {"training": self._training, "backend": backend}
        options["report"] = self.faults.append
        return Jitted(
            self.graph, Computation([*outputs, *self.variables], watch, answer), {}, **options
        )

    def run(
        self,
        outputs: Sequence[Vertex],
        perturbation: Mapping[Vertex, Array],
        mode: Mode = _values,
        seeds: Sequence[Array] = (),
        hold: Callable[[Any, Array], Array] = lambda key, array: array,
    ) -> list[Array]:
        """By default their values. `hold` may replace each array that `stop_gradient` passes on."""

        def moved(vertex: Vertex, array: Array) -> Array:
            return np.asarray(array + perturbation[vertex]) if vertex in perturbation else array

        def listen(key: Any, array: Array) -> Array:
            return moved(key[1], array) if key[0] == "forward" else hold(key, array)

        likes = self.variables if mode is _jvp else outputs
        extras: dict[Any, Array] = {
            ("seed", i): np.asarray(x, complex if like.type.dtype.is_complex else None)
            for i, (x, like) in enumerate(zip(seeds, likes, strict=False))
        }
        extras |= {path: moved(self.graph[path], x) for path, x in self.model.params.items()}
        jitted, token = self._jitted(mode, tuple(outputs)), listener.set(listen)
        try:
            return jitted(self._data, self.model.seed, 0, (), extras)[0]
        finally:
            listener.reset(token)


class Point:
    """A weighted sum of vertices near a point. What `stop_gradient` cuts keeps its value there."""

    def __init__(
        self, function: Function, weights: Mapping[Vertex, Array], offset: Mapping[Vertex, Array]
    ) -> None:
        self.function, self.weights, self._offset = function, weights, offset
        self._outputs = list(weights)
        self._held: defaultdict[Any, list[Array]] = defaultdict(list)

        def record(key: Any, array: Array) -> Array:
            self._held[key].append(np.array(array))
            return array

        self.value = self._weighted_sum(function.run(self._outputs, offset, hold=record))

    def _weighted_sum(self, arrays: Sequence[Array]) -> float:
        pairs = zip(self.weights.values(), arrays, strict=True)
        return float(sum(np.sum((w.conj() * x).real, where=w != 0) for w, x in pairs))

    def outputs_at(self, variable: Vertex, step: Array) -> list[Array]:
        replays = {key: iter(arrays) for key, arrays in self._held.items()}

        def replay(key: Any, array: Array) -> Array:
            # A loop may now run for longer than it did, or another branch.
            return next(replays[key], self._held[key][-1]) if key in replays else array

        perturbation = {variable: self._offset.get(variable, 0) + step}
        return self.function.run(self._outputs, perturbation, hold=replay)

    def value_at(self, variable: Vertex, step: Array) -> float:
        return self._weighted_sum(self.outputs_at(variable, step))

    @locks.cached_property
    def _gradients(self) -> dict[Vertex, Array]:
        found = self.function.run(self._outputs, self._offset, _vjp, list(self.weights.values()))
        return dict(zip(self.function.variables, found, strict=True))

    def slopes(self, variable: Vertex, direction: Array) -> tuple[list[float], float]:
        """The directional derivative by each mode that has its rules, and the size of its terms."""
        slopes, size, missing = [], 0.0, None
        try:
            terms = np.where(direction, (self._gradients[variable].conj() * direction).real, 0)
            slopes, size = [float(terms.sum())], float(np.linalg.norm(terms))
        except MissingRuleError as error:
            missing = error
        variables, values = self.function.variables, self.function.values
        seeds = [direction if v is variable else np.zeros_like(values[v]) for v in variables]
        try:
            tangents = self.function.run(self._outputs, self._offset, _jvp, seeds)
            slopes.append(self._weighted_sum(tangents))
        except MissingRuleError:
            if missing:
                raise missing from None
        return slopes, size
