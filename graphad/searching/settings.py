"""How a search runs: the spec's `search` section, with the caller's overrides and the defaults."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphad.edit.layers import ACTIVATIONS
from graphad.errors import GraphadError, did_you_mean
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.model.gradients import as_paths, matching
from graphad.training import calls
from graphad.training.settings import settings_for

MUTATIONS = {
    **dict.fromkeys(["grow", "shrink", "insert"], 2.0),
    **dict.fromkeys(["kernel", "activation", "remove", "connect", "disconnect", "lr"], 1.0),
}
_DEFAULTS: dict[str, Any] = {
    "population": 16,
    "generations": 10,
    "elites": 2,
    "tournament": 2,
    "epochs": 2,
    "changes": 2,
    "crossover": 0.2,
    "mutations": MUTATIONS,
    "width_step": 0.2,
    "activations": ("relu", "gelu", "silu", "tanh"),
    "protect": (),
    "max_params": None,
    "monitor": None,
    "validation": None,
    "test": 0.0,
}
_WHOLE: calls.Demand = "a whole number, 0 or more", lambda n: calls.number()(n) and n % 1 == 0
_DEMANDS: dict[str, calls.Demand] = {
    **dict.fromkeys(["population", "generations", "tournament", "epochs"], calls.COUNT),
    **dict.fromkeys(["elites", "changes"], _WHOLE),
    "crossover": ("a chance from 0 to 1", lambda n: calls.number()(n) and n <= 1),
    "width_step": calls.POSITIVE,
    "max_params": calls.optional(calls.COUNT),
    "validation": ("a share above 0 and below 1", lambda n: calls.SHARE[1](n) and n > 0),
    "test": calls.SHARE,
    "mutations": (
        "a mapping from mutations to weights, 0 or more",
        lambda given: isinstance(given, Mapping) and all(map(calls.number(), given.values())),
    ),
}


@dataclass(frozen=True)
class Settings:
    population: int
    generations: int
    elites: int
    tournament: int
    epochs: int
    changes: int
    crossover: float
    mutations: dict[str, float]
    width_step: float
    activations: list[str]
    protect: list[str]  # the paths that the globs match
    max_params: int | None
    monitor: str
    validation: float
    test: float
    sign: int  # by which the monitored vertex is the lower the better
    batch: int


def search_settings(graph: Graph, overrides: Mapping[str, Any]) -> Settings:
    chosen = _DEFAULTS | graph.settings.get("search", {}) | dict(overrides)
    calls.refuse_unknown("search", chosen, list(_DEFAULTS))
    train = settings_for(graph, {})
    if chosen["validation"] is None:
        chosen["validation"] = train.validation or 0.2
    calls.require(chosen, _DEMANDS)
    if chosen["elites"] >= chosen["population"]:
        if "elites" in {*overrides, *graph.settings.get("search", {})}:
            raise GraphadError(
                f"{chosen['elites']} elites leave no room for a child "
                f"in a population of {chosen['population']}",
                "Use fewer elites, or a larger population.",
            )
        chosen["elites"] = chosen["population"] - 1
    if chosen["validation"] + chosen["test"] >= 1:
        raise GraphadError("'validation' and 'test' leave no rows to train on", "Lower them.")
    chosen["activations"] = list(as_paths(chosen["activations"]) or ["identity"])
    for key, known in (("mutations", MUTATIONS), ("activations", ACTIVATIONS)):
        for name in (name for name in chosen[key] if name not in known):
            raise GraphadError(f"there is no {key[:-1]} {name!r}", did_you_mean(name, known))
    # An accuracy is what a classifier is wanted for, unless the spec says what to monitor.
    accuracies = [path for path, vertex in graph.vertices.items() if vertex.op == "accuracy"]
    stated = chosen["monitor"] or graph.settings.get("train", {}).get("monitor")
    train = settings_for(graph, {"monitor": stated or next(iter(accuracies), None)})
    predicting = needed(graph, [graph[path] for path in graph.outputs])
    for path in (path for path in (str(graph.loss), train.monitor) if graph[path] in predicting):
        raise GraphadError(
            f"the outputs include '{path}', so a search cannot tell the model from its judge",
            "List only the predictions under `outputs`.",
            graph[path].location,
        )
    globs = as_paths(chosen["protect"]) or ()
    chosen["protect"] = [
        path for glob in globs for path in matching(glob, graph.vertices, "vertex")
    ]
    chosen["mutations"] = {name: float(chosen["mutations"].get(name, 0)) for name in MUTATIONS}
    whole = [key for key, demand in _DEMANDS.items() if demand in (calls.COUNT, _WHOLE)]
    chosen |= {key: int(chosen[key]) for key in whole}
    return Settings(**chosen | {"monitor": train.monitor}, sign=train.sign, batch=train.batch)
