"""Errors and warnings, and how they point at the user's own text."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

_WIDTH = 100  # of the quoted source line


class Location(NamedTuple):
    """A place in a spec or a Python file.

    Attributes:
        file: The file's name.
        line: Counted from 1, or 0 if unknown.
        column: Counted from 1, or 0 if unknown.
        width: The number of characters that the message refers to.
        text: The source line.
    """

    file: str
    line: int
    column: int = 0
    width: int = 0
    text: str = ""

    def __str__(self) -> str:
        parts = self.file, self.line, self.line and self.column
        return ":".join(str(part) for part in parts if part)

    def _excerpt(self) -> list[str]:
        """The source line with carets under the place, cut to the width of a terminal."""
        if not self.text.strip():
            return []
        text = self.text.rstrip().replace("\t", " ")
        start = len(text) - len(text.lstrip())
        if self.column - start > _WIDTH - 20:
            start = self.column - 20
        lead = "... " if text[:start].strip() else ""
        shown = abridge(lead + text[start:], _WIDTH)
        if not self.column:
            return [f"    {shown}"]
        indent = max(len(lead) + self.column - 1 - start, 0)
        carets = "^" * max(1, min(self.width, len(shown) - indent))
        return [f"    {shown}", f"    {' ' * indent}{carets}"]


class GraphadError(Exception):
    """The base class of every error that bad input can cause.

    Attributes:
        message: What is wrong.
        remedy: What to do about it.
        location: The place in a spec or a Python file, or None.
    """

    message: str
    remedy: str
    location: Location | None

    def __init__(self, message: str, remedy: str = "", location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.location = location

    def __str__(self) -> str:
        return describe(self.message, self.remedy, self.location)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.remedy, self.location)


class OpError(GraphadError):
    """Raised by code that does not know which vertex it serves.

    The message is a predicate, such as "adds (3,) to (4,)", which `about` makes a sentence.
    """

    def about(self, subject: str, location: Location | None, context: str = "") -> GraphadError:
        remedy = f"{context} {self.remedy}".strip()
        return GraphadError(f"{subject} {self.message}", remedy, location)


class MissingRuleError(GraphadError):
    """A derivative is needed for which a custom op has no rule."""


class GraphadWarning(UserWarning):
    """The base class of graphad's warnings."""


def is_ours(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("graphad."))


def outside() -> tuple[FrameType, int]:
    """The first frame outside graphad, and its `stacklevel` as seen from the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_ours(frame):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str, category: type[GraphadWarning] = GraphadWarning) -> None:
    """Warns on behalf of the user's own line."""
    warnings.warn(message, category, stacklevel=outside()[1])


def describe(message: str, remedy: str = "", location: Location | None = None) -> str:
    lines = [f"{location}: {message}", *location._excerpt()] if location else [message]
    return "\n".join([*lines, remedy] if remedy else lines)


def abridge(text: str, width: int = _WIDTH) -> str:
    return text if len(text) <= width else text[: width - 4] + " ..."


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quoted names joined by commas, with a count in place of a long tail."""
    names = [f"'{abridge(str(item))}'" for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A hint that names the nearest choice, or else lists some."""
    import difflib

    known = list(choices)
    folded = {choice.casefold(): choice for choice in known}
    typed = str(word)[:200].casefold()
    nearest = difflib.get_close_matches(typed, folded)
    nearest.sort(key=lambda each: sorted(each) != sorted(typed))  # swapped letters are likeliest
    if nearest:
        return f"Did you mean '{folded[nearest[0]]}'?"
    return f"The choices are {listing(known, 12)}." if known else ""
