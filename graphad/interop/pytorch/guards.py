"""The conditions on sizes under which an export does what its module does."""

from __future__ import annotations

import functools
import operator
import random
from collections.abc import Mapping
from typing import Any

from graphad.graph.vertex import Vertex
from graphad.ops.numpy_api import ops

_OPERATIONS = {"Add": operator.add, "Mul": operator.mul, "Pow": operator.pow}
_OPERATIONS |= dict.fromkeys(["Mod", "PythonMod"], operator.mod)
_OPERATIONS |= dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv)
_OPERATIONS |= {"And": operator.and_, "Or": operator.or_}
_OPERATIONS |= {"Equality": operator.eq, "Unequality": operator.ne}
_OPERATIONS |= {"LessThan": operator.le, "StrictLessThan": operator.lt}
_OPERATIONS |= {"GreaterThan": operator.ge, "StrictGreaterThan": operator.gt}
_TRIED = [*range(2, 70), 127, 128, 1000, 4099, 2**16]


def conditions(environment: Any, ranges: Mapping[Any, Any]) -> list[Any]:
    """Those that some sizes above 1 break. PyTorch itself assumes that no size is 1."""
    found = [guard.expr for guard in environment.guards]
    found = [x for x in found if not (type(x).__name__ == "Unequality" and x.rhs == 1)]
    found = [environment.replace(x) for x in found]
    for size, allowed in ranges.items():
        found += [size >= int(allowed.lower)] * bool(allowed.lower > 2)
        found += [size <= int(allowed.upper)] if allowed.upper < 2**40 else []
    draws = random.Random(0)

    def can_fail(condition: Any) -> bool:
        tries = ({x: draws.choice(_TRIED) for x in condition.free_symbols} for _ in range(300))
        return not all(condition.xreplace(sizes) for sizes in tries)

    return [x for x in dict.fromkeys(found) if x.free_symbols and can_fail(x)]


def as_vertex(expression: Any, sizes: Mapping[Any, Vertex]) -> Any:
    """A KeyError says that it cannot be computed from these sizes."""
    if expression.is_Integer or expression.is_Symbol:
        return int(expression) if expression.is_Integer else sizes[expression]
    known = _OPERATIONS | {"Max": ops.maximum, "Min": ops.minimum}
    parts = [as_vertex(each, sizes) for each in expression.args]
    return functools.reduce(known[type(expression).__name__], parts)
