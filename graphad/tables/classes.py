"""Columns of text, as the numbers of their classes."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphad.errors import GraphadWarning, did_you_mean, listing
from graphad.ir.node import Array
from graphad.tables.numbers import NUMBER, is_typed
from graphad.tables.table import Table, folded, matches

# Amounts with units, dates and times, which would make a class of every value.
_QUANTITY = r"[-+(<>~'=\x22]*\p{Sc}? ?[-+]?[0-9][-0-9.,:/' T]*\)?( ?[%°\p{Sc}]\pL?| \pL{1,3})?\x22?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\.?"
_DATE = (
    rf"([0-9]{{1,2}}\.?[- ]{_MONTH}|{_MONTH} [0-9]{{1,2}},?)[- ][0-9]{{2,4}}( .*)?"
    r"|[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9].*"
)
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_AMOUNT = re.compile(r"[-+]?[0-9][0-9.,]* ?([^\W\d]+)")


def found_classes(table: Table, column: int) -> list[str] | None:
    """In alphabetical order, or None for a column that holds any number."""
    if is_typed(table.columns[column]):
        return None
    cells = table.text(column).drop_null()
    if len(cells) and _PLAIN_NUMBER.fullmatch(cells[0].as_py()):
        return None  # which spares Arrow the compiling of a long pattern for every column
    for part in (cells[:100], cells):
        distinct = pc.unique(part)
        if not len(distinct) or matches(distinct, f"{NUMBER}|{_QUANTITY}|{_DATE}").any():
            return None
    if matches(distinct, r"-+|\.").all() or _share_a_unit(distinct.to_pylist()):
        return None
    names = sorted({_plain(name) for name in distinct.to_pylist()}, key=lambda n: (folded(n), n))
    counts = Counter(map(_loose, names))
    if alike := [name for name in names if counts[_loose(name)] > 1]:
        warnings.warn(
            f"{table.file}: column '{table.header[column]}' has classes that differ only in how "
            f"they are typed, and they are kept apart: {listing(alike)}. To join them, list one "
            "spelling of each under `classes` in the spec's `data` section.",
            GraphadWarning,
            stacklevel=2,
        )
    return names


def _share_a_unit(cells: Sequence[str]) -> bool:
    """As `5kg` and `7kg` do. `1st` and `2nd`, or `3a` and `3b`, are classes."""
    units = {(amount := _AMOUNT.fullmatch(cell)) and amount[1].rstrip("s") for cell in cells}
    return len(cells) > 1 and len(units) == 1 and None not in units


def class_numbers(table: Table, column: int, classes: Sequence[str]) -> Array:
    """The place of each cell among the classes, in float64 with NaN for the missing cells."""
    raw = table.columns[column]
    cells = table.text(column)
    if not is_typed(raw):  # a class that is listed is not missing, though it be called NA
        trimmed = pc.utf8_trim_whitespace(raw.cast(pa.string()))
        cells = pc.if_else(pc.is_in(trimmed, pa.array(classes, pa.string())), trimmed, cells)
    counts = Counter(map(_loose, classes))
    exact = {_plain(name): index for index, name in enumerate(classes)}
    loose = {_loose(name): i for i, name in enumerate(classes) if counts[_loose(name)] == 1}
    distinct = pc.unique(cells)
    places = np.asarray(pc.index_in(cells, distinct))
    numbers = np.full(len(distinct), np.nan)
    for place, name in enumerate(distinct.to_pylist()):
        if name is None:
            continue
        if (number := exact.get(_plain(name), loose.get(_loose(name)))) is None:
            hint = f"{did_you_mean(name, classes)} Correct the cell, or train with this class."
            row = int(np.argmax(places == place))
            raise table.refusal(row, column, "is none of the model's classes", hint)
        numbers[place] = number
    result: Array = numbers[places]
    return result


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _loose(name: str) -> str:
    """Spreadsheets and data frames turn the class 3 into 3.0, and people add full stops."""
    return folded(name).removesuffix(".0").rstrip(".,;")
