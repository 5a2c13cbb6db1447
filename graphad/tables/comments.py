"""Rows that start with `#`, which are comments, rows commented out, or data such as `#ff0000`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from graphad.errors import listing, warn
from graphad.ir.node import Array
from graphad.tables.table import PLAIN_NUMBER, Table, flags, matches

_FORMULA_ERROR = "#(N/A|[A-Z/0]+[!?])"  # which a spreadsheet writes in place of a number
_FIGURES = f"{PLAIN_NUMBER}|[0-9][-+0-9.,:/ TZ]*"  # a number, a date or a time


def comments_in(table: Table, is_whole: Array, is_lone: Array, quoted: Sequence[int]) -> Array:
    """Which rows to skip as comments. It warns of each that the file leaves in doubt.

    Args:
        table: All the rows below the header.
        is_whole: Whether a row has as many cells as the header, and is not empty.
        is_lone: Whether a row has nothing beyond its first cell.
        quoted: The rows whose first cell stands in quotation marks.
    """
    first = pc.utf8_trim_whitespace(table.columns[0])
    is_marked = flags(pc.starts_with(first, "#"))
    if not is_marked.any():
        return is_marked
    is_marked &= ~matches(first, _FORMULA_ERROR)
    is_spaced = flags(pc.match_substring_regex(first, r"^#+(\s|$)"))
    is_lone = is_lone & (len(table.columns) > 1)
    is_plain = is_whole & ~is_marked
    bare = pc.utf8_ltrim(first, "# \t")

    # Of the columns of numbers: where a row has a number, and where it has words.
    has_number, has_words = np.zeros_like(is_marked), np.zeros_like(is_marked)
    for index in range(len(table.columns)):
        cells = table.text(index) if index else bare
        is_number = matches(cells, PLAIN_NUMBER)
        if _most(is_number, is_whole if index and not is_plain.any() else is_plain):
            has_number |= is_number
            has_words |= ~is_number & flags(pc.is_valid(cells))
    is_prose = has_words & ~has_number & (is_spaced | is_lone)
    is_comment: Array = is_marked & (~is_whole | is_prose)

    unsure = is_marked & ~is_comment
    unsure[list(quoted)] = False
    is_figure = matches(bare, _FIGURES)
    fits_without_mark = is_figure & _most(is_figure, is_plain)
    is_usual = np.zeros_like(is_marked)
    for is_alike in (is_marked & is_spaced, is_marked & ~is_spaced):
        is_usual |= is_alike & _most(is_alike, is_whole & ~is_comment) & ~is_lone
    unsure &= ~is_usual | fits_without_mark
    is_likely = np.where(
        is_spaced, fits_without_mark | ~has_number, (fits_without_mark & ~is_usual) | is_lone
    )
    _warn(table, unsure & is_likely, "skipped the rows that '#' comments out")
    _warn(table, unsure & ~is_likely, "took as data the rows that start with '#'")
    skipped: Array = is_comment | (unsure & is_likely)
    return skipped


def _most(holds: Array, among: Array) -> bool:
    return bool(2 * holds[among].sum() > among.sum())


def _warn(table: Table, rows: Array, what: str) -> None:
    if rows.any():
        numbers = listing(table.row_numbers[rows].tolist()).replace("'", "")
        cure = "put its first cell in double quotes" if table.delimiter else "move the first column"
        warn(f"{table.file}: {what}: {numbers}. If one is data, {cure}; if not, delete it.")
