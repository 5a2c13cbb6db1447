"""The candidates of a search: score against size, and against generation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphad.io.figures import canvas, literal

Lines = Sequence[Mapping[str, Any]]


def draw_front(history: Lines, front: Lines, monitor: str, sign: int, path: Path) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    scored = [line for line in history if line["score"] is not None]
    sizes, scores, generations = (
        np.array([line[key] for line in scored]) for key in ("parameters", "score", "generation")
    )
    label = f"{literal(monitor)} on the validation rows"
    failed = f", {len(history) - len(scored)} failed" if len(scored) < len(history) else ""
    with canvas(path, 11, 4.4) as figure:
        left, right = figure.subplots(1, 2, sharey=True)
        left.set(title="Score against size", xlabel="parameters", ylabel=label)
        if (spread := sizes.max() / sizes.min()) > 10:
            left.set_xscale("log")
            left.xaxis.set_major_locator(LogLocator(subs=(1, 3) if spread < 1000 else (1,)))
            left.xaxis.set_minor_formatter(NullFormatter())
        left.xaxis.set_major_formatter("{x:,.0f}")
        dots = left.scatter(sizes, scores, 16, generations, alpha=0.7)
        scale = figure.colorbar(dots, ax=left, ticks=MaxNLocator(integer=True))
        scale.ax.set_title("generation", size="small")  # at its side, it would label the next plot
        corners = [[line[key] for line in front] for key in ("parameters", "score")]
        left.step(*corners, "C3o-", where="post", markerfacecolor="none", label="front")
        left.legend(frameon=True)
        right.set(title=f"{len(history)} candidates{failed}", xlabel="generation")
        right.plot(generations, scores, "C0.", alpha=0.4, label="candidates")
        steps = np.unique(generations)
        best = [sign * (sign * scores[generations <= step]).min() for step in steps]
        right.plot(steps, best, "C3", label="best so far")
        right.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        right.legend(frameon=True)
        if sign > 0 and 0 < 20 * scores.min() < scores.max():
            left.set_yscale("log")
