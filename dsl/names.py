"""What the names in a spec stand for, and the order in which lines can be evaluated."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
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
        self.unseen: Collection[str] = parent.unseen if parent else ()  # what a block cannot see
        self.used: set[str] = set()

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def find(self, path: str) -> Any:
        """The value of a name, or what stands at a path below one, or else `MISSING`."""
        for scope in self.outwards():
            if path in scope.values:
                scope.used.add(path)
                return scope.values[path]
            head = declared_prefix(path, scope.values)
            if head and isinstance(owner := scope.values[head], Vertex):
                return owner.member(path[len(head) + 1 :])
        return MISSING

    def names(self) -> list[str]:
        found = (name for scope in self.outwards() for name in (*scope.values, *scope.lines))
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
        elif declared_prefix(self, self.scope.unseen):
            hint = (
                "A block sees only its arguments, the vars and the params. Pass it as an argument."
            )
        else:
            hint = did_you_mean(self, [*also, *self.scope.names()])
            if self in OPS and not hint.startswith("Did"):
                hint = f"It is an op, so call it: {self}(...)."
        return GraphadError(f"unknown name '{abridge(self, 60)}'", hint, self.location)


def declared_prefix(path: str, declared: Container[str]) -> str:
    """The longest run of leading segments that is declared, or the empty string."""
    while path and path not in declared:
        path = path.rpartition(".")[0]
    return path


def in_order(
    lines: Mapping[str, Any],
    needs: Callable[[str], Iterable[str]],
    locate: Callable[[str], Location],
) -> Iterator[str]:
    """The lines as they are written, except that each comes after those that it needs."""
    done: set[str] = set()
    for first in lines:
        trail = {} if first in done else {first: iter(needs(first))}
        stack = list(trail)
        while stack:
            needed = next((name for name in trail[stack[-1]] if name not in done), None)
            if needed is None:
                done.add(stack[-1])
                del trail[stack[-1]]
                yield stack.pop()
            elif needed in trail:
                raise _cycle(stack[stack.index(needed) :], locate(needed))
            else:
                trail[needed] = iter(needs(needed))
                stack.append(needed)


def _cycle(loop: list[str], location: Location) -> GraphadError:
    shown = loop if len(loop) <= 12 else [*loop[:6], f"({len(loop) - 9:,} more)", *loop[-3:]]
    return GraphadError(
        f"'{loop[0]}' depends on itself, in the cycle {' -> '.join([*shown, loop[0]])}",
        "Write a recurrence with scan, and a value that is defined by itself with fixed_point.",
        location,
    )
