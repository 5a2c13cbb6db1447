"""Rows of totals, means and the like, known by their arithmetic or by how they are set apart.

Any row may equal a mean by chance. So a match counts by how unlikely it is, and the more a row's
label differs from those above, the less it takes.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.tables.kinds import Kind, Pattern, Row, rows_of
from graphad.tables.numbers import Numbers
from graphad.tables.statistics import ADDED, SAMPLE, Statistics
from graphad.tables.table import KEEP_HINT, Expected, Table

_APART = 3  # rows that a gap alone shows to be summaries
_COLUMNS = 16  # that are tested
# By a row's label: the chance below which a match is no accident.
_STRANGE, _NEW, _NONE = 0.3, 0.02, 1e-5
_MISS = 20  # how much a column or a row that does not match raises the chance
_USUAL, _RARE = ("sum", "mean"), 5  # and how much any other statistic does


class Match(NamedTuple):
    chance: float
    statistic: str
    is_full: bool  # whether several columns bear it out, and none does not


class Label(NamedTuple):
    column: int
    limit: float


def refuse_summaries(table: Table, expected: Expected, gaps: Array) -> None:
    """`gaps` has the places of the rows that have an empty row above them."""
    if len(table) < 2:
        return
    finder = _Finder(table, expected)
    with np.errstate(all="ignore"):
        found = [*finder.by_arithmetic(), *finder.set_apart(gaps)]
    for place, column, cause in found[:1]:
        hint = f"Remove such rows. {KEEP_HINT}"
        raise table.refusal(place, column, f"marks a summary, not data: {cause}", hint)


class _Finder:
    def __init__(self, table: Table, expected: Expected) -> None:
        self._table = table
        self._pattern = Pattern(table, np.arange(len(table)), expected.classes)
        self._values: dict[int, Array] = {}
        numbers = Numbers(table, expected.decimal, self._pattern.figures)
        for column in self._pattern.figures[: 2 * _COLUMNS]:
            with contextlib.suppress(GraphadError):  # dates, or what no input may be reading
                if len(self._values) < _COLUMNS:
                    self._values[column] = numbers.read(column)

    def _rows(self, places: Sequence[int]) -> list[Row]:
        return list(rows_of(self._table, np.array(places, int)))

    def by_arithmetic(self) -> Iterator[tuple[int, int, str]]:
        found = []
        for rows, others, columns, tries in self._trials():
            matches = [(row, match) for row in rows if (match := self._match(row, columns))]
            if not matches:
                continue
            chances = {match.statistic: match.chance for _, match in matches}  # each counts once
            chance = tries * math.prod(chances.values()) * _MISS ** (len(rows) - len(chances))
            row, match = matches[0]
            if chance >= _STRANGE:
                continue
            label = self._label(row, others)
            if chance < label.limit and (match.is_full or label.limit > _NONE):
                where = "below" if others.start else "above"
                cause = f"the row holds the {match.statistic} of the rows {where}"
                found.append((chance, row.place, label.column, cause))
        yield from (each[1:] for each in sorted(found))

    def _trials(self) -> Iterator[tuple[list[Row], slice, dict[int, Statistics], int]]:
        """Some rows, those that they may sum up with their statistics, and the rivals' number."""

        def of(rows: slice) -> dict[int, Statistics]:
            return {i: Statistics(values[rows]) for i, values in self._values.items()}

        count = len(self._table)
        block = self._rows(range(max(count - ADDED, count // 3, 1), count))
        columns = of(slice(block[0].place))
        for index, row in enumerate(block):
            yield block[index:], slice(row.place), columns, 1
            for i, column in columns.items():
                column.add(float(self._values[i][row.place]))
        for row in self._rows(self._subtotals()):
            yield [row], slice(row.place), of(slice(row.place)), row.place
        if count > 2:
            yield self._rows([0]), slice(1, None), of(slice(1, None)), 10

    def _subtotals(self) -> list[int]:
        """The first few rows that come near the sum or the mean of all before them."""
        votes = np.zeros((2, len(self._table)), "int8")
        for values in self._values.values():
            head = values[: 100 * SAMPLE]
            totals = np.nancumsum(head)[:-1]
            means = totals / np.cumsum(~np.isnan(head))[:-1]
            for row, guess in zip(votes, (totals, means), strict=True):
                row[1 : len(head)] += abs(head[1:] - guess) <= 5e-3 * abs(guess)
        votes[:, :2] = 0
        firsts = (np.flatnonzero(2 * row >= max(len(self._values), 1))[:_APART] for row in votes)
        return sorted({int(place) for places in firsts for place in places})

    def _match(self, row: Row, columns: dict[int, Statistics]) -> Match | None:
        """The statistic least likely by chance, of those that half the columns bear out."""
        cells = [
            (column, value, column.equal_to(value, row.cells[i]))
            for i, column in columns.items()
            if column.count and math.isfinite(value := float(self._values[i][row.place]))
        ]
        for *_, widths in cells:  # a total may average its rates
            if width := widths.get("sum") or widths.get("mean"):
                widths["sum or mean"] = width
        found = []
        for name, count in Counter(name for *_, widths in cells for name in widths).items():
            misses = len(cells) - count
            if misses <= count:
                hits = (c.chance(x, widths[name]) for c, x, widths in cells if name in widths)
                chance = math.prod(hits) * _MISS**misses * (1 if name in _USUAL else _RARE)
                found.append(Match(chance, name, not misses and count > 1))
        return min(found, default=None)

    def _label(self, row: Row, others: slice) -> Label:
        """The cell that sets the row most apart from the others."""
        first = row.kinds.index(Kind.FIGURE) if Kind.FIGURE in row.kinds else len(row.kinds)
        best = Label(0, _NONE)
        for column, (cell, kind) in enumerate(zip(row.cells, row.kinds, strict=True)):
            is_hole = not cell and column < first
            if kind != Kind.WORD and not is_hole:
                continue
            cells = pc.utf8_trim_whitespace(self._table.columns[column][others])
            if pc.any(pc.equal(cells, cell)).as_py():
                continue
            sample = cells[-SAMPLE:].to_pylist()
            shapes = set(map(_shape, sample))
            if len(shapes) == 1 and _shape(cell) in shapes and "0" in _shape(cell):
                continue  # one more of a series of ids
            is_alone = 2 * len(set(sample)) <= len(sample)
            is_unlike = len(shapes) <= 1 + len(sample) // 10 and _shape(cell) not in shapes
            is_strange = column < first and (
                is_hole or is_alone or is_unlike or column in self._pattern.figures
            )
            if (limit := _STRANGE if is_strange else _NEW) > best.limit:
                best = Label(column, limit)
        return best

    def set_apart(self, gaps: Array) -> Iterator[tuple[int, int, str]]:
        """Last rows with labels of their own, among figures or below the table's only gap."""
        count = len(self._table)
        block = self._rows(range(max(count - ADDED, 1), count))
        while block and not all(map(self._pattern.is_labelled, block)):
            block.pop(0)
        if block and len({tuple(row.cells[: self._word(row) + 1]) for row in block}) == len(block):
            row, column = block[0], self._word(block[0])
            above = self._rows(range(max(row.place - SAMPLE, 0), row.place))
            if all(each.kinds[column] != Kind.WORD for each in above):
                yield row.place, column, "it is a word below a column of numbers or dates"
        if len(gaps) == 1 and count - gaps[0] <= min(_APART, (gaps[0] - 1) // 2):
            start = int(gaps[0])
            labels = [self._label(row, slice(start)) for row in self._rows(range(start, count))]
            if all(label.limit > _NONE for label in labels):
                yield start, labels[0].column, "an empty row parts it from the table"

    def _word(self, row: Row) -> int:
        return next(i for i in self._pattern.figures if row.kinds[i] == Kind.WORD)


def _shape(cell: str) -> str:
    """`S1` and `S23` have one shape, and so have `Ann` and `Robert`."""
    return re.sub(r"[0-9]+", "0", re.sub(r"(aa)a+", r"\1", re.sub(r"[^\W\d]", "a", cell)))
