"""A model in float64, as a function of nudges to its variables."""

from __future__ import annotations

import functools
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.data.fallback import read_or_random
from graphad.data.reading import Source
from graphad.errors import GraphadError, GraphadWarning, MissingRuleError
from graphad.graph.graph import Graph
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
from graphad.training.rows import standardized

Nudges = Mapping[Vertex, Array]


def _is_float(vertex: Vertex) -> bool:
    return vertex.type.dtype.is_float and vertex.region is None


class Subject:
    """The checked function is a weighted sum of `vertices`, of which only the results count."""

    def __init__(
        self,
        model: Model,
        data: Source | None,
        wrt: Sequence[str] | None,
        of: Sequence[str] | None,
        training: bool,
        seed: int,
        random: np.random.Generator,
    ) -> None:
        self.graph = graph = model.graph.replace(dtype="float64")
        self.model = Model(graph, model.params, seed=model.seed, backend=model.backend)
        self._training = training
        self.results = _results(graph, of)
        used = needed(graph, self.results)
        self.vertices = [v for v in used if v.name and v.op != "param" and _is_float(v)]
        self.vertices += [v for v in self.results if v.op == "param"]
        self.variables = gradients.variables(graph, wrt) or [
            vertex for vertex in self.vertices if vertex.op == "input"
        ]
        if not self.variables:
            raise GraphadError("the model has no trainable parameter and no float input to check")
        for vertex in self.variables:
            if vertex.region is not None:
                raise GraphadError(
                    f"'{vertex.name}' is inside a loop or branch, so cannot be moved"
                )
        inner = [vertex for vertex in self.variables if vertex.op != "param"]
        paths = [vertex.name for vertex in (*self.results, *inner)]
        self.data = read_or_random(graph, paths, data, seed).arrays
        self.model = standardized(self.model, self.data)
        with warnings.catch_warnings():  # a loss of NaN is reported with the verdict
            warnings.simplefilter("ignore", GraphadWarning)
            found = self.model.run(self.data, paths, training=training, step=0)
        self._values = {**found, **self.model.params}
        shapes = [found[vertex.name].shape for vertex in self.results]
        # A weight of 1 would pass a rule that forgets to multiply by the cotangent.
        self.weights = [random.normal(size=shape) if shape else np.array(0.5) for shape in shapes]
        self.faults: list[NonFinite] = []
        self.jitted = functools.cache(self._jitted)

    def value_of(self, variable: Vertex) -> Array:
        value: Array = self._values[variable.name]
        return value

    def at(self, nudges: Nudges) -> Point:
        return Point(self, nudges)

    def _jitted(self, build: Callable[..., list[Node]], everywhere: bool) -> Jitted:
        outputs = self.vertices if everywhere else self.results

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


class Point:
    """A subject whose variables are moved, with what `stop_gradient` cuts held as it is there."""

    def __init__(self, subject: Subject, nudges: Nudges) -> None:
        self.subject, self._nudges = subject, nudges
        self._held: defaultdict[Any, list[Any]] = defaultdict(list)
        self._total = self._weighed(self._run(_values, False, {}, records=True))
        self._gradients: dict[Vertex, Array] | None = None

    def total(self, nudges: Nudges) -> float:
        if not any(nudge.any() for nudge in nudges.values()):
            return self._total
        return self._weighed(self._run(_values, False, nudges))

    def values(self, nudges: Nudges) -> list[Array]:
        return self._run(_values, True, nudges)

    def slopes(
        self, variable: Vertex, direction: Array, weights: Sequence[Array] | None = None
    ) -> tuple[list[float], float]:
        """The slope by each mode that has its rules, and the size of the terms in it."""
        slopes, size, missing = [], 0.0, None
        try:
            terms = np.where(direction, self._gradient(variable, weights) * direction, 0)
            slopes, size = [float(terms.sum())], float(np.linalg.norm(terms))
        except MissingRuleError as error:
            missing = error
        subject = self.subject
        still = {vertex: np.zeros_like(subject.value_of(vertex)) for vertex in subject.variables}
        seeds = list((still | {variable: direction}).values())
        try:
            tangents = self._run(_forward, weights is not None, {}, seeds)
            slopes.append(self._weighed(tangents, weights))
        except MissingRuleError:
            if missing:
                raise missing from None
        return slopes, size

    def _gradient(self, variable: Vertex, weights: Sequence[Array] | None) -> Array:
        if weights is None and self._gradients is not None:
            return self._gradients[variable]
        found = self._run(_reverse, weights is not None, {}, seeds=weights or self.subject.weights)
        by_vertex = dict(zip(self.subject.variables, found, strict=True))
        if weights is None:
            self._gradients = by_vertex
        return by_vertex[variable]

    def _weighed(self, arrays: Sequence[Array], weights: Sequence[Array] | None = None) -> float:
        pairs = zip(weights or self.subject.weights, arrays, strict=True)
        return float(sum(np.sum(weight * array, where=weight != 0) for weight, array in pairs))

    def _run(
        self,
        build: Callable[..., list[Node]],
        everywhere: bool,
        nudges: Nudges,
        seeds: Sequence[Array] = (),
        *,
        records: bool = False,
    ) -> list[Array]:
        subject, visits = self.subject, Counter[Any]()

        def moved(vertex: Vertex, array: Any) -> Any:
            shifts = [each[vertex] for each in (self._nudges, nudges) if vertex in each]
            return np.asarray(array + sum(shifts)) if shifts else array

        def listen(key: Any, array: Any) -> Any:
            if key[0] == "forward":
                return moved(key[1], array)
            if records:
                self._held[key].append(np.array(array))
            visits[key] += 1
            recorded = self._held[key][: visits[key]]
            return recorded[-1] if build is _values and recorded else array

        extras: dict[Any, Array] = {("seed", i): np.asarray(x) for i, x in enumerate(seeds)}
        extras |= {p: moved(subject.graph[p], x) for p, x in subject.model.params.items()}
        token = listener.set(listen)
        try:
            return subject.jitted(build, everywhere)(
                subject.data, subject.model.seed, 0, (), extras
            )[0]
        finally:
            listener.reset(token)


def _results(graph: Graph, of: Sequence[str] | None) -> list[Vertex]:
    if of is None and graph.loss is None:
        of = [path for path in graph.outputs if _is_float(graph[path])] or graph.outputs
    results = [graph[path] for path in of or [str(graph.loss)]]
    for vertex in results:
        refuse_integer(vertex)
    return results


def _seeds(likes: Sequence[Node]) -> list[Node]:
    return [leaf(key=("seed", i), shape=x.shape, dtype=x.dtype) for i, x in enumerate(likes)]


def _values(values: list[Node], anchors: list[Node]) -> list[Node]:
    return values


def _forward(values: list[Node], anchors: list[Node]) -> list[Node]:
    found = modes.jvp(values, dict(zip(anchors, _seeds(anchors), strict=True)))
    return [tangent or zeros_like(value) for tangent, value in zip(found, values, strict=True)]


def _reverse(values: list[Node], anchors: list[Node]) -> list[Node]:
    found = modes.vjp(values, _seeds(values), anchors)
    return [gradient or zeros_like(x) for gradient, x in zip(found, anchors, strict=True)]
