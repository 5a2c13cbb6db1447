"""Which columns of a table feed which input."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from graphad.errors import GraphadError, did_you_mean, listing
from graphad.model.gradients import is_glob
from graphad.tables.text import Table

_INDEX = re.compile(r"(unnamed: [0-9]+)?")  # what pandas calls a column without a name


class Columns:
    """`names` has, for every input of the graph, the names and globs of its columns."""

    def __init__(self, table: Table, names: Mapping[str, Sequence[str]]) -> None:
        self._table, self._names = table, names
        self._by_folded_name: dict[str, list[int]] = {}
        for index, name in enumerate(table.header):
            self._by_folded_name.setdefault(_folded(name), []).append(index)

    def of(self, input: str) -> list[int]:
        return [index for name in self._names[input] for index in self._find(name, input)]

    def _find(self, name: str, input: str) -> list[int]:
        header = self._table.header
        found = self._named(name)
        if not found and is_glob(name):
            found = self._matching(name, input)
            repeated = [i for i in found if len(self._named(header[i])) > 1]
        else:
            repeated = found[1:]
        if repeated:
            places = " and ".join(str(i + 1) for i in self._named(header[repeated[0]]))
            raise GraphadError(
                f"{self._table.file}: columns {places} are all called '{header[repeated[0]]}'",
                "Rename or remove all but one.",
            )
        if not found:
            hint = did_you_mean(name, filter(None, header))
            raise GraphadError(
                f"'{self._table.file}' has no column {listing([name])} for the input '{input}'",
                f"{hint} In the spec, `data: {{columns: {{{input}: ...}}}}` chooses the columns.",
            )
        return found

    def _named(self, name: str) -> list[int]:
        alike = self._by_folded_name.get(_folded(name), [])
        return [index for index in alike if self._table.header[index] == name] or alike

    def _matching(self, glob: str, input: str) -> list[int]:
        """A glob passes over an index and what other inputs name, so `*` never takes the target."""
        others = (name for each, names in self._names.items() if each != input for name in names)
        taken = {index for name in others for index in self._named(name)}
        names = map(_folded, self._table.header)
        return [
            index
            for index, name in enumerate(names)
            if fnmatchcase(name, _folded(glob))
            and index not in taken
            and not _INDEX.fullmatch(name)
        ]


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).replace("_", " ")
