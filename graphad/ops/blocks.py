"""Blocks, and the forms that take one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from graphad.errors import OpError
from graphad.graph import scopes
from graphad.graph.bodies import BodyCall
from graphad.graph.calls import Call
from graphad.graph.op import constant_value, form
from graphad.graph.sharing import shared
from graphad.graph.values import Body, Region, freeze, mapped
from graphad.graph.vertex import OPS, Type, Vertex, vertices_in
from graphad.ir.dtypes import TUPLE, promoted
from graphad.ir.node import Node
from graphad.ir.primitives.views import move_axis
from graphad.ir.sizes import Dim, Size, is_below
from graphad.ops.checks import one_axis


def call_block(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function so that the names given inside it stand under the path of this call."""
    with scopes.calling(vertices_of(args, kwargs)) as call:
        result = function(*args, **kwargs)
    if not call.is_owner:
        return result
    call.results = vertices_in(_nested(result))

    def leaving(value: Any) -> Any:
        if not isinstance(value, Vertex):
            return value
        return scopes.make("alias", {"x": value}, value.type, owns=call)

    return mapped(tuple(result) if isinstance(result, list) else result, leaving)


def block(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function of vertices so that it accepts `name=` and `share=`.

    The vertices and parameters that the function creates get paths under that name. With `share`,
    the result of an earlier call, it uses the parameters of that call.
    """

    @functools.wraps(function)
    def called(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
        source = None if "share" in parameters_taken(function) else kwargs.pop("share", None)
        result = shared(call_block(function, *args, **kwargs), source)
        return result if name is None else scopes.named(result, name)

    return called


@form()
def repeat(
    f: Callable[..., Any], x: Any, times: int, *, name: str | None = None, **keywords: Any
) -> Vertex:
    """`f` applied `times` times, with fresh parameters under `name.0`, `name.1` and so on."""
    count = _count(times)
    if not isinstance(count, int):
        raise OpError(f"repeats {count} times, which depends on the data", "Use scan.")
    keywords |= claimed(f, times=count)

    def steps(x: Any, **keywords: Any) -> Any:
        for step in range(count):
            x = scopes.named(call_block(f, x, **keywords), str(step))
        return x

    result = call_block(steps, x, **keywords)
    return scopes.as_vertex(result) if name is None else scopes.named(result, name)


def _lower_scan(
    body: BodyCall,
    carry: Any,
    over: Any = (),
    times: Dim | None = None,
    axis: int = 0,
) -> Node | tuple[Node, ...]:
    sequences = [move_axis(each, axis, 0) for each in _parts(over)]
    length = sequences[0].shape[0] if times is None else times
    if is_below(length, 0) or any(each.shape[0] != length for each in sequences):
        raise OpError(f"cannot take {length} steps")
    stacks = [move_axis(each, 0, axis) for each in body.looped(_parts(carry), sequences, length)]
    return tuple(stacks) if isinstance(carry, tuple) else stacks[0]


@form(_lower_scan, has_body=True, has_carry=True)
def scan(
    f: Callable[..., Any],
    carry: Any,
    times: Dim | None = None,
    over: Any = None,
    axis: int | None = None,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """A loop with shared parameters. Returns the carry after each step, stacked along `axis`.

    `f(carry)` returns the next carry, and runs `times` times. With `over`, `f(carry, item)` runs
    once for each item along `axis`, which is 0 by default. The carry and `over` may be tuples.
    """
    keywords |= claimed(f, times=times, axis=axis)
    if axis is None or "axis" in keywords:
        axis = 0
    if type(axis) is not int:
        raise OpError(f"needs a whole number for 'axis', not {axis!r}")
    carry, over = unpacked(carry), () if over is None else unpacked(over)
    lengths = [v.type.shape[one_axis(axis, v.type.shape)] for v in _parts(over)]
    lengths += [] if times is None else [_count(times)]
    if len(set(lengths)) != 1:
        found = f"has the lengths {list(dict.fromkeys(lengths))}" if lengths else "has no length"
        raise OpError(f"is a scan that {found}", "Give it times=n, or over=xs.")

    def step(carry: Any, *item: Any) -> Any:
        return f(carry, *item, **keywords)

    items = [] if over == () else [(over, functools.partial(item_type, axis))]
    call, body, carry = trace_recurrence(step, carry, items, keywords)
    stacks = [stack_type(start, axis, lengths[0]) for start in _parts(carry)]
    arguments = {"body": body, "carry": carry, "over": over, "axis": axis}
    arguments |= {"times": lengths[0]} if over == () else {}
    type_ = Type((), TUPLE, tuple(stacks)) if isinstance(carry, tuple) else stacks[0]
    return scopes.make("scan", arguments, type_, name, call)


def item_type(axis: int, sequence: Vertex) -> Type:
    shape = list(sequence.type.shape)
    del shape[axis]
    return Type(tuple(shape), sequence.type.dtype)


def stack_type(item: Vertex, axis: int, length: Dim) -> Type:
    shape = list(item.type.shape)
    shape.insert(one_axis(axis, item.type.shape, extra=1), length)
    return Type(tuple(shape), item.type.dtype)


# A vertex or a tuple of them, and the type that a body sees for each.
Source = tuple[Any, Callable[[Vertex], Type]]


def trace_body(call: Call, f: Callable[..., Any], sources: Sequence[Source]) -> tuple[Body, Any]:
    """Calls `f` once on stand-ins, in a region of its own. Gives the body and what `f` returned."""
    outer = call.region
    call.region = region = Region(outer)
    parameters: list[Vertex] = []

    def stand_in(typed: Callable[[Vertex], Type], source: Vertex) -> Vertex:
        arguments = {"source": source, "index": len(parameters)}
        parameters.append(scopes.make("argument", arguments, typed(source)))
        return parameters[-1]

    args = [mapped(value, functools.partial(stand_in, typed)) for value, typed in sources]
    result = unpacked(f(*args))
    call.region = outer
    call.results = (*call.results, *_parts(result))
    return Body(region, tuple(parameters), _parts(result)), result


def trace_recurrence(
    f: Callable[..., Any], carry: Any, items: Sequence[Source], keywords: dict[str, Any]
) -> tuple[Call, Body, Any]:
    """Traces `f(carry, *items)`, which must give the like of the carry. One of 0 may turn float."""
    while True:
        with scopes.calling(vertices_of([carry, *(value for value, _ in items)], keywords)) as call:
            body, result = trace_body(call, f, [(carry, lambda v: v.type), *items])
        before, after = (mapped(each, lambda v: v.type.shape) for each in (carry, result))
        if before != after or isinstance(carry, tuple) != isinstance(result, tuple):
            raise OpError(
                f"has a carry of shape {before}, but its function returns {after}",
                "The next carry must be shaped like the first. Start from one of the full shape.",
            )
        pairs = list(zip(_parts(carry), _parts(result), strict=True))
        widened = tuple(
            OPS["cast"](old, new.type.dtype)
            if promoted([old.type.dtype, new.type.dtype]) is not old.type.dtype
            else old
            for old, new in pairs
        )
        if widened == _parts(carry):
            return call, body, carry
        carry = widened if isinstance(carry, tuple) else widened[0]


def unpacked(value: Any) -> Any:
    """One vertex, or a tuple of vertices that are no tuples."""
    is_tuple = type(value) is tuple or (isinstance(value, Vertex) and bool(value.type.parts))
    if not is_tuple and not (isinstance(value, list) and vertices_in(_nested(value))):
        return scopes.as_vertex(value)
    parts = tuple(map(scopes.as_vertex, value))
    if not parts or any(part.type.parts for part in parts):
        raise OpError("has a tuple that is empty or holds another", "Use one flat tuple.")
    return parts


def _parts(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def vertices_of(args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Vertex, ...]:
    return vertices_in(_nested([*args, *keywords.values()]))


def _nested(value: Any) -> Any:
    return tuple(map(_nested, value)) if isinstance(value, list | tuple) else value


def _count(times: Any) -> Dim:
    count = freeze(constant_value(times) if isinstance(times, Vertex) else times)
    if isinstance(count, str) and count.isidentifier():
        return Size.named(count)
    if isinstance(count, Size) or (type(count) is int and count >= 0):
        return count
    raise OpError(f"needs a whole number, 0 or more, for 'times', not {times!r}")


def parameters_taken(f: Any) -> Collection[str]:
    if not callable(f):
        raise OpError(f"needs a block or an op to call, not {f!r}")
    return inspect.signature(f).parameters


def claimed(f: Any, **keywords: Any) -> dict[str, Any]:
    """Those of a form's own keywords that were given and that `f` takes too."""
    taken = parameters_taken(f)
    return {key: value for key, value in keywords.items() if key in taken and value is not None}
