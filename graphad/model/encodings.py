"""How a trained model reads a table, which must go wherever its values go."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from graphad.errors import GraphadError, listing
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.vertex import Vertex
from graphad.model.gradients import is_glob


def folded(name: str) -> str:
    """The name in one letter case, with one space for each run of spaces or underscores."""
    normal = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\ufeff\u200b]+", " ", normal).strip()


def column_key(name: str) -> str:
    """Names with the same key mean the same column."""
    return folded(name).replace(" ", "")


def columns_of(section: Mapping[str, Any], name: str) -> list[str]:
    names = section.get("columns", {}).get(name, name)
    return [names] if isinstance(names, str) else list(names)


def logits_for(graph: Graph, target: Vertex) -> Iterator[Vertex]:
    """What the losses and accuracies compare with a target."""
    for vertex in graph.expressions:
        logits = vertex.arguments.get("logits")
        if isinstance(logits, Vertex) and logits.name and target in vertex.operands:
            yield logits


def inherited(graph: Graph, trained: Graph, file: str, *, is_whole: bool) -> Graph:
    """The graph with the encodings of `trained`, from which it takes some values or all.

    An input keeps its own if the spec gives it other columns, as for new data, and so does a target
    unless the whole model is loaded, as for a new head.
    """
    settings, theirs = graph.settings, trained.settings.get("data", {})
    own = settings.get("data", {})
    features = set(needed(graph, [graph[path] for path in graph.outputs]))
    taken: dict[str, dict[str, Any]] = {"columns": {}, "classes": {}, "fill": {}}
    for name, vertex in graph.inputs.items():
        old, stated = columns_of(theirs, name), columns_of(own, name)
        is_alike = name in trained.inputs and trained[name].shape == vertex.shape
        is_same = sorted(map(column_key, stated)) == sorted(map(column_key, old))
        is_same = is_same or stated == [name] or any(map(is_glob, stated))
        is_feature = vertex in features and not list(logits_for(graph, vertex))
        if is_alike and is_same and (is_whole or is_feature):
            for key, names in (("columns", [name]), ("classes", old), ("fill", [name])):
                taken[key] |= {k: v for k, v in theirs.get(key, {}).items() if k in names}
    for column, classes in own.get("classes", {}).items():
        if classes != taken["classes"].get(column, classes):
            raise GraphadError(
                f"the spec gives '{column}' the classes {listing(classes)}, but the values in "
                f"'{file}' were trained with {listing(taken['classes'][column])}",
                "Take that column out of `classes` in the spec's `data` section.",
            )
    own |= {key: own.get(key, {}) | entries for key, entries in taken.items() if entries}
    if "infer_classes" in theirs and taken["columns"].keys() == graph.inputs.keys():
        own.setdefault("infer_classes", theirs["infer_classes"])
    if is_whole and "trained_on" in theirs:
        own["trained_on"] = theirs["trained_on"]
    return graph.replace(settings=settings | {"data": own}) if own else graph
