"""A model on new data: its inputs from a file, and its outputs with the names of classes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from graphad.data.dataset import Dataset, batch_axis
from graphad.data.reading import Source, inputs_for, read_data, read_unfilled, targets_of
from graphad.distributed.all_rows import run_in_batches
from graphad.errors import GraphadError, listing, warn
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.aliases import aliased
from graphad.model.encodings import column_key, columns_of, logits_for, scores_for
from graphad.model.gradients import Paths, as_paths
from graphad.model.model import Model
from graphad.model.params import is_untrained
from graphad.model.sources import data_file

_BLANKS: dict[str, Any] = {"f": np.nan, "U": "", "b": False}  # for files without empty cells


def load_data(
    model: Model, data: Source | None = None, *, outputs: Paths = None
) -> dict[str, Array]:
    """Reads a model's inputs from a file or a data frame, and returns arrays by name.

    Args:
        model: A trained model encodes text and missing values as it did in training. An untrained
            one remembers the classes in the first data that it reads.
        data: By default, the file that the spec names.
        outputs: Reads only the inputs that these vertices need.
    """
    graph, paths = model.graph, as_paths(outputs)
    inputs = list(graph.inputs.values()) if paths is None else inputs_for(graph, paths)
    dataset = read_data(graph, inputs, data)
    if guessed := _without_classes(dataset, graph.settings.get("data", {})):
        # So that the next file is numbered alike, and a saved model knows its classes.
        model._graph = replace(dataset, encodings={"classes": guessed}).described(graph)
    return dataset.arrays


def predict(
    model: Model, data: Source | None = None, *, training: bool = False
) -> dict[str, Array]:
    """Computes the outputs for a file or a data frame, which needs no target column.

    If the target was text, the first entry is each row's most likely class, under the target
    column's name. Rows that `missing: drop` skips are masked, so that the rows still line up.
    """
    graph = model.graph
    try:
        dataset = read_unfilled(graph, inputs_for(graph, graph.outputs), data).filled(graph)
    except GraphadError as error:
        error.remedy = f"{_why_targets(graph, error)} {error.remedy}".strip()
        raise
    section = graph.settings.get("data", {})
    if guessed := _without_classes(dataset, section):
        _check_inferred_classes(model, data, guessed)
    classifiers = list(_classifiers(graph, section, dataset))
    paths = [*graph.outputs, *(vertex.name for _, _, vertex in classifiers)]
    values = run_in_batches(model, dataset.arrays, paths, training=training)
    results: dict[str, Array] = {}
    for column, classes, vertex in classifiers:
        scores = values[vertex.name]
        title = f"{column}.class" if column in graph.outputs else column
        results[title] = _aligned(_named(scores, classes), 0, dataset)
    results |= {f"{name}.file": files.astype(str) for name, files in dataset.files.items()}
    for path in graph.outputs:
        if isinstance(values[path], tuple):
            parts = zip(values[path], graph[path].shape, strict=True)
            for index, (part, shape) in enumerate(parts):
                axis = shape.index("batch") if "batch" in shape else None
                results[f"{path}[{index}]"] = _aligned(part, axis, dataset)
        else:
            results[path] = _aligned(values[path], batch_axis(graph[path]), dataset)
    return aliased(results, graph.aliases)


def _why_targets(graph: Graph, error: GraphadError) -> str:
    """For an error about an input that only a loss among the outputs would need."""
    names = (f"'{vertex.name}'" for vertex in targets_of(graph))
    if graph.loss not in graph.outputs or not any(name in error.message for name in names):
        return ""
    return (
        f"The model's outputs ({listing(graph.outputs)}) include its loss, as they do when a spec "
        "has no `outputs`, and the loss needs the target. To predict, name the prediction in the "
        "spec with `outputs: [NAME]`."
    )


def _without_classes(dataset: Dataset, section: Mapping[str, Any]) -> dict[str, list[str]]:
    """The columns of text whose classes the model does not list, however the file spells them."""
    if not (found := dataset.encodings.get("classes")):
        return {}
    listed = set(map(column_key, section.get("classes", {})))
    return {name: classes for name, classes in found.items() if column_key(name) not in listed}


def _check_inferred_classes(
    model: Model, data: Source | None, guessed: Mapping[str, list[str]]
) -> None:
    """Values that were learnt mean nothing unless the classes are numbered as they were then."""
    graph, own = model.graph, data_file(model.graph)
    message = f"the model has no classes for the column {listing(sorted(guessed))}"
    hint = "A model that `train` saved knows its own."
    is_file = own and isinstance(data, str | os.PathLike) and own.exists() and own.samefile(data)
    if data is None or is_file or is_untrained(graph, model.params, model.seed):
        warn(f"{message}, so it numbers those of this data. {hint}")
        return
    column, classes = next(iter(guessed.items()))
    raise GraphadError(
        f"{message}, and this data may number them otherwise than the model's values expect",
        f"{hint} Otherwise list them in the spec, in the order of training, as in "
        f"`data: {{classes: {{{column}: {classes[:4]}}}}}`.",
    )


def _classifiers(
    graph: Graph, section: Mapping[str, Any], dataset: Dataset
) -> Iterator[tuple[str, list[str], Vertex]]:
    """For each target with classes: its column, the classes, and the vertex that scores them."""
    scorers = {
        column: [graph[path]] if path in graph else []
        for column, path in section.get("predicts", {}).items()
    }
    for target in targets_of(graph):
        column, *others = columns_of(section, target.name)
        scorers |= {} if others else {column: list(logits_for(graph, target))}
    for column, logits in scorers.items():
        if not (classes := section.get("classes", {}).get(column)):
            continue
        for vertex in scores_for(graph, logits, len(classes)):
            if vertex.region or vertex.shape[:1] != ("batch",) or len(vertex.shape) > 2:
                continue
            if all(each.name in dataset.arrays for each in inputs_for(graph, [vertex.name])):
                yield column, classes, vertex
                break


def _named(scores: Array, classes: list[str]) -> Array:
    """One score a row is the logit of the second class. A row without a score has no class."""
    scores = scores.reshape(len(scores), -1)
    best = scores[:, 0] > 0 if scores.shape[1] == 1 else scores[:, : len(classes)].argmax(1)
    best = np.where(np.isnan(scores).any(1), len(classes), best)
    names: Array = np.array([*classes, ""])[best]
    return names


def _aligned(array: Array, axis: int | None, dataset: Dataset) -> Array:
    if dataset.kept is None or axis is None:
        return array
    rows = np.moveaxis(array, axis, 0)
    whole = np.ma.array(np.zeros((len(dataset.kept), *rows.shape[1:]), array.dtype), mask=True)
    whole[dataset.kept] = rows
    whole.fill_value = _BLANKS.get(array.dtype.kind, -1)
    aligned: Array = np.moveaxis(whole, 0, axis)
    return aligned
