"""Rows of totals, means and the like, known by how they are set apart or by what they hold."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from graphad.data.tables.cell_types import CellType, ColumnTypes, Row, rows_of
from graphad.data.tables.numbers import Numbers
from graphad.data.tables.statistics import MEAN, SUM, Statistics
from graphad.data.tables.table import KEEP_HINT, ReadOptions, Table, flags
from graphad.errors import GraphadError
from graphad.ir.node import Array

_TOGETHER, _APART = 8, 3  # last rows that may be summaries, and those that a gap alone shows up
_COLUMNS = 16  # that are tested
_DIGITS = 3  # that may agree by accident
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
# These only stand in for digits: `Mean,77` has too few to tell it from `Mary,77`.
_NAMES = {
    SUM: r"total|summe|gesamt|\bsum\b",
    MEAN: r"\b(mean|average|avg|mittel(wert)?|moyenne|media)\b",
    "standard deviation": r"\b(sd|std|stdev|deviation)\b",
    "median": r"\bmedian\b",
    "minimum": r"\bmin(imum)?\b",
    "maximum": r"\bmax(imum)?\b",
}


class Match(NamedTuple):
    is_named: bool
    stands_out: bool
    digits: float
    statistic: str
    place: int
    column: int


def refuse_summaries(table: Table, options: ReadOptions, gaps: Array) -> None:
    """`gaps` has the places of the rows that have an empty row above them."""
    finder = _Finder(table, options)
    with np.errstate(all="ignore"):
        found = next(finder.by_arithmetic(), None) or next(finder.set_apart(gaps), None)
    if found:
        place, column, cause = found
        hint = f"Remove such rows. {KEEP_HINT}"
        raise table.cell_error(place, column, f"marks a summary, not data: {cause}", hint)


class _Finder:
    def __init__(self, table: Table, options: ReadOptions) -> None:
        self._table, self._count = table, len(table)
        self._types = ColumnTypes(table, np.arange(len(table)), options.classes)
        self._last = self._rows(range(max(len(table) - _TOGETHER, 0), len(table)))
        self._cells = functools.cache(lambda i: pc.utf8_trim_whitespace(table.columns[i]))
        self._places = functools.cache(
            lambda i, cell: np.flatnonzero(flags(pc.equal(self._cells(i), cell)))
        )
        self._values: dict[int, Array] = {}
        numbers = Numbers(table, options.decimal, self._types.numeric)
        for column in self._types.numeric[: 2 * _COLUMNS]:
            with contextlib.suppress(GraphadError):  # dates, or what no input may be reading
                if len(self._values) < _COLUMNS:
                    self._values[column] = numbers.read(column)

    def _rows(self, places: Sequence[int]) -> list[Row]:
        return list(rows_of(self._table, np.array(places, int)))

    def set_apart(self, gaps: Array) -> Iterator[tuple[int, int, str]]:
        row = self._last[-1]
        for column, cell in enumerate(row.cells):
            if _TOTAL.fullmatch(cell) and len(self._places(column, cell)) == 1:
                yield row.place, column, "its label says so"
        if self._types.is_labelled(row):
            column = next(i for i in self._types.numeric if row.kinds[i] == CellType.WORD)
            if len(self._places(column, row.cells[column])) == 1:
                yield row.place, column, "it is a word below a column of numbers or dates"
        if len(gaps) == 1 and self._count - gaps[0] <= min(_APART, (gaps[0] - 1) // 2):
            start = int(gaps[0])
            labels = [self._label(each, range(start)) for each in self._last[start - self._count :]]
            if None not in labels:
                yield start, labels[0] or 0, "an empty row parts it from the table"

    def by_arithmetic(self) -> Iterator[tuple[int, int, str]]:
        for rows, others in self._trials():
            is_end = rows[-1].place == self._count - 1
            part = slice(others.start, others.stop)
            columns = {i: Statistics(values[part]) for i, values in self._values.items()}
            found = [match for row in rows if (match := self._match(row, others, columns, is_end))]
            # Any row above the end could have matched by accident, so it takes more digits there.
            needed = _DIGITS + (0 if is_end else math.log10(self._count))
            digits = sum({match.statistic: match.digits for match in found}.values())
            is_clear = digits > needed or any(x.stands_out or x.is_named for x in found)
            for match in found:
                # Min and Max are also people, and SD a state, so no data may follow those.
                is_sure = match.is_named and match.statistic in (SUM, MEAN)
                if is_sure or (is_clear and len(found) == len(rows)):
                    where = "below" if others.start else "above"
                    cause = f"the row holds the {match.statistic} of the rows {where}"
                    yield match.place, match.column, cause

    def _trials(self) -> Iterator[tuple[list[Row], range]]:
        """Rows and those that they may sum up: the last ones, subtotals, and the first."""
        for index, row in enumerate(self._last):
            if row is self._last[-1] or self._label(row, range(row.place)) is not None:
                yield self._last[index:], range(row.place)
        places: set[int] = set()
        for values in self._values.values():
            totals, nexts = np.nancumsum(values)[1:-1], values[2:]
            means = totals / np.cumsum(~np.isnan(values))[1:-1]
            for guess, slack in ((totals, 1e-2), (means, 5e-3)):
                is_near = abs(nexts - guess) < slack * abs(guess)
                places.update((np.flatnonzero(is_near)[:2] + 2).tolist())
        yield from (([row], range(row.place)) for row in self._rows(sorted(places)))
        yield self._rows([0]), range(1, self._count)

    def _match(
        self, row: Row, others: range, columns: dict[int, Statistics], is_end: bool
    ) -> Match | None:
        """The clearest statistic that most of its numbers equal, or all if the row has no label."""
        column = self._label(row, others)
        is_bare, label = column is None, row.cells[column or 0].casefold()
        own = {i: x for i in columns if math.isfinite(x := float(self._values[i][row.place]))}
        cells = [columns[i].equal_to(x, row.cells[i], is_exact=is_bare) for i, x in own.items()]
        found = []
        for name in sorted(set[str]().union(*cells)):
            hits = [cell[name] for cell in cells if name in cell]
            is_named = not is_bare and name in _NAMES and bool(re.search(_NAMES[name], label))
            # A row of totals has its rates too, so half will do for a sum.
            is_most = 2 * len(hits) + (name == SUM or is_named) > len(cells)
            if is_bare:  # the last point of a grid holds its maxima, so those do not count
                is_usual = name == SUM or (name == MEAN and CellType.WORD not in row.kinds)
                holds, stands_out = is_usual and len(hits) == len(cells) > 1, False
            elif is_end:
                holds, stands_out = is_most, not label or any(hit.stands_out for hit in hits)
            else:
                holds = is_most and name in (SUM, MEAN)
                stands_out = not label and name == SUM
            if holds or (is_named and name == SUM and any(own.values())):
                digits = self._digits([hit.digits for hit in hits], own, others)
                found.append(Match(is_named, stands_out, digits, name, row.place, column or 0))
        return max(found, default=None)

    def _digits(self, digits: list[float], own: dict[int, float], others: range) -> float:
        """Of all the cells. A tie with another row is one accident, however many columns agree."""
        same = [self._values[i][others.start : others.stop] == x for i, x in own.items()]
        if np.logical_and.reduce(same).any():
            return min(digits) if len(digits) > 1 else 0
        return sum(digits)

    def _label(self, row: Row, others: range) -> int | None:
        """The column of a text, or of an empty cell before the numbers, that is the row's own."""
        first = row.kinds.index(CellType.NUMERIC) if CellType.NUMERIC in row.kinds else 0
        found = []
        for column, (cell, kind) in enumerate(zip(row.cells, row.kinds, strict=True)):
            if kind == CellType.NUMERIC or (kind == CellType.EMPTY and column > first):
                continue
            places = self._places(column, cell)
            if ((places >= others.start) & (places < others.stop)).any():
                continue
            if not cell or re.search("|".join(_NAMES.values()), cell.casefold()):
                return column
            beside = self._cells(column)[row.place - 1].as_py()
            is_id = re.search("[0-9]", cell) and re.search("[0-9]", beside)  # as `S7` below `S6`
            if len(places) == 1 and not is_id:
                found.append(column)
        return next(iter(found), None)
