"""What a table's cells look like, which tells its data from the notes around it."""

from __future__ import annotations

import enum
import functools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from graphad.data.tables.table import FORMULA_ERROR, MISSING, NO_VALUE, Cells, Table
from graphad.ir.node import Array
from graphad.model.encodings import folded

_NUMERIC = re.compile(
    r"[-+\u2212]?([.,]?[0-9]([-+0-9.,:/\s'\u2019TZ]|[eEdD][-+]?[0-9])*|(?i:inf|infinity))"
    r"|(?i:true|false)"
)
# The units 1/s and 10^3 are words.
_AMOUNT = re.compile(rf"\W*(?!1/[^\W\d]|10\^)[0-9].*|{FORMULA_ERROR}", re.DOTALL)
_NO_VALUE = re.compile(NO_VALUE)
_COLUMNS = 200  # the first ones, which are enough to judge a row by
_SAMPLE, _TAIL = 40, 5  # rows


class CellType(enum.Enum):
    EMPTY = enum.auto()  # or marked as missing
    NUMERIC = enum.auto()  # a number, a date or a time
    AMOUNT = enum.auto()  # such as `5 kg` or `<0.1`, which is more like a value than like a note
    WORD = enum.auto()


@functools.lru_cache(4096)
def _kind(cell: str, missing: tuple[str, ...]) -> CellType:
    if cell in MISSING or cell in missing or _NO_VALUE.fullmatch(cell):
        return CellType.EMPTY
    if _NUMERIC.fullmatch(cell):
        return CellType.NUMERIC
    return CellType.AMOUNT if _AMOUNT.fullmatch(cell) else CellType.WORD


class Row(NamedTuple):
    place: int
    cells: list[str]
    kinds: list[CellType]


def rows_of(table: Table, places: Array) -> Iterator[Row]:
    """In growing chunks, since most callers stop after a row or two."""
    start, missing = 0, tuple(table.missing)
    while len(chunk := places[start : 2 * start + 2]):
        columns = (_cells(each, chunk) for each in table.columns[:_COLUMNS])
        for place, *cells in zip(chunk.tolist(), *columns, strict=True):
            yield Row(place, cells, [_kind(cell, missing) for cell in cells])
        start += len(chunk)


def _cells(column: Cells, places: Array) -> list[str]:
    # Arrow's `take` would first join all the column's chunks.
    return [column[place].as_py().strip() for place in places.tolist()]


class ColumnTypes:
    """What the rows at `places` have in common. The columns of `classes` are text."""

    def __init__(
        self, table: Table, places: Array, classes: Collection[str], *, by_the_end: bool = False
    ) -> None:
        spread = np.linspace(0, len(places) - 1, min(len(places), _SAMPLE)).astype(int)
        chosen = np.unique(np.r_[places[:_TAIL], places[spread], places[-_SAMPLE:]])
        rows = [row for row in rows_of(table, chosen) if CellType.NUMERIC in row.kinds]
        listed = set(map(folded, classes))
        self.numeric: list[int] = []  # the columns of numbers, dates or times
        self._texts: set[tuple[int, str]] = set()
        for column, name in enumerate(table.header[:_COLUMNS]):
            kinds = [row.kinds[column] for row in rows]
            counts = Counter(kinds)
            is_most = counts[CellType.NUMERIC] > counts[CellType.WORD] + counts[CellType.AMOUNT]
            is_last = by_the_end and kinds[-_TAIL:] == [CellType.NUMERIC] * _TAIL
            if (is_most or is_last) and folded(name) not in listed:
                self.numeric.append(column)
                continue
            filled = (row for row in rows if row.kinds[column] != CellType.EMPTY)
            self._texts.update((column, row.cells[column]) for row in filled)

    def in_numeric_columns(self, row: Row) -> list[CellType]:
        """The kinds of the cells that the row fills in the numeric columns."""
        return [row.kinds[i] for i in self.numeric if row.kinds[i] != CellType.EMPTY]

    def shares_text(self, row: Row) -> bool:
        """Whether it has the name or the class of a row with numbers."""
        return not self._texts.isdisjoint(enumerate(row.cells))

    def is_labelled(self, row: Row) -> bool:
        """Whether it has a word in the numeric columns, before any number."""
        return self.in_numeric_columns(row)[:1] == [CellType.WORD]
