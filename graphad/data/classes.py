"""Columns of text, as the numbers of their classes."""

from __future__ import annotations

import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphad.data.tables.numbers import NUMBER, is_typed
from graphad.data.tables.table import NO_VALUE, SIGNS, Cells, Table, flags, matches
from graphad.errors import GraphadError, did_you_mean, listing, warn
from graphad.ir.node import Array
from graphad.model.encodings import folded

# Amounts with units, dates and times, which would make a class of every value.
_QUANTITY = r"[-+(<>~'=\x22]*\p{Sc}? ?[-+]?[0-9][-0-9.,:/' T]*\)?( ?[%°\p{Sc}]\pL?| \pL{1,3})?\x22?"
_MONTH = (
    r"(?i:jan(uary|v)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?|m[aä]rz?|mrz|mai|okt|dez|ene|abr|ago|dic|f[eé]vr?)\.?"
)
_DATE = (
    rf"([0-9]{{1,2}}\.?[- ]{_MONTH}|{_MONTH} [0-9]{{1,2}},?)[- ][0-9]{{2,4}}( .*)?"
    r"|[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9].*"
)
# Any other letters before a number make a code, as in `LAB 1` and `ISO 9001`.
_CURRENCY = (
    r"\pL{0,3} ?\p{Sc}|(?i:usd|eur|gbp|chf|jpy|cny|rmb|inr|aud|cad|nzd|hkd|sgd|sek|nok|dkk|pln|czk"
    r"|huf|rub|try|brl|mxn|zar|krw|idr|thb|aed|ngn|rs|rp|kr)\.?"
)
# A float input is refused a column in which half the values are amounts, dates or times,
_MEASURES = [
    rf"\W*({_CURRENCY}|(?i:about|approx|ca)\.?|[~\x{{2248}}\x{{b1}}]) ?"
    r"[-+]?[0-9][-0-9.,' ]*[kKM)]?",
    r"\p{Lu}{3} [0-9][0-9.,' ]*[.,][0-9]{2,3}",  # a price in any other currency
    rf"(\pL+,? )?([0-9]{{1,4}}(\.|st|nd|rd|th)?[-/ ]?{_MONTH}([-/, ]*[0-9].*)?"
    rf"|{_MONTH}[-/' ]*[0-9].*)",
    r"(FY|[QH][1-4][-/' ]|[1-4][QH]) ?([0-9]{2}){1,2}|[0-9]{4}[-/ ]?[QHWM][0-9]{1,2}",
    r"(.*\PL)?[0-9]{1,2}:[0-9]{2}.*",
    r"([0-9]+ ?(d|h|m|s|min|sec|ft|in|lb|oz) ?){2,}",  # as `1h 30m` is
]
# or in which all are numbers with units. `1st`, `3a` and `<=50K` are not.
_WITH_UNIT = r"[-+]?[0-9][0-9.,]*( [^0-9]+|[kKMB]|[^0-9 +]{2,})"
_ORDINAL = r"[0-9]+(?i:st|nd|rd|th)\b.*"
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_AMOUNT = re.compile(r"[-+]?[0-9][0-9.,]* ?([^\W\d]+)")
_FEW = 10  # values, which may well each have just one row in a small table
_SENTENCE, _PHRASE = 6, 3  # words


def infer_classes(table: Table, column: int, *, is_float: bool) -> list[str] | None:
    """In alphabetical order, or None for a column of numbers, amounts, dates or times.

    An int input asks for classes, but a float input may be meant to get numbers, so it takes fewer.
    """
    if is_typed(table.columns[column]):
        return None
    cells = table.text(column).drop_null()
    if len(cells) and _PLAIN_NUMBER.fullmatch(cells[0].as_py()):
        return None  # which spares Arrow the compiling of a long pattern for every column
    for part in (cells[:100], cells):
        distinct = pc.unique(part)
        spaced = pc.replace_substring_regex(distinct, r"\p{Zs}", " ")
        if not len(distinct) or matches(spaced, f"{NUMBER}|{_QUANTITY}|{_DATE}").any():
            return None
    is_gap = matches(distinct, SIGNS if len(distinct) == 1 else r"-+|\.")
    if is_gap.all() or _share_a_unit(distinct.filter(~matches(distinct, NO_VALUE)).to_pylist()):
        return None
    if is_float and _are_measures(spaced.filter(~matches(spaced, NO_VALUE))):
        return None
    names = sorted({_plain(name) for name in distinct.to_pylist()}, key=lambda n: (folded(n), n))
    counts = Counter(map(_loose, names))
    if alike := [name for name in names if counts[_loose(name)] > 1]:
        message = (
            f"{table.file}: column '{table.header[column]}' has classes that differ only in how "
            f"they are typed: {listing(alike)}"
        )
        hint = (
            "List the column's classes under `classes` in the spec's `data` section: "
            "one spelling of each to join them, or all to keep them apart."
        )
        if is_float:
            raise GraphadError(message, hint)
        warn(f"{message}. They are kept apart. {hint}")
    if is_float:
        _refuse_free_text(table, column, names)
    return names


def _are_measures(values: Cells) -> bool:
    has_unit = matches(values, _WITH_UNIT) & ~matches(values, _ORDINAL)
    is_measure = matches(values, "|".join(_MEASURES))
    return len(values) > 0 and bool(has_unit.all() or 2 * is_measure.sum() >= len(values))


def _refuse_free_text(table: Table, column: int, classes: Sequence[str]) -> None:
    """As features, names and sentences would each get a weight that only one row ever trains."""
    cells = table.text(column)
    rows = len(cells) - cells.null_count
    words = statistics.median_low(len(name.split()) for name in classes)
    is_varied = 2 * len(classes) > rows and (len(classes) > _FEW or words >= _PHRASE)
    if len(classes) > 1 and (is_varied or words >= _SENTENCE):
        raise table.cell_error(
            int(np.argmax(flags(cells.is_valid()))),
            column,
            f"is free text or a name, not a class: the column has {len(classes):,} values "
            f"in {rows:,} rows",
            "Leave it out of `columns` in the spec's `data` section. If these are classes, "
            f"list them there with `classes: {{{table.header[column]}: [...]}}`.",
        )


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
            raise table.cell_error(row, column, "is none of the model's classes", hint)
        numbers[place] = number
    result: Array = numbers[places]
    return result


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _loose(name: str) -> str:
    """Spreadsheets and data frames turn the class 3 into 3.0, and people add full stops."""
    return folded(name).removesuffix(".0").rstrip(".,;")
