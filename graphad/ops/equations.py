"""Differential equations and roots."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from graphad.errors import OpError
from graphad.graph import scopes
from graphad.graph.bodies import BodyCall
from graphad.graph.op import constant_value, form
from graphad.graph.site import site
from graphad.graph.values import Body, atoms, mapped
from graphad.graph.vertex import OPS, Type, Vertex
from graphad.ir.dtypes import FLOAT, FLOAT32, FLOAT64, INT64, TUPLE, promoted
from graphad.ir.function import Function, closed
from graphad.ir.leaves import full, placeholder
from graphad.ir.node import Node, current, size_of
from graphad.ir.primitives import ordered, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.checks import unless
from graphad.ir.primitives.indexing import gather
from graphad.ir.primitives.marks import stop_gradient
from graphad.ir.sizes import Size
from graphad.ir.transforms.custom_rules import lacks_a_rule
from graphad.ops.blocks import parameters_taken, stack_type, trace_body, unpacked, vertices_of
from graphad.ops.control import given_keywords, step_limit, type_of
from graphad.ops.solvers import vectors
from graphad.ops.solvers.integration import Equation, solution
from graphad.ops.solvers.roots import root_of

_MOST_STIFF = 2000  # elements of a state for which `auto` would make a dense Jacobian


def _has_numbers(parts: Sequence[Node]) -> bool:
    """Whether there is a state to solve for, of a known size."""
    size = size_of(vectors.packed(parts))
    if isinstance(size, Size):
        site().needs_number(size)
    return isinstance(size, int) and size > 0


def _like(state: Any, parts: Sequence[Node]) -> Node | tuple[Node, ...]:
    return tuple(parts) if isinstance(state, tuple) else parts[0]


def _eps(parts: Sequence[Node]) -> float:
    return max(each.dtype.eps for each in parts)


def _lower_odeint(
    f: BodyCall,
    y0: Any,
    times: Node,
    rtol: float = 1e-6,
    atol: float = 1e-9,
    method: str = "auto",
    max_steps: int = 100000,
    jumps: Node | None = None,
    **bodies: BodyCall,
) -> Node | tuple[Node, ...]:
    parts = list(atoms(y0))
    if not _has_numbers(parts) or times.shape[0] == 0:
        return _like(y0, [views.broadcast(x, times.shape + x.shape) for x in parts])
    if rtol < _eps(parts) / 2:
        hint = "Raise it, or say `dtype: float64`." if _eps(parts) == FLOAT32.eps else "Raise it."
        raise OpError(f"has rtol={rtol:g}, which is below the precision of its state", hint)
    if site().is_checked:  # differences would magnify what a loose tolerance leaves
        rtol, atol, max_steps = min(rtol, 1e-12), min(atol, 1e-14), 10 * max_steps
    sign, times, moments, order = _forwards(times, jumps)
    start = vectors.packed(parts)
    y, t, place = (
        placeholder(start.shape, FLOAT64),
        placeholder((), FLOAT64),
        placeholder((), INT64),
    )
    state, time = vectors.unpacked(y, parts), p.cast(sign * t, dtype=current().float)
    opened = {
        key: body.opened([*state, gather(order, place) if key == "jump" else time])
        for key, body in {"f": f, **bodies}.items()
    }
    results = {key: _as_vector(key, found, parts) for key, (found, _) in opened.items()}
    results["f"] *= sign
    together, others = closed([y, t, place], [sign * t, *results.values()])
    functions = {
        key: Function([y, place if key == "jump" else t, *together.params[3:]], [result])
        for key, result in zip(results, together.results[1:], strict=True)
    }
    assert others[0] is sign
    methods = [method] if method != "auto" else ["nonstiff", "stiff"]
    if method == "auto" and (size_of(y) > _MOST_STIFF or _has_no_jacobian(functions["f"])):
        methods.pop()
    states = solution(
        Equation(functions, methods, rtol, atol, max_steps), start, times, moments, others
    )
    last = times.shape[0] - 1
    end = {
        y: views.select(states, 0, last),
        t: views.select(times, 0, last),
        place: vectors.count(0),
    }
    for _, watch in opened.values():
        watch(end)
    return _like(y0, vectors.unpacked(states, parts))


def _forwards(times: Node, jumps: Node | None) -> tuple[Node, Node, Node, Node]:
    """The sign that makes time run forwards, the times, the sorted jumps, and their order."""
    times, count = p.cast(times, dtype=FLOAT64), times.shape[0]
    first = views.select(times, 0, 0)
    is_backwards = views.select(times, 0, count - 1) < first
    sign = stop_gradient(p.where(is_backwards, vectors.number(-1), 1))
    before = views.concat(*(views.narrow(times, 0, 0, n) for n in (1, count - 1)), axis=0)
    is_wrong = ~(sign * (times - before) >= 0) | ~p.is_finite(times)
    times = sign * unless(is_wrong, times, times, _unordered)
    never = full(value=math.inf, shape=(1,), dtype=FLOAT64)
    if jumps is None:
        return sign, times, never, full(value=0, shape=(1,), dtype=INT64)
    given = p.cast(jumps, dtype=FLOAT64)
    given = p.where(p.equal(given, math.inf), sign * math.inf, given)
    given = sign * unless(~(sign * (given - first) >= 0), given, given, _too_early)
    order = ordered.argsort(moments := views.concat(given, never, axis=0), axis=0)
    return sign, times, gather(moments, order), order


def _unordered(time: float) -> OpError:
    hint = (
        "Sort them, and fill in or drop any that are missing. Give each subject its own, with vmap."
    )
    return OpError(f"needs times that only rise or only fall, but comes to {time:g}", hint)


def _too_early(time: float) -> OpError:
    hint = "Put the start first among the times. For a jump that never comes, write inf."
    return OpError(f"has a jump at {time:g}, which is not at or after the start", hint)


def _as_vector(key: str, results: Sequence[Node], parts: Sequence[Node]) -> Node:
    if key == "event":
        return p.cast(views.reshape(results[0], shape=()), dtype=FLOAT64)
    pairs = zip(results, parts, strict=True)
    return vectors.packed([views.broadcast(p.cast(y, dtype=x.dtype), x.shape) for y, x in pairs])


def _has_no_jacobian(slope: Function) -> bool:
    y, *rest = slope.params
    return lacks_a_rule([vectors.pushed(slope, slope.params, [y, *[None] * len(rest)])])


def _as_float(vertex: Vertex) -> Vertex:
    return vertex if vertex.type.dtype.is_float else OPS["cast"](vertex, "float")


def _traced(
    functions: Mapping[str, Any],
    state: Any,
    extra: Sequence[Vertex],
    keywords: dict[str, Any],
    second: Mapping[str, Any],
) -> tuple[Any, dict[str, Body], Any]:
    """The call, the bodies, and the state in the dtype of what the first function gives."""
    while True:
        with scopes.calling(vertices_of([state, *extra], keywords)) as call:
            bodies, results = {}, {}
            for key, function in functions.items():
                others = (other for name, other in functions.items() if name != key)
                sources: list[Any] = [(state, lambda v: v.type)]
                if kind := second.get(key):  # the solver gives it, so any source will do
                    sources += [(next(iter(atoms(state))), lambda _, kind=kind: Type((), kind))]
                step = given_keywords(function, keywords, *others)
                bodies[key], results[key] = trace_body(call, step, sources)
        for key, result in results.items():
            _check_result(key, result, state)
        widened = []
        for old, new in zip(atoms(state), atoms(results["f"]), strict=True):
            dtype = promoted([old.type.dtype, new.type.dtype])
            widened.append(old if dtype is old.type.dtype else OPS["cast"](old, dtype))
        if all(a is b for a, b in zip(widened, atoms(state), strict=True)):
            return call, bodies, state
        state = tuple(widened) if isinstance(state, tuple) else widened[0]


def _check_result(key: str, result: Any, state: Any) -> None:
    found, wanted = (mapped(each, lambda v: v.type.shape) for each in (result, state))
    if key == "event":
        dtype = mapped(result, lambda v: v.type.dtype)
        if isinstance(result, tuple) or set(found) - {1} or not dtype.is_float or dtype.is_complex:
            raise OpError(
                f"has an event that gives {dtype} of the shape {found}",
                "It must be one float that falls through zero, such as y[0] - level. "
                "For several, take their min.",
            )
    elif found != wanted or isinstance(result, tuple) != isinstance(state, tuple):
        raise OpError(
            f"has a state of shape {wanted}, but its {key} gives {found}",
            "Give one number for each of the state's: with stack([a, b]) for an array, "
            "or (a, b) for a tuple.",
        )


def _options(op: str, **given: Any) -> dict[str, Any]:
    """Those that differ from their defaults, as checked constants."""
    parameters = OPS[op].parameters
    values = {key: parameters[key].accept(value, constant_value) for key, value in given.items()}
    for key, value in values.items():
        if key == "max_steps" and value is not None:
            step_limit(value)
        elif key.endswith("tol") and value is not None and not 0 <= value < math.inf:
            raise OpError(f"needs a number, 0 or more, for '{key}', not {value!r}")
    return {key: value for key, value in values.items() if not parameters[key].is_default(value)}


def _vector(name: str, values: Any) -> Vertex:
    vertex = scopes.as_vertex(list(values) if isinstance(values, tuple) else values)
    if vertex.type.parts or len(vertex.type.shape) != 1 or vertex.type.dtype.is_complex:
        raise OpError(
            f"has {name} of shape {vertex.shape}", "They must be one list of real numbers."
        )
    return vertex


def _odeint_outline(vertex: Vertex, key: str) -> tuple[Any, bool]:
    y0 = vertex.arguments["y0"]
    second = ("i" if key == "jump" else "t", vertex.arguments["times"])
    return [("y", y0), second], isinstance(y0, tuple) and key != "event"


@form(_lower_odeint, has_body=True, solves=True, outline=_odeint_outline)
def odeint(
    f: Callable[..., Any],
    y0: Any,
    times: Any,
    rtol: float = 1e-6,
    atol: float = 1e-9,
    method: Literal["auto", "nonstiff", "stiff"] = "auto",
    max_steps: int = 100000,
    event: Callable[..., Any] | None = None,
    reset: Callable[..., Any] | None = None,
    jumps: Any = None,
    jump: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """Solves `dy/dt = f(y, t)` from `y0` at `times[0]`, and stacks the states at the `times`.

    The state may be a tuple. Each step's error is within `atol + rtol * abs(y)`, and `auto` changes
    to the stiff method when it needs to. Where the scalar `event(y, t)` falls through zero, the
    state becomes `reset(y, t)`. At `jumps[i]`, it becomes `jump(y, i)`.
    """
    for pair in {"event": event, "reset": reset}, {"jumps": jumps, "jump": jump}:
        if sum(value is None for value in pair.values()) == 1:
            raise OpError("needs both '{}' and '{}', or neither".format(*pair))
    options = _options("odeint", rtol=rtol, atol=atol, method=method, max_steps=max_steps)
    arrays = {"times": _vector("times", times)}
    arrays |= {} if jumps is None else {"jumps": _vector("jumps", jumps)}
    for function in filter(None, [f, event, reset]):
        if list(parameters_taken(function))[:2] == ["t", "y"]:
            raise OpError("has a function of (t, y)", "The state comes first: write f(y, t).")
    functions = {
        key: x
        for key, x in {"f": f, "event": event, "reset": reset, "jump": jump}.items()
        if x is not None
    }
    second = dict.fromkeys(functions, FLOAT) | {"jump": INT64}
    call, bodies, state = _traced(
        functions, mapped(unpacked(y0), _as_float), [*arrays.values()], keywords, second
    )
    given = {"y0": state, **arrays, **options, **bodies}
    stacks = mapped(state, lambda x: stack_type(x, 0, arrays["times"].type.shape[0]))
    type = Type((), TUPLE, stacks) if isinstance(state, tuple) else stacks
    return scopes.make(
        "odeint",
        {key: given[key] for key in OPS["odeint"].parameters if key in given},
        type,
        name,
        call,
    )


def _lower_root(
    f: BodyCall, start: Any, tol: float | None = None, max_steps: int = 100
) -> Node | tuple[Node, ...]:
    parts = list(atoms(start))
    if not _has_numbers(parts):
        return _like(start, parts)
    guess, eps = vectors.packed(parts), _eps(parts)
    z = placeholder(guess.shape, FLOAT64)
    results, watch = f.opened(vectors.unpacked(z, parts))
    function, others = closed([z], [_as_vector("f", results, parts)])
    tol = eps**0.75 if tol is None or site().is_checked else tol
    watch({z: (found := root_of(function, guess, others, tol, eps, max_steps))})
    return _like(start, vectors.unpacked(found, parts))


@form(_lower_root, has_body=True, solves=True)
def root(
    f: Callable[..., Any],
    start: Any,
    tol: float | None = None,
    max_steps: int | None = None,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """The `z` with `f(z) = 0`, by Newton's method from `start`, and differentiated implicitly.

    `z` may be a tuple. It stops after a step within `tol * abs(z)`, which by default leaves only
    rounding. It is an error to find no root within `max_steps`, which defaults to 100.
    """
    options = _options("root", tol=tol, max_steps=max_steps)
    call, bodies, guess = _traced({"f": f}, mapped(unpacked(start), _as_float), [], keywords, {})
    return scopes.make("root", {**bodies, "start": guess, **options}, type_of(guess), name, call)
