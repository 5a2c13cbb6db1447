"""Branches, loops and recurrent layers, as `cond` and `scan`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphad.errors import GraphadError, listing
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex, reachable
from graphad.ir.sizes import Shape, Size, is_below
from graphad.onnx.reading.arithmetic import ACTIVATIONS
from graphad.onnx.reading.context import Context, exactly, fixed, rule
from graphad.onnx.reading.interpreter import run_body
from graphad.onnx.reading.values import SizeConstraint, Value, conformed, ops, vertex_of

Vertices = Sequence[Vertex]


def _called(ctx: Context, key: str, *arguments: Vertex) -> tuple[Vertex, ...]:
    return tuple(map(vertex_of, run_body(ctx.scope, ctx.attribute(key), arguments)))


def _decided(ctx: Context, condition: Vertex) -> bool | None:
    """None if only the data can tell."""
    if any(is_below(size, 1) or is_below(1, size) for size in condition.shape):
        raise GraphadError(f"has a condition of shape {condition.shape}")
    known = ctx.computed(condition)
    return None if known is None else bool(known.item())


@rule("If")
def _if(ctx: Context) -> list[Value]:
    branches = [ctx.attribute(key) for key in ("else_branch", "then_branch")]
    known = _decided(ctx, ctx[0])
    if known is not None:
        return run_body(ctx.scope, branches[known], [])
    sizes = _sizes_behind(ctx[0])
    error = GraphadError(
        f"gives results whose shapes depend on the size of {listing(sizes)}",
        "PyTorch writes this for squeeze on a dynamic axis. Index that axis instead, as in "
        "x[:, 0], leave the squeeze out, or export with a fixed size there.",
    )
    shapes: list[list[Shape]] = []

    def branch(key: str) -> tuple[Vertex, ...]:
        try:
            results = _called(ctx, key)
        except SizeConstraint as found:  # what holds in one branch need not hold outside it
            raise error if found.name in sizes else found from None
        shapes.append([each.shape for each in results])
        if sizes and list(map(len, shapes[0])) != list(map(len, shapes[-1])):
            raise error
        return results

    return list(ops.cond(ctx[0], lambda: branch("then_branch"), lambda: branch("else_branch")))


def _sizes_behind(condition: Vertex) -> list[str]:
    """The sizes that decide it, if the values of the data have no part in that."""
    vertices = reachable([condition])
    if any(each.op == "input" for each in vertices):
        return []
    found = atoms(tuple(value for each in vertices for value in each.arguments.values()))
    return sorted({name for size in found if isinstance(size, Size) for name in size.names()})


def _scanned(
    step: Callable[[Vertices, Vertices], Vertices], starts: Vertices, sequences: Vertices
) -> tuple[list[Vertex], list[Vertex]]:
    """The last states, and the stacks of all that `step` gives. `scan` stacks only carries."""
    if not sequences or not all(each.shape for each in sequences):
        raise GraphadError("has no axis to step along")
    length = sequences[0].shape[0]
    if is_below(length, 1):
        raise GraphadError("takes no steps")
    sequences = [conformed(each, 0, length) for each in sequences]
    samples = step(starts, [each[0] for each in sequences])
    if len(samples) < len(starts):
        raise GraphadError(f"has {len(starts)} states, and a body that gives {len(samples)}")
    if any(a.shape != b.shape for a, b in zip(starts, samples, strict=False)):
        raise GraphadError("has a state whose shape changes from step to step")
    blanks = [ops.zeros(each.shape, each.type.dtype) for each in samples[len(starts) :]]
    stacks = list(
        ops.scan(
            lambda carry, items: tuple(step(carry[: len(starts)], items)),
            (*starts, *blanks),
            over=tuple(sequences),
        )
    )
    return [each[-1] for each in stacks[: len(starts)]], stacks


@rule("Scan")
def _scan(ctx: Context) -> list[Vertex]:
    given = list(map(vertex_of, ctx.all()))
    count = len(given) - ctx.attribute("num_scan_inputs")
    if not 0 <= count < len(given):
        raise GraphadError(f"scans {len(given) - count} of its {len(given)} inputs")

    def arranged(arrays: Vertices, side: str) -> list[Vertex]:
        axes = ctx.attribute(f"scan_{side}_axes") or [0] * len(arrays)
        directions = ctx.attribute(f"scan_{side}_directions") or [0] * len(arrays)
        results = []
        exactly(len(arrays), axes, f"scan_{side}_axes")
        exactly(len(arrays), directions, f"scan_{side}_directions")
        for x, axis, is_reversed in zip(arrays, axes, directions, strict=True):
            x = ops.flip(x, axis if side == "input" else 0) if is_reversed else x
            order = (axis, 0) if side == "input" else (0, axis)
            results.append(ops.moveaxis(x, *order) if axis else x)
        return results

    def step(states: Vertices, items: Vertices) -> Vertices:
        return _called(ctx, "body", *states, *items)

    finals, stacks = _scanned(step, given[:count], arranged(given[count:], "input"))
    return finals + arranged(stacks[count:], "output")


@rule("Loop")
def _loop(ctx: Context) -> list[Vertex]:
    true = ops.identity(True)

    def require_true(condition: Vertex) -> None:
        if not _decided(ctx, condition):
            raise GraphadError("may end early", "graphad reads loops with a set number of steps.")

    def step(states: Vertices, items: Vertices) -> Vertices:
        goes_on, *results = _called(ctx, "body", items[0], true, *states)
        require_true(goes_on)
        return results

    require_true(ctx[1] if ctx.has(1) else true)
    starts = [ctx[slot] for slot in range(2, len(ctx.inputs))]
    finals, stacks = _scanned(step, starts, [ops.arange(ctx.number(0))])
    return finals + stacks[len(starts) :]


_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _activations(ctx: Context, directions: int) -> list[Callable[[Vertex], Vertex]]:
    names = ctx.attribute("activations") or _USUAL[ctx.op] * directions
    if len(names) < len(_USUAL[ctx.op]) * directions:
        raise GraphadError(f"has only {len(names)} activations")
    settings = {key: iter(ctx.attribute(f"activation_{key}", [])) for key in ("alpha", "beta")}
    limit = ctx.attribute("clip")

    def function(name: str) -> Callable[[Vertex], Vertex]:
        if name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"):
            apply, values = getattr(ops, name.lower()), []
        elif name in ACTIVATIONS and name != "Selu":
            apply, defaults = ACTIVATIONS[name]
            values = [next(settings[key], default) for key, default in defaults.items()]
        else:
            raise GraphadError(f"has the activation {name}")
        return lambda x: apply(x if limit is None else ops.clip(x, -limit, limit), *values)

    if limit is not None and ctx.op == "LSTM":  # runtimes differ on whether the memory is clipped
        raise GraphadError("has a clip")
    return list(map(function, names))


def _cell(
    ctx: Context, side: int, units: int, activations: Sequence[Callable[[Vertex], Vertex]]
) -> Callable[[Vertices, Vertex], list[Vertex]]:
    """The next states, from the states and the input's share of the gates."""
    width = _GATES[ctx.op] * units
    weight, bias = ctx[2][side], ctx[3][side, width:] if ctx.has(3) else ops.zeros(width)
    f, g, h = [*activations, *activations, *activations][:3]

    def gate(x: Vertex, index: int) -> Vertex:
        return x[..., index * units : (index + 1) * units]

    def fed_back(state: Vertex) -> Vertex:
        return ops.dense(state, width, bias, weight)

    def gru(states: Vertices, given: Vertex) -> list[Vertex]:
        back = fed_back(states[0])
        keep, reset = (f(gate(given, i) + gate(back, i)) for i in (0, 1))
        if ctx.attribute("linear_before_reset"):
            recalled = reset * gate(back, 2)
        else:
            recalled = ops.dense(reset * states[0], units, gate(bias, 2), weight[2 * units :])
        return [(1 - keep) * g(gate(given, 2) + recalled) + keep * states[0]]

    def lstm(states: Vertices, given: Vertex) -> list[Vertex]:
        gates, memory = given + fed_back(states[0]), states[1]

        def opened(index: int, seen: Vertex) -> Vertex:
            total = gate(gates, index)
            return f(total + gate(peepholes[0], index) * seen if peepholes else total)

        enter = opened(0, memory)
        forget = 1 - enter if ctx.attribute("input_forget") else opened(2, memory)
        memory = forget * memory + enter * g(gate(gates, 3))
        return [opened(1, memory) * h(memory), memory]

    peepholes = [ctx[7][side]] if ctx.has(7) else []
    return {"GRU": gru, "LSTM": lstm}.get(ctx.op, lambda s, given: [f(given + fed_back(s[0]))])


def _direction(
    ctx: Context, side: int, is_reversed: bool, activations: Sequence[Callable[[Vertex], Vertex]]
) -> list[Vertex]:
    """All the outputs `[time, batch, units]`, and the last states."""

    def timed(x: Vertex) -> Vertex:
        return ops.swapaxes(x, 0, 1) if ctx.attribute("layout") else x

    def ordered(x: Vertex) -> Vertex:
        return ops.flip(x, 0) if is_reversed else x

    x, units = conformed(timed(ctx[0]), 2, ctx[1].shape[2]), fixed(ctx[2].shape[2], "its state")
    ctx.choice("hidden_size", units)
    width, batch = _GATES[ctx.op] * units, x.shape[1]
    given = ops.dense(x, width, ctx[3][side, :width] if ctx.has(3) else False, ctx[1][side])
    starts = [
        conformed(timed(ctx[slot])[side], 0, batch) if ctx.has(slot) else ops.zeros([batch, units])
        for slot in ((5, 6) if ctx.op == "LSTM" else (5,))
    ]
    cell, sequences = _cell(ctx, side, units, activations), [given]
    if ctx.has(4):
        sequences.append((ops.arange(x.shape[0])[:, None] < conformed(ctx[4], 0, batch))[..., None])

    def step(states: Vertices, items: Vertices) -> Vertices:
        pairs = zip(cell(states, items[0]), states, strict=True)
        return [ops.where(items[1], new, old) if items[1:] else new for new, old in pairs]

    finals, stacks = _scanned(step, starts, list(map(ordered, sequences)))
    y = ordered(stacks[0])
    return [ops.where(sequences[1], y, 0.0) if ctx.has(4) else y, *finals]


@rule(*_USUAL)
def _recurrent(ctx: Context) -> list[Vertex]:
    kind = ctx.choice("direction", "forward", "reverse", "bidirectional")
    reversals = [False, True] if kind == "bidirectional" else [kind == "reverse"]
    activations, count = _activations(ctx, len(reversals)), len(_USUAL[ctx.op])
    sides: list[Any] = [
        _direction(ctx, side, is_reversed, activations[side * count : (side + 1) * count])
        for side, is_reversed in enumerate(reversals)
    ]
    outputs, *finals = zip(*sides, strict=True)
    if ctx.attribute("layout"):
        return [ops.moveaxis(ops.stack(outputs, 1), 2, 0), *(ops.stack(f, 1) for f in finals)]
    return [ops.stack(outputs, 1), *map(ops.stack, finals)]
