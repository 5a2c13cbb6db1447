"""From the bytes of a delimited file to its table."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from graphad.data.tables.layout import (
    PADDING_CELLS,
    SPACES,
    Grid,
    layouts_of,
    to_grid,
    to_table,
)
from graphad.data.tables.table import ReadOptions, Table
from graphad.errors import GraphadError
from graphad.io.decoding import decoded
from graphad.system import collector

_DELIMITERS = "\t;|," + SPACES  # the likelier one is to stand inside a cell, the later
_DECLARATION = re.compile(r'"?sep=([^\r\n])"?[\r\n]', re.IGNORECASE)
_SAMPLE_CHARACTERS, _LINE_CHARACTERS = 1 << 20, 100
_QUOTED_HASH = re.compile(r'[^\S\r\n]*" *#')
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def read_text(content: bytes, file: str, options: ReadOptions) -> Table:
    text = decoded(content)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        message = f"'{file}' is not a text file: line {line} has a NUL character"
        raise GraphadError(message, "Save it as CSV, xlsx, Parquet or .npz.")
    declared = _DECLARATION.match(text)
    marks = declared[1] if declared else _DELIMITERS
    layouts = layouts_of(
        lambda count: ((m, _sample(text, m, count, skip=bool(declared)), m) for m in marks),
        options,
    )
    delimiter = max(layouts, key=lambda each: layouts[each].score)
    layout = layouts[delimiter]
    below_header = itertools.islice(_row_starts(text, delimiter), layout.start, None)
    body = text[next(below_header, len(text)) :]
    width = max(len(layout.header), 1)
    with collector.paused():
        grid = _parse_with_arrow(body, delimiter, width) or to_grid(
            _checked_rows(body, delimiter, file, layout.start), width, file
        )
    if re.search('" *#', body):  # the cells no longer show which of these were in quotes
        starts = enumerate(_row_starts(body, delimiter))
        grid = grid._replace(quoted=[row for row, at in starts if _QUOTED_HASH.match(body, at)])
    return to_table(file, layout, grid, options, delimiter)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))


def _rows(lines: Iterator[str], delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    if delimiter == SPACES:
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _sample(text: str, delimiter: str, count: int, *, skip: bool) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        lines = _lines(text[: _SAMPLE_CHARACTERS + _LINE_CHARACTERS * count])
        rows.extend(itertools.islice(_rows(lines, delimiter, strict=False), count))
    except csv.Error:
        pass  # under the wrong delimiter, a whole row may be one overlong cell
    return [[], *rows[1:]] if skip else rows


def _row_starts(text: str, delimiter: str) -> Iterator[int]:
    """The offset of each row. A quoted cell may hold line breaks, so rows are not lines."""
    offset = 0

    def counted() -> Iterator[str]:
        nonlocal offset
        for line in _lines(text):
            offset += len(line)
            yield line

    yield 0
    yield from (offset for _ in _rows(counted(), delimiter, strict=False))


def _parse_with_arrow(body: str, delimiter: str, width: int) -> Grid | None:
    """Arrow's parser, where it is sure: it would let an unclosed quotation mark swallow rows."""
    if '"' in body or delimiter == SPACES or not delimiter.isascii():
        return None
    if (body.count("\n") + body.count("\r")) * width > 2 * len(body) + PADDING_CELLS:
        return None  # it would give each empty line all its cells
    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return Grid(table.columns, np.full(len(table), width))


def _checked_rows(body: str, delimiter: str, file: str, above: int) -> Iterator[list[str]]:
    if delimiter == SPACES and '"' not in body:
        yield from map(str.split, io.StringIO(body, newline=None))
        return
    done = above
    try:
        for row in _rows(_lines(body), delimiter, strict=True):
            yield row
            done += 1
    except csv.Error as error:
        raise GraphadError(
            f"{file}: row {done + 1} cannot be cut into cells: {error}",
            "Look for a quotation mark that is not closed, or text after one that is.",
        ) from None
