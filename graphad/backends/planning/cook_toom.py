"""The matrices of Winograd's minimal filtering, by evaluating polynomials at a few points."""

from __future__ import annotations

import functools
from fractions import Fraction
from typing import NamedTuple, TypeAlias

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

# By the number of products: the points that come with their negatives, beside 0 and infinity. Pairs
# halve the work of a transform, and sizes that balance around 1 keep its rounding small.
POINTS = {4: ("1",), 6: ("5/8", "3/2"), 8: ("1/2", "1", "2")}


class Filtering(NamedTuple):
    """`sum(y * correlate(d, g)) = sum((image @ d) * (weight @ g) * (output @ y))`"""

    image: Matrix
    weight: Matrix
    output: Matrix


@functools.cache
def filtering(products: int, taps: int) -> Filtering:
    """It gives `products - taps + 1` outputs."""
    if products == 1:
        return Filtering(*[((1.0,),)] * 3)
    points = [Fraction(0), *(sign * Fraction(p) for p in POINTS[products] for sign in (1, -1))]

    def powers(count: int) -> list[list[Fraction]]:
        at_infinity = [Fraction(i == count - 1) for i in range(count)]
        return [*([point**i for i in range(count)] for point in points), at_infinity]

    image, weight = [], powers(taps)
    for index, point in enumerate(points):
        vanishing = _with_roots([other for other in points if other != point])
        value = sum(c * point**i for i, c in enumerate(vanishing))
        image.append([*vanishing, Fraction(0)])
        weight[index] = [c / value for c in weight[index]]
    image.append(_with_roots(points))
    matrices = (image, weight, powers(products - taps + 1))
    return Filtering(*(tuple(tuple(map(float, row)) for row in each) for each in matrices))


def _with_roots(roots: list[Fraction]) -> list[Fraction]:
    """The coefficients of the polynomial, from the constant up."""
    coefficients = [Fraction(1)]
    for root in roots:
        pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [raised - root * same for raised, same in pairs]
    return coefficients


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))
