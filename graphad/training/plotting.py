"""The loss and the metrics of a run, by epoch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphad.io.figures import canvas, literal

_PER_ROW = 3


def draw_curves(history: Sequence[Mapping[str, Any]], best_epoch: int | None, path: Path) -> None:
    from matplotlib.ticker import MaxNLocator

    scores = [line.get("training") or line["validation"] for line in history]
    rows = "validation" if history[-1]["validation"] else "training, after the epoch"
    names, epochs = list(scores[-1]), [line["epoch"] for line in history]
    shape = math.ceil(len(names) / _PER_ROW), min(len(names), _PER_ROW)
    marker = "." if len(epochs) <= 40 else ""
    with canvas(path, 1 + 4.5 * shape[1], 3.8 * shape[0]) as figure:
        for index, name in enumerate(names):
            axes = figure.add_subplot(*shape, index + 1, title=literal(name), xlabel="epoch")
            values = np.array([each.get(name) for each in scores], float)
            if index == 0:
                losses = np.array([line["loss"] for line in history], float)
                axes.plot(epochs, losses, "C0", marker=marker, label="training")
                both = np.concatenate([losses, values])
                axes.set_yscale("log" if 0 < 20 * both.min() < both.max() else "linear")
            axes.plot(epochs, values, "C1", marker=marker, label=rows)
            if best_epoch:
                label = f"best: epoch {best_epoch}"
                axes.axvline(best_epoch, color="0.4", linestyle=":", label=label)
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
            axes.legend()
