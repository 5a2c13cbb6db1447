"""Complex numbers, as pairs of real arrays.

A primitive that is given a complex argument becomes real primitives on the parts, by its rule in
`COMPLEX`. So derivatives are those of real functions, and a gradient is the slope along the real
part plus `1j` times that along the imaginary part. Only inputs and results stay complex.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from graphad.errors import OpError
from graphad.ir.dtypes import BOOL, DType
from graphad.ir.leaves import Data, constant, full, is_number, zeros_like
from graphad.ir.node import COMPLEX, Node, add_terms
from graphad.ir.primitives import linalg, marks, special, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.indexing import gather, scatter
from graphad.ir.primitives.ordered import cumsum
from graphad.ir.primitives.pairs import (
    as_complex,
    as_reals,
    from_pairs,
    imag,
    join,
    parts,
    real,
    to_pairs,
)
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.reductions import reduce

_MOST_FACTORS = 64  # of a whole power that is multiplied out


def _for_each_part(prim: Callable[..., Node]) -> Callable[..., Node]:
    def rule(*args: Node, **attrs: Any) -> Node:
        own = [attrs, attrs | ({"fill": 0} if "fill" in attrs else {})]
        if attrs.get("kind", "sum") != "sum":
            raise OpError("orders complex numbers", "Take real, imag or abs first.")
        both = zip(*(parts(x) if x.dtype.is_complex else (x, x) for x in args), strict=True)
        return join(*(prim(*each, **given) for each, given in zip(both, own, strict=True)))

    return rule


_MOVES = (
    views.view,
    views.scatter_view,
    views.reshape,
    views.concat,
    gather,
    scatter,
    reduce,
    cumsum,
)
for _prim in (*_MOVES, p.add, p.subtract, p.negative, p.where, tested, marks.remat):
    COMPLEX.update({_prim: _for_each_part(_prim)})


@COMPLEX.register(marks.after)
def _after(x: Node, *effects: Node) -> Node:
    needed = [
        part for each in effects for part in (parts(each) if each.dtype.is_complex else [each])
    ]
    return (
        join(*(marks.after(part, *needed) for part in parts(x)))
        if x.dtype.is_complex
        else marks.after(x, *needed)
    )


@COMPLEX.register(marks.callback)
def _callback(z: Node, *, key: Hashable) -> Node:
    return from_pairs(marks.callback(to_pairs(z), key=marks.Adapted(key, _on_pairs)), z.dtype)


def _on_pairs(answer: Callable[[Any], Any], pairs: Any) -> Any:
    z = as_complex(pairs)
    return as_reals(np.asarray(answer(z), z.dtype))


@COMPLEX.register(full)
def _full(*, dtype: DType, **attrs: Any) -> Node:
    return join(x := full(dtype=dtype.real, **attrs), zeros_like(x))


@COMPLEX.register(constant)
def _constant(*, data: Data, dtype: DType) -> Node:
    return join(
        *(
            constant(data=Data(each), dtype=dtype.real)
            for each in (data.array.real, data.array.imag)
        )
    )


@COMPLEX.register(p.cast)
def _cast(z: Node, *, dtype: DType) -> Node:
    if dtype is BOOL:
        return ~p.equal(z, 0)
    if not dtype.is_complex:
        raise OpError(f"would drop the imaginary part, as {dtype}", "Take real, imag or abs first.")
    return join(*(p.cast(part, dtype=dtype.real) for part in parts(z)))


def _bilinear(times: Callable[..., Node]) -> Callable[..., Node]:
    def rule(z: Node, w: Node, **attrs: Any) -> Node:
        (a, b), (c, d) = parts(z), parts(w)

        def term(x: Node, y: Node) -> Node | None:
            """A part that was never there must not turn an infinity into a NaN."""
            return None if is_number(x, 0) or is_number(y, 0) else times(x, y, **attrs)

        both = term(b, d)
        sums = add_terms([term(a, c), both and -both]), add_terms([term(a, d), term(b, c)])
        return join(*(each or zeros_like(times(a, c, **attrs)) for each in sums))

    return rule


COMPLEX.update({p.multiply: _bilinear(p.multiply), contract: _bilinear(contract)})


def conjugate(z: Node) -> Node:
    return join(real(z), -imag(z)) if z.dtype.is_complex else z


def _turned(z: Node) -> Node:
    """`1j * z`"""
    return join(-imag(z), real(z))


@COMPLEX.register(p.divide)
def _divide(z: Node, w: Node) -> Node:
    c, d = parts(w)
    if is_number(d, 0):
        return join(real(z) / c, imag(z) / c)
    unit = marks.stop_gradient(p.maximum(p.absolute(c), p.absolute(d)))  # so no square overflows
    c, d = c / unit, d / unit
    return z * join(c, -d) / ((p.square(c) + p.square(d)) * unit)


@COMPLEX.register(p.sqrt)
def _sqrt(z: Node) -> Node:
    x, y = parts(z)
    is_left, is_below = x < 0, (y < 0) | (marks.stop_gradient(1 / y) < 0)
    large = p.sqrt(0.5 * special.hypot(x, y) + p.where(is_left, -0.5, 0.5) * x)
    small, sign = y / p.where(p.equal(large, 0), 1, 2 * large), p.where(is_below, -1, 1)
    return join(p.where(is_left, sign * small, large), p.where(is_left, sign * large, small))


@COMPLEX.register(p.power)
def _power(z: Node, w: Node) -> Node:
    n = real(w).attrs.get("value") if is_number(imag(w), 0) else None
    if isinstance(n, float) and n.is_integer() and abs(n) <= _MOST_FACTORS:
        result = zeros_like(z) + 1
        for bit in bin(int(abs(n)))[2:]:
            result = result * result * z if bit == "1" else result * result
        return result if n >= 0 else 1 / result
    is_zero = p.equal(z, 0) & (real(w) > 0)
    found = p.exp(w * p.log(p.where(p.equal(z, 0) & (is_zero | p.equal(w, 0)), 1, z)))
    # At 0, only a power above 1 has a derivative, and the first power itself.
    at_zero = p.where(
        p.equal(w, 1),
        z,
        p.where(real(w) > 1, p.where(p.equal(w, 2), z * z, 0), join(*map(p.sqrt, parts(z * 1)))),
    )
    return p.where(is_zero, at_zero, found)


def _tanh(z: Node) -> Node:
    a, b = p.tanh(real(z)), p.tan(imag(z))
    return join(a, b) / join(zeros_like(a) + 1, a * b)


def _exp(z: Node) -> Node:
    return p.exp(real(z)) * join(p.cos(imag(z)), p.sin(imag(z)))


def _hyperbolic(z: Node, first: Callable[..., Node], second: Callable[..., Node]) -> Node:
    return join(first(real(z)) * p.cos(imag(z)), second(real(z)) * p.sin(imag(z)))


COMPLEX.update(
    {
        p.equal: lambda z, w: p.equal(real(z), real(w)) & p.equal(imag(z), imag(w)),
        p.multiply_add: lambda a, b, c: a * b + c,
        p.absolute: lambda z: special.hypot(*parts(z)),
        p.square: lambda z: z * z,
        p.exp: _exp,
        p.log: lambda z: join(p.log(p.absolute(z)), special.arctan2(imag(z), real(z))),
        p.tanh: _tanh,
        special.sinh: lambda z: _hyperbolic(z, special.sinh, special.cosh),
        special.cosh: lambda z: _hyperbolic(z, special.cosh, special.sinh),
        p.sin: lambda z: -_turned(special.sinh(_turned(z))),
        p.cos: lambda z: special.cosh(_turned(z)),
        p.tan: lambda z: -_turned(_tanh(_turned(z))),
    }
)


@COMPLEX.register(linalg.solve)
def _solve(a: Node, b: Node, *, structure: str, strict: bool) -> Node:
    """As a real system of twice the size."""
    (x, y), rows, size = parts(a), a.ndim - 2, a.shape[-1]
    halves = views.concat(x, -y, axis=rows + 1), views.concat(y, x, axis=rows + 1)
    wide = views.concat(*halves, axis=rows), views.concat(*parts(b), axis=rows)
    found = linalg.solve(*wide, structure="general", strict=strict)
    return join(*(views.narrow(found, rows, start, size) for start in (0, size)))


def phase(angles: Any, dtype: DType) -> Node:
    """`exp(1j * pi * angles)` as a constant, exact at multiples of a half."""
    turns = np.asarray(angles) % 2
    values = np.where(
        turns * 2 % 1 == 0, np.exp(1j * math.pi * turns).round(), np.exp(1j * math.pi * turns)
    )
    return constant(data=Data(values), dtype=dtype)
