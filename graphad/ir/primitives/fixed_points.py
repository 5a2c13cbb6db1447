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

from graphad.errors import OpError
from graphad.ir.autodiff import pull_back, push_forward
from graphad.ir.dtypes import BOOL, FLOAT64, INT64, TUPLE
from graphad.ir.function import Function, closed
from graphad.ir.leaves import (
    full,
    full_like,
    iota,
    placeholder,
    placeholder_like,
    zeros_like,
)
from graphad.ir.node import (
    JVP,
    TRANSPOSE,
    Node,
    primitive,
    size_of,
    substitute,
)
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.assertions import require
from graphad.ir.primitives.loops import in_pairs, loop
from graphad.ir.primitives.marks import after, results_of
from graphad.ir.primitives.pairs import from_pairs
from graphad.ir.primitives.reductions import reduce, total
from graphad.ir.rules import Family

_LEAST_LINEAR_STEPS = 1000  # a good first guess shortens only the solve for the value
_ROUNDING = 16  # units in the last place of the largest element, by which an iteration may wander
_DECAY = 8  # at least so many factors of e, by which what vanishes has fallen in all the steps
_PATIENCE = 8  # steps without a smaller move, after which it is only wandering


class Stopping(NamedTuple):
    tol: float
    steps: int
    is_linear: bool = False  # a derivative, which has no scale of its own
    is_probe: bool = False  # which only shows whether the function contracts

    @property
    def linear(self) -> Stopping:
        return Stopping(self.tol, max(self.steps, _LEAST_LINEAR_STEPS), is_linear=True)


@primitive(Family.LOOP)
def fixed_point(*args: Node, body: Function, carries: int, stopping: Stopping) -> Node:
    return fixed_point.node(args, (), TUPLE, body=body, carries=carries, stopping=stopping)


def solved(starts: Mapping[Node, Node], results: Sequence[Node], stopping: Stopping) -> list[Node]:
    """The values of the placeholders in `starts` at which they equal the results."""
    if any(each.dtype.is_complex for each in starts):
        guesses, _, pairs = in_pairs(starts, {}, results)
        return list(map(from_pairs, solved(guesses, pairs, stopping), (x.dtype for x in starts)))
    body, outer = closed(list(starts), results)
    args = (*starts.values(), *outer)
    return results_of(fixed_point(*args, body=body, carries=len(starts), stopping=stopping))


fixed_point.types = lambda node: [(each.shape, each.dtype) for each in node.attrs["body"].results]
fixed_point.close = lambda node, _, starts, __, results: solved(
    starts, results, node.attrs["stopping"]
)


@JVP.register(fixed_point)
def _(node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
    body, count = node.attrs["body"], node.attrs["carries"]
    guesses = {each: placeholder_like(each) for each in body.params[:count] if each.is_float}
    given = {a: t for a, t in zip(body.params[count:], tangents[count:], strict=True) if t}
    seeds = {param: placeholder_like(param) for param in given}
    pushed = dict(zip(body.params, push_forward(body.results, guesses | seeds), strict=False))
    known = dict(zip(body.params, [*results_of(node), *node.args[count:]], strict=True))
    proof = [] if node.attrs["stopping"].is_linear else _contraction(node, guesses, known)
    known |= {seeds[param]: tangent for param, tangent in given.items()}
    # A function that contracts forgets its first guess. If only that guess moves, reverse mode
    # still needs a solve to show it, which is for how far the guess's tangent falls.
    moved = {} if given else dict(zip(body.params[:count], tangents, strict=False))
    shifts = [moved.get(each) or zeros_like(each) for each in guesses]
    # Transposing drops the first guesses, so only forward mode pays for the proof.
    starts = {placeholder_like(guess): after(zeros_like(guess), *proof) for guess in guesses}
    known |= {u: d + shift for u, d, shift in zip(guesses.values(), starts, shifts, strict=True)}
    results = substitute([pushed[each] or zeros_like(each) for each in guesses], known)
    results = [result - shift for result, shift in zip(results, shifts, strict=True)]
    falls = solved(starts, results, node.attrs["stopping"].linear)
    found = {each: fall + shift for each, fall, shift in zip(guesses, falls, shifts, strict=True)}
    return [found.get(param) for param in body.params[:count]]


def _contraction(
    node: Node, guesses: Mapping[Node, Node], known: Mapping[Node, Node]
) -> list[Node]:
    """A solve that fails unless the function contracts in every direction.

    A tangent's own solve may miss the directions that do not, and along those the limit depends on
    the way to it.
    """
    body = node.attrs["body"]
    pushed = dict(zip(body.params, push_forward(body.results, guesses), strict=False))
    results, count = [], 0
    for each in guesses:
        places = p.cast(iota(length=size_of(each)) + count, dtype=each.dtype)
        irregular = views.reshape(2 + p.sin(places), shape=each.shape)
        results.append((pushed[each] or zeros_like(each)) + irregular)
        count += size_of(each)
    starts = {guess: zeros_like(guess) for guess in guesses.values()}
    probing = node.attrs["stopping"].linear._replace(is_probe=True)
    return solved(starts, substitute(results, known), probing)


@TRANSPOSE.register(fixed_point)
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


class _Course(NamedTuple):
    """How one of the iterates stands after a step."""

    carries: dict[Node, tuple[Node, Node]]  # the first value of each, and the next
    moves: Node  # whether an element is surely on its way
    fails: Node  # whether stopping here would be an error
    rest: Node  # the largest of the moves that may be only rounding
    change: Node  # the largest move


def _anywhere(mask: Node) -> Node:
    return total(p.cast(mask, dtype=INT64)) > 0


def _course(old: Node, new: Node, stopping: Stopping) -> _Course:
    if not new.is_float:
        moves = _anywhere(~p.equal(old, new))
        return _Course({}, moves, moves, _number(0), _number(0))
    before, turned = placeholder_like(new), placeholder(new.shape, BOOL)
    peak = placeholder((), new.dtype)
    step, size = new - old, p.absolute(new)
    change, size = p.absolute(step), p.where(size < math.inf, size, 0)
    eps, largest = new.dtype.eps, _largest(size)
    noise = _ROUNDING * eps * largest

    # Moves that shrink by the ratio r add up to change / (1 - r), as far as rounding shows r.
    shrinking = p.absolute(before - step) - 2 * eps * size
    ratio = p.where(shrinking > 0, p.maximum(change / shrinking, 1), math.inf)
    is_far = (change > 0) & (change * ratio > stopping.tol * size)
    # A slow approach has small moves too, but only rounding turns them around.
    wanders = (change <= noise) & (turned | (p.sign(step) * p.sign(before) <= 0))
    moves = is_far & ~wanders
    # What has come down to rounding within the steps allowed shrinks at least this fast.
    error = change * p.minimum(ratio, max(stopping.steps / _DECAY, 1))
    if stopping.is_linear:  # NaN passes here, for the test of the gradient to find or discard
        fails = moves & (change > noise) & (error > stopping.tol * largest)
    else:
        # On the way to zero, an element never gets near it relative to its own size.
        speed = p.maximum(change, p.absolute(before)) * (stopping.steps / _DECAY)
        vanishes = (size <= stopping.tol * peak) & (size <= speed)
        is_short = (change > noise) | ((error > stopping.tol * size) & (change > 2 * eps * size))
        fails = (moves & is_short & ~vanishes) | ~p.is_finite(new)
    carries = {
        before: (full_like(new, math.nan), step),
        turned: (full_like(turned, False), wanders),
        peak: (zeros_like(peak), p.maximum(peak, largest)),
    }
    rest = _largest(p.where(is_far & (change > _ROUNDING * eps * size), change, 0))
    sizes = (p.cast(each, dtype=FLOAT64) for each in (rest, _largest(change)))
    return _Course(carries, _anywhere(moves), _anywhere(fails), *sizes)


def _number(value: float) -> Node:
    return full(value=value, shape=(), dtype=FLOAT64)


def _failure(stopping: Stopping, change: float) -> OpError:
    if stopping.is_probe:
        return OpError(
            "has a fixed point that does not contract in every direction, so forward mode cannot "
            "tell how it moves",
            "Normalise what has a free scale, as in f(z) / sum(f(z)), or use scan.",
        )
    if stopping.is_linear:
        return OpError(
            f"has a fixed point whose derivative does not converge in {stopping.steps} steps",
            "The function must contract near the solution. Damp it, as in (z + f(z)) / 2, "
            "normalise what has a free scale, or raise max_steps.",
        )
    if not math.isfinite(change):
        return OpError(
            "does not converge, since its function gives a value that is not finite",
            "Look for a NaN or an infinity in what the function reads: run those vertices alone. "
            "If there is none, it diverges, so damp it, as in (z + f(z)) / 2.",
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
    courses = (_course(a, b, stopping) for a, b in zip(old, new, strict=True))
    states, moves, fails, rests, changes = zip(*courses, strict=True)
    # A move that is small beside the largest element is rounding only once it stops shrinking.
    least, stalls = placeholder((), FLOAT64), placeholder((), FLOAT64)
    is_moving, rest = functools.reduce(or_, moves), functools.reduce(p.maximum, rests)
    gains = is_moving | (rest < least)
    stalled = p.where(gains, 0, stalls + 1)
    gate, true = placeholder((), BOOL), full(value=True, shape=(), dtype=BOOL)
    course = {  # the first value of each, and the next
        gate: (true, is_moving | ((rest > 0) & (stalled < _PATIENCE))),
        placeholder((), BOOL): (true, functools.reduce(or_, fails)),
        placeholder((), FLOAT64): (_number(1), functools.reduce(p.maximum, changes)),
        least: (_number(math.inf), p.where(gains, rest, least)),
        stalls: (_number(0), stalled),
    }
    course |= {carry: values for state in states for carry, values in state.items()}
    firsts, nexts = zip(*course.values(), strict=True)
    carries = dict(zip([*course, *old], [*firsts, *args[:count]], strict=True))
    _, failed, change, *found = loop(carries, {}, [*nexts, *new], stopping.steps, gate=gate)
    explain = functools.partial(_failure, stopping)
    check = require(p.cast(failed, dtype=INT64), change, explain=explain)
    return [after(each, check) for each in found[-count:]]
