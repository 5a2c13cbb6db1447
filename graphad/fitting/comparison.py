"""What a fit compares: the data, the model's values for them, and what they are plotted against."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import permutations

import numpy as np

from graphad.data.dataset import Dataset
from graphad.data.reading import targets_of
from graphad.errors import GraphadError
from graphad.fitting.observations import observations
from graphad.fitting.plotting import Comparison
from graphad.fitting.problem import Problem
from graphad.fitting.summary import spread_of
from graphad.fitting.uncertainty import Uncertainty, quantile
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.model import Model

_DIFFERENCES = ("mse", "mae", "huber", "subtract")
_CURVE_POINTS = 400


def _reads(graph: Graph, vertex: Vertex, op: str) -> set[Vertex]:
    return {each for each in needed(graph, [vertex]) if each.op == op}


def _is_data_for(graph: Graph, guess: Vertex, known: Vertex, targets: set[Vertex]) -> bool:
    """Whether `known` comes only from inputs that `guess` does not see, and learns nothing."""
    inputs = _reads(graph, known, "input")
    if not inputs or inputs & _reads(graph, guess, "input") or (targets and not inputs & targets):
        return False
    return not any(param.name in graph.trainable for param in _reads(graph, known, "param"))


def compared(graph: Graph) -> tuple[Vertex, Vertex]:
    """The model's vertex and the data's: the sides of the loss's difference, or else an output."""
    targets = set(targets_of(graph))
    for vertex in reversed(needed(graph, [graph[str(graph.loss)]])):
        is_difference = vertex.op in _DIFFERENCES and vertex.region is None
        if is_difference and len(vertex.operands) == 2:
            for guess, known in permutations(vertex.operands):
                if _is_data_for(graph, guess, known, targets):
                    return guess, known
    for path in graph.outputs:
        for target in (each for each in graph.inputs.values() if each in targets):
            if target.shape and graph[path].shape == target.shape:
                return graph[path], target
    raise GraphadError(
        "there is nothing to plot: the loss takes no difference between the model and the data",
        "List under `outputs` a vertex with the shape of the input that it predicts.",
    )


class _Curve:
    """A vertex, which may have no name, at the estimates and for some data."""

    def __init__(self, problem: Problem, vertex: Vertex, data: Mapping[str, Array]) -> None:
        model = problem.model
        fitted = Model(model.graph, model.params, seed=model.seed, backend="numpy")
        self._problem = Problem(fitted, data, problem.free)
        self._vector = self._problem.vector(vertex)
        self.values = self._vector(self._problem.start).reshape(self._vector.shape)

    def bands(self, known: Uncertainty, level: float, scatter: Array | None) -> list[Array]:
        """Half the width of the curve's band, and of a new point's if its scatter is known."""
        _, variance, freedom = spread_of(known, self._vector.jacobian(self._problem.start))
        variance, reach = (
            x.reshape(len(self.values), -1) for x in (variance, quantile(freedom, level))
        )
        added = [0] if scatter is None else [0, scatter]
        return [reach * np.sqrt(np.nan_to_num(variance) + each) for each in added]


def _columns(values: Array) -> Array:
    return np.atleast_1d(values).reshape(len(np.atleast_1d(values)), -1)


def comparison(
    problem: Problem, dataset: Dataset, known: Uncertainty | None, level: float
) -> Comparison:
    graph, data, columns = problem.model.graph, dataset.arrays, dataset.encodings.get("columns", {})
    guess, measured = compared(graph)
    curve = _Curve(problem, guess, data)
    pair = np.broadcast_arrays(curve.values, _Curve(problem, measured, data).values)
    fitted, observed = map(_columns, pair)
    found = Comparison(_titles(graph, measured, columns, observed.shape[1]), observed, fitted)
    features = [
        v for v in _reads(graph, guess, "input") if data[v.name].shape[:1] == (len(fitted),)
    ]
    if not features:
        found = found._replace(x=np.arange(len(fitted)) + 1, x_name="row")
    elif len(features) == 1 and (x := data[name := features[0].name]).size == len(fitted):
        found = found._replace(x=x.ravel(), x_name=columns.get(name, [name])[0])
        if finer := _between(problem, guess, features[0], data, fitted):
            grid, curve = finer
            found = found._replace(curve=(grid, _columns(curve.values)[: len(grid)]))
    if not known or found.x is None or curve.values.size < fitted.size or not curve.values.ndim:
        return found
    bands = curve.bands(known, level, _scatter(problem, known, observed - fitted))
    count = len(found.curve[0]) if found.curve else len(fitted)
    return found._replace(bands=[band[:count] for band in bands], level=level)


def _scatter(problem: Problem, known: Uncertainty, residuals: Array) -> Array | None:
    """The variance of a new point, if the fit takes it to be the same for all."""
    if problem.corner != math.inf or known.fillings:
        return None
    groups, weights = observations(problem, known.x)
    if len(np.unique(weights[groups >= 0])) > 1:
        return None
    errors = problem.residuals(known.x)[groups >= 0]
    freedom = len(errors) - known.shape.rank
    # The loss may compare other things than are drawn, such as their logarithms.
    is_drawn = np.isclose(np.nansum(residuals**2) * weights.max(), errors @ errors)
    return np.asarray(np.nansum(residuals**2) / freedom) if is_drawn and freedom > 0 else None


def _titles(graph: Graph, known: Vertex, columns: Mapping[str, list[str]], count: int) -> list[str]:
    inputs = sorted(vertex.name for vertex in _reads(graph, known, "input"))
    title = known.name or f"{known.op}({', '.join(inputs)})"
    names = columns.get(title, [])
    return (
        names
        if len(names) == count
        else [f"{title}[{i}]" if count > 1 else title for i in range(count)]
    )


def _between(
    problem: Problem, guess: Vertex, feature: Vertex, data: Mapping[str, Array], fitted: Array
) -> tuple[Array, _Curve] | None:
    """The model between the points, if it takes more rows and treats each by itself."""
    x = data[feature.name]
    if feature.dtype.kind != "f" or isinstance(feature.shape[0], int):
        return None
    grid = np.linspace(np.nanmin(x), np.nanmax(x), _CURVE_POINTS)
    more = np.concatenate([grid.reshape(-1, *x.shape[1:]), x])
    try:
        curve = _Curve(problem, guess, {**data, feature.name: more})
    except (GraphadError, ValueError):
        return None
    again = _columns(curve.values)[_CURVE_POINTS:]
    is_same = again.shape == fitted.shape and np.allclose(again, fitted, 1e-5, 0, equal_nan=True)
    return (grid, curve) if is_same else None
