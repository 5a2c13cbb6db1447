"""The plots of a posterior: marginals beside traces, and the curve through the data."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphad.fitting.parameters import free_elements
from graphad.fitting.plotting import as_columns, prediction_and_response
from graphad.fitting.problem import Problem
from graphad.graph.lowering import needed
from graphad.io.figures import canvas, literal
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.sampling.result import Posterior, elements, shown

_MOST_ROWS, _BINS, _CURVES, _MOST_SERIES = 12, 30, 400, 10


def plot_posterior(posterior: Posterior, path: str | os.PathLike[str]) -> None:
    rows, count = shown(posterior, _MOST_ROWS), sum(1 for _ in elements(posterior))
    diverging = posterior._statistics["diverging"]
    title = f"{len(diverging)} chains of {diverging.shape[1]:,} draws"
    title += "" if posterior.converged else " (not converged)"
    title += f"; {len(rows)} of {count:,} elements" if count > len(rows) else ""
    with canvas(path, 9, 0.9 + 1.35 * len(rows)) as figure:
        axes = figure.subplots(len(rows), 2, squeeze=False, width_ratios=[2, 3])
        for (marginal, trace), (name, draws, rhat, ess) in zip(axes, rows, strict=True):
            draws = np.where(np.isfinite(draws), draws, np.nan)
            # A heavy tail would squeeze the rest into one bin.
            span = np.nanquantile(draws, [0.002, 0.998]) if np.isfinite(draws).any() else (0, 1)
            for i, chain in enumerate(draws):
                marginal.hist(chain, _BINS, range=tuple(span), histtype="step", color=f"C{i}")
                trace.plot(chain, color=f"C{i}", linewidth=0.4, alpha=0.7, rasterized=True)
            marks = trace.plot(np.nonzero(diverging)[1], draws[diverging], "kx", markersize=4)
            marginal.set(yticks=[])
            marginal.set_title(literal(name), loc="left", fontsize="medium", fontweight="bold")
            trace.set_title(
                f"R-hat {rhat:.3f}, {ess:,.0f} effective", loc="right", fontsize="small"
            )
            trace.margins(x=0)
        axes[-1, 1].set_xlabel("draw")
        figure.suptitle(title)
        if diverging.any():
            figure.legend(marks, [f"{diverging.sum():,} divergent"], loc="outside lower right")


def plot_curve(
    model: Model,
    data: Mapping[str, Array],
    draws: Mapping[str, Array],
    path: str | os.PathLike[str],
) -> None:
    """The prediction at each row over some of the draws, against the one feature or the row."""
    graph, free = model.graph, free_elements(model.graph, ())
    prediction, response = prediction_and_response(graph)
    problem = Problem(Model(graph, model.params, seed=model.seed), data, free)
    points = np.concatenate([draws[k].reshape(*draws[k].shape[:2], -1) for k in free], 2)
    points = points.reshape(-1, points.shape[2])[:: max(points[..., 0].size // _CURVES, 1)]
    response_at, curve = problem.function(response), problem.function(prediction)
    observed = response_at(points[0]).reshape(response_at.shape)
    quantiles = np.quantile([curve(point) for point in points], [0.025, 0.5, 0.975], axis=0)
    shaped = np.broadcast_arrays(observed, *quantiles.reshape(3, *curve.shape))
    observed, low, middle, high = map(as_columns, shaped)
    features = [v.name for v in needed(graph, [prediction]) if v.op == "input"]
    is_curve = len(features) == 1 and data[features[0]].size == len(observed)
    x = data[features[0]].ravel() if is_curve else np.arange(len(observed)) + 1
    order, count = np.argsort(x), observed.shape[1]
    with canvas(path, 7.5, 6) as figure:
        above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        for i in range(min(count, _MOST_SERIES)):
            dots: dict[str, Any] = {"color": f"C{i}", "markersize": 4, "alpha": 0.6}
            colour = f"C{i + (count == 1)}"
            keys = above.plot(x, observed[:, i], "o", **dots)
            keys += above.plot(x[order], middle[order, i], color=colour)
            band = above.fill_between(
                x[order], low[order, i], high[order, i], color=colour, alpha=0.3
            )
            below.plot(x, (observed - middle)[:, i], "o", **dots)
        above.set(ylabel=literal(response.name))
        below.axhline(0, color="0.3", linewidth=0.8)
        below.set(xlabel=literal(features[0]) if is_curve else "row", ylabel="residual")
        figure.legend([*keys, band], ["data", "median", "95%"], loc="outside lower center", ncols=3)
