"""A value or a derivative that is not finite, in the user's terms: vertex, line and cause."""

from __future__ import annotations

import math
from typing import NamedTuple

from graphad.errors import Location, describe, warn
from graphad.graph.graph import Graph
from graphad.ir.analysis.nonfinite import Fault
from graphad.ir.node import Origin
from graphad.ir.rules import Family
from graphad.ir.sizes import Shape

_GUARD = "Keep its argument away from there, as with a small constant, or discard it with where."
_SCALE = "Scale the inputs, lower the learning rate, or use dtype: float64."


class NonFinite(NamedTuple):
    """Where an infinity or a NaN began."""

    vertex: str
    op: str
    location: Location | None
    is_derivative: bool  # and not a value of the forward pass
    element: tuple[int, ...]  # the first such one, in the op's own arrays
    cause: str
    remedy: str
    shape: Shape  # of the array that `element` indexes

    def described(self, consequence: str) -> str:
        message = f"{consequence}; it starts at '{self.vertex}', {self.cause}"
        return describe(message, self.remedy, self.location)


def explained(fault: Fault, graph: Graph) -> NonFinite:
    node, key = fault.node, fault.node.attrs.get("key")
    origin = node.origin or Origin("the update", None, "the optimiser")
    if not node.args and key in graph:
        origin = Origin(str(key), graph[str(key)].location, graph[str(key)].op)
    is_derivative = node.phase not in ("forward", "update")
    cause, remedy = _cause(fault, origin.op, is_derivative=is_derivative)
    place = f" at element {list(fault.element)}" if fault.element else ""
    details = origin.op, origin.location, is_derivative, fault.element
    return NonFinite(origin.path, *details, cause + place, remedy, node.shape)


def _cause(fault: Fault, op: str, *, is_derivative: bool) -> tuple[str, str]:
    name, value, operands = fault.node.prim.name, fault.value, fault.operands
    if name == "leaf" and op in ("input", "param"):
        noun = "input" if op == "input" else "parameter"
        return f"where the {noun} holds {value}", "Replace it, or discard it with where."
    if name == "leaf":
        return f"where a given direction or a stored state holds {value}", "Replace it."
    if name == "callback":
        return f"where a hook returns {value}", "Return finite numbers, or None to observe."
    if fault.is_literal:
        return f"where {op} uses a constant {value}", "Discard it with where, not by multiplying."
    is_singular = math.isnan(value) or not operands or any(abs(each) in (0, 1) for each in operands)
    # A sum of finite terms is NaN only if its parts overflow in both directions.
    if fault.node.prim.family is Family.PRODUCT or name == "reduce" or not is_singular:
        what = f"the derivative of {op}" if is_derivative else op
        return f"where {what} overflows {fault.node.dtype}", _SCALE
    if is_derivative:
        kind = "no finite slope" if math.isnan(value) and name != "divide" else "an infinite slope"
        hint = " For the root of a sum of squares, use norm." if op == "sqrt" else ""
        return f"where {op} has {kind}", _GUARD + hint
    given = " and ".join(f"{each:.6g}" for each in operands)
    return f"where {op} gives {value}" + (f" for {given}" if given else ""), _GUARD


def warn_of_result(found: NonFinite) -> None:
    what = "a gradient" if found.is_derivative else "the loss or a gradient"
    warn(found.described(f"{what} is not finite"))
