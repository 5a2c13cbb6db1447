"""A scan over a few numbers, as one function whose carries stay in registers.

Arrays of the body become NumPy arrays of LLVM values, so rearranging them generates no code.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.backends.native import elementary, jit
from graphad.backends.native.code import (
    BYTES,
    SCALARS,
    Code,
    Type,
    Value,
    alarm_unless_finite,
    step_function,
)
from graphad.backends.native.launch import Launch
from graphad.backends.planning.fusion import cost_of
from graphad.backends.planning.steps import Kernel
from graphad.ir import loops
from graphad.ir.cost import shape_of, size_of
from graphad.ir.function import Function, evaluator
from graphad.ir.node import Array, Node
from graphad.ir.views import view

_MOVES = ("view", "reshape", "concat", "after", "afresh")
_CONSTANTS = ("full", "constant", "iota")
_MOST_COST, _MOST_SIZE = 1500, 64


def is_tiny(node: Node) -> bool:
    body: Function = node.attrs["body"]
    if node.attrs["gate"] is not None:
        return False
    cost = sum(map(size_of, body.params))
    for each in body.nodes:
        name = each.prim.name
        if name in ("reduce", "unview", "tested"):
            cost += size_of(each.args[0])
        elif elementary.knows(name):
            cost += cost_of(name) * size_of(each)
        elif name not in _MOVES + _CONSTANTS:
            return False
    return cost <= _MOST_COST and max(map(size_of, [*body.params, *body.nodes])) <= _MOST_SIZE


def launch(step: Kernel) -> Launch:
    words = [*step.inputs, *step.outputs, step.node.attrs["length"]]
    text = _generate(step.node)
    return Launch(step.node, jit.address_of(lambda: text, text), words)


def _generate(node: Node) -> str:
    body: Function = node.attrs["body"]
    count, code = node.attrs["carries"], Code()
    with step_function(code) as (args, _, _):
        given = [(args.array(), param) for param in body.params]
        starts, sequences, invariants = loops.groups(node, given)
        targets, length = [args.array() for _ in body.results], args.word()
        fixed = [_load(place, param) for place, param in invariants]
        with code.loop(0, length, 1, _flat([_load(*start) for start in starts])) as loop:
            time = length - 1 - loop.index if node.attrs["reverse"] else loop.index
            items = [_load(place.plus(time * _bytes(param)), param) for place, param in sequences]
            carries = _shaped(loop.state, body.params[:count])
            results = _evaluate(args.slots, body, [*carries, *items, *fixed])
            for i in range(count, len(results)):
                _store(targets[i].plus(time * _bytes(body.results[i])), results[i])
            loop.state = _flat(results[:count])
        for target, carry in zip(targets, _shaped(loop.state, body.params[:count]), strict=False):
            _store(target, carry)
    return code.text()


def _evaluate(slots: Value, body: Function, args: Sequence[Array]) -> list[Array]:
    code = slots.code
    values = dict(zip(body.params, args, strict=True))
    for node in body.nodes:
        name, operands = node.prim.name, [values[arg] for arg in node.args]
        type = Type(SCALARS[node.dtype])
        items: Sequence[Value]
        if name in _CONSTANTS:
            items = [code.like(number, type) for number in np.ravel(evaluator(node)()).tolist()]
        elif name in _MOVES:
            pool, places = _flat(operands), iter(range(sum(each.size for each in operands)))
            indices = [np.fromiter(places, int, each.size).reshape(each.shape) for each in operands]
            items = [pool[index] for index in np.ravel(evaluator(node)(*indices))]
        elif name == "tested":
            items = _flat(operands)
            for item in items:
                alarm_unless_finite(slots, item)
        elif name == "unview":
            items = _unview(code.like(node.attrs["fill"], type), node, operands[0])
        elif name == "reduce":
            axes = node.attrs["axes"]
            rows = np.moveaxis(operands[0], axes, range(len(axes))).reshape(-1, size_of(node)).T
            items = [functools.reduce(elementary.COMBINE[node.attrs["kind"]], row) for row in rows]
        else:
            columns = zip(*(each.flat for each in operands), strict=True)
            items = [_pointwise(name, node.dtype, column) for column in columns]
        values[node] = _array(items, node)
    return [values[result] for result in body.results]


def _pointwise(op: str, dtype: str, args: Sequence[Value]) -> Value:
    # The reverse pass of indexing adds many zeros, which LLVM must keep for the sake of -0.0.
    terms = [arg for arg in args if arg.name != "0x0000000000000000"]
    return terms[0] if op == "add" and len(terms) == 1 else elementary.apply(op, dtype, args)


def _unview(fill: Value, node: Node, source: Array) -> list[Value]:
    indices = np.arange(size_of(node)).reshape(shape_of(node))
    walk = {key: node.attrs[key] for key in ("walks", "starts")}
    items = [fill] * size_of(node)
    for index, value in zip(
        view.evaluate(indices, shape=source.shape, **walk).flat, source.flat, strict=True
    ):
        items[index] = value if items[index] is fill else items[index] + value
    return items


def _array(items: Sequence[Value], like: Node) -> Array:
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape_of(like))


def _flat(arrays: Sequence[Array]) -> list[Any]:
    return [item for array in arrays for item in array.flat]


def _shaped(items: Sequence[Value], likes: Sequence[Node]) -> list[Array]:
    remaining = iter(items)
    return [_array([next(remaining) for _ in range(size_of(like))], like) for like in likes]


def _bytes(node: Node) -> int:
    return size_of(node) * BYTES[SCALARS[node.dtype]]


def _load(place: Value, like: Node) -> Array:
    type = Type(SCALARS[like.dtype])
    return _array(
        [place.plus(i * BYTES[type.scalar]).load(type) for i in range(size_of(like))], like
    )


def _store(place: Value, array: Array) -> None:
    for index, value in enumerate(array.flat):
        place.plus(index * BYTES[value.type.scalar]).store(value)
