"""The text of a spec, however it was saved, and places in it."""

from __future__ import annotations

import os
import re

from graphad.dsl import limits
from graphad.errors import GraphadError, Location
from graphad.io.decoding import decoded

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
# Text pasted from a web page has no-break spaces where YAML needs plain ones.
_PASTED_SPACE = re.compile("(?m)^[ \xa0]*\xa0|(?<=[:,-])\xa0+")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Source:
    def __init__(self, text: str, filename: str) -> None:
        self.filename = filename
        text = text.lstrip("\ufeff").rstrip("\x1a")
        if "\xa0" in text:
            text = _PASTED_SPACE.sub(lambda spaces: " " * len(spaces[0]), text)
        self.lines = _LINE_BREAK.split(text)
        self.text = "\n".join(self.lines)
        if found := _UNPRINTABLE.search(self.text):
            line = self.text.count("\n", 0, found.start())
            column = found.start() - self.text.rfind("\n", 0, found.start())
            raise GraphadError(
                f"the character {found[0]!a} cannot stand in a spec",
                "A spec is a YAML text file. Save it as UTF-8.",
                Location(filename, line + 1, column),
            )

    def at(self, line: int, column: int, width: int = 1) -> Location:
        """The place at a line and column that count from 0, as YAML's do."""
        text = self.lines[line] if line < len(self.lines) else ""
        return Location(self.filename, line + 1, column + 1, width, text)

    def between(self, start: tuple[int, int], end: tuple[int, int]) -> str:
        lines = self.lines[start[0] : end[0] + 1]
        if end[0] < len(self.lines):
            lines[-1] = lines[-1][: end[1]]
        return "\n".join(lines)[start[1] :]


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise GraphadError(f"cannot read the spec '{os.fspath(path)}': {reason}") from None
    if len(content) > limits.FILE_BYTES:
        raise GraphadError(
            f"the spec '{os.fspath(path)}' is larger than {limits.FILE_BYTES:,} bytes",
            "Keep large arrays in a .safetensors file, and give that as its params.",
        )
    return decoded(content)
