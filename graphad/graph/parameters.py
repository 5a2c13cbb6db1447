"""An op's parameters, read from the annotations of the function that defines it."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from graphad.errors import OpError, abridge, did_you_mean
from graphad.graph.lengths import counted
from graphad.graph.values import atoms, exact, freeze, freeze_array, mapped
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import DType
from graphad.ir.leaves import Data, as_node
from graphad.ir.node import Node
from graphad.ir.primitives.pointwise import promote
from graphad.ir.primitives.views import stack
from graphad.ir.sizes import Size

REQUIRED = inspect.Parameter.empty
_NOUNS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    Size: "a size",
    type(None): "none",
}


class Parameter:
    """`kind` is "array" (`Node`), "arrays" (`Sequence[Node]`), "function", "any" or "option"."""

    is_variadic = False  # takes all the remaining positional arguments, as one tuple

    def __init__(self, name: str, hint: Any, default: Any) -> None:
        self.name, self.hint, self.default = name, hint, default
        choices = _choices(hint)
        self.kind = "option"
        if Node in choices:
            self.kind = "array"
        elif Sequence[Node] in choices:
            self.kind = "arrays"
        elif any(typing.get_origin(choice) is Callable for choice in choices):
            self.kind = "function"
        elif hint is Any:
            self.kind = "any"
        # Beside an array, what an argument such as `bias` may be instead.
        self._switches = tuple(choice for choice in choices if choice in (bool, type(None)))
        self._default_key = mapped(default, exact)

    def accept(self, value: Any, evaluate: Callable[[Vertex], Any]) -> Any:
        """The value, frozen and checked. `evaluate` gives the value of a constant vertex."""
        if self.kind == "any" and not isinstance(value, dict | set):
            return freeze(value)
        if self.kind == "option":
            value = value.name if isinstance(value, DType) else value
            value = mapped(freeze(value), lambda v: self._constant(v, evaluate))
            return self._option(value)
        if isinstance(value, (Vertex, *self._switches)):
            return value
        if self.kind == "arrays" and isinstance(value, list | tuple):
            value = tuple(map(_operand, value))
        else:
            value = _operand(value)
        for atom in atoms(value):
            if not isinstance(atom, Vertex | int | float | complex | Size | Data):
                raise OpError(f"needs an array for '{self.name}', not {abridge(repr(atom), 40)}")
        return value

    def is_default(self, value: Any) -> bool:
        is_known = self.default is not REQUIRED and not isinstance(value, Vertex)
        return is_known and mapped(value, exact) == self._default_key

    def to_nodes(self, value: Any, *, is_tuple: bool) -> Any:
        """What the op's function gets, given a value in which vertices are already nodes."""
        if self.kind in ("any", "option") or isinstance(value, (Node, *self._switches)):
            if self.kind == "arrays" and isinstance(value, Node):
                raise OpError(f"needs a list for '{self.name}'", "Write it as [a, b].")
            return value
        if self.kind == "arrays":
            if not isinstance(value, tuple) or not value:
                raise OpError(f"needs a list of arrays for '{self.name}'", "Write it as [a, b].")
            return [_array(item) for item in value]
        if is_tuple:
            raise OpError(f"was given a tuple for '{self.name}'", "Pick a part, as in parts[0].")
        return _array(value)

    def _constant(self, value: Any, evaluate: Callable[[Vertex], Any]) -> Any:
        if isinstance(value, Vertex):
            known = evaluate(value)
            if known is None:
                raise OpError(
                    f"needs a constant for '{self.name}', but "
                    f"'{value.name or value.op}' is known only when the graph runs"
                )
            value = known
        return freeze(value.array.tolist()) if isinstance(value, Data) else value

    def _option(self, value: Any) -> Any:
        if _fits(value, self.hint):
            return value
        sized = mapped(value, lambda v: Size.named(v) if isinstance(v, str) else v)
        if _fits(sized, self.hint) and all(
            v.isidentifier() for v in atoms(value) if type(v) is str
        ):
            return sized
        words = [w for c in _choices(self.hint) for w in _words(c)]
        if value is None and "none" in words:  # a spec spells the two alike
            return "none"
        hint = did_you_mean(value, words) if isinstance(value, str) else ""
        if isinstance(value, type | np.dtype) and "float" in words:
            hint = "Give its name in quotes. 'float' is the graph's dtype."
        if isinstance(value, float) and value.is_integer() and _fits(1, self.hint):
            hint = "Write it without a point, and divide whole numbers with //."
        shown = abridge(repr(list(value) if isinstance(value, tuple) else value), 40)
        raise OpError(f"needs {_noun(self.hint)} for '{self.name}', not {shown}", hint)


def _operand(value: Any) -> Any:
    return freeze_array(counted(value))


def _array(value: Any) -> Node:
    if isinstance(value, tuple):
        return stack(promote([_array(item) for item in value]), 0)
    return as_node(value)


def _choices(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
    return typing.get_args(hint) if is_union else (hint,)


def _words(hint: Any) -> tuple[str, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) is Literal else ()


def _fits(value: Any, hint: Any) -> bool:
    for choice in _choices(hint):
        if typing.get_origin(choice) is Sequence:
            (item,) = typing.get_args(choice)
            fits = type(value) is tuple and all(_fits(each, item) for each in value)
        elif words := _words(choice):
            fits = isinstance(value, str) and value in words
        elif choice in (int, float):
            fits = isinstance(value, int | choice) and not isinstance(value, bool)
        else:
            fits = isinstance(value, choice)
        if fits:
            return True
    return False


def _noun(hint: Any) -> str:
    nouns: list[str] = []
    for choice in _choices(hint):
        nouns += _words(choice) or [_NOUNS.get(choice, "a list")]
    return " or ".join(dict.fromkeys(nouns))


def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    hints = typing.get_type_hints(function)
    parameters = {}
    for name, each in inspect.signature(function).parameters.items():
        hint = hints.get(name, Any)
        if each.kind is each.VAR_POSITIONAL:
            parameters[name] = Parameter(name, Sequence[Node] if hint is Node else hint, ())
            parameters[name].is_variadic = True
        elif name != "name" and each.kind is not each.VAR_KEYWORD:
            parameters[name] = Parameter(name, hint, each.default)
    return parameters
