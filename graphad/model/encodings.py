"""How a trained model reads a table, which must go wherever its values go."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from graphad.errors import GraphadError, listing
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.vertex import Vertex
from graphad.model.gradients import is_glob

_EXPORTED: tuple[str, ...] = ("columns", "classes", "infer_classes", "fill", "missing", "predicts")
_EXPORTED += ("missing_values", "decimal", "header", "all_rows", "images", "text")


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


def scores_for(graph: Graph, logits: Iterable[Vertex], classes: int) -> list[Vertex]:
    """What may score a target's classes: its logits, or else an output with a score for each."""
    outputs = (graph[path] for path in graph.outputs)
    return [*logits, *(vertex for vertex in outputs if vertex.shape[1:] == (classes,))]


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


def _exported_name(graph: Graph, vertex: Vertex) -> str:
    """Its name in an exported file, where an output that merely repeats it takes its place."""
    outputs = (graph[path] for path in graph.outputs)
    return next((x for x in outputs if x.op == "alias" and vertex in x.operands), vertex).name


def export_metadata(graph: Graph) -> str:
    """The `data` section as JSON, for a file that has only what the outputs need."""
    section = {k: v for k, v in graph.settings.get("data", {}).items() if k in _EXPORTED}
    kept = set(needed(graph, [graph[path] for path in graph.outputs]))
    for name in (name for name, vertex in graph.inputs.items() if vertex not in kept):
        column, *others = columns_of(section, name)
        if not others and column in section.get("classes", {}):
            logits = (vertex for vertex in logits_for(graph, graph[name]) if vertex in kept)
            if scores := scores_for(graph, logits, len(section["classes"][column])):
                section.setdefault("predicts", {})[column] = _exported_name(graph, scores[0])
            else:
                del section["classes"][column]
        for key in ("columns", "fill"):
            section.get(key, {}).pop(name, None)
    section = {key: value for key, value in section.items() if value != {}}
    text = json.dumps(section, ensure_ascii=False) if section else ""
    # It is read back as YAML, which takes neither these characters nor surrogate pairs.
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff-\uffff]", lambda c: f"\\u{ord(c[0]):04x}", text)
