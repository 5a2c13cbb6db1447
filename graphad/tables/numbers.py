"""From cells to numbers. A cell that could mean two things is an error, never a guess."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from graphad.errors import abridge
from graphad.ir.node import Array
from graphad.tables.text import Table

_WORDS = dict.fromkeys(["", "na", "n/a", "#n/a", "null", "none", "?"], math.nan)
_WORDS |= {"true": 1.0, "false": 0.0}
_WITH_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_EXACT = 2**53  # whole numbers below this survive float64


def read_numbers(table: Table, columns: Sequence[int]) -> dict[int, Array]:
    """Each column in float64, with NaN for its missing cells."""
    cells = {column: [row[column] for row in table.rows] for column in columns}
    has_decimal_commas = any(_proves_decimal_comma(each) for each in cells.values())
    return {c: _column(table, c, each, has_decimal_commas) for c, each in cells.items()}


def _proves_decimal_comma(cells: list[str]) -> bool:
    return "," in "".join(cells) and any(
        _WITH_COMMA.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell)
        for cell in map(str.strip, cells)
    )


def _column(table: Table, column: int, cells: list[str], has_decimal_commas: bool) -> Array:
    if not re.search("[_.]" if has_decimal_commas else "_", "".join(cells)):
        try:
            return np.fromiter(map(float, cells), "float64", len(cells))
        except ValueError:
            pass  # the slow way finds the cell, and knows more spellings
    values = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            values[row] = _number(cell.strip(), has_decimal_commas)
        except ValueError as error:
            cause, hint = error.args
            raise table.error(row, column, f"{abridge(repr(cell), 40)} {cause}", hint) from None
    return values


def _number(cell: str, has_decimal_commas: bool) -> float:
    if cell.casefold() in _WORDS:
        return _WORDS[cell.casefold()]
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if not has_decimal_commas and _MAYBE_THOUSANDS.fullmatch(cell):
        raise ValueError(
            "may have a decimal comma or a thousands separator",
            "Save the numbers with a decimal point and no separators.",
        )
    try:
        # Python would read 1_000, which no table means.
        value = float(cell.replace("_", "?").replace(",", "." if has_decimal_commas else "?"))
    except ValueError:
        hint = "Write plain numbers, with no units or thousands separators, and classes as 0, 1, 2."
        raise ValueError("is not a number", hint) from None
    if has_decimal_commas and "." in cell:
        raise ValueError(
            "has a point, but other cells have decimal commas",
            "Use one decimal mark throughout, and no thousands separators.",
        )
    return value


def check_fit(table: Table, column: int, values: Array, dtype: np.dtype[np.generic]) -> None:
    """Refuses the first cell, other than a missing one, that `dtype` cannot hold."""
    if dtype.kind == "f":
        fits, wanted = abs(values) <= np.finfo(dtype.name).max, f"a finite {dtype} number"
    elif dtype.kind == "b":
        fits, wanted = (values == 0) | (values == 1), "true, false, 1 or 0"
    else:
        fits, wanted = (values == values.round()) & (abs(values) < _EXACT), "a whole number"
        wanted += " below 2**53" if (abs(values) >= _EXACT).any() else ""
    for row in np.flatnonzero(~fits & ~np.isnan(values))[:1]:
        cell = abridge(repr(table.rows[row][column]), 40)
        raise table.error(row, column, f"{cell} is not {wanted}")
