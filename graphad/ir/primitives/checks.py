"""Conditions on values, which stop a run with an error."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphad.errors import OpError
from graphad.ir.dtypes import BOOL, INT64
from graphad.ir.leaves import is_number
from graphad.ir.node import Node, current, primitive
from graphad.ir.primitives.assertions import require, tested
from graphad.ir.primitives.marks import after, stop_gradient
from graphad.ir.primitives.pointwise import cast, where
from graphad.ir.primitives.reductions import total
from graphad.ir.primitives.views import broadcast
from graphad.ir.rules import Family

Explain = Callable[[float], OpError]


@primitive(Family.MARK)
def checked(value: Node, result: Node, is_wrong: Node, shown: Node, *, explain: Explain) -> Node:
    """`value`, in which `chosen` can still see what it was checked for."""
    return checked.node((value, result, is_wrong, shown), value.shape, value.dtype, explain=explain)


checked.carries = slice(1)


def unless(is_wrong: Node, result: Node, shown: Node, explain: Explain) -> Node:
    """The result, or else the error for the first element of `shown` that is wrong."""
    if is_number(is_wrong, False):
        return result
    if (
        not current().masking
    ):  # an alarm fuses into any loop, and leaves the error to the next program
        check = tested(total(where(is_wrong, math.nan, 0.0)))
    else:
        count, details = total(cast(is_wrong, dtype=INT64)), (is_wrong, stop_gradient(shown))
        check = require(count, *details, explain=lambda at, x: explain(x[at].flat[0]))
    return checked(after(result, check), result, is_wrong, shown, explain=explain)


def chosen(condition: Node, yes: Node, no: Node) -> Node:
    """`where`, which forgives the elements that it discards."""
    for place, branch in enumerate((yes, no)):
        if branch.prim is checked and branch.args[2].shape == branch.shape:
            _, result, is_wrong, shown = branch.args
            holds = cast(condition, dtype=BOOL)
            result = chosen(holds, *((yes, result) if place else (result, no)))
            is_wrong = broadcast(is_wrong & (~holds if place else holds), result.shape)
            return unless(is_wrong, result, broadcast(shown, result.shape), **branch.attrs)
    return where(condition, yes, no)
