"""The kinds of file that graphad saves, and the number of each one's format.

A release reads every earlier format. The number rises whenever an earlier release would misread
what a later one writes, and it is checked before anything else in the file.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from graphad.errors import GraphadError, Location, abridge

# In the metadata of a `.safetensors` file.
KIND_KEY, FORMAT_KEY, SPEC_KEY = "graphad.kind", "graphad.format", "graphad.spec"


class Format(NamedTuple):
    kind: str
    number: int

    @property
    def stamp(self) -> dict[str, str]:
        return {KIND_KEY: self.kind, FORMAT_KEY: str(self.number)}

    def check(self, typed: str, subject: str, location: Location | None = None) -> None:
        """Refuses a file whose format, as it is `typed` there, this release does not read."""
        number = re.fullmatch(r"([1-9][0-9]{0,17})(\.0)?", typed)
        if number is None:
            message = f"{subject} gives '{abridge(typed, 20)}' as the number of its format"
            hint = f"This graphad writes {self.kind} format {self.number}."
            raise GraphadError(message, hint, location)
        if int(number[1]) > self.number:
            raise GraphadError(
                f"{subject} was written by a newer graphad, in {self.kind} format {number[1]}; "
                f"this one reads up to {self.number}",
                "Upgrade graphad.",
                location,
            )


SPEC = Format("spec", 1)
MODEL = Format("model", 1)
CHECKPOINT = Format("checkpoint", 1)
SEARCH = Format("search state", 1)
