"""Finished vertices as expressions that read back the same."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from graphad.dsl import calls
from graphad.dsl.operators import ATOM, COMPARISON, OPERATORS, POWER, UNARY, Operator
from graphad.graph.parameters import REQUIRED
from graphad.graph.values import Slice
from graphad.graph.vertex import OPS, Vertex
from graphad.ir.leaves import Data
from graphad.ir.sizes import Size

_SIGNS = {sign.op: sign for sign in OPERATORS.values()}
_SIZE_NAME = re.compile(r"[^\s\d()*/+-][^\s()*/+-]*")


class Text(NamedTuple):
    text: str
    precedence: int = ATOM

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


class Printer:
    """Prints constants. To print vertices too, a subclass says which go by name."""

    def reference(self, vertex: Vertex) -> str | None:
        """The name by which to refer to a vertex, or None to spell it out."""
        return vertex.name or None

    def constant_name(self, name: str) -> str:
        return name

    def size_name(self, name: str) -> str:
        return name

    def word(self, word: str) -> str:
        return word

    def implied(self, vertex: Vertex) -> Collection[str]:
        """The arguments that the op supplies by itself."""
        return ()

    def functions(self, form: Vertex) -> tuple[list[str], list[str]]:
        """A name for each body of a form, and the keywords that the bodies need."""
        raise NotImplementedError

    def expression(self, vertex: Vertex) -> Text:
        values = list(vertex.arguments.values())
        sign = _SIGNS.get(vertex.op)
        if vertex.op == "alias":
            return self.value(values[0])
        if vertex.op == "tuple":
            return self.value(values[0], brackets="()")
        if vertex.op == "getitem":
            index = ", ".join(map(self._index, values[1])) or "()"
            return Text(f"{self.value(values[0]).at_least(ATOM)}[{index}]")
        # Python would fold `1 + 2`, and turn `0 < x` round.
        deciding = values[:1] if sign and sign.precedence == COMPARISON else values
        if sign and any(isinstance(value, Vertex) for value in deciding) and None not in values:
            return _infix(sign, [self.value(value) for value in values])
        return Text(f"{vertex.op}({', '.join(self._arguments(vertex))})")

    def _arguments(self, vertex: Vertex) -> Iterator[str]:
        op, implied = vertex.definition, self.implied(vertex)
        names, keywords = self.functions(vertex) if op.has_body else ([], [])
        for key, parameter in op.parameters.items():
            value = vertex.arguments.get(key, ())
            # To a form, a tuple is several values and a list is one array.
            brackets = "()" if op.builder and parameter.kind == "any" else "[]"
            if parameter.kind == "function":
                if parameter.default is REQUIRED or key in vertex.arguments:
                    yield f"{key}=" * (parameter.default is not REQUIRED) + names.pop(0)
            elif parameter.is_variadic:
                yield from (self.value(item, brackets).text for item in value)
            elif key in vertex.arguments and key not in implied and (value != () or not op.builder):
                text = self._option(vertex, key, value) or self.value(value, brackets).text
                yield text if parameter.default is REQUIRED else f"{key}={text}"
        yield from keywords

    def _option(self, vertex: Vertex, key: str, value: Any) -> str | None:
        """Option words, without their quotes."""
        if type(value) is tuple and value and all(type(item) is str for item in value):
            return f"[{', '.join(self._option(vertex, key, v) or repr(v) for v in value)}]"
        if type(value) is not str or not value.isidentifier():
            return None
        words = calls.words_of(vertex.definition, vertex.definition.parameters[key])
        return self.word(value) if value in (OPS if words is None else words) else None

    def _index(self, item: Any) -> str:
        if not isinstance(item, Slice):
            return self.value(item).text
        bounds = item[:2] if item.step is None else item
        return ":".join("" if bound is None else self.value(bound).text for bound in bounds)

    def value(self, value: Any, brackets: str = "[]") -> Text:
        if isinstance(value, Vertex):
            name = self.reference(value)
            return self.expression(value) if name is None else Text(name)
        if isinstance(value, Data):
            return self.array(value)
        if isinstance(value, list | tuple):
            items = ", ".join(self.value(item).text for item in value)
            comma = "," if brackets == "()" and len(value) == 1 else ""
            return Text(f"{brackets[0]}{items}{comma}{brackets[1]}")
        if isinstance(value, Size):
            text = _SIZE_NAME.sub(lambda name: self.size_name(name[0]), value.text)
            return Text(text, ATOM if value.is_name else COMPARISON + 1)
        if isinstance(value, bool | None):
            return Text(self.constant_name(str(value).lower()))
        if isinstance(value, complex):
            sign = "-" if math.copysign(1, value.imag) < 0 else "+"
            return Text(f"({self._number(value.real).text} {sign} {abs(value.imag)!r}j)")
        if isinstance(value, int | float):
            return self._number(value)
        return Text("..." if value is Ellipsis else repr(value))

    def array(self, data: Data) -> Text:
        if data.array.size or (data.array.shape == (0,) and data.array.dtype.kind == "f"):
            return self.value(data.array.tolist())
        return Text(f"{calls.EMPTY}({list(data.array.shape)}, '{data.array.dtype}')")

    def _number(self, number: float) -> Text:
        text = "pi" if abs(number) == math.pi else repr(abs(number))
        if text in ("pi", "inf", "nan"):
            text = self.constant_name(text)
        is_negative = number < 0 if isinstance(number, int) else math.copysign(1, number) < 0
        return Text(f"-{text}", UNARY) if is_negative else Text(text)


def _infix(sign: Operator, operands: list[Text]) -> Text:
    level = sign.precedence
    if level == UNARY:
        return Text(sign.symbol + operands[0].at_least(POWER), level)
    left, right = {POWER: (ATOM, UNARY), COMPARISON: (level + 1, level + 1)}.get(
        level, (level, level + 1)
    )
    return Text(f"{operands[0].at_least(left)} {sign.symbol} {operands[1].at_least(right)}", level)
