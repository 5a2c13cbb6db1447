"""Pointwise primitives as CUDA C, with NumPy's infinities and NaNs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphad.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from graphad.ir.node import Node
from graphad.ir.primitives import random
from graphad.ir.rules import Family, Rules

TYPES = {BOOL: "bool", INT64: "word", FLOAT32: "float", FLOAT64: "double"}

_ROUNDS = " ".join(f"x = (x ^ (x >> {s})) * {m:#x}ULL;" for s, m in random.ROUNDS)
PRELUDE = f"""
typedef long long word;
typedef unsigned long long bits;
#define INLINE static __device__ inline
#define GENERIC template <class T> INLINE
GENERIC T larger(T a, T b) {{ return a > b || a != a ? a : b; }}
GENERIC T smaller(T a, T b) {{ return a < b || a != a ? a : b; }}
GENERIC bool crosses(T rest, T b) {{ return (rest < 0 && b > 0) || (rest > 0 && b < 0); }}
GENERIC T modulo(T rest, T b) {{ return crosses(rest, b) ? rest + b : rest; }}
INLINE word rest_of(word a, word b) {{ return b == 0 || b == -1 ? 0 : a % b; }}
INLINE word floored(word a, word b) {{
  return b == 0 || b == -1 ? (word)((bits)a * (bits)b) : a / b - crosses(a % b, b);
}}
INLINE word whole(double x) {{ return fabs(x) < 0x1p63 ? (word)x : (word)(1ULL << 63); }}
INLINE word first_from(word* sorted, word low, word high, word key) {{
  while (low < high) {{
    word middle = (low + high) / 2;
    if (sorted[middle] < key) low = middle + 1; else high = middle;
  }}
  return low;
}}
INLINE word mix(word key, word counter) {{
  bits x = (bits)key + ((bits)counter + 1) * {random.INCREMENT:#x}ULL;
  {_ROUNDS}
  return (word)x;
}}
"""

# {0}, {1} and {2} are the names of arguments, and {f} ends the name of a function for float32.
_LIBRARY = {
    **{name: name for name in ("sqrt", "floor", "ceil", "rint", "exp", "expm1", "log", "log1p")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt")},
    **{name: name for name in ("erf", "erfc", "erfinv")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "absolute": "fabs",
}
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "equal": "=="}
_SIGNS |= {"less": "<", "less_equal": "<=", "logical_and": "&&", "logical_or": "||"}
_FORMS = {
    **{op: name + "{f}({0})" for op, name in _LIBRARY.items()},
    **{op: f"{{0}} {sign} {{1}}" for op, sign in _SIGNS.items()},
    "power": "pow{f}({0}, {1})",
    "hypot": "hypot{f}({0}, {1})",
    "arctan2": "atan2{f}({0}, {1})",
    "gammaln": "{0} < -0x1.fffffffffffffp1023 ? {0} : lgamma{f}({0})",
    "multiply_add": "{0} * {1} + {2}",
    "negative": "-{0}",
    "square": "{0} * {0}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    "maximum": "larger({0}, {1})",
    "minimum": "smaller({0}, {1})",
    "relu": "{0} <= 0 ? 0 : {0}",
    "where": "{0} ? {1} : {2}",
    "logical_not": "!{0}",
    "sigmoid": "({0} < 0 ? exp{f}(-fabs{f}({0})) : 1) / (1 + exp{f}(-fabs{f}({0})))",
    "softplus": "({0} < 0 ? 0 : {0}) + log1p{f}(exp{f}(-fabs{f}({0})))",
    "remainder": "copysign{f}(modulo(fmod{f}({0}, {1}), {1}), {1})",
    "floor_divide": "{1} == 0 ? {0} / {1} : "
    "copysign{f}(rint{f}(({0} - fmod{f}({0}, {1})) / {1}) - crosses(fmod{f}({0}, {1}), {1}), "
    "{0} / {1})",
    "mix": "mix({0}, {1})",
    "cast": "{0}",
}
FUNCTIONS: Rules[str] = Rules(
    "CUDA element",
    "",
    "the GPU calls out to CuPy or NumPy, and cannot fuse it",
    Family.POINTWISE.has,
)
FUNCTIONS.declines("join", "real", "imag")  # which the planner turns into views
FUNCTIONS.update(_FORMS)
FUNCTIONS.declines("polygamma")
# Integers wrap around, which C promises only for those without a sign.
_INTEGER_FORMS = _FORMS | {
    **{op: f"(bits){{0}} {_SIGNS[op]} (bits){{1}}" for op in ("add", "subtract", "multiply")},
    "negative": "0 - (bits){0}",
    "square": "(bits){0} * (bits){0}",
    "absolute": "{0} < 0 ? 0 - (bits){0} : (bits){0}",
    "remainder": "modulo(rest_of({0}, {1}), {1})",
    "floor_divide": "floored({0}, {1})",
    "cast": "whole({0})",
}


def fuses(node: Node) -> bool:
    return bool(FUNCTIONS[node.prim])


def apply(op: str, dtype: DType, args: Sequence[str]) -> str:
    """An expression that gives `dtype`, from variables."""
    form = (_INTEGER_FORMS if dtype is INT64 else _FORMS)[op]
    return f"({TYPES[dtype]})({form.format(*args, f='f' * (dtype is FLOAT32))})"


def as_word(number: float, dtype: DType) -> int:
    """A number's bits, from which `from_word` makes it again."""
    if not dtype.is_float:
        return int(number)
    with np.errstate(all="ignore"):
        return int(np.array(number, dtype).view("int32" if dtype is FLOAT32 else "int64"))


def from_word(word: str, dtype: DType) -> str:
    readers = {FLOAT32: "__int_as_float((int){})", FLOAT64: "__longlong_as_double({})"}
    return readers.get(dtype, f"({TYPES[dtype]})({{}})").format(word)


def literal(number: float, dtype: DType) -> str:
    return from_word(f"(word){as_word(number, dtype) % 2**64:#x}ULL", dtype)


def identity(combine: str, dtype: DType) -> str:
    """What a reduction starts from."""
    most = math.inf if dtype.is_float else 2**63 - 1
    low, high = (False, True) if dtype is BOOL else (-most - 1, most)
    return literal({"sum": 0, "max": low, "min": high}[combine], dtype)
