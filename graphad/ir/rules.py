"""Tables of rules: how each transform finds what to do with a primitive."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

_Rule = TypeVar("_Rule")
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Family(Enum):
    """Primitives that are so alike that one rule often serves them all."""

    SOURCE = "has no arguments"
    POINTWISE = "computes each element from the same element of its arguments"
    MOVE = "is linear: it copies or adds up the elements of its float arguments"
    PRODUCT = "is linear in each of its two arguments"
    MATRIX = "works on the last two axes, for each index of the others"
    LOOP = "runs a body again and again"
    COMPOSITE = "is a layer that carries its own expansion"
    OPAQUE = "calls Python code of which nothing is known"
    IDENTITY = "gives its first argument, and stays in a program"
    MARK = "gives its first argument, and is erased before a program runs"
    CUSTOM = "stands for a user's derivative rule, and never reaches a program"
    PLANNED = "is made by the planner, and met by nothing before it"
    NONE = "is like no other"

    __hash__ = object.__hash__  # an enum's own is written in Python

    def has(self, primitive: Member) -> bool:
        return primitive.family is self


class Member(Protocol):
    name: str
    family: Family


Key: TypeAlias = Member | Family | str  # a primitive, a whole family, or a primitive's name


class Rules(Generic[_Rule]):
    """One transform's rules. A primitive has its own, inherits its family's, or declines.

    One that declines gets `default`, and `consequence` says what that means. So does one that the
    transform never `meets`. Anything else is an oversight, and raises.
    """

    def __init__(
        self,
        name: str,
        default: _Rule,
        consequence: str,
        meets: Callable[[Any], bool] = lambda primitive: primitive.family is not Family.PLANNED,
    ) -> None:
        self.name, self.default, self.consequence, self.meets = name, default, consequence, meets
        self.entries: dict[str | Family, _Rule] = {}
        self.declined: set[str | Family] = set()

    def __getitem__(self, primitive: Member) -> _Rule:
        key = primitive.name if primitive.name in self.entries else primitive.family
        if key in self.entries:
            return self.entries[key]
        if self.meets(primitive):
            raise NotImplementedError(
                f"{primitive.name} neither has nor declines a {self.name} rule"
            )
        return self.default

    def has_rule(self, primitive: Member) -> bool:
        key = primitive.name if primitive.name in self.entries else primitive.family
        return key in self.entries and key not in self.declined

    def update(self, rules: Mapping[Any, _Rule]) -> None:
        self.entries |= {_named(key): rule for key, rule in rules.items()}
        self.declined.difference_update(map(_named, rules))

    def register(self, *keys: Key) -> Callable[[_Function], _Function]:
        """A decorator that makes a function the rule for these."""

        def add(rule: Any) -> Any:
            self.update(dict.fromkeys(keys, rule))
            return rule

        return add

    def declines(self, *keys: Key) -> None:
        self.update(dict.fromkeys(keys, self.default))
        self.declined.update(map(_named, keys))


def _named(key: Key) -> str | Family:
    return key if isinstance(key, str | Family) else key.name
