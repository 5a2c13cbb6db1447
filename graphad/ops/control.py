"""Branches, loops that end by themselves, maps, recomputation and implicit layers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphad.errors import OpError
from graphad.graph import scopes
from graphad.graph.bodies import BodyCall
from graphad.graph.op import constant_value, form
from graphad.graph.site import site
from graphad.graph.values import atoms, freeze, mapped
from graphad.graph.vertex import OPS, Type, Vertex
from graphad.ir.dtypes import BOOL, FLOAT32, FLOAT64, TUPLE, promoted
from graphad.ir.node import Node
from graphad.ir.primitives.fixed_points import Stopping
from graphad.ir.primitives.pointwise import cast, where
from graphad.ir.primitives.views import move_axis, reshape
from graphad.ops.blocks import (
    claimed,
    item_type,
    parameters_taken,
    stack_type,
    trace_body,
    trace_recurrence,
    unpacked,
    vertices_of,
)
from graphad.ops.checks import one_axis

_TOLERANCES = {FLOAT32: 1e-6, FLOAT64: 1e-12}
_USUAL_STEPS, _MOST_STEPS = 1000, 10000


def _packed(results: Sequence[Node]) -> Node | tuple[Node, ...]:
    return tuple(results) if site().declared_dtype() is TUPLE else results[0]


def _own_type(vertex: Vertex) -> Type:
    return vertex.type


def type_of(result: Any) -> Type:
    types = mapped(result, lambda vertex: Type(vertex.type.shape, vertex.type.dtype))
    return Type((), TUPLE, types) if isinstance(result, tuple) else types


def given_keywords(f: Any, keywords: dict[str, Any], *others: Any) -> Callable[..., Any]:
    """`f` with its keywords: all but those that only one of the other functions takes."""
    own, *theirs = map(parameters_taken, (f, *others))
    chosen = {k: v for k, v in keywords.items() if k in own or not any(k in t for t in theirs)}
    return lambda *args: f(*args, **chosen)


def _lower_cond(c: Node, f: BodyCall, g: BodyCall, args: Any) -> Node | tuple[Node, ...]:
    holds, given = cast(reshape(c, shape=()), dtype=BOOL), list(atoms(args))
    pairs = list(zip(f.only_if(holds, given), g.only_if(~holds, given), strict=True))
    if any(yes.shape != no.shape for yes, no in pairs):
        raise OpError("has branches that give different shapes")
    return _packed([where(holds, yes, no) for yes, no in pairs])


@form(_lower_cond, has_body=True, passes_arguments=True)
def cond(
    c: Any,
    f: Callable[..., Any],
    g: Callable[..., Any],
    *args: Any,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """`f(*args)` if the scalar `c` is true, and else `g(*args)`. Only that one runs."""
    c, given = scopes.as_vertex(c), tuple(map(unpacked, args))
    if c.type.parts or any(size != 1 for size in c.type.shape):
        raise OpError(
            f"branches on an array of shape {c.shape}",
            "cond needs one boolean: use any or all. To choose for each element, use where.",
        )
    sources = [(each, _own_type) for each in given]
    with scopes.calling(vertices_of([c, *given], keywords)) as call:
        first, yes = trace_body(call, given_keywords(f, keywords, g), sources)
        second, no = trace_body(call, given_keywords(g, keywords, f), sources)
    a, b = type_of(yes), type_of(no)
    shapes = [[part.shape for part in each.parts] or each.shape for each in (a, b)]
    if shapes[0] != shapes[1]:
        raise OpError(
            "has branches that give the shapes {} and {}".format(*shapes),
            "Both must give the same shape.",
        )

    def wider(a: Type, b: Type) -> Type:
        return a if promoted([a.dtype, b.dtype]) is a.dtype else b

    type = a._replace(parts=tuple(map(wider, a.parts, b.parts))) if a.parts else wider(a, b)
    return scopes.make("cond", {"c": c, "f": first, "g": second, "args": given}, type, name, call)


def _lower_checkpoint(f: BodyCall, args: Any) -> Node | tuple[Node, ...]:
    return _packed(f.recomputed(list(atoms(args))))


@form(_lower_checkpoint, has_body=True, passes_arguments=True)
def checkpoint(
    f: Callable[..., Any], *args: Any, name: str | None = None, **keywords: Any
) -> Vertex:
    """`f(*args)`, recomputed in the backward pass instead of storing its intermediate values."""
    given = tuple(map(unpacked, args))
    sources = [(each, _own_type) for each in given]
    with scopes.calling(vertices_of(given, keywords)) as call:
        body, result = trace_body(call, given_keywords(f, keywords), sources)
    return scopes.make("checkpoint", {"f": body, "args": given}, type_of(result), name, call)


def step_limit(max_steps: Any) -> int:
    limit = freeze(constant_value(max_steps) if isinstance(max_steps, Vertex) else max_steps)
    if type(limit) is not int or not 0 < limit < 2**50:
        raise OpError(f"needs a whole number, 1 or more, for 'max_steps', not {max_steps!r}")
    return limit


def _lower_while(
    test: BodyCall, f: BodyCall, carry: Any, max_steps: int = _MOST_STEPS
) -> Node | tuple[Node, ...]:
    def explain() -> OpError:
        hint = "Raise max_steps, or look for why the test stays true."
        return OpError(f"is a while_loop that has not ended after {max_steps:,} steps", hint)

    return _packed(f.looped_while(test, list(atoms(carry)), max_steps, explain))


@form(_lower_while, has_body=True, has_carry=True)
def while_loop(
    test: Callable[..., Any],
    f: Callable[..., Any],
    carry: Any,
    max_steps: int = 10000,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """Replaces the carry by `f(carry)` while the scalar `test(carry)` is true, and gives the last.

    The carry may be a tuple. It is an error if the test is still true after `max_steps` steps.
    """
    limit, step = step_limit(max_steps), given_keywords(f, keywords, test)
    call, body, carry = trace_recurrence(step, unpacked(carry), [], keywords)
    with scopes.inside(call):
        condition, answer = trace_body(
            call, given_keywords(test, keywords, f), [(carry, _own_type)]
        )
    if isinstance(answer, tuple) or any(size != 1 for size in answer.type.shape):
        raise OpError(
            f"has a test that gives the shape {mapped(answer, lambda v: v.shape)}",
            "while_loop needs one boolean: use any or all.",
        )
    arguments: dict[str, Any] = {"test": condition, "f": body, "carry": carry}
    arguments |= {"max_steps": limit} if limit != _MOST_STEPS else {}
    return scopes.make("while_loop", arguments, type_of(carry), name, call)


def _lower_vmap(f: BodyCall, arrays: Any, axis: int = 0) -> Node | tuple[Node, ...]:
    sequences = [move_axis(each, axis, 0) for each in atoms(arrays)]
    stacks = f.mapped(sequences, sequences[0].shape[0])
    return _packed([move_axis(each, 0, axis) for each in stacks])


@form(_lower_vmap, has_body=True)
def vmap(
    f: Callable[..., Any], *arrays: Any, axis: int = 0, name: str | None = None, **keywords: Any
) -> Vertex:
    """`f` of the arrays' items along `axis`, stacked along that axis, with one set of parameters.

    The items are computed together, not in a loop. Further keywords go to `f` whole.
    """
    if type(axis) is not int:
        raise OpError(f"needs a whole number for 'axis', not {axis!r}")
    given = tuple(map(unpacked, arrays))
    lengths = list({v.type.shape[one_axis(axis, v.type.shape)]: 0 for v in atoms(given)})
    if len(lengths) != 1:
        found = f"arrays of the lengths {lengths}" if lengths else "no array"
        raise OpError(f"maps over {found}", "Give what all items share as a keyword.")
    sources = [(each, functools.partial(item_type, axis)) for each in given]
    with scopes.calling(vertices_of(given, keywords)) as call:
        body, result = trace_body(call, given_keywords(f, keywords), sources)
    types = mapped(result, lambda y: stack_type(y, axis if y.type.shape else 0, lengths[0]))
    stacks = Type((), TUPLE, types) if isinstance(result, tuple) else types
    return scopes.make("vmap", {"f": body, "arrays": given, "axis": axis}, stacks, name, call)


def _lower_fixed_point(
    f: BodyCall, start: Any, tol: float | None = None, max_steps: int = _USUAL_STEPS
) -> Node | tuple[Node, ...]:
    starts = list(atoms(start))
    usual = max(_TOLERANCES[each.dtype.real] for each in starts)
    stopping = Stopping(usual if tol is None else tol, max_steps)
    if site().is_checked:  # differences would magnify what a loose tolerance leaves
        stopping = Stopping(min(stopping.tol, 1e-14), max(10 * max_steps, _USUAL_STEPS))
    return _packed(f.solved(starts, stopping))


@form(_lower_fixed_point, has_body=True, has_carry=True)
def fixed_point(
    f: Callable[..., Any],
    start: Any,
    tol: float | None = None,
    max_steps: int | None = None,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """The `z` with `z = f(z)`, iterated from `start` and differentiated implicitly.

    It stops when each element's estimated error is within `tol * abs(z)`, or only rounding changes
    it. `tol` defaults to 1e-6 in float32 and 1e-12 in float64. It is an error not to converge
    within `max_steps`, which defaults to 1000.
    """
    limits = {
        key: freeze(constant_value(value) if isinstance(value, Vertex) else value)
        for key, value in (("tol", tol), ("max_steps", max_steps))
        if value is not None
    }
    if type(limits.get("tol", 0)) not in (int, float) or not limits.get("tol", 0) >= 0:
        raise OpError(f"needs a constant number, 0 or more, for 'tol', not {tol!r}")
    step_limit(limits.get("max_steps", 1))
    keywords |= claimed(f, **limits)

    def as_float(vertex: Vertex) -> Vertex:
        return vertex if vertex.type.dtype.is_float else OPS["cast"](vertex, "float")

    guess = mapped(unpacked(start), as_float)
    call, body, guess = trace_recurrence(given_keywords(f, keywords), guess, [], keywords)
    arguments = {"f": body, "start": guess, **limits}
    return scopes.make("fixed_point", arguments, type_of(guess), name, call)
