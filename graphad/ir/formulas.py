"""Values that depend on symbolic sizes, compiled so that new sizes cost microseconds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphad.ir.sizes import Size


class Later(NamedTuple):
    """`function(*args)`, once the sizes among the arguments are numbers."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


def worked_out(value: Any) -> Any:
    """Of a value without symbols."""
    return value.function(*map(worked_out, value.args)) if isinstance(value, Later) else value


def evaluator(values: Sequence[Any]) -> Callable[[Mapping[str, int]], Sequence[Any]]:
    """From the named sizes to the values, in which every `Size` and `Later` is worked out."""
    objects: list[Any] = []
    lines: dict[str, str] = {}

    def shared(expression: str) -> str:
        return lines.setdefault(expression, f"v{len(lines)}")

    def held(value: Any) -> str:  # so that no user's name ever becomes code
        objects.append(value)
        return f"objects[{len(objects) - 1}]"

    def spelt(value: Any) -> str:
        if type(value) is int:
            return f"({value})"
        if isinstance(value, Later):
            return shared(f"{names(value.function)}(*{spelt(value.args)})")
        if type(value) is tuple:
            return f"({''.join(f'{spelt(each)},' for each in value)})"
        if not isinstance(value, Size):
            return held(value)
        terms = ("*".join([spelt(c), *map(factor, atoms)]) for atoms, c in value.terms.items())
        return shared("+".join(terms))

    def factor(atom: Any) -> str:
        return shared(
            f"sizes[{names(atom)}]" if isinstance(atom, str) else "//".join(map(spelt, atom))
        )

    known: dict[Any, str] = {}

    def names(value: Any) -> str:
        return known.get(value) or known.setdefault(value, held(value))

    result = spelt(tuple(values))
    body = "".join(f" {name}={expression}\n" for expression, name in lines.items())
    scope: dict[str, Any] = {"objects": objects}
    exec(f"def values(sizes):\n{body} return {result}", scope)
    function: Callable[[Mapping[str, int]], Sequence[Any]] = scope["values"]
    return function
