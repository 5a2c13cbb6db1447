"""What the names in a spec stand for."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Iterable
from typing import Any

from graphad.errors import GraphadError, Location, abridge, did_you_mean
from graphad.graph.scopes import is_temporary
from graphad.graph.vertex import OPS, Vertex

CONSTANTS: dict[str, Any] = {
    **{"true": True, "false": False, "none": None, "True": True, "False": False, "None": None},
    **{"pi": math.pi, "inf": math.inf, "nan": math.nan},
}
MISSING: Any = object()


class Scope:
    """The names of one block call, chain or section, inside those of its `parent`."""

    def __init__(self, values: dict[str, Any], parent: Scope | None = None) -> None:
        self.values, self.parent = values, parent
        self.lines: Collection[str] = ()  # all that it will hold, evaluated or not
        self.hidden: Collection[str] = parent.hidden if parent else ()  # what a block cannot see
        self.used: set[str] = set()  # the names whose value an expression has taken

    def find(self, path: str, *, using: bool = False) -> Any:
        """The value of a name, or what stands at a path below one, or else `MISSING`."""
        scope: Scope | None = self
        while scope:
            if path in scope.values:
                if using:
                    scope.used.add(path)
                return scope.values[path]
            head = "." in path and declared_prefix(path, scope.values)
            if head and isinstance(owner := scope.values[head], Vertex):
                return owner.member(path[len(head) + 1 :])
            scope = scope.parent
        return MISSING

    def names(self) -> list[str]:
        found = [*self.values, *self.lines, *(self.parent.names() if self.parent else ())]
        return [name for name in dict.fromkeys(found) if not is_temporary(name)]


class Word(str):
    """A name without a value. It may yet prove to be an option word, a block or an op."""

    location: Location
    scope: Scope

    @staticmethod
    def at(text: str, location: Location, scope: Scope) -> Word:
        word = Word(text)
        word.location, word.scope = location, scope
        return word

    def unknown(self, also: Iterable[str] = ()) -> GraphadError:
        """The error for where it had to be a value, or one of the words `also`."""
        if self == "_":
            hint = "It stands for the step before, from the second step of a chain on."
        elif declared_prefix(self, self.scope.hidden):
            hint = (
                "A block sees only its arguments, the vars and the params. Pass it as an argument."
            )
        else:
            hint = did_you_mean(self, [*also, *self.scope.names()])
            if not hint.startswith("Did"):
                own = [name for name in self.scope.names() if name not in CONSTANTS]
                hint = did_you_mean(self, [*also] or own)
                hint = f"It is an op, so call it: {self}(...)." if self in OPS else hint
        return GraphadError(f"unknown name '{abridge(self, 60)}'", hint, self.location)


def declared_prefix(path: str, declared: Container[str]) -> str:
    """The longest run of leading segments that is declared, or the empty string."""
    while path and path not in declared:
        path = path.rpartition(".")[0]
    return path
