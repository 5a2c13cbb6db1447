"""Paths for ONNX's names, which may be any text."""

from __future__ import annotations

import ast
import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from onnx import NodeProto

from graphad.graph.scopes import is_temporary
from graphad.ir.sizes import Dim, Size

# The names that exporters make up for what had none in the source.
MADE_UP = re.compile(
    r"\d+|(val_\d|_v_\d|onnx::|/|scalar_tensor|convert_element).*"
    r"|.*((?<![A-Za-z])const|Const)(ant)?s?(?![a-z]).*"
)
_LONGEST = 300
_SIGNS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def as_path(name: str) -> str:
    """The name itself if it can be a path, and otherwise the nearest that can."""
    text = unicodedata.normalize("NFKC", name)[-_LONGEST:]
    parts = [_segment(part) for part in re.split(r"[./]", text) if part]
    return ".".join(parts) or "unnamed"


def _segment(part: str) -> str:
    if part.isascii() and part.isdecimal():
        return part
    part = "".join(c if f"_{c}".isidentifier() else "_" for c in part.replace("::", "_"))
    is_reserved = part in ("_", "__") or is_temporary(part)
    return part if part.isidentifier() and not is_reserved else f"n{part}"


def as_size_name(name: str) -> str:
    word = as_path(name).replace(".", "_")
    return word if word.isidentifier() else f"n{word}"


def as_formula(text: str, known: Container[str]) -> Dim | None:
    """A size as graphad spells it, such as `2 * batch + 1`, if it has only known names."""

    def value(node: ast.expr) -> Dim:
        if isinstance(node, ast.Name) and node.id in known:
            return Size.named(node.id)
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return node.value
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -value(node.operand)
        if isinstance(node, ast.BinOp):
            size: Dim = _SIGNS[type(node.op)](value(node.left), value(node.right))
            if len(str(size)) <= _LONGEST:
                return size
        raise ValueError

    try:
        return value(ast.parse(text, mode="eval").body) if len(text) <= _LONGEST else None
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError, RecursionError):
        return None


def of_result(name: str) -> str:
    """PyTorch's `/layer1/layer1.0/conv1/Conv_output_0` as `layer1.0.conv1.Conv`."""
    scopes = name.removesuffix("_output_0").split("/")
    pairs = zip(scopes, [*scopes[1:], ""], strict=True)
    return "/".join(scope for scope, inner in pairs if not inner.startswith(f"{scope}."))


class Paths:
    """Hands out each path once. Of the `public` names, those that are paths already keep them."""

    def __init__(self, public: Iterable[str], nodes: Sequence[NodeProto] = ()) -> None:
        names = list(dict.fromkeys(public))
        self.taken = {name for name in names if as_path(name) == name}
        self._counts: Counter[str] = Counter()
        # PyTorch's nameless weights go under the module that reads them, where globs find them.
        homes = {
            name: f"{of_result(node.name).rpartition('/')[0]}/{name}"
            for node in reversed(nodes)
            for name in node.input
            if name.startswith("onnx::") and "/" in node.name
        }
        self.of = {n: n if as_path(n) == n else self.fresh(homes.get(n, n)) for n in names}

    def fresh(self, name: str) -> str:
        stem = path = as_path(name)
        while path in self.taken:
            self._counts[stem] += 1
            path = as_path(f"{stem}_{self._counts[stem] + 1}")
        self.taken.add(path)
        return path
