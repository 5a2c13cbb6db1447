"""From cells to numbers. A cell that could mean two things is an error, never a guess."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphad.data.dataset import mask_missing_values
from graphad.data.tables.table import NO_VALUE, Cells, Table, flags, matches
from graphad.ir.node import Array
from graphad.system import locks

MARKS = {"point": ".", "comma": ","}
_OTHER = {".": ",", ",": "."}
_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_SIGN = "[-+\N{MINUS SIGN}]?"
_TRUE, _FALSE, _INFINITY = "(?i:true)", "(?i:false)", f"{_SIGN}(?i:inf|infinity)"
_EXACT = 2**53  # whole numbers below this survive float64
_FIRST_ROWS = 1000  # rows, which mostly settle a question


def _grammar(mark: str) -> str:
    """Numbers with this decimal mark, and perhaps the other one or gaps between groups."""
    point, between = re.escape(mark), f"[{_OTHER[mark]}{_GAPS}]"
    grouped = f"[1-9][0-9]{{0,2}}({between}[0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,[0-9]{{3}}"
    whole = f"([0-9]+|{grouped if mark == '.' else grouped.partition('|')[0]})"
    return f"{_SIGN}({whole}({point}[0-9]*)?|{point}[0-9]+)([eEdD][-+]?[0-9]+)?"


NUMBER = "|".join([_grammar("."), _grammar(","), _TRUE, _FALSE, _INFINITY])
_EITHER = f"{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}"


def is_typed(cells: Cells) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(kind(cells.type) for kind in kinds)


class Numbers:
    """Reads a table's columns. `decimal` is the mark to assume where the `used` do not tell."""

    def __init__(self, table: Table, decimal: str | None, used: Iterable[int]) -> None:
        self._table, self._stated, self._used = table, MARKS.get(decimal or ""), set(used)

    def read(self, column: int) -> Array:
        """In float64, with NaN for the missing cells."""
        return mask_missing_values(self._parsed(column), self._table.missing)

    def _parsed(self, column: int) -> Array:
        if is_typed(self._table.columns[column]):
            return np.asarray(self._table.columns[column].cast(pa.float64(), safe=False))
        cells = self._table.text(column)
        mark = _proven_mark(cells) or self._mark_from_elsewhere(column, cells)
        if mark == "." or not flags(pc.match_substring(cells, ".")).any():
            try:
                pointed = cells if mark == "." else pc.replace_substring(cells, ",", ".")
                return np.asarray(pointed.cast(pa.float64()))
            except pa.ArrowInvalid:
                pass  # the slower way finds the cell, and knows more spellings
        cells = pc.if_else(matches(cells, NO_VALUE), None, cells)
        valid = matches(cells, "|".join([_grammar(mark), _TRUE, _FALSE, _INFINITY]))
        for row in np.flatnonzero(~valid & flags(cells.is_valid()))[:1]:
            if matches(cells[row : row + 1], NUMBER)[0]:
                word = "point" if mark == "." else "comma"
                predicate = f"does not fit the decimal {word} of the other cells"
                raise self._table.cell_error(row, column, predicate, "Use one mark throughout.")
            hint = (
                "Write plain numbers, with no units, and dates as a count of days or seconds. "
                "If the column holds classes, list them in the spec with "
                f"`data: {{classes: {{{self._table.header[column]}: [...]}}}}`. "
                "If the cell marks a gap, list it under `missing_values` there."
            )
            raise self._table.cell_error(row, column, "is not a number", hint)
        spellings = {
            f"[{_OTHER[mark]}{_GAPS}]": "",
            ",": ".",
            "\N{MINUS SIGN}": "-",
            "[dD]": "e",
            _TRUE: "1",
            _FALSE: "0",
        }
        for pattern, plain in spellings.items():
            cells = pc.replace_substring_regex(cells, pattern, plain)
        return np.asarray(cells.cast(pa.float64()))

    def _mark_from_elsewhere(self, column: int, cells: Cells) -> str:
        """For a column of whole numbers, or of such as 1,234 that have two readings."""
        unsure = np.flatnonzero(matches(cells, _EITHER))
        if not len(unsure):
            return "."
        if len(marks := {mark for i, mark in self._marks.items() if i in self._used}) == 1:
            return marks.pop()
        if self._stated:
            return self._stated
        # Semicolons are the delimiter of those who write decimal commas and group with points.
        with_comma = unsure[flags(pc.match_substring(cells.take(unsure), ","))]
        usual = {","} if self._table.delimiter == ";" else {".", ","} if len(with_comma) else {"."}
        # Unread cells may be dates or lists, such as 01.02 or 3,4, so they overrule no custom.
        marks = set(self._marks.values())
        if len(marks) == 1 and marks <= usual:
            return marks.pop()
        if len(marks) != 1 and usual == {"."}:
            return "."
        raise self._table.cell_error(
            [*with_comma[:1], unsure[0]][0],
            column,
            "may have a decimal mark or a thousands separator, and no other cell tells which",
            "Say which is the decimal mark in the spec: `data: {decimal: point}`, or `comma`.",
        )

    @locks.cached_property
    def _marks(self) -> dict[int, str]:
        """Those that the table's columns of numbers prove."""
        table = self._table
        texts = (
            (i, table.text(i)) for i, each in enumerate(table.columns) if each.type == "string"
        )
        numeric = ((i, c) for i, c in texts if matches(c[:_FIRST_ROWS].drop_null(), NUMBER).all())
        return {i: mark for i, cells in numeric if (mark := _proven_mark(cells))}


def _proven_mark(cells: Cells) -> str | None:
    """The mark under which more of the cells are numbers."""
    for part in (cells[:_FIRST_ROWS], cells):
        marked = part.filter(pc.or_(pc.match_substring(part, "."), pc.match_substring(part, ",")))
        point, comma = (matches(marked, _grammar(mark)) for mark in ".,")
        if (point != comma).any():
            return "." if point.sum() >= comma.sum() else ","
    return None


def check_representable(
    table: Table, column: int, values: Array, dtype: np.dtype[np.generic]
) -> None:
    """Refuses the first cell, other than a missing one, that `dtype` cannot hold."""
    if dtype.kind == "f":
        fits, wanted = abs(values) <= np.finfo(dtype.name).max, f"a finite {dtype} number"
    elif dtype.kind == "b":
        fits, wanted = (values == 0) | (values == 1), "true, false, 1 or 0"
    else:
        fits, wanted = (values == values.round()) & (abs(values) < _EXACT), "a whole number"
        wanted += " below 2**53" if (abs(values) >= _EXACT).any() else ""
    for row in np.flatnonzero(~fits & ~np.isnan(values))[:1]:
        raise table.cell_error(row, column, f"is not {wanted}")
