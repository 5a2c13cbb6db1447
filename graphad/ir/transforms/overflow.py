"""Integer arithmetic wraps around, and divides by zero, without a sign. This finds where it did."""

from __future__ import annotations

from graphad.errors import OpError
from graphad.ir.dtypes import FLOAT64, INT64
from graphad.ir.node import Node, ancestors
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.checks import unless
from graphad.ir.primitives.indexing import scatter
from graphad.ir.primitives.ordered import cumprod, cumsum
from graphad.ir.primitives.products import contract

_GROWING = (
    p.add,
    p.subtract,
    p.multiply,
    p.square,
    p.negative,
    p.absolute,
    cumsum,
    cumprod,
    contract,
)


def exact(result: Node, since: int) -> Node:
    """The result, once the integers on the way to it from that serial number on are right."""
    for node in ancestors([result], lambda each: each.args if each.serial > since else ()):
        if node.serial <= since or node.dtype is not INT64:
            continue
        if node.prim in (p.floor_divide, p.remainder):
            result = unless(p.equal(node.args[1], 0), result, node.args[0], _by_zero)
        if node.prim in (*_GROWING, p.floor_divide, scatter) or _is_long_sum(node):
            count = 1 if node.prim is scatter else len(node.args)
            wide = [p.cast(arg, dtype=FLOAT64) for arg in node.args[:count]]
            rounded = node.prim(*wide, *node.args[count:], **node.attrs)
            # Wrapping around takes off a multiple of 2 ** 64, which dwarfs any rounding.
            result = unless(p.absolute(rounded - node) > 2.0**62, result, rounded, _overflow)
        elif node.prim is p.cast and node.args[0].is_float:
            (x,) = node.args
            result = unless(~((x >= -(2.0**63)) & (x < 2.0**63)), result, x, _no_integer)
    return result


def _is_long_sum(node: Node) -> bool:
    """A count of booleans cannot overflow."""
    return node.attrs.get("kind") == "sum" and node.args[0].prim is not p.cast


def _by_zero(value: float) -> OpError:
    return OpError(
        f"divides the integer {value:.0f} by 0",
        "Replace the divisor first, as in where(n == 0, 1, n).",
    )


def _overflow(value: float) -> OpError:
    return OpError(
        f"gives an integer of about {value:.3g}, which does not fit in 64 bits",
        "Compute in floats, as in cast(x, float64).",
    )


def _no_integer(value: float) -> OpError:
    return OpError(
        f"casts {value:g} to an integer, but no integer of 64 bits has that value",
        "Replace it first, as in where(isfinite(x), x, 0), or clip it.",
    )
