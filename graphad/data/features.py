"""A table's columns as the arrays of inputs: numbers, labels and one-hot features."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.data.classes import class_numbers, infer_classes
from graphad.data.columns import Columns
from graphad.data.dataset import Dataset, InputArray, check_precision, row_axis
from graphad.data.preparing import prepared
from graphad.data.tables.numbers import Numbers, check_representable
from graphad.data.tables.table import Table
from graphad.data.tokens import companions
from graphad.errors import GraphadError, did_you_mean, listing
from graphad.graph.vertex import Vertex, given_dtype
from graphad.ir.node import Array
from graphad.system import capacity

_YES_AND_NO = ["no", "yes"]
_MOST_ONE_HOT = 10_000  # beyond this, a column is one of names or of free text


def from_table(
    table: Table,
    inputs: Sequence[Vertex],
    names: Mapping[str, Sequence[str]],
    section: Mapping[str, Any],
) -> Dataset:
    finder = Columns(table, names)
    given = prepared(table, finder, inputs, section)
    plain = [vertex for vertex in inputs if vertex not in given]
    used = (index for vertex in plain for index in finder.of(vertex.name))
    numbers = Numbers(table, section.get("decimal"), used)
    stated = {i: v for name, v in section.get("classes", {}).items() for i in finder.named(name)}
    if len(inputs) == len(names):  # or else the column may be that of an absent target
        for name in section.get("classes", {}):
            if not finder.named(name) and name not in section.get("predicts", ()):
                message = f"`classes` lists the column '{name}', which '{table.file}' does not have"
                raise GraphadError(message, did_you_mean(name, table.header))
    infers = section.get("infer_classes", True)
    columns = {
        v.name: list(x.columns) for v, x in given.items() if v.name not in companions(section)
    }
    classes, labels = {}, []
    for vertex in plain:
        if vertex.type.dtype.is_complex:
            hint = "Declare an input for each part, and join them in a vertex: `z: re + 1j * im`."
            raise GraphadError(f"a table cannot give the complex input '{vertex.name}'", hint)
        indices = finder.of(vertex.name)
        known = {
            i: stated.get(i) or (_classes(table, i, vertex) if infers else None) for i in indices
        }
        try:
            widths = _widths(table, vertex, indices, known, stated)
        except GraphadError:
            for index in (index for index in indices if not known[index]):
                numbers.read(index)  # a column that is neither numbers nor classes comes first
            raise
        dtype = given_dtype(vertex)
        size = len(table) * sum(widths) * dtype.itemsize + 9 * len(table) * max(widths)
        hint = "A column of text takes a number for each of its classes in every row."
        capacity.require(size, f"the input '{vertex.name}'", hint * (max(widths) > 1))
        block = np.empty((len(table), sum(widths)), dtype)
        gaps = np.zeros((len(table), len(indices)), bool)
        for place, (index, end) in enumerate(zip(indices, np.cumsum(widths), strict=True)):
            if choices := known[index]:
                values = class_numbers(table, index, choices)
                classes[table.header[index]] = list(choices)
                labels.append(values)
            else:
                values = numbers.read(index)
                check_representable(table, index, values, dtype)
                what = f"{table.file}: column '{table.header[index]}'"
                check_precision(values[:, None], vertex, what)
            gaps[:, place] = np.isnan(values)
            part = block[:, end - widths[place] : end]
            if widths[place] > 1:
                one_hot = values[:, None] == range(widths[place])
                part[...] = np.where(gaps[:, [place]], np.nan, one_hot)
            else:
                part[:, 0] = values if vertex.dtype.kind == "f" else np.nan_to_num(values)
        columns[vertex.name] = [table.header[index] for index in indices]
        given[vertex] = InputArray(_shaped(block, vertex, table), gaps, columns[vertex.name])
    encodings = {"columns": columns, "classes": classes}
    return Dataset.of(table.file, given, section, table.row_numbers, encodings, labels)


def _classes(table: Table, column: int, vertex: Vertex) -> list[str] | None:
    if vertex.dtype.kind != "b":
        return infer_classes(table, column, is_float=vertex.dtype.kind == "f")
    first = table.text(column).drop_null()[:1].to_pylist()
    return _YES_AND_NO if first and first[0].casefold() in _YES_AND_NO else None


def _sizes(vertex: Vertex) -> list[int]:
    """Those that columns fill, with -1 for one that the data gives."""
    sizes = [size if isinstance(size, int) else -1 for size in vertex.shape]
    del sizes[row_axis(vertex) : row_axis(vertex) + 1]
    return sizes


def _widths(
    table: Table,
    vertex: Vertex,
    indices: Sequence[int],
    known: Mapping[int, list[str] | None],
    stated: Collection[int],
) -> list[int]:
    """A float input gets text one-hot, or two classes as 0 and 1 if only that fits its shape."""
    sizes = _sizes(vertex)
    wanted = math.prod(size for size in sizes if size != -1)
    is_float = vertex.dtype.kind == "f"
    one_hot = [len(known[index] or [0]) if is_float else 1 for index in indices]
    narrow = [1 if width == 2 else width for width in one_hot]
    for widths in (one_hot, narrow):
        is_multiple = sizes.count(-1) == 1 and wanted and sum(widths) % wanted == 0
        is_exact = -1 not in sizes and sum(widths) == wanted
        if is_exact or (is_multiple and max(widths) <= _MOST_ONE_HOT):
            return widths
    texts = [
        f"'{table.header[index]}' is text, so it takes a column for each of its {len(names):,} "
        f"classes ({listing(names, 4)}). "
        for index in indices
        if is_float and (names := known[index])
    ]
    cure = "Change its shape, or its `columns` in the spec's `data` section."
    guessed = [table.header[i] for i in indices if is_float and known[i] and i not in stated]
    if guessed and sum(narrow) < wanted:
        cure = (
            f"The model has no saved classes for {listing(guessed)}, so it has only those that "
            "this data shows. If it was built for more, list them under `classes` in the spec's "
            "`data` section, or use the model.safetensors that `train` saved. "
            f"Otherwise {cure[0].lower()}{cure[1:]}"
        )
    fewer = f", or {sum(narrow)} with two classes as one 0 or 1" * (narrow != one_hot)
    raise GraphadError(
        f"the input '{vertex.name}' of shape {vertex.shape} takes "
        f"{'a multiple of ' * (-1 in sizes)}{wanted} of the columns of '{table.file}', "
        f"but was given {sum(one_hot)}{fewer}: {listing(table.header[i] for i in indices)}",
        "".join(texts[:4]) + cure
        if sizes.count(-1) < 2
        else "A table cannot tell two sizes apart. Fix one, or use .npz.",
        vertex.location,
    )


def _shaped(block: Array, vertex: Vertex, table: Table) -> Array:
    """Rows go along the batch axis, or else the first. The columns fill the others, in C order."""
    array = block.reshape(len(block), *_sizes(vertex))
    if vertex.shape:
        return np.moveaxis(array, 0, row_axis(vertex))
    if (array != array[0]).any():
        raise GraphadError(
            f"the input '{vertex.name}' is one number, but its column in '{table.file}' varies",
            "Give it the shape [batch].",
            vertex.location,
        )
    return np.asarray(array[0])
