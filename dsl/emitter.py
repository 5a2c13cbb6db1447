"""YAML text, with quotes only where they are needed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from graphad.dsl.names import CONSTANTS

_PLAIN = re.compile(r"(?:[\w(]|[-~]\S)(?!.*(?:: | #|:$)).*")
_WORD = re.compile(r"[A-Za-z]\w*(\.\w+)*")
_LONGEST_KEY = 1000  # YAML needs a `?` before a longer one


def quoted(text: str) -> str:
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return yaml.safe_dump(str(text), default_style='"', width=2**31 - 1, allow_unicode=True).strip()


def expression(text: str) -> str:
    """As the value of a line."""
    return text if _PLAIN.fullmatch(text) else quoted(text)


def item(text: str) -> str:
    """An expression inside brackets or braces."""
    return quoted(text) if re.search(r"[,\[\]{}]", text) else expression(text)


def data(value: Any) -> str:
    """Plain data on one line, with text that cannot be taken for anything else."""
    if isinstance(value, Mapping):
        return braces({data(str(key)): data(each) for key, each in value.items()})
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(data, value))}]"
    if isinstance(value, str):
        return value if _WORD.fullmatch(value) and value not in CONSTANTS else quoted(value)
    return str(value).lower()


def braces(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in entries.items()) + "}"


def lines(entries: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """Nested mappings whose keys and values are YAML already."""
    for key, value in entries.items():
        lead = f"{indent}{key}:" if len(key) < _LONGEST_KEY else f"{indent}? {key}\n{indent}:"
        if isinstance(value, str):
            yield f"{lead} {value}"
        else:
            yield lead
            yield from lines(value, indent + "  ")
