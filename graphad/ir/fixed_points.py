"""The `fixed_point` primitive, differentiated implicitly.

Its arguments are the first guesses and the invariants, which its body maps to the next guesses. At
`z = f(z, a)`, the tangent is the fixed point of `u -> f_z u + f_a da`, and the cotangent that of
the transposed map. Both are this primitive again, so no iteration is stored, at any order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from operator import or_
from typing import NamedTuple

import numpy as np

from graphad.errors import OpError
from graphad.ir import pointwise as p
from graphad.ir.alarms import require
from graphad.ir.derive import pull_back, push_forward
from graphad.ir.function import Function, closed
from graphad.ir.leaves import as_node, placeholder, placeholder_like, zeros_like
from graphad.ir.loops import loop
from graphad.ir.marks import after, results_of
from graphad.ir.node import Node, Primitive, substitute
from graphad.ir.reductions import reduce, total

_LEAST_LINEAR_STEPS = 1000  # a good first guess shortens only the solve for the value
_ROUNDING = 16  # units in the last place of the largest element, by which an iteration may wander


class Stopping(NamedTuple):
    tol: float
    steps: int
    is_linear: bool = False  # a derivative, which has no scale of its own

    @property
    def linear(self) -> Stopping:
        return Stopping(self.tol, max(self.steps, _LEAST_LINEAR_STEPS), is_linear=True)


@Primitive
def fixed_point(*args: Node, body: Function, carries: int, stopping: Stopping) -> Node:
    return fixed_point.node(args, (), "tuple", body=body, carries=carries, stopping=stopping)


def solved(starts: Mapping[Node, Node], results: Sequence[Node], stopping: Stopping) -> list[Node]:
    """The values of the placeholders in `starts` at which they equal the results."""
    body, outer = closed(list(starts), results)
    args = (*starts.values(), *outer)
    return results_of(fixed_point(*args, body=body, carries=len(starts), stopping=stopping))


fixed_point.is_costly = True
fixed_point.types = lambda node: [(each.shape, each.dtype) for each in node.attrs["body"].results]
fixed_point.close = lambda node, _, starts, __, results: solved(
    starts, results, node.attrs["stopping"]
)


@fixed_point.differentiates
def _(node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
    body, count = node.attrs["body"], node.attrs["carries"]
    guesses = {each: placeholder_like(each) for each in body.params[:count] if each.is_float}
    given = {a: t for a, t in zip(body.params[count:], tangents[count:], strict=True) if t}
    if not given:  # the solution does not depend on the first guess
        return [None] * count
    nudges = {param: placeholder_like(param) for param in given}
    pushed = dict(zip(body.params, push_forward(body.results, guesses | nudges), strict=False))
    known = dict(zip(body.params, [*results_of(node), *node.args[count:]], strict=True))
    known |= {nudges[param]: tangent for param, tangent in given.items()}
    results = substitute([pushed[each] or zeros_like(each) for each in guesses], known)
    starts = {guess: zeros_like(guess) for guess in guesses.values()}
    found = dict(zip(guesses, solved(starts, results, node.attrs["stopping"].linear), strict=True))
    return [found.get(param) for param in body.params[:count]]


@fixed_point.transposes
def _(node: Node, cotangents: Mapping[int, Node], linear: Sequence[bool]) -> list[Node | None]:
    body, count = node.attrs["body"], node.attrs["carries"]
    guesses = [placeholder_like(each) for each in body.results]
    leaves = [each for i, each in enumerate(body.params) if i < count or linear[i]]
    pulled = pull_back(zip(body.results, guesses, strict=True), leaves)
    outside = dict(zip(body.params, node.args, strict=True))
    known = {param: arg for param, arg in outside.items() if param not in leaves}
    shares = [share or zeros_like(leaf) for leaf, share in zip(leaves, pulled, strict=True)]
    shares = substitute(shares, known)
    starts = {guess: cotangents.get(i) or zeros_like(guess) for i, guess in enumerate(guesses)}
    results = [start + share for start, share in zip(starts.values(), shares, strict=False)]
    solution = dict(zip(guesses, solved(starts, results, node.attrs["stopping"]), strict=True))
    by_leaf = dict(zip(leaves[count:], substitute(shares[count:], solution), strict=True))
    return [by_leaf.get(param) for param in body.params]


def _largest(x: Node) -> Node:
    return total(x) if 0 in x.shape else reduce(x, kind="max", axes=tuple(range(x.ndim)))


def _progress(old: Node, new: Node, stopping: Stopping) -> tuple[Node, Node]:
    """Whether another step is worth taking, and whether stopping here would be a failure."""

    def anywhere(mask: Node) -> Node:
        return total(p.cast(mask, dtype="int64")) > 0

    if not new.is_float:
        return (anywhere(~p.equal(old, new)),) * 2
    change, size = p.absolute(new - old), p.absolute(new)
    size = p.where(size < math.inf, size, 0)
    largest = _largest(size)
    noise = _ROUNDING * float(np.finfo(new.dtype).eps) * largest
    if stopping.is_linear:  # NaN passes here, for the test of the gradient to find or discard
        moves = change > stopping.tol * size + noise
        return anywhere(moves), anywhere(change > stopping.tol * largest + noise)
    bound = stopping.tol * (1 + size) + noise
    return anywhere(change > bound), anywhere(~(change <= bound))


def _failure(stopping: Stopping, change: float) -> OpError:
    if stopping.is_linear:
        return OpError(
            f"has a fixed point whose derivative does not converge in {stopping.steps} steps",
            "The function must contract near the solution. Damp it, as in (z + f(z)) / 2, "
            "or raise max_steps.",
        )
    return OpError(
        f"does not converge in {stopping.steps} steps: the last one moved it by {change:.3g}",
        f"Raise max_steps or tol (now {stopping.tol:g}), or damp the function, as in "
        "(z + f(z)) / 2.",
    )


@fixed_point.expands
def _(node: Node, args: Sequence[Node]) -> list[Node]:
    count, stopping = node.attrs["carries"], node.attrs["stopping"]
    old = [placeholder_like(arg) for arg in args[:count]]
    new = node.attrs["body"].inline([*old, *args[count:]])
    pairs = list(zip(old, new, strict=True))
    goes_on, fails = zip(*(_progress(*pair, stopping) for pair in pairs), strict=True)
    moves = (p.cast(_largest(p.absolute(a - b)), dtype="float64") for a, b in pairs)
    report = [functools.reduce(or_, goes_on), functools.reduce(or_, fails)]
    report.append(functools.reduce(p.maximum, moves))
    state = {
        placeholder((), each.dtype): p.cast(as_node(True), dtype=each.dtype) for each in report
    }
    carries = state | dict(zip(old, args, strict=False))
    _, failed, change, *found = loop(
        carries, {}, [*report, *new], stopping.steps, gate=next(iter(state))
    )
    explain = functools.partial(_failure, stopping)
    check = require(p.cast(failed, dtype="int64"), change, explain=explain)
    return [after(each, check) for each in found]
