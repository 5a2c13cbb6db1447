"""Changing the kernel or the activation on a line."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphad.edit.rewriting import Rewriter
from graphad.edit.state import Subject, TrainState, model_of, path_of
from graphad.edit.structure import line_of, one_or_all
from graphad.edit.widths import is_count
from graphad.errors import GraphadError, did_you_mean
from graphad.graph.vertex import OPS, Vertex
from graphad.ir.node import Array
from graphad.ops import activations
from graphad.system import capacity

_DEFINED = (name for name, op in OPS.items() if op.function.__module__ == activations.__name__)
ACTIVATIONS = (*(name for name in _DEFINED if OPS[name].broadcasts), "tanh", "sin", "identity")


def activation_on(line: Vertex) -> Vertex | None:
    return next((each for each in line_of(line) if each.op in ACTIVATIONS), None)


def convolution_on(line: Vertex) -> Vertex | None:
    return next(
        (v for v in line_of(line) if {"kernel", "weight"} <= {*v.definition.parameters}), None
    )


def set_activation(
    model: Subject, path: str | Vertex, activation: str | Callable[..., Vertex]
) -> Subject:
    """Replaces the outermost activation in a vertex's expression. `identity` means none."""
    graph, path = model_of(model).graph, path_of(path)
    if callable(activation):
        function, activation = activation, getattr(activation, "__name__", repr(activation))
        if activation not in OPS or OPS[activation].public is not function:
            hint = "Give one such as ga.gelu, or add the function with ga.edit.insert."
            raise GraphadError(f"the function {activation} is none of graphad's activations", hint)
    if activation not in ACTIVATIONS:
        message = f"there is no activation {activation!r}"
        raise GraphadError(message, did_you_mean(activation, ACTIVATIONS))
    old = activation_on(graph[path])
    if old is None:
        hint = f'Add one with ga.edit.insert(model, "{path}", "{activation}(_)").'
        raise GraphadError(f"'{path}' has no activation on its line", hint, graph[path].location)
    rewriter = Rewriter(graph)
    swap = partial(rewriter.copy, old, OPS[activation], x=old.arguments["x"])
    return TrainState(model).bound_to(rewriter.run({old: swap}))


def set_kernel(model: Subject, path: str | Vertex, kernel: int | Sequence[int]) -> Subject:
    """Changes a convolution's kernel size, by padding it with zeros or cropping it.

    The convolution's padding is adjusted to keep the output shape.
    """
    graph, path = model_of(model).graph, path_of(path)
    line, layer = graph[path], convolution_on(graph[path])
    if layer is None:
        raise GraphadError(f"'{path}' has no convolution on its line", "", line.location)
    weight = layer.arguments["weight"]
    old = weight.shape[2:]
    new = tuple(kernel) if isinstance(kernel, Iterable) else (kernel,) * len(old)
    if len(new) != len(old) or not all(map(is_count, new)):
        hint = f"Give a whole number, 1 or more, or a list of {len(old)}."
        raise GraphadError(f"'{path}' cannot have the kernel {kernel!r}", hint, line.location)
    new = tuple(map(int, new))
    if weight.op != "param" or sum(v.operands.count(weight) for v in graph.expressions) > 1:
        message = f"the weight of '{path}' is shared or computed, so its kernel is fixed"
        raise GraphadError(message, "Give the layer a weight of its own.", line.location)
    size = math.prod((*weight.shape[:2], *new)) * graph.dtype.itemsize
    capacity.require(size, f"a kernel of {list(new)}", "Ask for less.")
    shifts, padding = _borders(layer, path, old, new)
    rewriter, state = Rewriter(graph), TrainState(model)
    state.reshape(weight.name, partial(_shifted, shifts=shifts, kernel=new))
    if any(a > b for a, b in zip(new, old, strict=True)):
        state.zeroed.append({weight.name})
    swaps = {
        weight: partial(rewriter.refitted, weight, state.values[weight.name].shape),
        layer: partial(rewriter.copy, layer, kernel=one_or_all(new), padding=padding),
    }
    return state.bound_to(rewriter.run(swaps))


def _borders(
    layer: Vertex, path: str, old: Sequence[int], new: Sequence[int]
) -> tuple[list[int], Any]:
    """How far each old tap moves so that it meets the same element, and the padding for that."""
    padding = layer.arguments.get("padding", 0)
    steps = np.broadcast_to(layer.arguments.get("dilation", 1), len(old))
    before, after = (np.array(old) - 1) * steps, (np.array(new) - 1) * steps
    more = after // 2 - before // 2
    fits = more % steps == 0
    if padding != "same":
        pads = more + (0 if padding == "valid" else padding)
        fits &= (pads >= 0) & ((after - before) % 2 == 0)
        padding = one_or_all(tuple(pads.tolist()))
    if not fits.all():
        raise GraphadError(
            f"'{path}' cannot go from a kernel of {list(old)} to {list(new)} and keep its shape",
            "Change it by an even number, and shrink it by no more than twice its padding.",
            layer.location,
        )
    return (more // steps).tolist(), padding


def _shifted(array: Array, shifts: Sequence[int], kernel: Sequence[int]) -> Array:
    axes = list(zip(shifts, array.shape[2:], kernel, strict=True))
    borders = [(max(shift, 0), max(new - old - shift, 0)) for shift, old, new in axes]
    kept: list[Any] = [slice(max(-shift, 0), max(-shift, 0) + new) for shift, _, new in axes]
    return np.pad(array, [(0, 0), (0, 0), *borders])[(..., *kept)].copy()
