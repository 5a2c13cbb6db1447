"""Where the table is among a file's rows: below titles, between comments and empty rows."""

from __future__ import annotations

import fnmatch
import itertools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.model.gradients import is_glob
from graphad.tables.comments import comments_in
from graphad.tables.table import MISSING, PLAIN_NUMBER, Cells, Table, flags, folded

SAMPLE_ROWS = 300  # among which the header is looked for
SPACES = " "  # as a delimiter, any run of blanks
PADDING_CELLS = 20_000_000  # that short or empty rows may lack, beyond those that all rows have
_CHUNK_ROWS = 20_000
_NUMBER = re.compile(PLAIN_NUMBER)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_LABEL_COLUMNS = 3  # in which subtotals are looked for
_HEADER_HINT = "Add a header row, or name the columns in the spec with `data: {header: [x, y]}`."


class Expected(NamedTuple):
    """What the spec says about a table."""

    names: Collection[str] = ()  # of columns that it reads
    header: Sequence[str] | None = None  # for a file that has none
    sheet: str | None = None


class Layout(NamedTuple):
    """The greatest of these is the likeliest."""

    known_names: int
    wide_rows: int  # that fit under the header, if it has several columns
    rows: int
    start: int  # the index of the first row below the header
    header: list[str]

    @property
    def merit(self) -> tuple[int, ...]:
        return self[:3]


class Grid(NamedTuple):
    """Rows by column, cut or padded to the header's width."""

    columns: list[Cells]
    widths: Array  # the cells that each row had, but for empty ones beyond the header
    quoted: Sequence[int] = ()  # the rows that start with a quoted `#`


def likeliest(rows: Sequence[list[str]], expected: Expected, delimiter: str = "") -> Layout:
    """The header is the first row with the most names that the spec reads, and rows that fit it."""
    wanted = {folded(name) for name in expected.names}
    # In a file without a header, or with no letter of its own, a glob would match a row of data.
    globs = [n for n in wanted if is_glob(n) and not expected.header and re.search(r"[^\W\d]", n)]
    filled = [i for i, row in enumerate(rows) if _trimmed(row)]
    shapes = np.array([(len(_trimmed(row)), len(row)) for row in rows]).reshape(-1, 2)
    shapes[[i for i in filled if rows[i][0].lstrip().startswith("# ")]] = 0

    def layout(start: int, header: list[str]) -> Layout:
        least, most = shapes[start:].T
        count = int(((least > 0) & (least <= len(header)) & (most >= len(header))).sum())
        # Any title is a row of words, so among spaces names count only above rows that fit.
        names = set(map(folded, header))
        found = (wanted & names).union(glob for glob in globs if fnmatch.filter(names, glob))
        known = len(found) if count or delimiter != SPACES or names == wanted else 0
        return Layout(known, count * (len(header) > 1), count, start, header)

    # Rows of data come after the header, so there is no need to weigh them all.
    numeric = (i for i in filled if _is_data(rows[i]))
    last = next(itertools.islice(numeric, 20, None), len(rows))
    choices = (layout(i + 1, _names(rows[i], delimiter)) for i in filled if i < last)
    best = max(choices, key=lambda each: each.merit, default=Layout(0, 0, 0, 0, []))
    if expected.header is None or (best.known_names and best.rows):
        return best
    starts = (i for i in filled if any(map(_is_value, rows[i])))
    width = len(expected.header)
    fitting = (i for i in starts if len(rows[i]) == width or (shapes[i, 1] > width))
    start = next(fitting, 0)
    return layout(start, list(expected.header))._replace(known_names=0)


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


def gridded(rows: Iterable[list[str]], width: int, file: str) -> Grid:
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
            row[width:] = [""] * (width - len(row))
        flat = pa.array(chunk, pa.list_(pa.string())).values
        for index, column in enumerate(chunks):
            column.append(flat.take(np.arange(index, len(flat), width)))
    return Grid([pa.chunked_array(each, pa.string()) for each in chunks], np.array(widths, int))


def tabulated(
    file: str, layout: Layout, grid: Grid, expected: Expected, delimiter: str = ""
) -> Table:
    """The rows below the header that hold data."""
    header, numbers = layout.header, np.arange(len(grid.widths)) + layout.start + 1
    if not header:
        raise GraphadError(f"'{file}' is empty", "A table is a row of names, then rows of data.")
    if expected.header is None and not layout.known_names and _is_data(header):
        message = f"{file}: row {layout.start} holds numbers where the columns' names should be"
        raise GraphadError(message, _HEADER_HINT)
    is_ragged = grid.widths != len(header)
    is_lone = _are_blank(grid.columns[1:], len(numbers))
    is_blank = is_lone & _are_blank(grid.columns[:1], len(numbers)) & (grid.widths <= len(header))
    rows = Table(file, header, grid.columns, numbers, delimiter)
    kept = ~(is_blank | comments_in(rows, ~(is_ragged | is_blank), is_lone, grid.quoted))
    for row in np.flatnonzero(kept & is_ragged)[:1]:
        where = f"the header in row {layout.start}"
        where = "the spec's header" if header == expected.header else where
        raise GraphadError(
            f"{file}: row {numbers[row]} has {grid.widths[row]} cells, "
            f"but {where} has {len(header)}",
            "Remove what is not part of the table, and quote cells that hold the separator.",
        )
    if not kept.any():
        message = f"'{file}' has a header but no rows"
        raise GraphadError(message, "A table is a row of names, then rows of data.")
    columns = grid.columns if kept.all() else [each.filter(kept) for each in grid.columns]
    table = Table(file, header, columns, numbers[kept], delimiter)
    _refuse_strays(table)
    return table


def _are_blank(columns: Sequence[Cells], count: int) -> Array:
    blank = np.ones(count, bool)
    for cells in columns:
        if not blank.any():
            break
        blank &= flags(pc.equal(pc.utf8_trim_whitespace(cells), ""))
    return blank


def _refuse_strays(table: Table) -> None:
    """Totals would pass as data where their label is in a column that no input reads."""
    last = len(table) - 1
    for column, cells in enumerate(table.columns):
        cell = cells[last].as_py()
        if _TOTAL.fullmatch(cell.strip()) and flags(pc.equal(cells, cell)).sum() == 1:
            raise table.refusal(last, column, "marks a summary, not data", "Remove the row.")
    for column, cells in enumerate(table.columns[:_LABEL_COLUMNS]):
        rows = np.flatnonzero(flags(pc.match_substring(cells, "total", ignore_case=True)))
        if len(rows) and any(_sums_those_above(each, int(rows[0])) for each in table.columns):
            raise table.refusal(
                int(rows[0]), column, "marks a subtotal, not data", "Remove such rows."
            )


def _sums_those_above(cells: Cells, row: int) -> bool:
    """A class may be called 'total', so a subtotal is known by its arithmetic."""
    try:
        *above, last = (float(cell.replace(",", ".")) for cell in cells[: row + 1].to_pylist())
    except ValueError:
        return False
    return len(above) > 1 and last != max(above) and math.isclose(sum(above), last, rel_tol=1e-3)
