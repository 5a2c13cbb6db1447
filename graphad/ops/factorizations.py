"""Factorisations of any matrix, least squares and the matrix exponential."""

from __future__ import annotations

import math
from typing import Any, Literal

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.graph.site import site
from graphad.graph.values import freeze_array
from graphad.ir.dtypes import FLOAT, FLOAT64, INT64
from graphad.ir.leaves import Data, as_node, iota, placeholder, placeholder_like
from graphad.ir.node import Node
from graphad.ir.primitives import linalg, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.indexing import gather
from graphad.ir.primitives.linalg import times, transposed
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import custom_jvp, results_of, stop_gradient
from graphad.ir.primitives.reductions import reduce, restore, total
from graphad.ir.sizes import Dim, Size, is_below
from graphad.ops.checks import at_least, laid_out
from graphad.ops.linalg import solve_triangular, square
from graphad.ops.reductions import euclidean

_PADE_NORM = 5.37  # up to which the approximant of degree 13 is exact in float64 (Higham, 2005)
_MOST_SQUARINGS = 130


def _shorter_side(a: Node, name: str) -> Dim:
    """If only one side comes from the data, it is taken to be the longer."""
    laid_out(a, "..., rows, columns", name)
    rows, columns = a.shape[-2:]
    at_least(1, rows=rows, columns=columns)
    is_wide = is_below(rows, columns) or (isinstance(columns, Size) and not isinstance(rows, Size))
    site().assumes(columns - rows if is_wide else rows - columns)
    return rows if is_wide else columns


def _identity(stack: tuple[Dim, ...], rows: Dim, columns: Dim, like: Node) -> Node:
    on_diagonal = p.equal(
        views.spread(iota(length=rows), (rows, columns), [0]), iota(length=columns)
    )
    return views.broadcast(p.cast(on_diagonal, dtype=like.dtype), (*stack, rows, columns))


def _reflected(x: Node, normal: Node) -> Node:
    column = views.reshape(normal, shape=(*normal.shape, 1))
    return x - 2 * column * times(transposed(column), x)


@op
def qr(a: Node, mode: Literal["reduced", "complete"] = "reduced") -> tuple[Node, ...]:
    """A tuple `(q, r)` with `a = q @ r`: `q` has orthonormal columns, and `r` is triangular."""
    a, count = p.as_float(a), _shorter_side(a, "qr")
    stack, rows, axis = a.shape[:-2], a.shape[-2], a.ndim - 2
    rest, step, below = placeholder_like(a), placeholder((), INT64), iota(length=rows)
    column = p.where(below >= step, gather(views.move_axis(rest, -1, 0), step), 0)
    head = total(p.where(p.equal(below, step), column, 0), [axis])
    length = restore(euclidean(column, (axis,)) * p.where(head < 0, -1, 1), column.shape, [axis])
    normal = column + p.where(p.equal(below, step), p.where(p.equal(length, 0), 1, length), 0)
    normal = normal / restore(euclidean(normal, (axis,)), normal.shape, [axis])
    # LAPACK leaves a column alone that has nothing to clear, which amounts to the other sign.
    is_clear = total(p.where(below > step, p.absolute(column), 0), [axis]) <= 0
    r, normals, signs = loop(
        {rest: a},
        {step: iota(length=count)},
        [_reflected(rest, normal), normal, p.where(is_clear, -1, 1)],
        count,
    )
    kept = count if mode == "reduced" else rows
    start, each = _identity(stack, rows, kept, a), placeholder_like(normal)
    (q,) = loop(
        {(so_far := placeholder_like(start)): start},
        {each: normals},
        [_reflected(so_far, each)],
        count,
        True,
    )
    signs = views.pad(views.move_axis(signs, 0, -1), [*[(0, 0)] * axis, (0, kept - count)], 1)
    r = views.narrow(r, axis, 0, kept)
    is_upper = views.spread(iota(length=kept), r.shape[-2:], [0]) <= iota(length=a.shape[-1])
    return q * restore(signs, q.shape, [axis]), p.where(
        is_upper, r * restore(signs, r.shape, [axis + 1]), 0
    )


@op
def svd(a: Node, full_matrices: bool = True, compute_uv: bool = True) -> Node | tuple[Node, ...]:
    """A tuple `(u, s, vh)` with `a = u * s @ vh` and `s` falling, or only `s` without `compute_uv`.

    The singular vectors of repeated values have no derivative, and graphad reports that.
    """
    a, count = p.as_float(a), _shorter_side(a, "svd")
    u, s, vh = results_of(linalg.svd(a, count=count))

    def completed(basis: Node) -> Node:
        if not full_matrices or basis.shape[-2] == count:
            return basis
        rest = views.narrow(qr(basis, "complete")[0], a.ndim - 1, count, basis.shape[-2] - count)
        return views.concat(basis, rest, axis=a.ndim - 1)

    return (completed(u), s, transposed(completed(transposed(vh)))) if compute_uv else s


@op
def lstsq(a: Node, b: Node, rcond: float | None = None) -> tuple[Node, ...]:
    """As in NumPy, a tuple whose first part is the shortest `x` that brings `a @ x` nearest to `b`.

    The others are the sums of the squared residuals, the rank of `a`, and its singular values.
    Those below `rcond` times the largest count as zero.
    """
    laid_out(a, "rows, columns", "lstsq")
    if b.ndim not in (1, 2) or b.shape[0] != a.shape[0]:
        raise OpError(
            f"fits a matrix of shape {a.shape} to {b.shape}",
            "The right side is [rows] or [rows, k].",
        )
    (a, b), count = p.promote([a, b], FLOAT), _shorter_side(a, "lstsq")
    u, s, vh = results_of(linalg.svd(a, count=count))
    eps = a.dtype.eps
    cut = (
        p.as_float(a.shape[0] + a.shape[1] - count) * eps
        if rcond is None
        else rcond
        if rcond >= 0
        else eps
    )
    counts = ~(s <= p.cast(cut * views.select(s, 0, 0), dtype=s.dtype))
    inverse = times(transposed(vh) * p.where(counts, 1 / p.where(counts, s, 1), 0), transposed(u))
    columns = views.reshape(b, shape=(b.shape[0], b.shape[1] if b.ndim == 2 else 1))
    x = times(custom_jvp(inverse, a, rule=_pseudoinverse_tangent), columns)
    residuals = total(p.square(columns - times(a, x)), [0])
    return (
        views.reshape(x, shape=(a.shape[1], *b.shape[1:])),
        residuals,
        total(p.cast(counts, dtype=INT64)),
        s,
    )


def _pseudoinverse_tangent(inverse: Node, a: Node, t: Node) -> Node:
    """For a constant rank (Golub and Pereyra, 1973), without a square matrix of the longer side."""

    def chain(x: Node, y: Node, z: Node) -> Node:
        return times(x, times(y, z)) if is_below(*a.shape) else times(times(x, y), z)

    left, right = (
        chain(inverse, transposed(inverse), transposed(t)),
        chain(transposed(t), transposed(inverse), inverse),
    )
    return (
        left
        - chain(left, a, inverse)
        + right
        - chain(inverse, a, right)
        - chain(inverse, t, inverse)
    )


@op
def cho_solve(c: Any, b: Node, lower: bool = True) -> Node:
    """The `x` with `a @ x = b`, given `c = cholesky(a)`. As in SciPy, `c` may be `(c, lower)`."""
    if isinstance(c, tuple) and len(c) == 2 and isinstance(c[1], bool):
        c, lower = c
    if not isinstance(c := freeze_array(c), Node | Data):
        raise OpError("needs an array for 'c'")
    factor = square(as_node(c), "cho_solve")
    factor = factor if lower else transposed(factor)
    columns = views.reshape(b, shape=(*b.shape, 1)) if b.ndim == 1 else b
    x = solve_triangular(transposed(factor), solve_triangular(factor, columns, lower=True))
    return views.reshape(x, shape=x.shape[:-1]) if b.ndim == 1 else x


@op
def expm(a: Node) -> Node:
    """The matrix exponential."""
    a = square(a, "expm")
    wide = p.cast(a, dtype=FLOAT64.complex if a.dtype.is_complex else FLOAT64)  # for the squarings
    return p.cast(_expm(wide), dtype=a.dtype)


def _expm(a: Node) -> Node:
    axes = a.ndim - 2, a.ndim - 1
    if 0 in a.shape:
        return a
    size = stop_gradient(reduce(total(p.absolute(a), axes[:1]), kind="max", axes=axes[:1]))
    halvings = p.ceil(p.log(p.maximum(size / _PADE_NORM, 1)) / math.log(2))
    halvings = restore(p.where(halvings <= _MOST_SQUARINGS, halvings, math.nan), a.shape, axes)
    x = a * p.power(2, -halvings)
    b = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
    powers = [
        _identity(a.shape[:-2], a.shape[-1], a.shape[-1], a),
        x2 := times(x, x),
        x4 := times(x2, x2),
    ]
    powers.append(x6 := times(x2, x4))

    def every_other(first: int) -> Node:
        high = b[first + 8] * x2 + b[first + 10] * x4 + b[first + 12] * x6
        return sum((b[first + 2 * k] * power for k, power in enumerate(powers)), times(x6, high))

    even, odd = every_other(0), times(x, every_other(1))
    start = linalg.solve(even - odd, even + odd, structure="general", strict=False)
    y, done = placeholder_like(start), placeholder((), INT64)
    most = reduce(p.where(halvings > 0, halvings, 0), kind="max", axes=tuple(range(a.ndim)))
    squared = times(*[p.where(done < halvings, y, 0)] * 2) + p.where(done < halvings, 0, y)
    steps = {done: iota(length=_MOST_SQUARINGS)}
    return loop({y: start}, steps, [squared], _MOST_SQUARINGS, gate=p.cast(most, dtype=INT64))[0]
