"""Symbolic sizes: integer polynomials over names and floor quotients."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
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

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collect([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collect(
            (tuple(sorted(left + right, key=str)), a * b)
            for left, a in self.terms.items()
            for right, b in _terms(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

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


def evaluate(size: Dim, sizes: Mapping[str, int]) -> int:
    """The number that `size` stands for."""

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
    return a == b or any(isinstance(size, Size) and size.is_rounded for size in (a, b))


def is_below(size: Dim, bound: Dim) -> bool:
    """Whether `size < bound` is known. Open cases are checked again once the data is there."""
    return isinstance(size, int) and isinstance(bound, int) and size < bound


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
