"""From the bytes of a delimited file to its header and rows of text."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphad.errors import GraphadError, abridge

# The marks of UTF-32 begin with those of UTF-16, so they come first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_DELIMITERS = "\t;|,"  # a comma is the likeliest to stand inside a cell, so it loses a tie
_DECLARATION = re.compile(r'"?sep=([^\r\n])"?[\r\n]', re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9.,]+([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Table:
    file: str
    header: list[str]
    rows: list[list[str]]  # each as long as the header
    row_numbers: list[int]  # as a spreadsheet shows them

    def error(self, row: int, column: int, cause: str, hint: str = "") -> GraphadError:
        place = f"row {self.row_numbers[row]}, column '{abridge(self.header[column], 40)}'"
        return GraphadError(f"{self.file}: {place}: {cause}", hint)


def read_table(file: str) -> Table:
    try:
        text = _decoded(Path(file).read_bytes(), file)
    except OSError as error:
        raise GraphadError(f"cannot read '{file}': {error.strerror or error}") from None
    declared = _DECLARATION.match(text)
    records = list(_records(text, declared[1] if declared else _delimiter(text), file))
    records = _from_header_on(records[1:] if declared else records)
    if len(records) < 2:
        found = "has a header but no rows" if records else "is empty"
        raise GraphadError(f"'{file}' {found}", "A table is a row of names, then rows of numbers.")
    (first, names), *body = records
    header = [name.strip() for name in names]
    if _is_data(header):
        raise GraphadError(
            f"{file}: row {first} holds numbers where the names of the columns should be",
            "Add a header row.",
        )
    for number, cells in body:
        if len(cells) < len(_trimmed(header)) or any(map(str.strip, cells[len(header) :])):
            raise GraphadError(
                f"{file}: row {number} has {len(cells)} cells, "
                f"but the header in row {first} has {len(header)}",
                "Remove what is not part of the table, and quote cells that hold the separator.",
            )
        cells[len(header) :] = [""] * (len(header) - len(cells))
    table = Table(file, header, [cells for _, cells in body], [number for number, _ in body])
    _refuse_totals(table)
    return table


def _decoded(content: bytes, file: str) -> str:
    encodings = [name for mark, name in _MARKS.items() if content.startswith(mark)][:1]
    if not encodings and b"\0" in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    # Any single-byte encoding spells numbers alike, so a wrong guess can only garble a name.
    for encoding in encodings or ["utf-8", "cp1252", "latin-1"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.removesuffix("\x1a")  # the end-of-file mark of DOS
    raise GraphadError(f"'{file}' is not a text file", "Save it as CSV, or as .npz.")


def _reader(text: str, delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimiter(text: str) -> str:
    """The one that cuts the most of the first rows into the same number of cells."""

    def agreement(delimiter: str) -> int:
        rows = itertools.islice(_reader(text[:130_000], delimiter, strict=False), 100)
        return max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)

    return max(_DELIMITERS, key=agreement)


def _records(text: str, delimiter: str, file: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with their numbers."""
    number = 0
    try:
        for number, cells in enumerate(_reader(text, delimiter, strict=True), 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise GraphadError(
            f"{file}: row {number + 1} cannot be cut into cells: {error}",
            "Look for a quotation mark that is not closed, or text after one that is.",
        ) from None


def _from_header_on(records: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Drops titles above the header: rows of one cell, in a table that has several columns."""
    wide = (i for i, (_, cells) in enumerate(records) if len(_trimmed(cells)) > 1)
    start = next(wide, 0)
    follows_data = any(_NUMBER.fullmatch(cells[0].strip()) for _, cells in records[:start])
    return records if follows_data else records[start:]


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _is_data(header: list[str]) -> bool:
    names = [name for name in header if name]
    is_numbered = names == [str(index) for index in range(len(names))]  # as pandas does
    return not is_numbered and all(map(_NUMBER.fullmatch, names))


def _refuse_totals(table: Table) -> None:
    """Totals would pass as data where their label is in a column that no input reads."""
    last = len(table.rows) - 1
    for column, cell in enumerate(table.rows[last]):
        if _TOTAL.fullmatch(cell.strip()) and sum(row[column] == cell for row in table.rows) == 1:
            raise table.error(
                last, column, f"'{cell}' marks a summary, not data", "Remove the row."
            )
