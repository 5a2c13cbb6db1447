"""Where YAML's syntax collides with that of expressions, and how to spell what was meant."""

from __future__ import annotations

import re

import yaml

from graphad.dsl.source import Source
from graphad.errors import GraphadError, Location, abridge

_ENTRY = re.compile(r"\s*(?P<lead>(?:- +)?(?:[\w.]+(?:\([^:]*\))?: +)?)(?P<value>.*?)(?:\s+#.*)?")
_KEYWORD_COLON = re.compile(r"([(,]\s*[^\W\d]\w*)\s*: +(?=[^\[\]]*(?:\[.*\][^\[\]]*)?\))")
_SLICE_COLON = re.compile(r": +(?=[^\[]*\])")
_BARE_PATTERN = re.compile(r"(?<=[:,\[] )\*[^\s,\]}]*|(?<=\[)\*[^\s,\]}]*")
_QUOTE_IT = "Inside {...} or [...], put an expression with brackets or colons in quotes."


def syntax_error(error: yaml.MarkedYAMLError, source: Source) -> GraphadError:
    mark = error.problem_mark or error.context_mark
    location = source.at(mark.line, mark.column) if mark else source.at(0, 0)
    hint = suggested_fix(location.text)
    opened = error.context_mark
    if not hint and opened and re.search("flow|quoted|simple key", error.context or ""):
        # The parser notices an open bracket or a missing colon only on a later line.
        location = source.at(opened.line, opened.column)
        hint = missing_space(location.text) if "key" in str(error.context) else ""
        hint = hint or suggested_fix(location.text)
    hint = hint or "Check the indentation, the colons, and that brackets and quotes are closed."
    return GraphadError(f"this is not valid YAML: {error.problem}", hint, location)


def suggested_fix(line: str) -> str:
    """A hint with the line as YAML would read it rightly, if the line has a known mistake."""
    line = line[:1000]
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "YAML does not allow a tab in the indent. Indent with spaces."
    if line.startswith("```"):
        return "Remove the lines of backticks, which belong to Markdown."
    entry = _ENTRY.fullmatch(line.rstrip())
    if entry is None:
        return ""
    lead, value = entry["lead"], entry["value"]
    if _BARE_PATTERN.search(lead + value) and not re.search(r" \* [\w(\[]", value):
        return _write(_BARE_PATTERN.sub(r'"\g<0>"', lead + value))
    if value.startswith("{"):
        return _QUOTE_IT if re.search(r"[\w(]\[", value) else ""
    tight = _SLICE_COLON.sub(":", _KEYWORD_COLON.sub(r"\1=", value))
    is_cut = re.match(r"\[.*(\]\s*[^\s,\]]|[\w(]\[)|- |[@%&|>!`]|([\"']).*\2\s*\S", tight)
    if lead and is_cut:
        return _write(lead + (f"'{tight}'" if '"' in tight else f'"{tight}"'))
    return _write(lead + tight) if tight != value else ""


def missing_space(text: str) -> str:
    spaced = re.sub(r"^([\w.]+)(?::(?=\S)|\s*=\s*)", r"\1: ", text.strip())
    return _write(spaced) if spaced != text.strip() else ""


def cut_expression(location: Location) -> GraphadError:
    hint = suggested_fix(location.text) or f"Close its parentheses. {_QUOTE_IT}"
    return GraphadError("YAML ends this expression before its parentheses close", hint, location)


def _write(line: str) -> str:
    return f"Write it as: {abridge(line)}"
