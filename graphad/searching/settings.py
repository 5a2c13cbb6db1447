"""How a search runs: the spec's `search` section, with the caller's overrides and the defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from graphad.edit.layers import ACTIVATIONS
from graphad.errors import GraphadError, did_you_mean
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.model.gradients import Paths, as_paths, matching
from graphad.optim.config import to_config
from graphad.optim.optimizer import Optimizer
from graphad.system import constraints
from graphad.training.settings import settings_for


class Overrides(TypedDict, total=False):
    """The keys of a spec's `search` section, and two of its `train` section."""

    population: int | None
    generations: int | None
    elites: int | None
    tournament: int | None
    epochs: int | None
    changes: int | None
    crossover: float | None
    mutations: Mapping[str, float] | Sequence[str] | None
    width_step: float | None
    activations: Sequence[str] | None
    protect: Paths
    max_params: int | None
    monitor: str | None
    validation: float | None
    test: float | None
    optimizer: Optimizer | None
    batch: int | None


_OF_TRAINING = ("optimizer", "batch")
MUTATIONS = {
    **dict.fromkeys(["grow", "shrink", "insert"], 2.0),
    **dict.fromkeys(["kernel", "activation", "remove", "connect", "disconnect", "lr"], 1.0),
}
_WHOLE: constraints.Constraint = (
    "a whole number, 0 or more",
    lambda n: constraints.number()(n) and n % 1 == 0,
)
_DEMANDS: dict[str, constraints.Constraint] = {
    **dict.fromkeys(["population", "generations", "tournament", "epochs"], constraints.COUNT),
    **dict.fromkeys(["elites", "changes"], _WHOLE),
    "crossover": ("a chance from 0 to 1", lambda n: constraints.number()(n) and n <= 1),
    "width_step": constraints.POSITIVE,
    "max_params": constraints.optional(constraints.COUNT),
    "validation": ("a share above 0 and below 1", lambda n: constraints.SHARE[1](n) and n > 0),
    "test": constraints.SHARE,
    "mutations": (
        "a list of mutations, or their weights by name, 0 or more",
        lambda given: isinstance(given, Mapping) and all(map(constraints.number(), given.values())),
    ),
}


class Settings(NamedTuple):
    """The fields with defaults are the keys of the spec's section. The others are training's."""

    sign: int  # by which the monitored vertex is the lower the better
    batch: int
    shuffle: bool
    reported: tuple[str, ...]  # the loss, and then the metrics
    population: int = 16
    generations: int = 10
    elites: int = 2
    tournament: int = 2
    epochs: int = 2
    changes: int = 2
    crossover: float = 0.2
    mutations: Mapping[str, float] = MUTATIONS
    width_step: float = 0.2
    activations: Sequence[str] = ("relu", "gelu", "silu", "tanh")
    protect: Sequence[str] = ()  # the paths that the globs match
    max_params: int | None = None
    monitor: str = ""
    validation: Any = None  # a share, by default that of `train`
    test: float = 0.0

    def fixed(self) -> dict[str, Any]:
        """What a resumed search must keep, as plain data."""
        kept = {key: getattr(self, key) for key in _DEFAULTS if key != "generations"}
        return kept | {"monitor": f"{'min' if self.sign > 0 else 'max'}({self.monitor})"}


_DEFAULTS = Settings._field_defaults


def plain(given: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's settings, as a spec's would be read. `None` stands for the spec's own."""
    constraints.refuse_unknown("search", given, list(Overrides.__annotations__))
    found = {key: to_config(value) for key, value in given.items() if value is not None}
    found |= {
        key: list(as_paths(found[key]) or ()) for key in {"protect", "activations"} & {*found}
    }
    if isinstance(mutations := found.get("mutations"), Mapping):
        found["mutations"] = {name: to_config(each) for name, each in mutations.items()}
    elif isinstance(mutations, str | list | set):
        found["mutations"] = dict.fromkeys(as_paths(mutations) or (), 1.0)
    if not isinstance(given.get("optimizer"), Optimizer | Mapping | None):
        raise GraphadError(
            f"{given['optimizer']!r} is no optimiser", "Pass ga.optim.adam(lr=1e-3)."
        )
    return found


def beyond_the_spec(graph: Graph, overrides: Mapping[str, Any]) -> dict[str, Any]:
    stated = _DEFAULTS | graph.settings.get("search", {})
    return {key: overrides[key] for key in sorted(overrides) if overrides[key] != stated.get(key)}


def training_as(graph: Graph, overrides: Mapping[str, Any]) -> Graph:
    """The graph with the overrides of `train` in its spec, from which candidates train."""
    settings = graph.settings
    for key in (key for key in _OF_TRAINING if key in overrides):
        settings.setdefault("train", {})[key] = overrides[key]
    return graph.replace(settings=settings)


def search_settings(graph: Graph, overrides: Mapping[str, Any]) -> Settings:
    own = {key: value for key, value in overrides.items() if key not in _OF_TRAINING}
    chosen = _DEFAULTS | graph.settings.get("search", {}) | own
    constraints.refuse_unknown("search", chosen, list(_DEFAULTS))
    train = settings_for(graph, {})
    if chosen["validation"] is None:
        chosen["validation"] = train.validation or 0.2
    constraints.require(chosen, _DEMANDS)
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
    chosen["protect"] = [p for glob in globs for p in matching(glob, graph.vertices, "vertex")]
    chosen["mutations"] = {name: float(chosen["mutations"].get(name, 0)) for name in MUTATIONS}
    whole = [key for key, demand in _DEMANDS.items() if demand in (constraints.COUNT, _WHOLE)]
    chosen |= {key: int(chosen[key]) for key in whole}
    chosen["max_params"] = chosen["max_params"] and int(chosen["max_params"])
    chosen["monitor"] = train.monitor
    return Settings(train.sign, train.batch, train.shuffle, train.reported, **chosen)
