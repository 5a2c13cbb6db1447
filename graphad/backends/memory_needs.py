"""Whether a program fits in the memory, decided before anything is allocated for it."""

from __future__ import annotations

import math

from graphad.errors import GraphadError, Location
from graphad.ir.analysis import footprint
from graphad.ir.function import every_node
from graphad.ir.node import Node, result_types, shape_of
from graphad.ir.primitives.products import contract, convolve
from graphad.ir.program import Program
from graphad.system import capacity

_REMEDY = "Use a smaller batch or smaller sizes, or wrap blocks in checkpoint."
_OFFSET_BYTES = 24  # for each entry of a table of offsets, while that is being made


def on_numpy(program: Program) -> int:
    function = program.function
    return sum(map(footprint.bytes_of, function.params)) + footprint.peak(function)


def on_native(program: Program, arena: int) -> int:
    """Updates are made in place."""
    function = program.function
    outputs = function.results[: len(function.results) - len(program.updated)]
    return sum(map(footprint.bytes_of, (*function.params, *outputs))) + arena


def of_planning(program: Program) -> int:
    """A matrix product reads its operands through tables, which are made as it is planned."""
    return _OFFSET_BYTES * max(map(_offsets, every_node(program.function)), default=0)


def _offsets(node: Node) -> int:
    if node.prim is convolve:
        form = node.attrs["form"]
        return int(math.prod(form.output[:-2]) + math.prod(form.weight[2:]))
    if node.prim is not contract:
        return 0
    (a, b), batch, inner = map(shape_of, node.args), node.attrs["batch"], node.attrs["inner"]
    groups = a[:batch], a[batch : len(a) - inner], a[len(a) - inner :], b[batch + inner :]
    return sum(map(math.prod, groups))


def require(program: Program, size: int) -> None:
    if not capacity.fits(size):
        largest, location = _largest(program)
        raise capacity.shortage(size, "the computation", f"{largest} {_REMEDY}", location)


def exhausted(program: Program) -> GraphadError:
    """For when the system refuses memory that was thought to be there."""
    largest, location = _largest(program)
    return GraphadError("the computation ran out of memory", f"{largest} {_REMEDY}", location)


def _largest(program: Program) -> tuple[str, Location | None]:
    def size_of(node: Node) -> int:
        windows = footprint.MEMORY[convolve](node).scratch if node.prim is convolve else 0
        return footprint.bytes_of(node) + windows

    nodes = (*program.function.params, *every_node(program.function))
    node = max((each for each in nodes if each.origin), key=size_of, default=None)
    if node is None or node.origin is None:
        return "", None
    shape = max((shape for shape, _ in result_types(node)), key=math.prod)
    size = capacity.spelt(size_of(node))
    sentence = f"The largest vertex is '{node.origin.path}', with {size} for the shape {shape}."
    return sentence, node.origin.location
