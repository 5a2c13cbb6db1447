"""The data, the fitted curve and the residuals."""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from graphad.ir.node import Array
from graphad.plots.canvas import canvas, literal

_MOST_SERIES, _MOST_VECTOR_POINTS = 10, 5000


class Comparison(NamedTuple):
    """The arrays have a column for each name. Without `x`, the fitted values stand in for it."""

    names: list[str]
    observed: Array
    fitted: Array
    x: Array | None = None
    x_name: str = "fitted"
    curve: tuple[Array, Array] | None = None  # at more places than the data


def draw_fit(found: Comparison, title: str, path: str | os.PathLike[str]) -> None:
    count, is_alone = len(found.observed), len(found.names) == 1
    with canvas(path, 7.5, 6) as figure:
        above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        handles, labels = [], []
        for i, name in enumerate(found.names[:_MOST_SERIES]):
            observed, fitted = found.observed[:, i], found.fitted[:, i]
            x = fitted if found.x is None else found.x
            dots = {"color": f"C{i}", "markersize": 4 if count < 300 else 2, "alpha": 0.6}
            dots["rasterized"] = count > _MOST_VECTOR_POINTS
            order = np.argsort(x)
            line = (
                (found.curve[0], found.curve[1][:, i]) if found.curve else (x[order], fitted[order])
            )
            handles += above.plot(x, observed, "o", **dots)
            handles += above.plot(*line, color="C1" if is_alone else f"C{i}")
            labels += ["data", "fit"] if is_alone else [literal(name), f"{literal(name)}, fit"]
            below.plot(x, observed - fitted, "o", **dots)
        if len(found.names) > _MOST_SERIES:
            title += f" (the first {_MOST_SERIES} of {len(found.names):,} columns)"
        figure.legend(handles, labels, loc="outside lower center", ncols=4)
        above.set(title=literal(title), ylabel=literal(found.names[0]) if is_alone else "")
        below.set(xlabel=literal(found.x_name), ylabel="residual")
        below.axhline(0, color="0.3", linewidth=0.8)
