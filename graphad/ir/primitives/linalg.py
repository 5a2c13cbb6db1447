"""Primitives on stacks of matrices, which LAPACK computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphad.errors import OpError
from graphad.ir.dtypes import TUPLE, DType
from graphad.ir.leaves import Data, as_node, full_like, iota
from graphad.ir.node import EVALUATE, JVP, TRANSPOSE, Array, Node, add_terms, primitive
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.indexing import gather
from graphad.ir.primitives.marks import results_of, stop_gradient
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.reductions import reduce, restore, total
from graphad.ir.primitives.views import broadcast, move_axis, permute, spread
from graphad.ir.rules import Family
from graphad.ir.sizes import Dim, Shape

_TRANSPOSED = {"general": "general", "lower": "upper", "upper": "lower"}


def transposed(a: Node) -> Node:
    return move_axis(a, -1, -2)


def times(a: Node, b: Node) -> Node:
    return contract(a, b, batch=a.ndim - 2, inner=1)


def _total(a: Node) -> Node:
    return total(a, [a.ndim - 2, a.ndim - 1])


def offsets(a: Node) -> Node:
    """For each element, how far it lies above the diagonal."""
    indices = iota(length=a.shape[-1])
    return indices - spread(indices, a.shape[-2:], [0])


def inverse(a: Node, *, strict: bool) -> Node:
    identity = broadcast(p.cast(p.equal(offsets(a), 0), dtype=a.dtype), a.shape)
    return solve(a, identity, structure="general", strict=strict)


def _where_valid(function: Callable[[Array], Any], a: Array, valid: Any = True) -> list[Array]:
    """The results, with NaN for each matrix that is not valid or not finite."""
    valid = valid & np.isfinite(a).all((-2, -1))
    found = function(np.where(valid[..., None, None], a, np.eye(*a.shape[-2:], dtype=a.dtype)))
    parts = found if isinstance(found, tuple) else [found]
    return [np.where(valid[(..., *[None] * (x.ndim - valid.ndim))], x, np.nan) for x in parts]


def _which(faulty: Any) -> str:
    return f" (at {np.argwhere(faulty)[0].tolist()})" if np.ndim(faulty) else ""


@primitive(Family.MATRIX)
def solve(a: Node, b: Node, *, structure: str, strict: bool) -> Node:
    """The `x` with `a @ x = b`. Unless `strict`, a singular matrix gives NaN and no error."""
    if 0 in b.shape:
        return full_like(b, 0)
    return solve.node((a, b), b.shape, b.dtype, structure=structure, strict=strict)


@EVALUATE.register(solve)
def _(a: Any, b: Any, *, structure: str, strict: bool) -> Any:
    try:
        if structure == "general" or a.ndim > 2:
            return np.linalg.solve(a, b)
        import scipy.linalg

        return scipy.linalg.solve_triangular(a, b, lower=structure == "lower", check_finite=False)
    except np.linalg.LinAlgError:
        singular = np.linalg.slogdet(a).sign == 0
    if strict and singular.any():
        hint = "Add a small multiple of the identity, as in a + 1e-6 * eye(n)."
        raise OpError(f"inverts a singular matrix{_which(singular)}", hint)
    return _where_valid(lambda each: np.linalg.solve(each, b), a, ~singular)[0]


@JVP.register(solve)
def _(node: Node, tangents: Sequence[Node | None]) -> Node:
    ta, tb = tangents
    change = add_terms([tb, ta and -times(ta, node)])
    assert change is not None
    return solve(node.args[0], change, structure=node.attrs["structure"], strict=False)


@TRANSPOSE.register(solve)
def _(node: Node, ct: Node, linear: Sequence[bool]) -> list[Node | None]:
    structure = _TRANSPOSED[node.attrs["structure"]]
    return [None, solve(transposed(node.args[0]), ct, structure=structure, strict=False)]


@primitive(Family.MATRIX)
def cholesky(a: Node) -> Node:
    return cholesky.node((a,), a.shape, a.dtype)


@EVALUATE.register(cholesky)
def _(a: Any) -> Any:
    try:
        return _where_valid(np.linalg.cholesky, a)[0]
    except np.linalg.LinAlgError:
        least = _where_valid(np.linalg.eigvalsh, a)[0][..., 0]
    raise OpError(
        f"takes the Cholesky factor of a matrix{_which(least == np.nanmin(least))} that is not "
        f"positive definite: its least eigenvalue is {np.nanmin(least):.3g}",
        "Add a small multiple of the identity, as in a + 1e-6 * eye(n).",
    )


@JVP.register(cholesky)
def _(node: Node, tangents: Sequence[Node]) -> Node:
    inner = tangents[0]
    for _ in range(2):
        inner = transposed(solve(node, inner, structure="lower", strict=False))
    above = offsets(node)
    return times(node, p.where(above < 0, inner, p.where(above > 0, 0, inner * 0.5)))


@primitive(Family.MATRIX)
def det(a: Node) -> Node:
    return det.node((a,), a.shape[:-2], a.dtype)


EVALUATE.register(det)(np.linalg.det)


@primitive(Family.MATRIX)
def cofactors(a: Node) -> Node:
    """The gradient of `det`, which unlike `det(a) * inv(a)` exists for singular matrices too."""
    return full_like(a, 1) if a.shape[-1] in (0, 1) else cofactors.node((a,), a.shape, a.dtype)


@EVALUATE.register(cofactors)
def _(a: Any) -> Any:
    u, sizes, vt = _where_valid(np.linalg.svd, a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, sizes[..., None, :]).prod(-1)
    signs = np.sign(np.linalg.det(u) * np.linalg.det(vt))
    return (u * (others * signs[..., None])[..., None, :]) @ vt


JVP.register(det)(lambda node, tangents: _total(tangents[0] * cofactors(node.args[0])))


@JVP.register(cofactors)
def _(node: Node, tangents: Sequence[Node]) -> Node:
    size: Any = node.shape[-1]
    kept = as_node(Data([np.delete(np.arange(size), i) for i in range(size)]))

    def minors(a: Node) -> Node:
        """`[..., row, column] -> [..., row left out, column left out, row, column]`"""
        rows = gather(move_axis(a, -2, 0), kept)
        both = gather(move_axis(rows, -1, 0), kept)
        return permute(both, [*range(4, both.ndim), 2, 0, 3, 1])

    change = _total(minors(tangents[0]) * cofactors(minors(node.args[0])))
    return change * (1 - 2 * p.remainder(offsets(node), 2))


@primitive(Family.MATRIX)
def slogdet(a: Node) -> Node:
    return slogdet.node((a,), (), TUPLE)


slogdet.types = lambda node: [(node.args[0].shape[:-2], node.args[0].dtype)] * 2
EVALUATE.register(slogdet)(np.linalg.slogdet)
JVP.register(slogdet)(
    lambda node, t: [None, _total(t[0] * transposed(inverse(node.args[0], strict=False)))]
)


@primitive(Family.MATRIX)
def svd(a: Node, *, count: Dim) -> Node:
    """Of a matrix that need not be square, and whose shorter side is `count`."""
    return svd.node((a,), (), TUPLE, count=count)


def _svd_types(node: Node) -> list[tuple[Shape, DType]]:
    (*stack, rows, columns), count = node.args[0].shape, node.attrs["count"]
    return [
        ((*stack, *end), node.args[0].dtype) for end in ((rows, count), (count,), (count, columns))
    ]


svd.types = _svd_types
EVALUATE.register(svd)(
    lambda a, count: _where_valid(partial(np.linalg.svd, full_matrices=False), a)
)


@JVP.register(svd)
def _(node: Node, tangents: Sequence[Node]) -> list[Node]:
    u, s, vh = results_of(node)
    (t,), v, last = tangents, transposed(vh), s.ndim - 1
    right, left = times(t, v), times(transposed(t), u)
    change = times(transposed(u), right)
    on_diagonal = p.equal(offsets(change), 0)
    across, down = (restore(s, change.shape, [axis]) for axis in (last, last + 1))
    symmetric = (change + transposed(change)) / _gaps(s, change.shape)
    skew = (change - transposed(change)) / p.where(on_diagonal, 1, across + down)
    du, dv = (
        times(x, p.where(on_diagonal, 0, 0.5 * y))
        for x, y in ((u, symmetric + skew), (v, symmetric - skew))
    )
    if u.shape[-2] != s.shape[-1]:  # the vectors of the longer side also turn out of their span
        du += (right - times(u, change)) / restore(s, u.shape, [last])
    if v.shape[-2] != s.shape[-1]:
        dv += (left - times(v, transposed(change))) / restore(s, v.shape, [last])
    return [du, total(u * right, [last]), transposed(dv)]


def _gaps(values: Node, shape: Shape) -> Node:
    """Between each two, and 1 on the diagonal. What only rounding tells apart is equal."""
    last = values.ndim - 1
    gaps = restore(values, shape, [last]) - restore(values, shape, [last + 1])
    largest = stop_gradient(reduce(p.absolute(values), kind="max", axes=(last,)))
    noise = restore(largest, shape, [last, last + 1]) * (16 * values.dtype.eps)
    return p.where(p.equal(offsets(gaps), 0), 1, p.where(p.absolute(gaps) <= noise, 0, gaps))


@primitive(Family.MATRIX)
def eigh(a: Node) -> Node:
    return eigh.node((a,), (), TUPLE)


eigh.types = lambda node: [(x.shape[:end], x.dtype) for x in node.args for end in (-1, None)]
EVALUATE.register(eigh)(lambda a: _where_valid(np.linalg.eigh, a))


@JVP.register(eigh)
def _(node: Node, tangents: Sequence[Node]) -> list[Node | None]:
    values, vectors = results_of(node)
    if 0 in vectors.shape:
        return [None, None]
    last, shape = values.ndim - 1, vectors.shape
    change = times(transposed(vectors), times(tangents[0], vectors))
    on_diagonal = p.equal(offsets(vectors), 0)
    turning = p.where(on_diagonal, 0, change / _gaps(values, shape))
    return [total(p.where(on_diagonal, change, 0), [last]), times(vectors, turning)]
