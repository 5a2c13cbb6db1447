"""The plot of a fit: the data, the fitted curve with its bands, and the residuals."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np

from graphad.backends import for_one_call
from graphad.data.reading import targets_of
from graphad.errors import GraphadError
from graphad.fitting.covariance import Covariance
from graphad.fitting.observations import observations
from graphad.fitting.problem import Problem
from graphad.fitting.result import Fit
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.splitting import PARTS
from graphad.graph.vertex import Vertex, vertices_in
from graphad.io.figures import canvas, literal
from graphad.ir.node import Array
from graphad.model.model import Model

_DIFFERENCES = ("mse", "mae", "huber", "subtract")
_DENSITIES = ("normal_logpdf", "student_t_logpdf", "cauchy_logpdf")
_CURVE_POINTS, _MOST_SERIES, _MOST_VECTOR_POINTS = 400, 10, 5000
_OPACITY = {"confidence": 0.35, "prediction": 0.16}


def prediction_and_response(graph: Graph) -> tuple[Vertex, Vertex]:
    """The sides of the loss's difference, or else an output and the input that it predicts."""
    targets = set(targets_of(graph))
    for vertex in reversed(needed(graph, [graph[str(graph.loss)]])):
        sides = vertex.operands if vertex.op in _DIFFERENCES else ()
        if vertex.op in _DENSITIES:
            sides = vertices_in((vertex.arguments.get("x"), vertex.arguments.get("loc")))
        if vertex.region is None and len(sides) == 2:
            for prediction, response in permutations(sides):
                # A response learns nothing, and reads only inputs that the prediction does not.
                inputs, params = _reads(graph, response, "input"), _reads(graph, response, "param")
                is_fixed = not any(param.name in graph.trainable for param in params)
                is_hidden = not inputs & _reads(graph, prediction, "input")
                if is_fixed and is_hidden and inputs & (targets or inputs):
                    return prediction, response
    for path in graph.outputs:
        for target in (each for each in graph.inputs.values() if each in targets):
            if target.shape and graph[path].shape == target.shape:
                return graph[path], target
    raise GraphadError(
        "there is nothing to plot: the loss takes no difference between the model and the data",
        "List under `outputs` a vertex with the shape of the input that it predicts.",
    )


def _reads(graph: Graph, vertex: Vertex, op: str) -> set[Vertex]:
    return {each for each in needed(graph, [vertex]) if each.op == op}


def as_columns(values: Array) -> Array:
    return np.atleast_1d(values).reshape(len(np.atleast_1d(values)), -1)


class _Curve:
    """A vertex, which may have no name, at the estimates and for some data."""

    def __init__(self, problem: Problem, vertex: Vertex, data: Mapping[str, Array]) -> None:
        model = problem.model
        backend = for_one_call(model.backend)
        fitted = Model(model.graph, model.params, seed=model.seed, backend=backend)
        problem = Problem(fitted, data, problem.free)
        self._function, self._estimates = problem.function(vertex), problem.start
        self.values = self._function(self._estimates).reshape(self._function.shape)

    def bands(self, covariance: Covariance, level: float, residuals: Array) -> dict[str, Array]:
        """Half the width of each band, by its kind."""
        variances = covariance.delta_method(self._function.jacobian(self._estimates))
        added = {"confidence": 0.0, "prediction": _residual_variance(covariance, residuals)}
        return {
            kind: variances.quantile(level) * np.sqrt(np.nan_to_num(variances.estimated) + more)
            for kind, more in added.items()
            if more is not None
        }


def _residual_variance(covariance: Covariance, drawn: Array) -> float | None:
    """That of a new point, if the fit takes it to be the same for all."""
    problem = covariance.objective.problem
    if problem.delta != math.inf or covariance.scores:
        return None
    groups, weights = observations(problem, covariance.x)
    residuals, squares = problem.residuals(covariance.x)[groups >= 0], float(np.nansum(drawn**2))
    dof, is_even = len(residuals) - covariance.quadratic.rank, np.ptp(weights[groups >= 0]) == 0
    # The loss may compare other things than are drawn, such as their logarithms.
    is_drawn = np.isclose(squares * weights.max(), residuals @ residuals)
    return squares / dof if is_even and is_drawn and dof > 0 else None


def _is_wide(x: Array) -> bool:
    """Whether most points would crowd at the left of a linear axis."""
    return bool(np.nanmin(x) > 0 and np.nanmax(x) > 30 * np.nanmedian(x))


def _on_grid(
    problem: Problem, prediction: Vertex, feature: Vertex, fitted: Array
) -> tuple[Array, _Curve] | None:
    """The model on a grid and then at the data, if it takes more rows and treats each by itself."""
    x = problem.data[feature.name]
    if feature.dtype.kind != "f" or isinstance(feature.shape[0], int):
        return None
    grid = (np.geomspace if _is_wide(x) else np.linspace)(np.nanmin(x), np.nanmax(x), _CURVE_POINTS)
    more = np.concatenate([grid.reshape(-1, *x.shape[1:]), x])
    try:
        curve = _Curve(problem, prediction, {**problem.data, feature.name: more})
    except (GraphadError, ValueError):
        return None
    again = as_columns(curve.values)[_CURVE_POINTS:]
    is_same = again.shape == fitted.shape and np.allclose(again, fitted, 1e-5, 0, equal_nan=True)
    return (grid, curve) if is_same else None


def _series_names(
    graph: Graph, response: Vertex, columns: Mapping[str, list[str]], count: int
) -> list[str]:
    inputs = sorted(vertex.name for vertex in _reads(graph, response, "input"))
    title = response.name or f"{response.op}({', '.join(inputs)})"
    if len(names := columns.get(title, [])) == count:
        return names
    if response.type.dtype.is_complex:
        whole = [f"{title}[{i}]" for i in range(count // 2)] if count > 2 else [title]
        return [f"{name}.{part}" for name in whole for part in PARTS]
    return [f"{title}[{i}]" for i in range(count)] if count > 1 else [title]


def plot_fit(
    fit: Fit,
    problem: Problem,
    covariance: Covariance | None,
    columns: Mapping[str, list[str]],
    path: str | os.PathLike[str],
) -> None:
    """`columns` has the names in the table of each input's columns."""
    graph, data = problem.model.graph, problem.data
    prediction, response = prediction_and_response(graph)
    if prediction.type.dtype.is_complex != response.type.dtype.is_complex:
        raise GraphadError("cannot plot complex numbers against real ones", "Make both complex.")
    curve = _Curve(problem, prediction, data)
    pair = np.broadcast_arrays(curve.values, _Curve(problem, response, data).values)
    fitted, observed = map(as_columns, pair)
    count, names = len(fitted), _series_names(graph, response, columns, fitted.shape[1])
    features = [v for v in _reads(graph, prediction, "input") if data[v.name].shape[:1] == (count,)]
    x, x_name, on_grid = fitted, "fitted", None
    if not features:
        x, x_name = np.arange(count)[:, None] + 1, "row"
    elif len(features) == 1 and data[name := features[0].name].size == count:
        x, x_name = as_columns(data[name]), columns.get(name, [name])[0]
        on_grid = _on_grid(problem, prediction, features[0], fitted)
    line_x, curve = (on_grid[0][:, None], on_grid[1]) if on_grid else (x, curve)
    line_y, bands = as_columns(curve.values) if on_grid else fitted, {}
    if covariance and x is not fitted and curve.values.ndim and curve.values.size >= fitted.size:
        bands = curve.bands(covariance, fit.level, observed - fitted)

    title = f"loss = {fit.loss:.4g}{'' if fit.converged else ' (not converged)'}"
    if len(names) > _MOST_SERIES:
        title += f" (the first {_MOST_SERIES} of {len(names):,} columns)"
    dots: dict[str, Any] = {"markersize": 4 if count < 300 else 2, "alpha": 0.6}
    dots["rasterized"], is_alone = count > _MOST_VECTOR_POINTS, len(names) == 1
    with canvas(path, 7.5, 6) as figure:
        above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        series, shades = dict[str, Any](), dict[str, Any]()  # for the legend
        for i, name in enumerate(map(literal, names[:_MOST_SERIES])):
            own_x, own_line_x = (each[:, i if x is fitted else 0] for each in (x, line_x))
            order, color = np.argsort(own_line_x), "C1" if is_alone else f"C{i}"
            at, y = own_line_x[order], line_y[order, i]
            labels = ("data", "fit") if is_alone else (name, f"{name}, fit")
            (series[labels[0]],) = above.plot(own_x, observed[:, i], "o", color=f"C{i}", **dots)
            (series[labels[1]],) = above.plot(at, y, color=color)
            for kind, band in bands.items():
                half = band.reshape(len(line_y), -1)[order, i]
                look = {"color": color, "alpha": _OPACITY[kind], "linewidth": 0}
                shade = above.fill_between(at, y - half, y + half, **look)
                shades.setdefault(f"{100 * fit.level:g}% {kind}", shade)
            below.plot(own_x, (observed - fitted)[:, i], "o", color=f"C{i}", **dots)
        legend = series | shades
        figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=4)
        above.set(title=title, ylabel=literal(names[0]) if is_alone else "")
        below.set(xlabel=literal(x_name), ylabel="residual")
        below.set_xscale("log" if _is_wide(x) else "linear")
        below.axhline(0, color="0.3", linewidth=0.8)
