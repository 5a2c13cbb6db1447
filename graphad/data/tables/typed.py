"""Tables whose cells have types: spreadsheets, Parquet, data frames and arrays."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphad.data.tables import workbook
from graphad.data.tables.layout import layouts_of, to_grid, to_table
from graphad.data.tables.table import COLUMNS, Cells, ReadOptions, Table
from graphad.data.writing import as_columns
from graphad.errors import GraphadError, abridge, did_you_mean, listing
from graphad.io import archives
from graphad.system import capacity

# What reading a packed table may take, and how much more for each byte of the file.
_PACKED_BYTES, _BYTES_PER_BYTE = 500_000_000, 1000
_WORKBOOK_SECONDS, _SECONDS_PER_BYTE = 10, 2e-5
_CELL_BYTES, _BATCH_ROWS, _PLAIN_BATCH_ROWS = 8, 1 << 16, 1 << 10


def read_workbook(content: bytes, file: str, options: ReadOptions) -> Table:
    sheets = _sheets(content, file, options.sheet)
    layouts = layouts_of(
        lambda count: ((k, list(map(json.loads, rows[:count])), "") for k, rows in sheets.items()),
        options,
    )
    scores = {name: (each.known_names, bool(each.rows)) for name, each in layouts.items()}
    best, *rivals = [name for name in scores if scores[name] == max(scores.values())]
    if rivals and layouts[best].rows:
        raise GraphadError(
            f"'{file}' has tables on the sheets {listing([best, *rivals])}",
            "Choose one in the spec with `data: {sheet: NAME}`.",
        )
    layout = layouts[best]
    grid = to_grid(map(json.loads, sheets[best][layout.start :]), max(len(layout.header), 1), file)
    return to_table(file, layout, grid, options)


def _sheets(content: bytes, file: str, sheet: str | None) -> dict[str, list[bytes]]:
    """The rows of each sheet, in JSON."""
    room = min(_PACKED_BYTES + _BYTES_PER_BYTE * len(content), capacity.memory())
    seconds = round(_WORKBOOK_SECONDS + _SECONDS_PER_BYTE * len(content))
    command = [sys.executable, "-P", workbook.__file__, json.dumps([room, seconds, sheet])]
    # The child finds its library where this process would, but never among the user's files.
    paths = [each for each in sys.path if Path(each, "python_calamine").is_dir()][:1]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "RUST_BACKTRACE": "0"}
    with archives.reading(file):
        done = subprocess.run(command, input=content, capture_output=True, env=environment)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if done.returncode > 0 and not re.search("MemoryError|limit", cause):
            cause = abridge(cause.partition(": ")[2] or cause)
            raise GraphadError(f"'{file}' is damaged or is no spreadsheet: {cause}")
        raise GraphadError(
            f"'{file}' is damaged, or takes over {capacity.spelt(room)} or {seconds} s to read",
            "Remove any cells far below or to the right of the table, or save it as CSV.",
        )
    lines = iter(done.stdout.splitlines())
    names = json.loads(next(lines))
    if not names:
        raise GraphadError(f"'{file}' has no sheets")
    if sheet not in (None, *names):
        raise GraphadError(f"'{file}' has no sheet '{sheet}'", did_you_mean(sheet, names))
    return {name: list(itertools.islice(lines, count)) for name, count in map(json.loads, lines)}


def read_parquet(content: bytes, file: str) -> Table:
    try:
        return from_frame(pa.Table.from_batches(_batches(content, file)), file)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise GraphadError(f"'{file}' is damaged or is no Parquet file: {error}") from None


def most_unpacked(size: int) -> int:
    """The bytes that a Parquet file of this size may give."""
    return _PACKED_BYTES + _BYTES_PER_BYTE * size


def _batches(content: bytes, file: str) -> list[Any]:
    """The rows, for as long as they fit. Asking about a damaged column would abort the process."""
    import pyarrow.parquet

    most = min(most_unpacked(len(content)), capacity.memory() // 3)

    def require(size: int) -> None:
        if size > most:
            message = f"'{file}' unpacks to more than {capacity.spelt(most)}"
            raise GraphadError(message, "If that is right, read it and pass the data frame.")

    metadata = pyarrow.parquet.read_metadata(pa.BufferReader(content))
    if not metadata.num_rows:
        raise GraphadError(f"'{file}' has no rows")
    require(_CELL_BYTES * metadata.num_rows * metadata.num_columns)

    def read(as_stored: Collection[str], rows: int) -> Iterator[Any]:
        reader = pyarrow.parquet.ParquetFile(pa.BufferReader(content), read_dictionary=as_stored)
        size = 0
        for batch in reader.iter_batches(rows):
            batch.validate(full=True)
            require(size := size + sum(map(_plain_bytes, batch.columns)))
            yield batch

    # Text stays as it is stored, once for each different cell, until its size is known.
    texts = {each.path for each in metadata.schema if each.physical_type == "BYTE_ARRAY"}
    with contextlib.suppress(pa.ArrowNotImplementedError, OSError):
        return list(read(texts, _BATCH_ROWS))
    # Arrow cannot do that for the delta encodings, and any page may have one.
    return list(read((), _PLAIN_BATCH_ROWS))


def _plain_bytes(cells: Cells) -> int:
    while hasattr(cells.type, "value_field"):
        cells = cells.values
    size = _CELL_BYTES * len(cells)
    if pa.types.is_dictionary(cells.type) and cells.dictionary.type in (pa.string(), pa.binary()):
        size += pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
    return max(size, int(cells.nbytes))


def from_frame(frame: Any, file: str) -> Table:
    """Of anything that Arrow takes, such as a data frame of pandas or Polars."""
    table = pa.table(frame)
    if not (len(table) and table.num_columns):
        raise GraphadError(f"'{file}' has no rows")
    named = zip(table.column_names, table.columns, strict=True)
    header, columns = zip(*(each for pair in named for each in _flatten_lists(*pair)), strict=True)
    return Table(file, list(header), list(columns), np.arange(len(table)) + 1)


def _flatten_lists(name: str, cells: Cells) -> list[tuple[str, Cells]]:
    """A column of equally long lists is the columns `name[0]`, `name[1]` and so on."""
    if hasattr(cells.type, "value_field"):
        lengths = pc.unique(pc.list_value_length(cells)).to_pylist()
        if len(lengths) == 1 and 0 < (lengths[0] or 0) <= COLUMNS:
            parts = ((f"{name}[{i}]", pc.list_element(cells, i)) for i in range(lengths[0]))
            return [each for part in parts for each in _flatten_lists(*part)]
    return [(name, cells)]


def from_arrays(source: Mapping[str, Any], file: str) -> Table:
    """An array with several axes is the columns `name[0]`, `name[1]` and so on."""
    arrays = {str(key): np.asarray(source[key]) for key in source}
    if sum(math.prod(array.shape[1:]) for array in arrays.values()) > COLUMNS:
        raise GraphadError(f"as a table, the arrays have more than {COLUMNS:,} columns")
    columns = (c for name, x in arrays.items() if x.ndim for c in as_columns(name, x).items())
    native = {k: v.astype(v.dtype.newbyteorder("="), copy=False) for k, v in columns}
    try:
        return from_frame({k: pa.array(v, from_pandas=True) for k, v in native.items()}, file)
    except (pa.ArrowException, UnicodeError) as error:
        raise GraphadError(f"the arrays of '{file}' do not make a table: {error}") from None
