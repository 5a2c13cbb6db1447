"""How a run trains: the spec's `train` section, with the caller's overrides and the defaults."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from graphad import optim
from graphad.errors import GraphadError, did_you_mean
from graphad.graph.graph import Graph
from graphad.model.gradients import as_paths
from graphad.training.rules import Optimizer

_DEFAULTS = {
    "optimizer": {"name": "adam"},
    "epochs": 10,
    "batch": 32,
    "validation": 0,
    "metrics": (),
}


@dataclass(frozen=True)
class Settings:
    optimizer: Optimizer
    epochs: int
    batch: int
    validation: float
    metrics: tuple[str, ...]


def settings_for(graph: Graph, **overrides: Any) -> Settings:
    given = {key: value for key, value in overrides.items() if value is not None}
    chosen: dict[str, Any] = _DEFAULTS | graph.settings.get("train", {}) | given
    for key in chosen.keys() - _DEFAULTS.keys():
        raise GraphadError(f"training has no setting '{key}'", did_you_mean(key, _DEFAULTS))
    share = chosen["validation"]
    if not (isinstance(share, Real) and 0 <= float(share) < 1):
        raise GraphadError(f"'validation' is a share of the rows, from 0 to below 1, not {share!r}")
    return Settings(
        _optimizer(chosen["optimizer"]),
        _count("epochs", chosen["epochs"]),
        _count("batch", chosen["batch"]),
        float(share),
        tuple(_metric(graph, path) for path in as_paths(chosen["metrics"]) or ()),
    )


def _count(key: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise GraphadError(f"'{key}' must be a whole number, 1 or more, not {value!r}")
    return int(value)


def _metric(graph: Graph, path: str) -> str:
    vertex = graph[path]
    if vertex.region is not None or any(size != 1 for size in vertex.shape):
        raise GraphadError(
            f"the metric '{path}' is not one number", "Reduce it with mean.", vertex.location
        )
    return path


def _optimizer(call: Any) -> Optimizer:
    """An optimiser as it is, or from the name and arguments of its call in a spec."""
    if isinstance(call, Optimizer):
        return call
    if not isinstance(call, Mapping):
        raise GraphadError(f"{call!r} is no optimiser", "Pass ga.optim.adam(lr=1e-3).")
    name, arguments = call.get("name"), call.get("arguments", {})
    known = {key: f for key in optim.__all__ if inspect.isfunction(f := getattr(optim, key))}
    if name not in known:
        raise GraphadError(f"there is no optimiser '{name}'", did_you_mean(name, known))
    accepted = inspect.signature(known[name]).parameters
    for key in arguments.keys() - accepted.keys():
        raise GraphadError(f"{name} has no argument '{key}'", did_you_mean(key, accepted))
    optimizer: Optimizer = known[name](**arguments)
    return optimizer
