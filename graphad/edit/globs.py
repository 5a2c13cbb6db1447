"""The globs in `freeze`, `group` and `protect`, once an edit has removed what they name."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.model.gradients import as_paths
from graphad.optim.config import from_config, to_config
from graphad.optim.optimizer import Optimizer


def settings_after(old: Graph, new: Graph) -> dict[str, Any]:
    """The new graph's, without the globs that named only what the edit took out."""
    settings = new.settings
    if "arguments" in (call := settings.get("train", {}).get("optimizer", {})):
        call["arguments"] = _arguments_after(call["arguments"], old, new)
    if "search" in settings:
        settings["search"] = _thinned(settings["search"], "protect", old.vertices, new.vertices)
    return settings


def optimizer_after(optimizer: Optimizer, old: Graph, new: Graph) -> Optimizer:
    before = to_config(optimizer)["arguments"]
    if (after := _arguments_after(before, old, new)) == before:
        return optimizer
    return optimizer.with_arguments({k: from_config(v) for k, v in after.items()})


def _arguments_after(arguments: Mapping[str, Any], old: Graph, new: Graph) -> dict[str, Any]:
    after = _thinned(arguments, "freeze", old.params, new.params)
    given = after.get("groups", [])
    groups = given if isinstance(given, list | tuple) else [given]
    left = [
        group | {"arguments": own}
        for group in groups
        if "match" in (own := _thinned(group["arguments"], "match", old.trainable, new.trainable))
    ]
    return after if left == list(groups) else _with(after, "groups", left)


def _thinned(
    section: Mapping[str, Any], key: str, old: Collection[str], new: Collection[str]
) -> dict[str, Any]:
    """A glob that never matched stays, to be reported as the slip that it is."""

    def matches(glob: str, paths: Collection[str]) -> bool:
        return any(fnmatchcase(path, glob) for path in paths)

    globs = as_paths(section.get(key)) or ()
    left = [glob for glob in globs if matches(glob, new) or not matches(glob, old)]
    return dict(section) if len(left) == len(globs) else _with(section, key, left)


def _with(section: Mapping[str, Any], key: str, items: list[Any]) -> dict[str, Any]:
    return {k: items if k == key else v for k, v in section.items() if items or k != key}


def untrained(graph: Graph, optimizer: Optimizer | None) -> set[str]:
    """The parameters that this optimiser, or else the spec's, would leave alone."""
    paths = graph.params.keys() - set(graph.trainable)
    with suppress(GraphadError):  # a faulty `train` section is for training to report
        optimizer = optimizer or from_config(graph.settings.get("train", {}).get("optimizer"))
        if isinstance(optimizer, Optimizer):
            paths |= optimizer.frozen(graph)
            paths |= {path for path in graph.trainable if optimizer.settings_for(path)["lr"] == 0}
    return paths
