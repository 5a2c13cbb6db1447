"""Evaluation that follows each infinity and NaN back to the node where it began."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphad.errors import OpError
from graphad.ir.function import Function, blame
from graphad.ir.leaves import constant, full
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.loops import scan
from graphad.ir.primitives.marks import after, pick
from graphad.ir.primitives.views import scatter_view


class Fault(NamedTuple):
    """The first element of a node that is not finite although what it was made from is."""

    node: Node
    element: tuple[int, ...]
    value: float
    operands: tuple[Any, ...] = ()  # of a pointwise node, at that element

    @property
    def is_literal(self) -> bool:
        """A written `inf` or `nan`, such as a mask, which is blamed only for lack of another."""
        return self.node.prim in (full, constant, scatter_view)


class Traced(NamedTuple):
    values: list[Any]
    faults: list[Any]  # for each value, its `Fault` or None
    failed_tests: list[Fault]


def traced(function: Function, arrays: Sequence[Any]) -> Traced:
    """Runs a function on NumPy. A `tested` node that fails is noted, and does not stop it."""
    failed: list[Fault] = []
    faults = [_fault(*pair, (), ()) for pair in zip(function.params, arrays, strict=True)]
    with np.errstate(all="ignore"):
        return Traced(*_run(function, arrays, faults, failed), failed)


def _run(
    function: Function, arrays: Sequence[Any], given: Sequence[Any], failed: list[Fault]
) -> tuple[list[Any], list[Any]]:
    steps, result_slots = function.schedule
    values, faults = list(arrays), list(given)
    for evaluate, slots, dead, node in steps:
        args, causes = [values[slot] for slot in slots], [faults[slot] for slot in slots]
        fault: Any
        try:
            if node.prim is scan:
                body = _Body(node, causes, failed)
                value, fault = evaluate(*args, body=body), body.result_faults
            elif node.prim is pick:
                value, fault = evaluate(*args), causes[0][node.attrs["index"]]
            elif node.prim in (tested, after):
                value, fault = args[0], causes[0]
                failed += [fault] if fault and node.prim is tested else []
            elif node.is_tuple:
                value = evaluate(*args)
                fault = [_fault(node, each, args, causes) for each in value]
            else:
                value = evaluate(*args)
                fault = _fault(node, value, args, causes)
        except OpError as error:
            raise blame(node, error) from None
        values.append(value)
        faults.append(fault)
        for slot in dead:
            values[slot] = None
    return [values[slot] for slot in result_slots], [faults[slot] for slot in result_slots]


def _fault(node: Node, value: Any, args: Sequence[Any], causes: Sequence[Any]) -> Fault | None:
    array = np.asarray(value)
    if array.dtype.kind not in "fc" or (finite := np.isfinite(array)).all():
        return None
    inherited, fresh = [], ~finite
    for place, (arg, cause) in enumerate(zip(args, causes, strict=True)):
        if cause is None:
            continue
        passed = ~finite
        if p.is_pointwise(node):
            passed = passed & ~np.isfinite(arg)
        if node.prim is p.where:
            passed = passed & (args[0] == (place == 1))
        if passed.any():
            inherited.append(cause)
            fresh = fresh & ~passed
    if fresh.any():
        index = tuple(map(int, np.unravel_index(np.argmax(fresh), array.shape)))
        operands = tuple(np.asarray(arg)[index].item() for arg in args if p.is_pointwise(node))
        inherited.append(Fault(node, index, float(array[index]), operands))
    return earliest(inherited)


def earliest(faults: Sequence[Fault]) -> Fault:
    """Values come before derivatives, which merely meet them."""
    return min(faults, key=lambda f: (f.is_literal, f.node.phase != "forward", f.node.serial))


class _Body:
    """Stands in for the body of a scan, and carries faults from one iteration to the next."""

    def __init__(self, node: Node, causes: Sequence[Any], failed: list[Fault]) -> None:
        self._body: Function = node.attrs["body"]
        self.results, self._carries = self._body.results, node.attrs["carries"]
        self._causes, self._failed = list(causes), failed
        self.result_faults = self._causes[: self._carries]
        self.result_faults += [None] * (len(self.results) - self._carries)

    def __call__(self, *arrays: Any) -> list[Any]:
        pairs = zip(self._causes, arrays, strict=True)
        given = [cause if cause and not np.isfinite(x).all() else None for cause, x in pairs]
        values, faults = _run(self._body, arrays, given, self._failed)
        count, so_far = self._carries, self.result_faults
        self._causes[:count] = so_far[:count] = faults[:count]
        so_far[count:] = [a or b for a, b in zip(so_far[count:], faults[count:], strict=True)]
        return values
