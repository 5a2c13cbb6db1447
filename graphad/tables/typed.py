"""Tables whose cells have types: spreadsheets, Parquet, data frames and arrays."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphad.errors import GraphadError, did_you_mean, listing
from graphad.ir.node import Array
from graphad.tables.layout import SAMPLE_ROWS, Expected, gridded, likeliest, tabulated
from graphad.tables.table import Cells, Table

_LIKE_THOUSANDS = re.compile(r"-?[0-9]{1,3}\.[0-9]{3}")


def read_workbook(content: bytes, file: str, expected: Expected) -> Table:
    import python_calamine

    try:
        book = python_calamine.load_workbook(io.BytesIO(content))
        if expected.sheet not in (None, *book.sheet_names):
            hint = did_you_mean(expected.sheet, book.sheet_names)
            raise GraphadError(f"'{file}' has no sheet '{expected.sheet}'", hint)
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in ([expected.sheet] if expected.sheet else book.sheet_names)
        }
    except python_calamine.CalamineError as error:
        raise GraphadError(f"'{file}' is damaged or is no spreadsheet: {error}") from None
    layouts = {
        name: likeliest([list(map(_spelt, row)) for row in rows[:SAMPLE_ROWS]], expected)
        for name, rows in sheets.items()
    }
    merits = {name: (each.known_names, bool(each.rows)) for name, each in layouts.items()}
    best, *rivals = [name for name in merits if merits[name] == max(merits.values())]
    if rivals and layouts[best].rows:
        raise GraphadError(
            f"'{file}' has tables on the sheets {listing([best, *rivals])}",
            "Choose one in the spec with `data: {sheet: NAME}`.",
        )
    layout = layouts[best]
    rows = (list(map(_spelt, row)) for row in sheets[best][layout.start :])
    return tabulated(file, layout, gridded(rows, max(len(layout.header), 1)), expected)


def _spelt(cell: Any) -> str:
    """A column may mix numbers and text, so all are spelt, and in a way that has one reading."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


def read_parquet(content: bytes, file: str) -> Table:
    import pyarrow.parquet

    try:
        return from_frame(pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read(), file)
    except (pa.ArrowException, OSError) as error:
        raise GraphadError(f"'{file}' is damaged or is no Parquet file: {error}") from None


def from_frame(frame: Any, file: str) -> Table:
    """Of anything that Arrow takes, such as a data frame of pandas or Polars."""
    table = pa.table(frame)
    if not len(table):
        raise GraphadError(f"'{file}' has no rows")
    named = zip(table.column_names, table.columns, strict=True)
    header, columns = zip(*(each for pair in named for each in _spread(*pair)), strict=True)
    return Table(file, list(header), list(columns), np.arange(len(table)) + 1)


def _spread(name: str, cells: Cells) -> list[tuple[str, Cells]]:
    """A column of equally long lists is the columns `name[0]`, `name[1]` and so on."""
    if hasattr(cells.type, "value_field"):
        lengths = pc.unique(pc.list_value_length(cells)).to_pylist()
        if len(lengths) == 1 and lengths[0]:
            parts = ((f"{name}[{i}]", pc.list_element(cells, i)) for i in range(lengths[0]))
            return [each for part in parts for each in _spread(*part)]
    return [(name, cells)]


def from_arrays(columns: Mapping[str, Array], file: str) -> Table:
    native = {k: v.astype(v.dtype.newbyteorder("="), copy=False) for k, v in columns.items()}
    try:
        return from_frame({k: pa.array(v, from_pandas=True) for k, v in native.items()}, file)
    except pa.ArrowException as error:
        raise GraphadError(f"the arrays of '{file}' do not make a table: {error}") from None
