"""Lines and blocks, parsed but not yet evaluated."""

from __future__ import annotations

import ast
import inspect
import keyword
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphad.dsl import document, yaml_hints
from graphad.dsl.document import Node, Scalar
from graphad.dsl.expressions import (
    HERE,
    Expression,
    Formula,
    Items,
    callee,
    parse,
    parse_expression,
)
from graphad.errors import GraphadError, abridge, did_you_mean
from graphad.graph import scopes


class Line(NamedTuple):
    key: Scalar
    formula: Formula
    names: Sequence[str] = ()  # several, if the key unpacks a tuple


def declared_names(typed: str, key: Scalar) -> list[str]:
    return [declared_name(name.strip() or typed, key) for name in typed.split(",")]


def declared_name(name: str, key: Scalar) -> str:
    """The name or dotted path that a key declares."""
    if not all(part.isidentifier() or part.isdecimal() for part in name.split(".")):
        hint = yaml_hints.missing_space(name) or "Use letters, digits and underscores."
        if "(" in name:
            hint = "A signature belongs under `blocks`."
        raise GraphadError(f"'{abridge(name, 60)}' cannot be a name", hint, key.location)
    return name.removeprefix(HERE)


def parse_lines(entries: Mapping[str, tuple[Scalar, Node]]) -> dict[str, Line]:
    lines: dict[str, Line] = {}
    for typed, (key, node) in entries.items():
        line = Line(key, parse(node), declared_names(typed, key))
        for name in line.names:
            if name in lines:
                raise document.defined_twice(f"'{name}'", lines[name].key, key)
            lines[name] = line
    return lines


class Signature(NamedTuple):
    """The arguments of a block, or the inputs of a model that is called like one."""

    name: str
    defaults: Mapping[str, ast.expr | None]  # for each of them, in order
    noun: str  # for one of them
    usage: str  # the hint for a wrong call

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The given arguments by name."""
        name, noun = self.name, self.noun

        def error(predicate: str, hint: str = self.usage) -> GraphadError:
            return GraphadError(f"{scopes.subject('call')} {predicate}", hint)

        given = dict(zip(self.defaults, args, strict=False))
        if len(args) > len(given):
            raise error(f"gives {name} too many {noun}s: {len(args)}, where it takes {len(given)}")
        for key in kwargs:
            if key not in self.defaults:
                hint = did_you_mean(key, self.defaults)
                raise error(f"gives {name} the unknown {noun} '{key}'", hint)
            if key in given:
                raise error(f"gives {name} its {noun} '{key}' twice")
        given |= kwargs
        for key, default in self.defaults.items():
            if default is None and key not in given:
                raise error(f"calls {name} without its {noun} '{key}'")
        return given

    def for_python(self) -> inspect.Signature:
        """From this, `repeat`, `scan` and the like tell which keywords to pass on."""
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = (n for n in self.defaults if n.isidentifier() and not keyword.iskeyword(n))
        return inspect.Signature([inspect.Parameter(name, kind) for name in names])


@dataclass
class Block:
    name: str
    header: Expression
    signature: Signature
    lines: dict[str, Line]
    result: Formula
    calls: int | None = None  # see `min_calls`


def min_calls(block: Block, blocks: Mapping[str, Block]) -> int:
    """How many calls the block makes at least. Each block in a row of them can double it."""
    if block.calls is None:
        block.calls = count = 0  # for a block that calls itself
        formulas = [block.result, *(line.formula for line in block.lines.values())]
        for name in (name for formula in formulas for name in _unconditional_calls(formula)):
            is_block = name in blocks and name not in block.signature.defaults
            count += 1 + (min_calls(blocks[name], blocks) if is_block else 0)
        block.calls = count
    return block.calls


def _unconditional_calls(formula: Formula) -> Iterator[str]:
    if isinstance(formula, Items):
        for item in formula.items:
            yield from _unconditional_calls(item)
        return
    pending: list[ast.AST] = [formula.tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Call):
            yield formula.name(callee(node))
        pending += [node.test] if isinstance(node, ast.IfExp) else ast.iter_child_nodes(node)


def parse_blocks(section: Node | None) -> dict[str, Block]:
    blocks: dict[str, Block] = {}
    for key, body in document.entries(section, "blocks").values():
        block = _parse_block(key, body)
        if block.name in blocks:
            first = blocks[block.name].header.scalar
            raise document.defined_twice(f"the block '{block.name}'", first, key)
        blocks[block.name] = block
    return blocks


def _parse_block(key: Scalar, body: Node) -> Block:
    header = parse_expression(key)
    name, defaults = _parse_signature(header)
    usage = f"It is defined on line {header.location.line} as {abridge(header.text)}."
    signature = Signature(name, defaults, "argument", usage)
    if not isinstance(body, document.Mapping):
        return Block(name, header, signature, {}, parse(body))
    entries = dict(body.entries)
    if "return" not in entries:
        hint = yaml_hints.suggested_fix(body.location.text) or "End it with `return: <expression>`."
        raise GraphadError(f"the block '{name}' has no return", hint, key.location)
    result = parse(entries.pop("return")[1])
    lines = parse_lines(entries)
    for argument in defaults:
        if argument in lines:
            message = f"'{argument}' is already an argument of the block '{name}'"
            raise GraphadError(message, "Rename one of the two.", lines[argument].key.location)
    return Block(name, header, signature, lines, result)


def _parse_signature(header: Expression) -> tuple[str, dict[str, ast.expr | None]]:
    call = header.tree
    hint = "Write it as name(x, units=64)."
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise GraphadError("a block's key must be its signature", hint, header.location)
    defaults: dict[str, ast.expr | None] = {}
    nodes: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    for node in nodes:
        name = header.name(node) if isinstance(node, ast.Name | ast.keyword) else ""
        if not name.isidentifier() or name in defaults:
            message = "each argument of a block needs a name of its own"
            raise GraphadError(message, hint, header.locate(node))
        defaults[name] = node.value if isinstance(node, ast.keyword) else None
    return header.name(call.func), defaults
