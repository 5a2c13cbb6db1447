"""How a run trains: the spec's `train` section, with the caller's overrides and the defaults."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphad.errors import GraphadError, did_you_mean
from graphad.graph.graph import Graph
from graphad.model import computations
from graphad.model.gradients import as_paths
from graphad.optim.config import from_config, to_config
from graphad.optim.optimizer import Optimizer
from graphad.system import constraints
from graphad.training.rows import Rows

_DEFAULTS = {
    "optimizer": {"name": "adam"},
    "epochs": 10,
    "batch": 32,
    "validation": 0,
    "shuffle": True,
    "metrics": (),
    "monitor": None,
    "patience": None,
}
_CONSTRAINTS: dict[str, constraints.Constraint] = {
    "epochs": constraints.COUNT,
    "batch": constraints.COUNT,
    "validation": ("a share of the rows, from 0 to below 1", constraints.SHARE[1]),
    "shuffle": constraints.FLAG,
    "patience": constraints.optional(constraints.COUNT),
}


@dataclass(frozen=True)
class Settings:
    optimizer: Optimizer
    epochs: int
    batch: int
    validation: float
    shuffle: bool
    reported: tuple[str, ...]  # the loss, and then the metrics
    monitor: str  # the one of these that chooses the best epoch
    sign: int  # by which it is the lower the better
    patience: int | None

    def fixed(self) -> dict[str, Any]:
        """What a resumed run must keep, as plain data."""
        return {
            "optimizer": to_config(self.optimizer),
            "batch": self.batch,
            "validation": self.validation,
            "shuffle": self.shuffle,
            "monitor": f"{'min' if self.sign > 0 else 'max'}({self.monitor})",
        }


def settings_for(graph: Graph, overrides: Mapping[str, Any]) -> Settings:
    chosen: dict[str, Any] = _DEFAULTS | graph.settings.get("train", {}) | dict(overrides)
    constraints.refuse_unknown("training", chosen, list(_DEFAULTS))
    constraints.require(chosen, _CONSTRAINTS)
    optimizer = from_config(chosen["optimizer"])
    if not isinstance(optimizer, Optimizer):
        raise GraphadError(f"{optimizer!r} is no optimiser", "Pass ga.optim.adam(lr=1e-3).")
    loss = computations.scalar(graph, None).name
    monitor, sign = _monitor(graph, chosen["monitor"] or loss)
    metrics = (_metric(graph, path) for path in (*(as_paths(chosen["metrics"]) or ()), monitor))
    return Settings(
        optimizer,
        int(chosen["epochs"]),
        int(chosen["batch"]),
        float(chosen["validation"]),
        chosen["shuffle"],
        tuple(dict.fromkeys([loss, *metrics])),
        monitor,
        sign,
        chosen["patience"] and int(chosen["patience"]),
    )


def require_batches(graph: Graph, overrides: Mapping[str, Any], rows: Rows) -> None:
    """Refuses a stated `batch` that is less than the data, which it cannot divide."""
    batch = (graph.settings.get("train", {}) | dict(overrides)).get("batch")
    if batch is None or rows.axes:
        return
    for name in (name for name, x in rows.arrays.items() if x.ndim and len(x) > batch):
        shape = ", ".join(["batch", *map(str, graph[name].shape[1:])])
        raise GraphadError(
            f"'batch' is {batch}, but no input has a size named 'batch' to divide: "
            f"'{name}' has the shape {graph[name].shape}",
            f"Declare it as [{shape}], and likewise the other inputs that have rows. "
            "Or leave out 'batch', to train on all the data in each step.",
            graph[name].location,
        )


def require_updates(optimizer: Optimizer, steps: int) -> None:
    if (every := optimizer.arguments.get("accumulate", 1)) > steps:
        raise GraphadError(
            f"accumulate={every} would make no update in the {steps} steps of this run",
            "Lower it, or train for more epochs.",
        )


def _monitor(graph: Graph, text: str) -> tuple[str, int]:
    if stated := re.fullmatch(r"(min|max)\(\s*(.*?)\s*\)", str(text)):
        return stated[2], 1 if stated[1] == "min" else -1
    if text not in graph.vertices:
        raise GraphadError(
            f"there is no vertex {text!r} to monitor", did_you_mean(text, graph.vertices)
        )
    if text == graph.loss or graph[text].op == "accuracy":
        return text, 1 if text == graph.loss else -1
    raise GraphadError(
        f"'monitor' does not say whether '{text}' should be low or high",
        f"Write min({text}) or max({text}).",
    )


def _metric(graph: Graph, path: str) -> str:
    vertex = graph[path]
    if vertex.region is not None or any(size != 1 for size in vertex.shape):
        raise GraphadError(
            f"the metric '{path}' is not one number", "Reduce it with mean.", vertex.location
        )
    return path
