"""Matching saved weights to a graph's parameters, under other names or with another head."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from graphad.errors import GraphadError, did_you_mean, listing, warn
from graphad.graph.graph import Graph
from graphad.ir.node import Array
from graphad.model.params import mismatch, sorted_out

Rename = Mapping[str, str | None]


def match_weights(
    graph: Graph, values: Mapping[str, Any], rename: Rename | None, strict: bool
) -> dict[str, Array]:
    """The values by path. Unless `strict`, those that do not fit are left out, with a warning."""
    found, problems = sorted_out(graph, renamed(values, rename) if rename else values)
    if problems and (strict or not found):
        hint = "Map other names with `rename`."
        hint += " To load only what fits, set `strict` to false." if found else ""
        raise mismatch(problems, hint)
    if problems:
        fresh = [path for path in graph.params if path not in found]
        unused = [name for kind, name, _ in problems if kind != "missing"]
        notes = [f"{listing(fresh)} keep their starting values"] if fresh else []
        notes += [f"the weights {listing(unused)} were not used"] if unused else []
        warn("; ".join(notes))
    return found


def renamed(values: Mapping[str, Any], rename: Rename) -> dict[str, Any]:
    """Each name with its longest run of leading parts that is in `rename` replaced.

    Each `*` in a replacement stands for what the next `*` in its key has matched.
    """
    is_mapping = isinstance(rename, Mapping) and isinstance(values, Mapping)
    if not is_mapping or not all(isinstance(each, str | None) for each in rename.values()):
        raise GraphadError("rename maps the start of a weight's name to a path, or to None")
    table = {str(old).rstrip("."): new and new.rstrip(".") for old, new in rename.items()}
    patterns = {
        old: re.compile(re.escape(old).replace(r"\*", "(.*?)")) for old in table if "*" in old
    }
    unused, sources = set(table), dict[str, str]()

    def entry_for(head: str) -> tuple[str, str | None] | None:
        if head in table:
            return head, table[head]
        for old, pattern in patterns.items():
            if found := pattern.fullmatch(head):
                new = table[old]
                for part in found.groups():
                    new = new and new.replace("*", part, 1)
                return old, new
        return None

    for name in values:
        head = str(name)
        while not (entry := entry_for(head)) and head:
            head = head.rpartition(".")[0]
        old, new = entry or ("", "")
        unused.discard(old)
        if new is not None:
            path = ".".join(filter(None, [new, str(name)[len(head) :].lstrip(".")]))
            if sources.setdefault(path, name) != name:
                raise GraphadError(f"'{sources[path]}' and '{name}' are both renamed to '{path}'")
    if unused:
        heads = {str(name).rpartition(".")[0] or str(name): 0 for name in values}
        message = f"no weight's name starts with {listing(sorted(unused))}, which is to be renamed"
        raise GraphadError(message, did_you_mean(min(unused), heads))
    return {path: values[name] for path, name in sources.items()}
