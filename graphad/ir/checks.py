"""Conditions on values, which stop a run with an error."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphad.errors import OpError
from graphad.ir.alarms import require, tested
from graphad.ir.leaves import is_number
from graphad.ir.marks import after, stop_gradient
from graphad.ir.node import Node, current
from graphad.ir.pointwise import cast, where
from graphad.ir.reductions import total


def unless(is_wrong: Node, result: Node, shown: Node, explain: Callable[[float], OpError]) -> Node:
    """The result, or else the error for the first element of `shown` that is wrong."""
    if is_number(is_wrong, False):
        return result
    if not current().care:  # an alarm fuses into any loop, and leaves the error to the next program
        return after(result, tested(total(where(is_wrong, math.nan, 0.0))))
    count = total(cast(is_wrong, dtype="int64"))
    details = is_wrong, stop_gradient(shown)
    return after(result, require(count, *details, explain=lambda at, x: explain(x[at].flat[0])))
