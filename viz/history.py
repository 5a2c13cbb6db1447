"""The curves of a training run, for the HTML report."""

from __future__ import annotations

import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from graphad.errors import GraphadError, Location, listing
from graphad.graph.graph import Graph
from graphad.viz.boxes import Tree

if TYPE_CHECKING:
    from graphad.training.run import Run

Epoch: TypeAlias = Mapping[str, Any]
Curves: TypeAlias = dict[str, list[tuple[float, float]]]  # (epoch, value) by name
_BY_PATH = "validation", "training", "gradient_norms"


class History(NamedTuple):
    epochs: Sequence[Epoch] = ()
    best: float | None = None


def history_of(run: Run | str | os.PathLike[str], graph: Graph) -> History:
    from graphad.training.folder import METRICS

    if isinstance(run, str | os.PathLike):
        file = Path(run, METRICS) if Path(run).is_dir() else Path(run)
        if not file.is_file():
            hint = f"Name a folder with {METRICS} in it."
            raise GraphadError(f"'{run}' holds no training run", hint)
        folder, epochs = file.parent, _epochs_in(file)
        trained, best = _recorded(folder)
    elif hasattr(run, "history"):
        folder, epochs = run.out, [*run.history]
        trained, best = run._graph, run.best_epoch
    else:
        raise GraphadError(f"'run' takes what ga.train gave, or its folder, not {run!r}")
    paths = {k for x in epochs[:1] for part in _BY_PATH for k in _numbers(x.get(part))}
    strange = [] if trained else [path for path in sorted(paths) if path not in graph]
    if strange or (trained and not is_same_model(trained, graph)):
        raise GraphadError(
            f"'{folder}' is the run of another model"
            + f", with {listing(strange)}" * bool(strange),
            "Draw the model.safetensors in that folder, or name this model's own run.",
        )
    scores = ((_numbers(x.get("validation")).get(graph.loss or ""), x["epoch"]) for x in epochs)
    lowest = min((pair for pair in scores if pair[0] is not None), default=(0, None))[1]
    return History(epochs, best if trained else lowest)


def _recorded(folder: Path) -> tuple[Graph | None, int | None]:
    """The graph and the best epoch, if the checkpoint is there."""
    from graphad.dsl.loader import parse_spec
    from graphad.io.checksummed import content_only
    from graphad.io.formats import CHECKPOINT
    from graphad.training import folder as files

    try:
        content = content_only(file := folder / files.CHECKPOINT, CHECKPOINT)
        return parse_spec(content["recipe"]["spec"], str(file)), content["progress"]["best_epoch"]
    except (OSError, LookupError, TypeError, ValueError, GraphadError):
        return None, None


def is_same_model(*graphs: Graph) -> bool:
    """By what their losses need, so that other outputs and settings do not count."""
    first, second = (x.loss and Graph(loss=x[x.loss], dtype="float32") for x in graphs)
    return first == second


def _epochs_in(file: Path) -> list[Epoch]:
    lines = file.read_text("utf-8", "replace").splitlines(keepends=True)
    epochs: list[Epoch] = []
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
