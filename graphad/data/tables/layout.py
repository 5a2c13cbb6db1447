"""Where the table is among a file's rows: below titles, between notes and empty rows."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphad.data.tables.cell_types import rows_of
from graphad.data.tables.notes import Notes, warn_of_skipped
from graphad.data.tables.summaries import refuse_summaries
from graphad.data.tables.table import MISSING, PLAIN_NUMBER, Cells, ReadOptions, Table, flags
from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.model.encodings import folded
from graphad.model.gradients import is_glob

SPACES = " "  # as a delimiter, any run of blanks
PADDING_CELLS = 20_000_000  # that short or empty rows may lack, beyond those that all rows have
_SAMPLES = (300, 2500, 20_000)  # rows among which the header is looked for, until it is certain
_CHUNK_ROWS = 20_000
_NUMBER = re.compile(PLAIN_NUMBER)
_HEADER_HINT = "Add a header row, or name the columns in the spec with `data: {header: [x, y]}`."

Key = TypeVar("Key")


class Layout(NamedTuple):
    """The greatest of these is the likeliest."""

    known_names: int
    evidence: int  # the rows that fit under a header of several columns, or else their numbers
    rows: int
    start: int  # the index of the first row below the header
    header: list[str]
    is_given: bool = False  # whether the header is the spec's
    is_certain: bool = False  # whether more rows could not change it
    data_above: Sequence[tuple[int, list[str]]] = ()  # rows right above it that look like data

    @property
    def score(self) -> tuple[int, ...]:
        return self[:3]


class Grid(NamedTuple):
    """Rows by column, cut or padded to the header's width."""

    columns: list[Cells]
    widths: Array  # the cells that each row had, but for empty ones beyond the header
    quoted: Sequence[int] = ()  # the rows that start with a quoted `#`


def layouts_of(
    readings: Callable[[int], Iterable[tuple[Key, Sequence[list[str]], str]]], options: ReadOptions
) -> dict[Key, Layout]:
    """The likeliest for each way to read a file: its key, so many first rows and its delimiter."""
    for count in _SAMPLES:
        found = {key: _likeliest(rows, options, mark) for key, rows, mark in readings(count)}
        if max(found.values(), key=lambda each: each.score).is_certain:
            break
    return found


def _likeliest(rows: Sequence[list[str]], options: ReadOptions, delimiter: str) -> Layout:
    """The header is the first row with the most names that the spec reads, and rows that fit it."""
    wanted = {folded(name) for name in options.names}
    # In a file without a header, or with no letter of its own, a glob would match a row of data.
    globs = [n for n in wanted if is_glob(n) and not options.header and re.search(r"[^\W\d]", n)]
    filled = [i for i, row in enumerate(rows) if _trimmed(row)]
    shapes = np.array([(len(_trimmed(row)), len(row)) for row in rows]).reshape(-1, 2)
    shapes[[i for i in filled if rows[i][0].lstrip().startswith("# ")]] = 0
    least, most = shapes.T

    @functools.cache
    def fitting(width: int) -> Array:
        return np.flatnonzero((least > 0) & (least <= width) & (most >= width))

    def layout(index: int) -> Layout:
        header = _names(rows[index], delimiter)
        count = len(fitting(len(header))) - int(fitting(len(header)).searchsorted(index + 1))
        # Any title is a row of words, so among spaces names count only above rows that fit.
        names = set(map(folded, header))
        found = (wanted & names).union(glob for glob in globs if fnmatch.filter(names, glob))
        known = len(found) if count or delimiter != SPACES or names == wanted else 0
        return Layout(known, count * (len(header) > 1), count, index + 1, header)

    # Rows of data come after the header, so there is no need to weigh them all.
    numeric = (i for i in filled if _is_data(rows[i]))
    last = next(itertools.islice(numeric, 20, None), len(rows))
    choices = [layout(i) for i in filled if i < last]
    if all(each.known_names < len(wanted) for each in choices):  # settings may look like data
        later = (layout(i) for i in filled if i >= last and not _is_data(rows[i]))
        choices += [each for each in later if each.known_names > len(globs) / 2]
    best = max(choices, key=lambda each: each.score, default=Layout(0, 0, 0, 0, []))
    is_named = 2 * best.known_names > len(wanted) or _is_header_above_numbers(best, rows)
    if options.header is not None and not (best.known_names and best.rows and is_named):
        header = list(options.header)
        numbers = {int(i): sum(map(_is_value, rows[i])) for i in fitting(len(header))}
        starts = (i for i in filled if most[i] >= len(header) and any(map(_is_value, rows[i])))
        best = Layout(0, sum(numbers.values()), len(numbers), next(starts, 0), header, True)
    ends = [i for i in fitting(len(best.header))[-1:] if i == filled[-1]]
    is_amid = any(2 * sum(map(_is_value, rows[i])) > len(best.header) for i in ends)
    is_found = best.known_names > 0 or best.is_given or all(map(is_glob, wanted))
    is_certain = best.known_names == len(wanted) and best.rows > 0
    above = (i for i in reversed(filled) if i < best.start - (not best.is_given))
    data_above = itertools.takewhile(lambda i: _looks_like_data(rows[i], len(best.header)), above)
    return best._replace(
        is_certain=is_certain or (is_found and is_amid),
        data_above=[(i + 1, rows[i]) for i in sorted(data_above)],
    )


def _is_header_above_numbers(layout: Layout, rows: Sequence[list[str]]) -> bool:
    """Whether it is names above numbers. A line of a preamble may hold a column's name too."""
    below = next((row for row in rows[layout.start :] if _trimmed(row)), [])
    fits = len(_trimmed(below)) == len(layout.header)
    return fits and _is_data(below) and not any(map(_is_value, layout.header))


def _looks_like_data(row: list[str], width: int) -> bool:
    cells = _trimmed(row)
    values = sum(map(_is_value, cells))
    return values == len(cells) > 1 or (len(cells) == width and 2 * values > width)


def _is_value(cell: str) -> bool:
    """A number or the mark of a missing one, which no title is."""
    text = cell.strip()
    return bool(text) and (text in MISSING or bool(_NUMBER.fullmatch(text)))


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _names(row: list[str], delimiter: str) -> list[str]:
    """A header may be a comment, as `numpy.savetxt` writes it, or follow a label and a colon."""
    names = [name.strip() for name in _trimmed(row)]
    if delimiter == SPACES and (names[0] in ("#", "%") or names[0].endswith(":")):
        return names[1:]
    return [names[0].removeprefix("#").strip() or names[0], *names[1:]]


def _is_data(row: list[str]) -> bool:
    names = [name.strip() for name in row if name.strip()]
    is_numbered = names == [str(index) for index in range(len(names))]  # as pandas does
    return not is_numbered and 2 * sum(bool(_NUMBER.fullmatch(n)) for n in names) >= len(names)


def to_grid(rows: Iterable[list[str]], width: int, file: str) -> Grid:
    """A chunk at a time, since Python's strings take many times the memory of Arrow's."""
    chunks: list[list[Cells]] = [[] for _ in range(width)]
    widths: list[int] = []
    stream, spare = iter(rows), PADDING_CELLS
    while chunk := list(itertools.islice(stream, _CHUNK_ROWS)):
        for row in chunk:
            if (spare := spare + min(2 * len(row) - width, width)) < 0:
                message = f"{file}: most rows have far fewer cells than the header's {width:,}"
                raise GraphadError(message, "Remove what is not part of the table.")
            if len(row) == width:
                widths.append(width)
                continue
            widths.append(len(row) if len(_trimmed(row)) > width else min(len(row), width))
            if widths[-1] > width > 1:  # its end shows that `Smith, John, 5` is no note
                row[width - 1] = _trimmed(row)[-1]
            row[width:] = [""] * (width - len(row))
        flat = pa.array(chunk, pa.list_(pa.string())).values
        for index, column in enumerate(chunks):
            column.append(flat.take(np.arange(index, len(flat), width)))
    return Grid([pa.chunked_array(each, pa.string()) for each in chunks], np.array(widths, int))


def to_table(
    file: str, layout: Layout, grid: Grid, options: ReadOptions, delimiter: str = ""
) -> Table:
    """The rows below the header that hold data."""
    header, numbers = layout.header, np.arange(len(grid.widths)) + layout.start + 1
    if not header:
        raise GraphadError(f"'{file}' is empty", "A table is a row of names, then rows of data.")
    if options.header is None and not layout.known_names and _is_data(header):
        message = f"{file}: row {layout.start} holds numbers where the columns' names should be"
        raise GraphadError(message, _HEADER_HINT)
    is_ragged = grid.widths != len(header)
    is_blank = _are_blank(grid.columns, len(numbers)) & (grid.widths <= len(header))
    rows = Table(file, header, grid.columns, numbers, delimiter, options.missing)
    options = options._replace(header=header if layout.is_given else None)
    kept, skipped = Notes(rows, ~(is_ragged | is_blank), is_blank, options).data(grid.quoted)
    for row in kept[is_ragged[kept]][:1]:
        where = f"the header in row {layout.start}"
        where = "the spec's header" if header == options.header else where
        raise GraphadError(
            f"{file}: row {numbers[row]} has {grid.widths[row]} cells, "
            f"but {where} has {len(header)}",
            "Remove what is not part of the table, and quote cells that hold the separator.",
        )
    if not len(kept):
        message = f"'{file}' has a header but no rows"
        raise GraphadError(message, "A table is a row of names, then rows of data.")
    gaps = np.flatnonzero(np.diff(np.cumsum(is_blank)[kept])) + 1
    if len(header) == 1 and len(gaps) < len(kept) - 1:  # there, an empty row is an empty cell
        kept = np.union1d(kept, kept[0] + np.flatnonzero(is_blank[kept[0] : kept[-1]]))
        gaps = gaps[:0]
    table = rows
    if len(kept) < len(rows):
        is_kept = np.isin(np.arange(len(rows)), kept, kind="table")
        columns = [each.filter(is_kept) for each in grid.columns]
        table = replace(rows, columns=columns, row_numbers=numbers[kept])
    if not options.all_rows:
        refuse_summaries(table, options, gaps)
    if unsure := [number for number, _ in layout.data_above] + numbers[skipped].tolist():
        first = layout.data_above[0][1] if layout.data_above else next(rows_of(rows, skipped)).cells
        warn_of_skipped(file, unsure, first)
    return table


def _are_blank(columns: Sequence[Cells], count: int) -> Array:
    blank = np.ones(count, bool)
    for cells in columns:
        if not blank.any():
            break
        blank &= flags(pc.equal(pc.utf8_trim_whitespace(cells), ""))
    return blank
