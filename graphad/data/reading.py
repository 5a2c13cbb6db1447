"""A data file as the arrays of a graph's inputs, following the spec's `data` section."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from graphad.data import files, images, streaming
from graphad.data.dataset import (
    Dataset,
    InputArray,
    batch_axis,
    check_precision,
    mask_missing_values,
)
from graphad.errors import GraphadError, listing
from graphad.graph.arrays import converted
from graphad.graph.graph import Graph
from graphad.graph.lowering import Watch, needed, required_inputs
from graphad.graph.vertex import Vertex, given_dtype
from graphad.io.references import FileReference, beside
from graphad.ir.node import Array
from graphad.model.aliases import by_path
from graphad.model.encodings import columns_of
from graphad.model.inputs import gathered, sizes_from
from graphad.model.sources import data_file


class Frame(Protocol):
    """A data frame of pandas or Polars, or an Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source = Mapping[str, Any] | Frame | str | os.PathLike[str]
_IN_MEMORY = "the data"
_CHECKED = 1 << 21  # the first numbers of a mapped array, which stand for the rest


def own_file(graph: Graph, key: str) -> Path | None:
    """The `file` or the `validation` of the spec's `data` section."""
    file = graph.settings.get("data", {}).get(key)
    if not isinstance(file, FileReference):
        return data_file(graph, key)
    hint = "Put the data in the spec's folder or below it, or give it with --data."
    return beside(file.holder, file, hint, or_folder=True)


def inputs_for(graph: Graph, paths: Iterable[str]) -> list[Vertex]:
    """The inputs without which these vertices have no value."""
    return required_inputs(graph, needed(graph, [graph[path] for path in paths]), Watch())


def targets_of(graph: Graph) -> list[Vertex]:
    """The inputs that are to be predicted: those that the outputs do without."""
    features = set(inputs_for(graph, graph.outputs))
    used = {operand for vertex in graph.expressions for operand in vertex.operands} | features
    if features == used.intersection(graph.inputs.values()):  # as when an output is the loss
        features -= _compared_inputs(graph)
    return [v for v in graph.inputs.values() if v in used and v not in features]


def _compared_inputs(graph: Graph) -> set[Vertex]:
    """Those that a loss takes as its target, or that the loss subtracts from a prediction."""
    losses = ("mse", "mae", "huber", "cross_entropy", "bce_with_logits", "kl_div")
    reads = {vertex: frozenset([vertex]) for vertex in graph.inputs.values()}
    learning, found = {graph[path] for path in graph.trainable}, set[Vertex]()
    for vertex in graph.expressions:
        parts = {each: reads.get(each, frozenset()) for each in vertex.operands}
        reads.setdefault(vertex, frozenset().union(*parts.values()))
        if not learning.isdisjoint(parts):
            learning.add(vertex)
        if vertex.op in losses:
            found.add(vertex.arguments["target"])
        if vertex.op in losses or (vertex.op == "subtract" and graph.loss in graph.outputs):
            guessed = {each for side in learning.intersection(parts) for each in parts[side]}
            found |= reads[vertex] - guessed if guessed else set()
    return found


def read_data(graph: Graph, inputs: Sequence[Vertex], source: Source | None = None) -> Dataset:
    """Checked arrays for the inputs, from memory or from a file: by default, the spec's."""
    dataset = read_unfilled(graph, inputs, source).filled(graph)
    return replace(dataset, arrays={name: np.asarray(x) for name, x in dataset.arrays.items()})


def read_unfilled(
    graph: Graph, inputs: Sequence[Vertex], source: Source | None, key: str = "file"
) -> Dataset:
    """As `read_data`, but the gaps that means will fill are still NaN, and images not decoded."""
    if not inputs:
        return Dataset({})
    reader = _Reader(graph, inputs)
    reader.section["is_confined"] = source is None and isinstance(
        reader.section.get(key), FileReference
    )
    source = own_file(graph, key) if source is None else source
    if source is None:
        raise GraphadError(
            f"there is no data for the input {listing(vertex.name for vertex in inputs)}",
            "Give a file (--data on the command line), "
            "or name one in the spec with `data: {file: ...}`.",
        )
    try:
        dataset = reader.read(source)
    except MemoryError as error:
        raise GraphadError(f"the data is too large for the memory. {error}".strip()) from None
    sizes_from(inputs, [dataset.arrays[vertex.name].shape for vertex in inputs])
    return dataset


class _Reader:
    def __init__(self, graph: Graph, inputs: Sequence[Vertex]) -> None:
        self.inputs = inputs
        self.section = graph.settings.get("data", {})
        if self.section.get("missing") == "mean":
            self.section["targets"] = [vertex.name for vertex in targets_of(graph)]
        self.targets = targets_of(graph) if "images" in self.section else []
        self.aliases = graph.aliases
        self.names = {path: columns_of(self.section, path) for path in graph.inputs}

    def read(self, source: Any) -> Dataset:
        if hasattr(source, "__arrow_c_stream__"):
            from graphad.data.tables.typed import from_frame

            return self._from_table(from_frame(source, _IN_MEMORY))
        if not isinstance(source, str | os.PathLike):
            return self._from_arrays(source, _IN_MEMORY)
        file = os.fspath(source)
        if self.section.get("images") and (found_images := images.listed(file)):
            return self._from_images(file, found_images)
        self.section["home"] = os.path.dirname(file)
        if not self.section.keys() & {"images", "text"} and streaming.is_large(file, self.inputs):
            return streaming.read_in_parts(file, self._from_table)
        if files.holds_arrays(file):
            found = files.read_arrays(file)
            arrays = self._named(found, file) if isinstance(found, np.ndarray) else found
            try:
                return self._from_arrays(arrays, file)
            except GraphadError as error:
                if file not in error.message:
                    error.message = f"{file}: {error.message}"
                raise
        from graphad.data.tables.table import ReadOptions

        options = ReadOptions(
            names=[name for each in self.names.values() for name in each],
            header=self.section.get("header"),
            sheet=self.section.get("sheet"),
            classes=self.section.get("classes", ()),
            decimal=self.section.get("decimal"),
            missing=self.section.get("missing_values", ()),
            all_rows=self.section.get("all_rows", "text" in self.section),
        )
        return self._from_table(files.read_table(file, options))

    def _from_images(self, source: str, found: Sequence[Path]) -> Dataset:
        """A table of the files, in which the target's column has the subfolders."""
        from graphad.data.tables.typed import from_frame

        columns = {}
        for vertex in self.inputs:
            name = self.names[vertex.name][0]
            if vertex.name in self.section["images"]:
                columns[name] = list(map(str, found))
                continue
            if vertex not in self.targets or len(self.inputs) > 2:
                hint = "Give a table with a column of file names, and the other columns."
                raise GraphadError(f"a folder of images cannot give '{vertex.name}'", hint)
            known = self.section.setdefault("classes", {})
            are_new = name not in known and self.section.get("infer_classes", True)
            columns[name] = images.classes_of(source, found, are_new=are_new)
            known |= {name: sorted(set(columns[name]))} if are_new else {}
        self.section["is_confined"] = False  # no text names these files
        return self._from_table(from_frame(columns, source))

    def _from_table(self, table: Any, encodings: Mapping[str, Any] = {}) -> Dataset:
        from graphad.data.features import from_table

        table = replace(table, missing=self.section.get("missing_values", ()))
        known = (
            {"classes": encodings.get("classes", {}), "infer_classes": False} if encodings else {}
        )
        return from_table(table, self.inputs, self.names, self.section | known)

    def _named(self, array: Array, file: str) -> dict[str, Array]:
        """The array of an `.npy` file: records, the columns of a table, or the only input."""
        if array.dtype.names:
            return {name: array[name] for name in array.dtype.names}
        header = self.section.get("header")
        if header and array.shape[1:] == (len(header),):
            return dict(zip(header, array.T, strict=True))
        if len(self.inputs) == 1:
            return {self.inputs[0].name: array}
        raise GraphadError(
            f"'{file}' holds one array, of shape {array.shape}, "
            f"for the inputs {listing(vertex.name for vertex in self.inputs)}",
            "Give a folder with an .npy file for each input, "
            "or name the array's columns in the spec with `data: {header: [x, y]}`.",
        )

    def _from_arrays(self, source: Any, file: str) -> Dataset:
        """Arrays under the names of inputs or of their one column, or else columns of a table."""
        if not hasattr(source, "keys"):
            gathered(self.inputs, source)
        source = by_path(source, self.aliases)
        keys = {
            vertex: next((key for key in (vertex.name, *only) if key in source), None)
            for vertex in self.inputs
            for only in [self.names[vertex.name] if len(self.names[vertex.name]) == 1 else []]
        }
        absent = [vertex for vertex, key in keys.items() if key is None]
        if any(self.names[v.name] != [v.name] for v in absent) or any(
            _is_text(source[key]) for key in keys.values() if key
        ):
            from graphad.data.tables.typed import from_arrays

            self.names |= {vertex.name: [key] for vertex, key in keys.items() if key}
            return self._from_table(from_arrays(source, file))
        if absent:
            gathered(absent, source)
        given = {vertex: self._input_array(vertex, source[key]) for vertex, key in keys.items()}
        sizes = sizes_from(self.inputs, [each.array.shape for each in given.values()])
        return Dataset.of(file, given, self.section, np.arange(sizes.get("batch", 0)) + 1, {})

    def _input_array(self, vertex: Vertex, given: Any) -> InputArray:
        """NaN in an array is a number like any other, unless the spec states a policy."""
        what = f"the input '{vertex.name}'"
        if marks := self.section.get("missing_values"):
            is_float = isinstance(given, np.ndarray) and given.dtype.kind == "f"
            numbers = given if is_float else converted(given, np.dtype("float64"), what)
            given = mask_missing_values(numbers, marks)
        # A mapped array stays on the disk, and is converted a batch at a time.
        is_mapped = isinstance(given, np.memmap) and given.dtype.kind in "biuf"

        def in_dtype(array: Any, dtype: Any) -> Array:
            return np.asarray(array) if is_mapped else converted(array, np.dtype(dtype), what)

        is_narrow = isinstance(given, np.ndarray) and np.can_cast(given.dtype, vertex.dtype)
        dtype, axis = vertex.dtype if is_narrow else given_dtype(vertex), batch_axis(vertex)
        may_round, has_policy = (
            dtype == "float32" and not is_narrow,
            marks or "missing" in self.section,
        )
        if axis is None or not (may_round or has_policy):
            return InputArray(in_dtype(given, dtype))
        array = in_dtype(given, "float64")
        if array.ndim != len(vertex.shape):  # which the check of the sizes will report
            return InputArray(array)
        rows = np.moveaxis(array, axis, 0)
        if may_round:
            count = _CHECKED // max(rows[:1].size, 1) + 2 if is_mapped else None
            check_precision(rows[:count], vertex, what)
        if not has_policy:
            return InputArray(in_dtype(array, dtype))
        gaps = np.isnan(rows).any(tuple(range(1, rows.ndim))).reshape(-1, 1)
        array = array if is_mapped or vertex.dtype.kind == "f" else np.nan_to_num(array)
        return InputArray(in_dtype(array, dtype), gaps, [vertex.name])


def _is_text(given: Any) -> bool:
    while isinstance(given, list | tuple) and given:
        given = given[0]
    kind = getattr(getattr(given, "dtype", None), "kind", "")
    if kind == "O":
        return any(isinstance(each, str) for each in np.asarray(given).flat)
    return isinstance(given, str) or kind in ("U", "S")
