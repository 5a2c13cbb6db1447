"""Which columns of a table feed which input."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from graphad.data.tables.table import Table
from graphad.errors import GraphadError, did_you_mean, listing
from graphad.model.encodings import column_key, folded
from graphad.model.gradients import is_glob

_INDEX = re.compile(r"(unnamed: [0-9]+|index level [0-9]+)?")  # as pandas calls one without a name


class Columns:
    """`names` has, for every input of the graph, the names and globs of its columns."""

    def __init__(self, table: Table, names: Mapping[str, Sequence[str]]) -> None:
        self._table, self._names = table, names
        self._by_folded_name: dict[str, list[int]] = {}
        self._by_stem: dict[str, list[int]] = {}  # `x` stands for `x[0]`, `x[1]` and so on
        for index, name in enumerate(table.header):
            self._by_folded_name.setdefault(column_key(name), []).append(index)
            if stem := re.fullmatch(r"(.+?)(\[[0-9, ]+\])+", name):
                self._by_stem.setdefault(column_key(stem[1]), []).append(index)

    def of(self, input: str) -> list[int]:
        return [index for name in self._names[input] for index in self._find(name, input)]

    def named(self, name: str) -> list[int]:
        alike = self._by_folded_name.get(column_key(name), [])
        return [index for index in alike if self._table.header[index] == name] or alike

    def _find(self, name: str, input: str) -> list[int]:
        header = self._table.header
        found = self.named(name)[:1] or self._by_stem.get(column_key(name), [])
        if not found and is_glob(name):
            found = self._matching(name)
        for index in found:
            if len(alike := self.named(header[index] if len(found) > 1 else name)) > 1:
                places = " and ".join(str(each + 1) for each in alike)
                raise GraphadError(
                    f"{self._table.file}: columns {places} are all called '{header[index]}'",
                    "Rename or remove all but one.",
                )
        if not found:
            hint = did_you_mean(name, filter(None, header))
            raise GraphadError(
                f"'{self._table.file}' has no column {listing([name])} for the input '{input}'",
                f"{hint} In the spec, `data: {{columns: {{{input}: ...}}}}` chooses the columns.",
            )
        return found

    def _matching(self, glob: str) -> list[int]:
        """A glob passes over an index and what is named, so `*` never takes the target."""
        listed = (name for names in self._names.values() for name in names)
        taken = {
            i
            for name in listed
            for i in self.named(name) or self._by_stem.get(column_key(name), [])
        }
        return [
            index
            for index, name in enumerate(map(folded, self._table.header))
            if fnmatchcase(name, folded(glob)) and index not in taken and not _INDEX.fullmatch(name)
        ]
