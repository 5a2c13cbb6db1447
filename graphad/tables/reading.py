"""A data file as the arrays of a graph's inputs, following the spec's `data` section."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphad.errors import GraphadError, GraphadWarning, did_you_mean, listing
from graphad.graph.graph import Graph
from graphad.graph.lowering import Watch, needed
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model import storage
from graphad.model.data import gathered, sizes_from
from graphad.model.query import required_inputs
from graphad.tables.columns import Columns
from graphad.tables.numbers import check_fit, read_numbers
from graphad.tables.text import Table, read_table

Source = Mapping[str, Any] | str | os.PathLike[str]
_MISSING = ("error", "drop", "keep")


class Dataset(NamedTuple):
    arrays: dict[str, Array]
    columns: dict[str, list[str]]  # of a table: the names that each input's globs came to


def spec_file(graph: Graph) -> Path | None:
    """The file from which the graph was loaded."""
    location = graph.expressions[-1].location
    path = Path(location.file if location else "")
    return path if path.suffix != ".py" and path.is_file() else None


def data_file(graph: Graph) -> Path | None:
    """The file that the spec names, which is relative to the spec."""
    file, spec = graph.settings.get("data", {}).get("file"), spec_file(graph)
    return None if file is None else (spec.parent if spec else Path()) / file


def batch_axis(vertex: Vertex) -> int | None:
    return vertex.shape.index("batch") if "batch" in vertex.shape else None


def inputs_for(graph: Graph, paths: Iterable[str]) -> list[Vertex]:
    """The inputs without which these vertices have no value."""
    return required_inputs(graph, needed(graph, [graph[path] for path in paths]), Watch())


def read_data(graph: Graph, inputs: Sequence[Vertex], source: Source | None = None) -> Dataset:
    """Checked arrays for the inputs, from a mapping or a file: by default, the spec's."""
    if not inputs:
        return Dataset({}, {})
    source = data_file(graph) if source is None else source
    if source is None:
        raise GraphadError(
            f"there is no data for the input {listing(vertex.name for vertex in inputs)}",
            "Give a .csv or .npz file (--data on the command line), "
            "or name one in the spec with `data: {file: ...}`.",
        )
    columns: dict[str, list[str]] = {}
    if isinstance(source, str | os.PathLike):
        if Path(source).suffix.lower() in (".npz", ".safetensors"):
            source = storage.read(source).params
        else:
            source, columns = _from_table(read_table(os.fspath(source)), graph, inputs)
    arrays = gathered(inputs, source)
    sizes_from(inputs, [array.shape for array in arrays])
    return Dataset({v.name: array for v, array in zip(inputs, arrays, strict=True)}, columns)


def _from_table(table: Table, graph: Graph, inputs: Sequence[Vertex]) -> Dataset:
    section = graph.settings.get("data", {})
    names = {path: section.get("columns", {}).get(path, path) for path in graph.inputs}
    finder = Columns(table, {k: [v] if isinstance(v, str) else v for k, v in names.items()})
    chosen = {vertex: finder.of(vertex.name) for vertex in inputs}
    numbers = read_numbers(table, sorted({index for each in chosen.values() for index in each}))
    for vertex, indices in chosen.items():
        for index in indices:
            check_fit(table, index, numbers[index], vertex.dtype)
    kept = _rows_kept(table, numbers, chosen, section.get("missing", "error"))
    arrays, columns = {}, {}
    for vertex, indices in chosen.items():
        columns[vertex.name] = [table.header[index] for index in indices]
        block = np.stack([numbers[index][kept] for index in indices], axis=1)
        arrays[vertex.name] = _shaped(block, vertex, table.file, columns[vertex.name])
    return Dataset(arrays, columns)


def _rows_kept(
    table: Table, numbers: Mapping[int, Array], chosen: Mapping[Vertex, list[int]], policy: str
) -> Array:
    if policy not in _MISSING:
        raise GraphadError(
            f"tables cannot be read with `missing: {policy}`", did_you_mean("", _MISSING)
        )
    kept = np.ones(len(table.rows), bool)
    for vertex, indices in chosen.items():
        if policy == "keep" and vertex.dtype.kind == "f":
            continue
        for index in indices:
            gaps = np.isnan(numbers[index])
            if gaps.any() and policy != "drop":
                hint = "Fill it in, or skip such rows with `data: {missing: drop}` in the spec."
                raise table.error(int(gaps.argmax()), index, "the value is missing", hint)
            kept &= ~gaps
    if not kept.any():
        raise GraphadError(f"{table.file}: every row has a missing value")
    if not kept.all():
        rows = listing(table.row_numbers[row] for row in np.flatnonzero(~kept)).replace("'", "")
        message = f"{table.file}: skipped the rows with missing values: {rows}"
        warnings.warn(message, GraphadWarning, stacklevel=2)
    return kept


def _shaped(block: Array, vertex: Vertex, file: str, columns: Sequence[str]) -> Array:
    """Rows go along the batch axis, or else the first. The columns fill the others, in C order."""
    axis = batch_axis(vertex) or 0
    rest = [size if isinstance(size, int) else -1 for size in vertex.shape]
    del rest[axis : axis + 1]
    try:
        array = block.reshape(len(block), *rest)
    except ValueError:
        count = math.prod(size for size in rest if size != -1)
        raise GraphadError(
            f"the input '{vertex.name}' of shape {vertex.shape} takes "
            f"{'a multiple of ' * (-1 in rest)}{count} of the columns of '{file}', "
            f"but was given {len(columns)}: {listing(columns)}",
            "Change its shape, or its `columns` in the spec's `data` section."
            if rest.count(-1) < 2
            else "A table cannot tell two sizes apart. Fix one, or use .npz.",
            vertex.location,
        ) from None
    is_scalar = not vertex.shape and (array == array[0]).all()
    return np.asarray(array[0]) if is_scalar else np.moveaxis(array, 0, axis)
