"""A table as named columns of cells, whatever file it came from."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphad.errors import GraphadError, abridge
from graphad.ir.node import Array

Cells: TypeAlias = Any  # an Arrow array, of text unless the file has types

COLUMNS = 1_000_000  # at most, also of those that one column of lists or an array spreads into
MISSING = ["", "?", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan"]
MISSING += ["null", "NULL", "Null", "\\N"]
# Among numbers these are missing too, but they may be the names of classes.
SIGNS = "[-*.:?/#_=\u2013\u2014\u2026\u2212]+"
NO_VALUE = f"(?i:none|na|n/a|n\\.a\\.|null|nan)|{SIGNS}"
FORMULA_ERROR = "#(N/A|[A-Z/0]+[!?])"  # which a spreadsheet writes in place of a number
KEEP_HINT = "If it is data, say `data: {all_rows: true}` in the spec."
PLAIN_NUMBER = r"[-+]?[0-9.,]*[0-9][.,]?([eE][-+]?[0-9]+)?"


class ReadOptions(NamedTuple):
    """What the spec says about a table."""

    names: Collection[str] = ()  # of columns that it reads
    header: Sequence[str] | None = None  # for a file that has none
    sheet: str | None = None
    classes: Collection[str] = ()  # the columns for which it lists them
    decimal: str | None = None
    missing: Sequence[str] = ()
    all_rows: bool = False


@dataclass(frozen=True)
class Table:
    file: str
    header: list[str]
    columns: list[Cells]
    row_numbers: Array  # as a spreadsheet shows them
    delimiter: str = ""
    missing: Sequence[str] = ()  # what the spec adds to the usual marks

    def __len__(self) -> int:
        return len(self.row_numbers)

    def text(self, column: int) -> Cells:
        """Without spaces around the cells, and with nulls for the missing ones."""
        try:
            cells = pc.utf8_trim_whitespace(self.columns[column].cast(pa.string()))
        except pa.ArrowException:
            kind = self.columns[column].type
            raise self.error(0, column, f"{kind} is neither a number nor text") from None
        return pc.if_else(pc.is_in(cells, pa.array([*MISSING, *self.missing])), None, cells)

    def error(self, row: int, column: int, cause: str, hint: str = "") -> GraphadError:
        place = f"row {self.row_numbers[row]}, column '{abridge(self.header[column], 40)}'"
        return GraphadError(f"{self.file}: {place}: {cause}", hint)

    def cell_error(self, row: int, column: int, predicate: str, hint: str = "") -> GraphadError:
        """An error that starts with the cell."""
        cell = self.columns[column][int(row)].as_py()
        return self.error(row, column, f"{abridge(repr(cell), 40)} {predicate}", hint)


def flags(booleans: Cells) -> Array:
    """As a NumPy array, in which a null is false."""
    return np.asarray(pc.fill_null(booleans, False))


def matches(cells: Cells, pattern: str) -> Array:
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$"))
