"""Rows that are not data: comments, units under the header, a preamble and a footer.

A row is skipped only if it does not fit the table. If it fits, it is data, or else an error.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pyarrow.compute as pc

from graphad.data.tables.cell_types import CellType, ColumnTypes, Row, rows_of
from graphad.data.tables.table import (
    FORMULA_ERROR,
    KEEP_HINT,
    ReadOptions,
    Table,
    flags,
    matches,
)
from graphad.errors import abridge, listing, warn
from graphad.ir.node import Array
from graphad.model.encodings import folded

# Under a header: the widths and types of an RDB file, such as `5s 14n`, or a ruled line.
_FORMAT = re.compile(r"[0-9]+[sdn]|[-=_]+")
_PROSE = re.compile(r"[\s:]")


class Notes:
    """Finds them among all the rows below the header.

    Args:
        table: Those rows, cut or padded to the header's width.
        is_whole: Whether a row has as many cells as the header, and is not empty.
        is_blank: Whether a row is empty.
        options: What the spec says. Its `header` is None if the file has its own.
    """

    def __init__(
        self, table: Table, is_whole: Array, is_blank: Array, options: ReadOptions
    ) -> None:
        self._table, self._options = table, options
        self._is_whole, self._is_blank = is_whole, is_blank
        self._is_headless = options.header is not None
        self._types = ColumnTypes(
            table, np.flatnonzero(is_whole), options.classes, by_the_end=self._is_headless
        )

    def data(self, quoted: Sequence[int]) -> tuple[Array, Array]:
        """The places of the rows of data, and of the skipped rows that the user is to hear of."""
        comments, reported = self._comments(quoted)
        places = np.flatnonzero(~self._is_blank & ~comments)
        start = self._start(places)
        end = start + self._end(places[start:])
        return places[start:end], np.sort(np.r_[reported, places[:start], places[end:]])

    def _comments(self, quoted: Sequence[int]) -> tuple[Array, Array]:
        """Which rows are comments, and the places of those that may be data commented out."""
        first = pc.utf8_trim_whitespace(self._table.columns[0])
        is_marked = flags(pc.starts_with(first, "#"))
        if is_marked.any():
            is_marked &= ~matches(first, FORMULA_ERROR)
            is_marked[list(quoted)] = False
        is_usual = self._options.all_rows or not (self._is_whole & ~is_marked).any()
        reported = []
        for row in rows_of(self._table, np.flatnonzero(is_marked)):
            kinds = self._types.in_numeric_columns(row)
            is_whole = self._is_whole[row.place]
            is_amount = row.kinds[0] == CellType.AMOUNT and 0 in self._types.numeric  # as `#2` is
            if is_whole and CellType.WORD not in kinds and not is_amount and not _is_sentence(row):
                if not is_usual:
                    cause = "starts a comment, or else a row of data, since the row fits the table"
                    hint = f"If it is a comment, remove it. {KEEP_HINT}"
                    raise self._table.cell_error(row.place, 0, cause, hint)
                is_marked[row.place] = False
            elif (is_amount or CellType.NUMERIC in kinds) and (
                is_whole or row.cells[0][1:2].strip()
            ):
                reported.append(row.place)
        return is_marked, np.array(reported, int)

    def _start(self, places: Array) -> int:
        """How many rows come before the data."""

        def is_above(row: Row) -> bool:
            filled = list(filter(None, row.cells))
            if len(filled) > 1 and self._types.numeric and all(map(_FORMAT.fullmatch, filled)):
                return True
            return self._is_note(row) or (self._is_headless and self._is_setting(row))

        return sum(1 for _ in itertools.takewhile(is_above, rows_of(self._table, places)))

    def _is_setting(self, row: Row) -> bool:
        """As `Gain,5` is, or a count on a line of its own."""
        numbers = row.kinds.count(CellType.NUMERIC)
        if not self._is_whole[row.place]:
            return numbers < 2 or CellType.WORD in row.kinds
        if numbers > 1 or self._options.all_rows or not self._types.is_labelled(row):
            return False
        column = next(i for i in self._types.numeric if row.kinds[i] == CellType.WORD)
        name = folded(self._table.header[column])
        if not any(folded(n) == name or fnmatchcase(name, folded(n)) for n in self._options.names):
            cause = "stands above numbers, so the row may be part of a preamble"
            raise self._table.cell_error(row.place, column, cause, f"If so, remove it. {KEEP_HINT}")
        return True

    def _end(self, places: Array) -> int:
        """How many rows come before the footer, which starts with a note or below a gap."""
        blanks = np.cumsum(self._is_blank)[places]
        end = len(places)
        backwards = rows_of(self._table, places[::-1])
        for index, row in zip(range(end - 1, 0, -1), backwards, strict=False):
            is_below_first_gap = blanks[index] > blanks[index - 1] == blanks[0]
            if self._is_note(row):
                end = index
            elif not self._is_entry(row):
                break
            elif is_below_first_gap:
                end = index
        return end

    def _is_entry(self, row: Row) -> bool:
        """As `Points,3` is, which may stand in a footer though it has a number."""
        if self._is_whole[row.place]:
            return self._types.is_labelled(row) and not self._options.all_rows
        is_new = row.kinds[0] != CellType.NUMERIC and not self._types.shares_text(row)
        return is_new and row.kinds.count(CellType.NUMERIC) < 2

    def _is_note(self, row: Row) -> bool:
        """Whether it has no number where data has, and something that data has not."""
        kinds = self._types.in_numeric_columns(row)
        if CellType.NUMERIC in kinds or self._types.shares_text(row):
            return False
        if not self._is_whole[row.place]:
            is_lone = not any(row.cells[1:])
            return CellType.NUMERIC not in row.kinds and (is_lone or bool(self._types.numeric))
        return CellType.WORD in kinds or (bool(self._types.numeric) and _is_sentence(row))


def _is_sentence(row: Row) -> bool:
    """A line of text that a spreadsheet has padded with empty cells."""
    return len(row.cells) > 1 and not any(row.cells[1:]) and bool(_PROSE.search(row.cells[0]))


def warn_of_skipped(file: str, numbers: Sequence[int], cells: Sequence[str]) -> None:
    """`cells` are those of the first row."""
    rows, text = listing(numbers).replace("'", ""), abridge(" ".join(filter(None, cells)), 60)
    warn(
        f"{file}: skipped the rows that do not fit the table: {rows}. The first reads {text!r}. "
        "If one is data, correct it, or put a first cell with `#` in double quotes."
    )
