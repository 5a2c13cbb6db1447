"""Symbolic sizes: integer polynomials over names and floor quotients."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias, cast

from graphad.errors import GraphadError, OpError, abridge

# These hold even for an array that is never stored, since going through it would never end.
ELEMENTS, AXES = 10**11, 32
_FORMULA_LENGTH, _NESTED_QUOTIENTS = 100_000, 100
_SPELT_LENGTH = 1000  # of a formula that a file works out itself, and may go on to square


class _Quotient(NamedTuple):
    numerator: Dim
    denominator: Dim

    def __str__(self) -> str:
        top, bottom = (
            str(part) if str(part).isalnum() else f"({part})"
            for part in (self.numerator, self.denominator)
        )
        return f"({top} // {bottom})"


_Monomial: TypeAlias = "tuple[str | _Quotient, ...]"


class Size:
    """A size that comes from the data, such as `batch` or `2 * time - 1`. It equals its text."""

    __slots__ = ("terms", "text")

    def __init__(self, terms: Mapping[_Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _rank(term[0])))
        self.text = _spell(self.terms)

    @staticmethod
    def named(name: str) -> Size:
        return Size({(name,): 1})

    @property
    def is_name(self) -> bool:
        return self.terms == {(self.text,): 1}

    @property
    def is_rounded(self) -> bool:
        """Whether a floor hides equalities, so that only the data can settle a comparison."""
        return "//" in self.text

    def names(self) -> set[str]:
        found: set[str] = set()
        for atom in (atom for monomial in self.terms for atom in monomial):
            if isinstance(atom, str):
                found.add(atom)
            else:
                found.update(*(part.names() for part in atom if isinstance(part, Size)))
        return found

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return self.text == str(other) if isinstance(other, Size | str) else NotImplemented

    def __ge__(self, other: Dim) -> bool:
        """Sizes have an order only under `Guards`, which note each answer."""
        guards = current_guards()
        return (
            guards.holds(self - other)
            if guards and isinstance(other, int | Size)
            else NotImplemented
        )

    def __le__(self, other: Dim) -> bool:
        return (-self).__ge__(-other) if isinstance(other, int | Size) else NotImplemented

    def __gt__(self, other: Dim) -> bool:
        return self.__ge__(other + 1) if isinstance(other, int | Size) else NotImplemented

    def __lt__(self, other: Dim) -> bool:
        return self.__le__(other - 1) if isinstance(other, int | Size) else NotImplemented

    def __add__(self, other: Dim) -> Dim:
        return _sum(self, other) if isinstance(other, int | Size) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _product(self, other) if isinstance(other, int | Size) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return cast("Size", self * -1)

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Size) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other if isinstance(other, int | Size) else NotImplemented

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other) if isinstance(other, int | Size) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self) if isinstance(other, int | Size) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other if isinstance(other, int | Size) else NotImplemented


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


class NeedsNumbers(TypeError):
    """What is being done cannot be done with symbols for sizes."""


class Guards:
    """While these are current, symbols compare as their examples do.

    What is made meanwhile holds for all sizes that leave none of the `margins` negative. Equality
    stays a matter of form, so code must be right for unequal symbols whose values are equal.
    """

    def __init__(self, example: Mapping[str, tuple[int, int]]) -> None:
        self.example = example  # for each symbol, that value and a typical one
        self.margins: dict[Size, None] = {}
        values, usual = ({name: pair[i] for name, pair in example.items()} for i in (0, 1))
        self._value = functools.cache(lambda size: evaluate(size, values))
        self._usual = functools.cache(lambda size: evaluate(size, usual))

    def typical(self, size: Size) -> int:
        """It has the example's sign, which a difference of typical values may not."""
        usual, value = self._usual(size), self._value(size)
        return usual if usual * value > 0 else value

    def holds(self, margin: Dim) -> bool:
        """Whether it is not negative."""
        answer = self._value(margin) >= 0
        if isinstance(kept := margin if answer else -margin - 1, Size):
            self.margins[kept] = None
        return answer

    @contextmanager
    def current(self) -> Iterator[None]:
        token = _guards.set(self)
        try:
            yield
        finally:
            _guards.reset(token)


_guards: ContextVar[Guards | None] = ContextVar("guards", default=None)
current_guards = _guards.get


def typical(size: Dim) -> int:
    """A number by which to choose among ways that are all right."""
    if isinstance(size, Size) and (guards := current_guards()):
        return guards.typical(size)
    return cast("int", size)


def assume(*margins: Dim) -> None:
    """Under guards, what follows is right only if none of these is negative."""
    if (guards := current_guards()) and not all(map(guards.holds, margins)):
        raise NeedsNumbers


def evaluate(size: Dim, sizes: Mapping[str, int]) -> int:
    """The number that `size` stands for."""
    if not isinstance(size, Size):
        return size
    if size.text in sizes:
        return sizes[size.text]

    def value(atom: str | _Quotient) -> int:
        if isinstance(atom, str):
            return sizes[atom]
        denominator = evaluate(atom.denominator, sizes)
        if denominator == 0:
            raise OpError(f"divides by the size {atom.denominator}, which is 0 for this data")
        return evaluate(atom.numerator, sizes) // denominator

    return sum(c * math.prod(map(value, monomial)) for monomial, c in _terms(size).items())


def substituted(size: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """`size`, with numbers or other formulas in place of its names."""
    return evaluate(size, cast("Mapping[str, int]", sizes))  # its arithmetic works on both


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def check_shape(shape: Shape, axes: int = AXES) -> None:
    """Refuses what no machine could hold, whatever the sizes that are still open turn out to be."""
    count = 1
    for size in shape:
        if isinstance(size, int):
            count *= size or 1
        elif len(size.text) > _FORMULA_LENGTH:
            raise OpError(f"has a size whose formula is over {_FORMULA_LENGTH:,} characters long")
        elif max(map(abs, size.terms.values())) >= 2**63:
            raise OpError(f"has the size {abridge(size.text)}, which no array can have")
    if count > ELEMENTS or len(shape) > axes:
        hint = f"An array has at most {ELEMENTS:,} elements and {axes} axes. Use smaller sizes."
        raise OpError(f"needs an array of shape {abridge(str(shape))}", hint)


def check_formula(value: object) -> None:
    """For each result of the arithmetic in a spec or an ONNX file."""
    if isinstance(value, Size) and len(value.text) > _SPELT_LENGTH:
        message = f"a formula of sizes is too large, with over {_SPELT_LENGTH:,} characters"
        raise GraphadError(message)


def may_equal(a: Dim, b: Dim) -> bool:
    if a != b and current_guards():
        return a >= b and a <= b
    return a == b or any(isinstance(size, Size) and size.is_rounded for size in (a, b))


def is_below(size: Dim, bound: Dim) -> bool:
    """Whether `size < bound` is known. Open cases are checked again once the data is there."""
    is_known = (isinstance(size, int) and isinstance(bound, int)) or current_guards()
    return bool(is_known) and size < bound


def _terms(size: Dim) -> Mapping[_Monomial, int]:
    return size.terms if isinstance(size, Size) else {(): size}


def _rank(monomial: _Monomial) -> tuple[int, list[str]]:
    return -len(monomial), [str(atom) for atom in monomial]


def _collect(terms: Iterable[tuple[_Monomial, int]]) -> Dim:
    total: Counter[_Monomial] = Counter()
    for monomial, coefficient in terms:
        total[monomial] += coefficient
    kept = {monomial: c for monomial, c in total.items() if c}
    return Size(kept) if any(kept) else kept.get((), 0)


@functools.lru_cache(maxsize=4096)
def _sum(a: Size, b: Dim) -> Dim:
    return _collect([*a.terms.items(), *_terms(b).items()])


@functools.lru_cache(maxsize=4096)
def _product(a: Size, b: Dim) -> Dim:
    return _collect(
        (tuple(sorted(left + right, key=str)), x * y)
        for left, x in a.terms.items()
        for right, y in _terms(b).items()
    )


@functools.lru_cache(maxsize=4096)
def _divide(numerator: Dim, denominator: Dim) -> Dim:
    """Long division; what is left over becomes a floor quotient."""
    if denominator == 0:
        raise ZeroDivisionError("a size is divided by zero")
    lead, scale = next(iter(_terms(denominator).items()))
    whole: Dim = 0
    while True:
        for monomial, coefficient in _terms(numerator).items():
            divides = not Counter(lead) - Counter(monomial)
            if divides and coefficient // scale and (coefficient % scale == 0 or not monomial):
                rest = tuple((Counter(monomial) - Counter(lead)).elements())
                part = _collect([(rest, coefficient // scale)])
                whole, numerator = whole + part, numerator - part * denominator
                break
        else:
            break
    if numerator == 0 or (isinstance(numerator, int) and isinstance(denominator, int)):
        return whole
    if len(_terms(denominator)) == 1 and lead and list(_terms(numerator)) == [lead]:
        return whole + _terms(numerator)[lead] // scale
    if max(_depth(numerator), _depth(denominator)) >= _NESTED_QUOTIENTS:
        raise OpError(f"divides a size more than {_NESTED_QUOTIENTS} times over")
    return whole + Size({(_Quotient(numerator, denominator),): 1})


def _depth(size: Dim) -> int:
    quotients = {atom for each in _terms(size) for atom in each if isinstance(atom, _Quotient)}
    return max((1 + _depth(part) for each in quotients for part in each), default=0)


def _spell(terms: Mapping[_Monomial, int]) -> str:
    text = ""
    for monomial, coefficient in terms.items():
        factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
        body = " * ".join([*factors, *map(str, monomial)])
        sign = "-" if coefficient < 0 else "+"
        text += f" {sign} {body}" if text else sign.strip("+") + body
    return text
