"""What a fit compares: the data, the model's values for them, and what they are plotted against."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import permutations

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.lowering import Watch, needed
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.model.query import Answer, Query
from graphad.plots.fitted import Comparison
from graphad.tables.dataset import Dataset
from graphad.tables.reading import targets_of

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


def _value(model: Model, vertex: Vertex, data: Mapping[str, Array]) -> Array:
    """Of a vertex that may have no name."""
    query = Query(
        model.graph,
        [vertex],
        Watch({vertex}),
        lambda lowering: Answer([lowering.values[vertex]]),
        model.params,
        training=False,
        backend="numpy",
        report=lambda _: None,
    )
    return query(data, model.seed, 0)[0][0]


def comparison(model: Model, dataset: Dataset) -> Comparison:
    graph, data, columns = model.graph, dataset.arrays, dataset.learnt.get("columns", {})
    guess, known = compared(graph)
    pair = np.broadcast_arrays(_value(model, guess, data), _value(model, known, data))
    fitted, observed = (np.atleast_1d(each).reshape(len(np.atleast_1d(each)), -1) for each in pair)
    names = _titles(graph, known, columns, observed.shape[1])
    features = [
        v for v in _reads(graph, guess, "input") if data[v.name].shape[:1] == (len(fitted),)
    ]
    if not features:
        return Comparison(names, observed, fitted, np.arange(len(fitted)) + 1, "row")
    feature = features[0]
    if len(features) > 1 or data[feature.name].size != len(fitted):
        return Comparison(names, observed, fitted)
    x, title = data[feature.name], columns.get(feature.name, [feature.name])[0]
    return Comparison(
        names, observed, fitted, x.ravel(), title, _curve(model, guess, feature, data, fitted)
    )


def _titles(graph: Graph, known: Vertex, columns: Mapping[str, list[str]], count: int) -> list[str]:
    inputs = sorted(vertex.name for vertex in _reads(graph, known, "input"))
    title = known.name or f"{known.op}({', '.join(inputs)})"
    names = columns.get(title, [])
    return (
        names
        if len(names) == count
        else [f"{title}[{i}]" if count > 1 else title for i in range(count)]
    )


def _curve(
    model: Model, guess: Vertex, feature: Vertex, data: Mapping[str, Array], fitted: Array
) -> tuple[Array, Array] | None:
    """The model between the points, if it takes more rows and treats each by itself."""
    x = data[feature.name]
    if feature.dtype.kind != "f" or isinstance(feature.shape[0], int):
        return None
    grid = np.linspace(np.nanmin(x), np.nanmax(x), _CURVE_POINTS)
    more = np.concatenate([grid.reshape(-1, *x.shape[1:]), x])
    try:
        values = _value(model, guess, {**data, feature.name: more}).reshape(len(more), -1)
    except (GraphadError, ValueError):
        return None
    again = values[_CURVE_POINTS:]
    is_same = again.shape == fitted.shape and np.allclose(again, fitted, 1e-5, 0, equal_nan=True)
    return (grid, values[:_CURVE_POINTS]) if is_same else None
