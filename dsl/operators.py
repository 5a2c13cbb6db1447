"""Operators and indexing. Constants and sizes are worked out at once; all else makes a vertex."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from graphad.dsl import limits
from graphad.errors import GraphadError
from graphad.graph.scopes import as_vertex
from graphad.graph.vertex import OPS, Vertex
from graphad.ir.sizes import Size, check_formula


class Operator(NamedTuple):
    symbol: str
    op: str
    function: Callable[..., Any]
    precedence: int


COMPARISON, UNARY, POWER, ATOM = 1, 6, 7, 8
OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Eq: Operator("==", "equal", operator.eq, COMPARISON),
    ast.NotEq: Operator("!=", "not_equal", operator.ne, COMPARISON),
    ast.Lt: Operator("<", "less", operator.lt, COMPARISON),
    ast.LtE: Operator("<=", "less_equal", operator.le, COMPARISON),
    ast.Gt: Operator(">", "greater", operator.gt, COMPARISON),
    ast.GtE: Operator(">=", "greater_equal", operator.ge, COMPARISON),
    ast.BitOr: Operator("|", "logical_or", lambda a, b: bool(a or b), 2),
    ast.BitAnd: Operator("&", "logical_and", lambda a, b: bool(a and b), 3),
    ast.Add: Operator("+", "add", operator.add, 4),
    ast.Sub: Operator("-", "subtract", operator.sub, 4),
    ast.Mult: Operator("*", "multiply", operator.mul, 5),
    ast.Div: Operator("/", "divide", operator.truediv, 5),
    ast.FloorDiv: Operator("//", "floor_divide", operator.floordiv, 5),
    ast.Mod: Operator("%", "remainder", operator.mod, 5),
    ast.MatMult: Operator("@", "matmul", operator.matmul, 5),
    ast.USub: Operator("-", "negative", operator.neg, UNARY),
    ast.Invert: Operator("~", "logical_not", operator.not_, UNARY),
    ast.Pow: Operator("**", "power", operator.pow, POWER),
}
_ON_SIZES = {"add", "subtract", "multiply", "floor_divide", "remainder", "negative"}
_ON_COMPLEX = {"add", "subtract", "multiply", "divide", "power", "negative"}
_ORDERINGS = {"less", "less_equal", "greater", "greater_equal"}


def apply(sign: Operator, *operands: Any) -> Any:
    if sign.op != "matmul" and all(isinstance(each, int | float) for each in operands):
        return _folded(sign, operands)
    if sign.op in _ON_COMPLEX and all(isinstance(each, int | float | complex) for each in operands):
        return _folded(sign, operands)
    if sign.op in _ON_SIZES and all(isinstance(each, int | Size) for each in operands):
        return _folded(sign, operands)
    if sign.op in ("equal", "not_equal") and any(isinstance(v, str | None) for v in operands):
        return sign.function(*operands)
    if sign.op in _ORDERINGS and isinstance(operands[1], Vertex):
        return sign.function(*operands)  # which turns `0 < x` into `x > 0`, as in the builder
    return OPS[sign.op](*operands)


def _folded(sign: Operator, operands: tuple[Any, ...]) -> Any:
    try:
        if sign.op == "power" and all(isinstance(each, int) for each in operands):
            base, exponent = operands
            if (abs(base).bit_length() - 1) * max(exponent, 0) > limits.INTEGER_BITS:
                raise OverflowError
        if sign.op == "remainder" and isinstance(operands[1], Size):
            result = operands[0] - operands[0] // operands[1] * operands[1]
        else:
            result = sign.function(*operands)
        if isinstance(result, int) and result.bit_length() > limits.INTEGER_BITS:
            raise OverflowError
        check_formula(result)
    except OverflowError:
        raise GraphadError("this constant is too large", "Numbers end near 1e308.") from None
    except ZeroDivisionError:
        raise GraphadError("this constant divides by zero", "For infinity, write inf.") from None
    if isinstance(result, complex) and not any(isinstance(x, complex) for x in operands):
        raise GraphadError("this constant is a root of a negative number")
    return result


def index(value: Any, key: Any) -> Any:
    """`value[key]`. A list or tuple of the spec's own gives its item, which may be a constant."""
    bounds = (key.start, key.stop, key.step) if isinstance(key, slice) else (key,)
    is_plain = key is not None and all(each is None or type(each) is int for each in bounds)
    if not (is_plain and isinstance(value, list | tuple)):
        return as_vertex(value)[key]
    try:
        return value[key]
    except (IndexError, ValueError):
        raise GraphadError(f"this index is out of range for {len(value)} items") from None
