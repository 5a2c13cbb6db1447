"""What can be proved about a formula of sizes, given that each named size is at least 1."""

from __future__ import annotations

import math
from collections import defaultdict
from fractions import Fraction
from typing import Any

from graphad.ir.sizes import Dim, Size


def is_at_least(size: Dim, bound: Dim) -> bool:
    """Whether `size >= bound` for all data. False means only that there is no proof."""
    least = _least(size - bound)
    return least is not None and least >= 0


def _least(size: Dim) -> int | None:
    if not isinstance(size, Size):
        return size
    linear: defaultdict[Any, Fraction] = defaultdict(Fraction)
    pending: list[tuple[Dim, Fraction]] = [(size, Fraction(1))]
    while pending:
        part, weight = pending.pop()
        for monomial, count in (part.terms if isinstance(part, Size) else {(): part}).items():
            share = weight * count
            if len(monomial) == 1 and (quotient := _plain_quotient(monomial[0])):
                top, bottom = quotient  # rounding down takes off less than one
                pending.append((top - (bottom - 1 if share > 0 else 0), share / bottom))
            else:
                linear[monomial] += share
    total = linear.pop((), Fraction(0))
    for monomial, share in linear.items():
        factors = [_least_factor(atom) for atom in monomial]
        if share < 0 or (share and min(factors) < 0):
            return None
        total += share * math.prod(factors)
    return math.ceil(total)


def _plain_quotient(atom: Any) -> tuple[Dim, int] | None:
    is_plain = not isinstance(atom, str) and isinstance(atom[1], int) and atom[1] > 0
    return (atom[0], atom[1]) if is_plain else None


def _least_factor(atom: Any) -> int:
    """Negative where that cannot be ruled out."""
    if isinstance(atom, str):
        return 1
    top = _least(atom[0])
    if top is None or top < 0 or not is_at_least(atom[1], 0):
        return -1
    return top // atom[1] if isinstance(atom[1], int) else 0
