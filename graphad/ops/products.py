"""Products of arrays."""

from __future__ import annotations

import re
from collections.abc import Sequence

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.ir.dtypes import INT64
from graphad.ir.node import Node
from graphad.ir.primitives import views
from graphad.ir.primitives.pointwise import promote
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.reductions import total
from graphad.ir.sizes import Dim
from graphad.ops.creation import diagonal
from graphad.ops.shapes import ravel, roll


def _require_match(a: Node, b: Node, inner: Dim) -> None:
    if a.shape[-1] != inner:
        raise OpError(
            f"multiplies the matrices {a.shape} and {b.shape}, whose inner sizes differ",
            f"{a.shape[-1]} must equal {inner}. One of them may need a transpose.",
        )


@op
def matmul(a: Node, b: Node) -> Node:
    """The matrix product `a @ b`. Leading axes broadcast."""
    a, b = promote([a, b], INT64)
    if not a.ndim or not b.ndim:
        raise OpError(f"takes the matrix product of {a.shape} and {b.shape}", "Scale with *.")
    if b.ndim <= 2 or a.ndim == 1:
        return dot(a, b)
    _require_match(a, b, b.shape[-2])
    batch = views.common_shape([a.shape[:-2], b.shape[:-2]])
    if batch is None:
        raise OpError(f"multiplies {a.shape} by {b.shape}, whose leading axes do not broadcast")
    a, b = (views.broadcast(x, batch + x.shape[-2:]) for x in (a, b))
    return contract(a, b, batch=len(batch), inner=1)


@op
def dot(a: Node, b: Node) -> Node:
    """The sum over the last axis of `a` and the last but one of `b`, or its only one."""
    a, b = promote([a, b], INT64)
    if not a.ndim or not b.ndim:
        return a * b
    axis = max(b.ndim - 2, 0)
    _require_match(a, b, b.shape[axis])
    return contract(a, views.move_axis(b, axis, 0), batch=0, inner=1)


@op
def outer(a: Node, b: Node) -> Node:
    """Every element of `a` times every element of `b`, as a matrix."""
    a, b = ravel(a), ravel(b)
    return views.spread(a, a.shape + b.shape, [0]) * b


@op
def tensordot(a: Node, b: Node, axes: int = 2) -> Node:
    """The sum over the last `axes` axes of `a` and the first of `b`."""
    if not 0 <= axes <= min(a.ndim, b.ndim) or a.shape[a.ndim - axes :] != b.shape[:axes]:
        raise OpError(
            f"cannot sum {a.shape} and {b.shape} over {axes} axes", "For other axes, use einsum."
        )
    return contract(*promote([a, b], INT64), batch=0, inner=axes)


@op
def cross(a: Node, b: Node) -> Node:
    """The cross product of vectors of length 3, on the last axis."""
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise OpError(f"takes the cross product of {a.shape} and {b.shape}", "It needs [..., 3].")
    return roll(a, -1, -1) * roll(b, 1, -1) - roll(a, 1, -1) * roll(b, -1, -1)


@op
def einsum(subscripts: str, *operands: Node) -> Node:
    """Sums of products in Einstein's notation, taken from left to right."""
    terms, result = _parse(subscripts, operands)
    sizes: dict[str, Dim] = {}
    for term, operand in zip(terms, operands, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter] = size
            # A size of 1 broadcasts between operands, but not along a diagonal.
            if size not in (1, sizes[letter]) or size != operand.shape[term.index(letter)]:
                shapes = " and ".join(str(each.shape) for each in operands)
                raise OpError(f"has '{subscripts}' on {shapes}, where one letter has two sizes")
    arrays = [
        views.broadcast(operand, tuple(sizes[letter] for letter in term))
        for term, operand in zip(terms, promote(operands, INT64), strict=True)
    ]
    x, letters = _reduced(arrays[0], terms[0], "".join([*terms[1:], result]))
    for i in range(1, len(terms)):
        later = "".join([*terms[i + 1 :], result])
        y, others = _reduced(arrays[i], terms[i], letters + later)
        batch = "".join(c for c in letters if c in others and c in later)
        inner = "".join(c for c in letters if c in others and c not in later)
        rows = "".join(c for c in letters if c not in others)
        columns = "".join(c for c in others if c not in letters)
        x, y = (
            _ordered(x, letters, batch + rows + inner),
            _ordered(y, others, batch + inner + columns),
        )
        x, letters = contract(x, y, batch=len(batch), inner=len(inner)), batch + rows + columns
    return _ordered(x, letters, result)


def _ordered(x: Node, letters: str, wanted: str) -> Node:
    return views.permute(x, map(letters.index, wanted))


def _reduced(x: Node, letters: str, needed: str) -> tuple[Node, str]:
    """Takes the diagonal of repeated letters, and sums over those that are not needed."""
    while repeated := [c for c in letters if letters.count(c) > 1]:
        letter = repeated[0]
        first = letters.index(letter)
        x = diagonal(x, 0, first, letters.index(letter, first + 1))
        letters = letters.replace(letter, "", 2) + letter
    summed = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return total(x, summed), "".join(letter for letter in letters if letter in needed)


def _parse(subscripts: str, operands: Sequence[Node]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with letters of their own for `...`."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    wrong = OpError(
        f"has '{subscripts}', which does not fit {' and '.join(str(x.shape) for x in operands)}",
        "Write one letter for each axis of each operand, as in 'ij,jk->ik'.",
    )
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in [*terms, result])
    if not well_formed or len(terms) != len(operands):
        raise wrong
    spare = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    dots = "".join(chr(0x100 + i) for i in range(max(spare)))
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, spare, strict=True)]
    result = result.replace("...", dots)
    fits = all(len(term) == x.ndim for term, x in zip(terms, operands, strict=True))
    if (
        not fits
        or len(set(result)) < len(result)
        or not set(dots) <= set(result) <= set("".join(terms))
    ):
        raise wrong
    return terms, result
