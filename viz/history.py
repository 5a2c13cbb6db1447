"""The curves of a training run, for the HTML report."""

from __future__ import annotations

import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from graphad.errors import GraphadError, Location
from graphad.viz.boxes import Tree

if TYPE_CHECKING:
    from graphad.training.run import Run

Epoch: TypeAlias = Mapping[str, Any]
Curves: TypeAlias = dict[str, list[tuple[float, float]]]  # (epoch, value) by name


def epochs_of(run: Run | str | os.PathLike[str]) -> Sequence[Epoch]:
    from graphad.training.folder import METRICS

    if not isinstance(run, str | os.PathLike):
        if not hasattr(run, "history"):
            raise GraphadError(f"'run' takes what ga.train gave, or its folder, not {run!r}")
        return run.history
    file = Path(run, METRICS) if Path(run).is_dir() else Path(run)
    if not file.is_file():
        raise GraphadError(f"'{run}' holds no training run", f"Name a folder with {METRICS} in it.")
    lines = file.read_text("utf-8", "replace").splitlines(keepends=True)
    epochs = []
    for number, line in enumerate(lines, 1):
        try:
            epoch = json.loads(line)
            epochs.append({**epoch, "epoch": _finite(epoch["epoch"])})
        except (ValueError, TypeError, KeyError, OverflowError):
            # A run that is still going may have written only half of its last line.
            if line.strip() and (line.endswith("\n") or not epochs):
                place = Location(str(file), number, text=line)
                raise GraphadError("this is not an epoch of a run", location=place) from None
    return epochs


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(value)
    return number


def charts(tree: Tree, epochs: Sequence[Epoch]) -> dict[str, Curves]:
    """The losses, the other metrics, and the gradient norm of each layer from first to last."""
    graph = tree.graph
    losses: Curves = defaultdict(list)
    metrics: Curves = defaultdict(list)
    norms: Curves = {tree.leaf_of[graph[path]].path: [] for path in graph.trainable}
    for epoch in epochs:
        time = epoch["epoch"]
        for name, value in _numbers({"while training": epoch.get("loss")}).items():
            losses[name].append((time, value))
        for rows in ("validation", "training"):
            for name, value in _numbers(epoch.get(rows)).items():
                curve = losses[f"{rows} rows"] if name == graph.loss else metrics[name]
                curve.append((time, value))
        layers: dict[str, float] = defaultdict(float)
        for path, norm in _numbers(epoch.get("gradient_norms")).items():
            layer = tree.leaf_of[graph[path]].path if path in graph.params else path
            layers[layer] = math.hypot(layers[layer], norm)
        for layer, norm in layers.items():
            norms.setdefault(layer, []).append((time, norm))
    return {"losses": losses, "metrics": metrics, "norms": {k: v for k, v in norms.items() if v}}


def _numbers(section: Any) -> dict[str, float]:
    items = section.items() if isinstance(section, Mapping) else ()
    return {k: v for k, v in items if isinstance(v, int | float) and math.isfinite(v)}
