"""Nodes as text, one to a line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from graphad.ir.function import Function, bodies_of
from graphad.ir.leaves import full, leaf
from graphad.ir.node import Node, result_types

_COMMENT_COLUMN = 56
_PLAIN = (int, float, str, tuple, type(None))


def listing(function: Function) -> str:
    return "\n".join(_lines(function, {}, ""))


def _lines(function: Function, names: dict[Node, str], indent: str) -> Iterator[str]:
    def name(node: Node) -> str:
        return repr(node.attrs["value"]) if node.prim is full else names[node]

    for node in (*function.params, *function.nodes):
        if node.prim is full:
            continue
        names[node] = f"%{len(names)}"
        arguments = [*map(name, node.args), *_attributes(node)]
        types = ", ".join(f"{dtype}{list(shape)}" for shape, dtype in result_types(node))
        line = f"{indent}{names[node]}: {types} = {node.prim.name}({', '.join(arguments)})"
        if node.origin and node.prim is not leaf:
            phase = "" if node.phase == "forward" else f", {node.phase}"
            line = f"{line:{_COMMENT_COLUMN}}  # {node.origin.path}{phase}"
        yield line
        for body in bodies_of(node):
            yield from _lines(body, names, indent + "    ")
    yield f"{indent}return {', '.join(map(name, function.results))}"


def _attributes(node: Node) -> Sequence[str]:
    """Those that are plain data, and that the type does not tell."""
    shown = {key: x for key, x in node.attrs.items() if key != "shape" and _is_plain(x)}
    return [f"{key}={value!r}" for key, value in shown.items()]


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)
