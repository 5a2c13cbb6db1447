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

from graphad.data.tables.kinds import Kind, Pattern, Row, rows_of
from graphad.data.tables.table import (
    FORMULA_ERROR,
    KEEP_HINT,
    Expected,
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
        expected: What the spec says. Its `header` is None if the file has its own.
    """

    def __init__(self, table: Table, is_whole: Array, is_blank: Array, expected: Expected) -> None:
        self._table, self._expected = table, expected
        self._is_whole, self._is_blank = is_whole, is_blank
        self._is_headless = expected.header is not None
        self._pattern = Pattern(
            table, np.flatnonzero(is_whole), expected.classes, by_the_end=self._is_headless
        )

    def data(self, quoted: Sequence[int]) -> tuple[Array, Array]:
        """The places of the rows of data, and of the skipped rows that the user is to hear of."""
        comments, doubtful = self._comments(quoted)
        places = np.flatnonzero(~self._is_blank & ~comments)
        start = self._start(places)
        end = start + self._end(places[start:])
        return places[start:end], np.sort(np.r_[doubtful, places[:start], places[end:]])

    def _comments(self, quoted: Sequence[int]) -> tuple[Array, Array]:
        """Which rows are comments, and the places of those that may be data commented out."""
        first = pc.utf8_trim_whitespace(self._table.columns[0])
        is_marked = flags(pc.starts_with(first, "#"))
        if is_marked.any():
            is_marked &= ~matches(first, FORMULA_ERROR)
            is_marked[list(quoted)] = False
        is_usual = self._expected.all_rows or not (self._is_whole & ~is_marked).any()
        doubtful = []
        for row in rows_of(self._table, np.flatnonzero(is_marked)):
            kinds = self._pattern.among_figures(row)
            is_whole = self._is_whole[row.place]
            is_odd = row.kinds[0] == Kind.ODD and 0 in self._pattern.figures  # as `#2` is
            if is_whole and Kind.WORD not in kinds and not is_odd and not _is_sentence(row):
                if not is_usual:
                    cause = "starts a comment, or else a row of data, since the row fits the table"
                    hint = f"If it is a comment, remove it. {KEEP_HINT}"
                    raise self._table.refusal(row.place, 0, cause, hint)
                is_marked[row.place] = False
            elif (is_odd or Kind.FIGURE in kinds) and (is_whole or row.cells[0][1:2].strip()):
                doubtful.append(row.place)
        return is_marked, np.array(doubtful, int)

    def _start(self, places: Array) -> int:
        """How many rows come before the data."""

        def is_above(row: Row) -> bool:
            filled = list(filter(None, row.cells))
            if len(filled) > 1 and self._pattern.figures and all(map(_FORMAT.fullmatch, filled)):
                return True
            return self._is_note(row) or (self._is_headless and self._is_setting(row))

        return sum(1 for _ in itertools.takewhile(is_above, rows_of(self._table, places)))

    def _is_setting(self, row: Row) -> bool:
        """As `Gain,5` is, or a count on a line of its own."""
        figures = row.kinds.count(Kind.FIGURE)
        if not self._is_whole[row.place]:
            return figures < 2 or Kind.WORD in row.kinds
        if figures > 1 or self._expected.all_rows or not self._pattern.is_labelled(row):
            return False
        column = next(i for i in self._pattern.figures if row.kinds[i] == Kind.WORD)
        name = folded(self._table.header[column])
        if not any(folded(n) == name or fnmatchcase(name, folded(n)) for n in self._expected.names):
            cause = "stands above numbers, so the row may be part of a preamble"
            raise self._table.refusal(row.place, column, cause, f"If so, remove it. {KEEP_HINT}")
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
        """As `Points,3` is, which may stand in a footer though it has a figure."""
        if self._is_whole[row.place]:
            return self._pattern.is_labelled(row) and not self._expected.all_rows
        is_new = row.kinds[0] != Kind.FIGURE and not self._pattern.shares_text(row)
        return is_new and row.kinds.count(Kind.FIGURE) < 2

    def _is_note(self, row: Row) -> bool:
        """Whether it has no figure where data has, and something that data has not."""
        kinds = self._pattern.among_figures(row)
        if Kind.FIGURE in kinds or self._pattern.shares_text(row):
            return False
        if not self._is_whole[row.place]:
            is_lone = not any(row.cells[1:])
            return Kind.FIGURE not in row.kinds and (is_lone or bool(self._pattern.figures))
        return Kind.WORD in kinds or (bool(self._pattern.figures) and _is_sentence(row))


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
