"""Expressions: Python's syntax, parsed by Python and held to an allow-list.

Python never sees a spec's own words. Each name, number and string is masked by a filler of the same
length, and read back from the text by position. So `trunk.1.inner`, `lambda` and `010` all parse.
"""

from __future__ import annotations

import ast
import functools
import re
import unicodedata
import warnings
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphad.dsl import document, limits, yaml_hints
from graphad.dsl.document import Node, Scalar
from graphad.errors import GraphadError, Location, abridge

# Goes before a path that could not be read otherwise, such as `0.weight`.
HERE = "__."

# What a name is made of: ASCII letters, digits and underscores, and all but blanks beyond ASCII.
_PART = r"[^\x00-/:-@\[-^`{-\x7f\s]"
_TOKEN = re.compile(
    rf"""(?P<name>(?![0-9]){_PART}+(?:\.{_PART}+)*)
    |(?P<number>0[xXoObB][0-9a-fA-F_]+|(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?[jJ]?)
    |(?P<string>"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*')
    |(?P<unclosed>["'])
    |(?P<blank>\#.*|[^\S ])""",
    re.VERBOSE,
)
_ALLOWED = (
    *(ast.Name, ast.Constant, ast.List, ast.Tuple, ast.Call, ast.keyword, ast.Subscript, ast.Slice),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp),
)
_YAML_NUMBERS = {".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_ADVICE = {
    r"\^": "Write powers with **.",
    r"\b(and|or|not)\b|&&|\|\|": "Combine conditions with &, | and ~.",
    r"\b(import|lambda|for)\b": "A spec cannot run Python. Use ops, blocks, repeat and scan.",
    r"[)\]]\s*\.[^\W\d]": "Only a name has parts. Give the expression a line, and use its path.",
    r"\b[0-9.]+[^\W\deE]": "Write a product with *, and do not start a name with a digit.",
    r"\bif\b(?!.*\belse\b)": "Write a choice as `a if condition else b`.",
}


@dataclass(slots=True)
class Expression:
    scalar: Scalar
    text: str
    tree: ast.expr
    may_be_text: bool = False  # it is in quotes, so if it has no value it stands for its own text

    @property
    def location(self) -> Location:
        return self.locate(self.tree)

    def locate(self, node: ast.expr | ast.keyword) -> Location:
        indent = len(self.scalar.text) - len(self.scalar.text.lstrip())
        return self.scalar.locate(indent + node.col_offset, indent + (node.end_col_offset or 0))

    def name(self, node: ast.Name | ast.keyword) -> str:
        mask = node.id if isinstance(node, ast.Name) else node.arg or ""
        name = self.text[node.col_offset : node.col_offset + len(mask)]
        return (name if name.isascii() else unicodedata.normalize("NFKC", name)).removeprefix(HERE)

    def arguments(self, call: ast.Call) -> list[tuple[int | str, ast.expr]]:
        """Each with its position or its keyword."""
        return [*enumerate(call.args), *((self.name(each), each.value) for each in call.keywords)]

    def literal(self, node: ast.Constant) -> Any:
        typed = self.text[node.col_offset : node.end_col_offset]
        try:
            if node.value == 0:
                return _number(typed)
            with warnings.catch_warnings(action="ignore"):  # of unknown escapes
                return ast.literal_eval(f"({typed})")
        except (SyntaxError, ValueError):
            raise GraphadError(f"cannot read {abridge(typed, 40)}", "", self.locate(node)) from None


@dataclass(slots=True)
class Items:
    """A YAML list: a chain, or a list of values."""

    items: list[Formula]
    location: Location


Formula: TypeAlias = Expression | Items


def callee(call: ast.Call) -> ast.Name:
    assert isinstance(call.func, ast.Name)  # the allow-list has no other calls
    return call.func


def parse(node: Node, *, or_text: bool = False) -> Formula:
    """With `or_text`, what stands in quotes need not be an expression."""
    if isinstance(node, document.Sequence):
        return Items([parse(item, or_text=or_text) for item in node.items], node.location)
    if isinstance(node, document.Mapping):
        hint = yaml_hints.suggested_fix(node.location.text) or (
            "Check the indentation. To group vertices under one name, make them a block."
        )
        raise GraphadError("expected an expression, but YAML reads a mapping", hint, node.location)
    if not (or_text and node.style):
        return parse_expression(node)
    try:
        expression = parse_expression(node)
    except GraphadError:
        expression = Expression(node, repr(node.text), _tree(_masked(repr(node.text))))
    expression.may_be_text = True
    return expression


def parse_expression(scalar: Scalar) -> Expression:
    text = scalar.text.strip()
    text = _YAML_NUMBERS.get(text.lower(), text)
    if not text:
        raise GraphadError("a value is missing here", location=scalar.location)
    try:
        return Expression(scalar, text, _tree(_masked(text)))
    except SyntaxError as error:
        start = min(max((error.offset or 1) - 1, 0), len(text) - 1)
        location = scalar.locate(start, max(start + 1, min((error.end_offset or 0) - 1, len(text))))
        advice = (hint for pattern, hint in _ADVICE.items() if re.search(pattern, text[:1000]))
        hint = next(advice, "") or (yaml_hints.suggested_fix(text) if ": " in text else "")
        problem = error.msg.split(". ")[0].split(";")[0]
        raise GraphadError(f"cannot read this expression: {problem}", hint, location) from None
    except (RecursionError, MemoryError):
        message = "this expression is too long or too deeply nested"
        raise GraphadError(message, "Split it into several vertices.", scalar.location) from None


def _masked(text: str) -> str:
    def mask(token: re.Match[str]) -> str:
        typed, kind = token[0], token.lastgroup
        if kind == "unclosed":
            raise SyntaxError("a quotation mark is not closed", ("", 1, token.start() + 1, ""))
        if kind == "string":
            return '"' + "s" * (len(typed) - 2) + '"'
        if kind != "name":
            return ("0" if kind == "number" else " ") * len(typed)
        if typed in ("if", "else") and _follows_operand(text, token.start()):
            return typed
        if not typed.isascii() and not ("_" + typed.replace(".", "")).isidentifier():
            odd = next(each for each in typed if each != "." and not f"_{each}".isidentifier())
            start = token.start() + typed.index(odd) + 1
            raise SyntaxError(f"it has the character {odd!r}, U+{ord(odd):04X}", ("", 1, start, ""))
        return "n" * len(typed)

    return _TOKEN.sub(mask, text)


def _follows_operand(text: str, position: int) -> bool:
    """Only there are `if` and `else` keywords; elsewhere they are names."""
    before = text[max(position - 200, 0) : position].rstrip()
    return bool(before) and before[-1] not in "+-*/%@&|~<>=([,:"


@functools.lru_cache(maxsize=1024)  # masked lines are much alike
def _tree(masked: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(masked, mode="eval").body
    pending: list[tuple[Any, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > limits.NESTING:
            raise RecursionError
        if not _is_allowed(node):
            place = ("", 1, node.col_offset + 1, "", 1, node.end_col_offset + 1)
            raise SyntaxError("the spec language does not have this part of Python", place)
        # A long sum leans left, and is walked in a loop.
        left = node.left if isinstance(node, ast.BinOp) else None
        children = (c for c in ast.iter_child_nodes(node) if hasattr(c, "col_offset"))
        pending += [(child, depth + (child is not left)) for child in children]
    return tree


def _is_allowed(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(op=ast.BitXor() | ast.LShift() | ast.RShift()) | ast.keyword(arg=None):
            return False
        case ast.Call(func=function):
            return isinstance(function, ast.Name)
    return isinstance(node, _ALLOWED)


def _number(typed: str) -> complex:
    if typed[1:2].lower() in ("x", "o", "b"):
        number = int(typed, 0)
    elif typed.replace("_", "").isdigit():
        number = int(typed)
    else:
        return complex(typed) if typed[-1] in "jJ" else float(typed)
    if number.bit_length() > limits.INTEGER_BITS:
        raise ValueError
    return number
