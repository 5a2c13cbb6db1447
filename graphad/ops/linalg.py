"""Linear algebra, on a square matrix or a stack of them."""

from __future__ import annotations

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.ir.dtypes import FLOAT
from graphad.ir.node import Node
from graphad.ir.primitives import linalg, views
from graphad.ir.primitives.marks import results_of
from graphad.ir.primitives.pointwise import as_float, equal, promote, where
from graphad.ops.creation import tril, triu


def square(a: Node, name: str) -> Node:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise OpError(f"gives {name} an array of shape {a.shape}", f"{name} takes [..., n, n].")
    return as_float(a)


def _symmetric(a: Node, name: str) -> Node:
    """Reading both triangles makes the gradient symmetric too."""
    return 0.5 * square(a, name) + 0.5 * linalg.transposed(a)


def _solve(a: Node, b: Node, structure: str) -> Node:
    a, b = promote([a, b], FLOAT)
    columns = views.reshape(b, shape=(*b.shape, 1)) if b.ndim == 1 else b
    batch = views.common_shape([a.shape[:-2], columns.shape[:-2]])
    if columns.shape[-2:-1] != a.shape[-1:] or batch is None:
        raise OpError(
            f"solves a system of shape {a.shape} for {b.shape}",
            "The right side is [n] or [..., n, k]. For a stack of vectors, write b[..., none].",
        )
    a, columns = (views.broadcast(x, batch + x.shape[-2:]) for x in (a, columns))
    x = linalg.solve(a, columns, structure=structure, strict=True)
    return views.reshape(x, shape=x.shape[:-1]) if b.ndim == 1 else x


@op
def solve(a: Node, b: Node) -> Node:
    """The `x` with `a @ x = b`. A singular matrix is an error."""
    return _solve(square(a, "solve"), b, "general")


@op
def solve_triangular(a: Node, b: Node, lower: bool = False, unit_diagonal: bool = False) -> Node:
    """As `solve`, reading only the upper triangle of `a`, or the lower."""
    a = square(a, "solve_triangular")
    a = where(equal(linalg.offsets(a), 0), 1, a) if unit_diagonal else a
    return _solve(tril(a), b, "lower") if lower else _solve(triu(a), b, "upper")


@op
def inv(a: Node) -> Node:
    """The inverse. A singular matrix is an error."""
    return linalg.inverse(square(a, "inv"), strict=True)


@op
def cholesky(a: Node) -> Node:
    """The lower triangular `l` whose `l @ transpose(l)` is the symmetric part of `a`."""
    return linalg.cholesky(_symmetric(a, "cholesky"))


@op
def det(a: Node) -> Node:
    """The determinant. Its derivatives are right for singular matrices too."""
    return linalg.det(square(a, "det"))


@op
def slogdet(a: Node) -> tuple[Node, ...]:
    """A tuple of the determinant's sign and the logarithm of its magnitude."""
    return tuple(results_of(linalg.slogdet(square(a, "slogdet"))))


@op
def eigh(a: Node) -> tuple[Node, ...]:
    """A tuple of the ascending eigenvalues and the eigenvectors (columns) of the symmetric part.

    The eigenvectors of repeated eigenvalues have no derivative, and graphad reports that.
    """
    return tuple(results_of(linalg.eigh(_symmetric(a, "eigh"))))


@op
def eigvalsh(a: Node) -> Node:
    """The eigenvalues that `eigh` gives."""
    return results_of(linalg.eigh(_symmetric(a, "eigvalsh")))[0]
