"""The data, the fitted curve with its bands, and the residuals."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphad.io.figures import canvas, literal
from graphad.ir.node import Array

_MOST_SERIES, _MOST_VECTOR_POINTS = 10, 5000
_BANDS = {"confidence": 0.35, "prediction": 0.16}  # with how opaque each is


class Comparison(NamedTuple):
    """The arrays have a column for each name. Without `x`, the fitted values stand in for it."""

    names: list[str]
    observed: Array
    fitted: Array
    x: Array | None = None
    x_name: str = "fitted"
    curve: tuple[Array, Array] | None = None  # at more places than the data
    bands: Sequence[Array] = ()  # half their widths along the curve: of confidence, of prediction
    level: float = 0.95


def draw_fit(found: Comparison, title: str, path: str | os.PathLike[str]) -> None:
    count, is_alone = len(found.observed), len(found.names) == 1
    with canvas(path, 7.5, 6) as figure:
        above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        handles, labels = [], []
        shades: dict[str, Any] = {}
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
            colour = "C1" if is_alone else f"C{i}"
            for band, (kind, alpha) in zip(found.bands, _BANDS.items(), strict=False):
                reach = band[:, i] if found.curve else band[order, i]
                shade = above.fill_between(
                    line[0],
                    line[1] - reach,
                    line[1] + reach,
                    color=colour,
                    alpha=alpha,
                    linewidth=0,
                )
                shades.setdefault(f"{100 * found.level:g}% {kind}", shade)
            below.plot(x, observed - fitted, "o", **dots)
        if len(found.names) > _MOST_SERIES:
            title += f" (the first {_MOST_SERIES} of {len(found.names):,} columns)"
        figure.legend(
            [*handles, *shades.values()], [*labels, *shades], loc="outside lower center", ncols=4
        )
        above.set(title=literal(title), ylabel=literal(found.names[0]) if is_alone else "")
        below.set(xlabel=literal(found.x_name), ylabel="residual")
        below.axhline(0, color="0.3", linewidth=0.8)
