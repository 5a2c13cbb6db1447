"""Pointwise primitives as LLVM, at any vector width, with NumPy's infinities and NaNs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphad.backends.native.code import SCALARS, Type, Value
from graphad.ir.dtypes import INT64, DType
from graphad.ir.node import PRIMITIVES, Node
from graphad.ir.primitives import random
from graphad.ir.rules import Family, Rules


class _Format(NamedTuple):
    bits: str
    mantissa: int
    bias: int
    exp_terms: int  # of the Taylor series, for |r| <= ln(2) / 2
    log_terms: int  # of the series of atanh, for |s| <= 0.172
    underflow: float  # below which exp is 0
    overflow: float  # above which exp is infinite


_FORMATS = {
    "float": _Format("i32", 23, 127, 7, 5, -103.97, 89.0),
    "double": _Format("i64", 52, 1023, 13, 11, -745.13, 710.0),
}
# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4
# pi / 2 in parts, the first three so short that their products with a quotient are exact.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
# A minimax fit of -log(erfc(x)) / x on [0, 4]. It gives erf to a relative 9e-9.
_ERF = (
    *(1.128379177, 0.6366189196, 0.102783854, -0.0191816146, -9.665871443e-05),
    *(0.001592664799, -0.0005864476854, 0.0001030618224, -7.451451757e-06),
)
# Chebyshev fits of erfinv(x) / x to 4e-16, for w = -log(1 - x * x): in w - 3.125 up to w = 6.25,
# in sqrt(w) - 3.25 up to w = 16, and in sqrt(w) - 5.05 beyond.
_ERFINV = (
    (
        *(1.6536545626831027, 0.2401581824255883, -0.00603367087142785),
        *(-0.000740702534154477, 0.00018673420802464837, -1.3882523394405316e-05),
        *(-1.3654691850603575e-06, 4.234788173782339e-07, -2.9070382262927266e-08),
        *(-4.11266082002324e-09, 1.0512181539804126e-09, -5.414287198084716e-11),
        *(-1.2976885526532075e-11, 2.6304834740560442e-12, -8.118399443074353e-14),
        *(-4.001237735091896e-14, 6.596407712420834e-15, -4.0282154327661744e-17),
        *(-1.3016928016796445e-16, 1.557432024623325e-17, 1.150022252066253e-18),
        *(-3.4996044354754177e-19, -1.113483769832702e-21, 3.240704459379902e-21),
    ),
    (
        *(3.0838856104922208, 1.0052589676941652, 0.00537091455357168),
        *(-0.003751208508215561, 0.0024914420969817607, -0.0016882755357337071),
        *(0.0009532893637435638, -0.00035503780975963814, 2.4031257015092525e-05),
        *(6.828708654753377e-05, -4.731898412011245e-05, 1.2465167157087251e-05),
        *(2.9257291901789823e-06, -3.986084395214756e-06, 1.4987130784186127e-06),
        *(-2.7004219280868947e-08, -2.713451105439456e-07, 1.3104351499972014e-07),
        *(6.969241977629694e-10, -1.5102695423335065e-08),
    ),
    (
        *(4.90042105144364, 1.0102850175977713, -0.00016985809145229853),
        *(-0.00020031200664603828, 7.1240314425356e-05, -1.8374536573707365e-05),
        *(4.193863060707981e-06, -9.070835471023614e-07, 2.0157555719899256e-07),
        *(-5.4939464203837277e-08, 2.193600376020932e-08, -1.1194623916256623e-08),
        *(5.629926273472595e-09, -2.6436500138368226e-09, 1.2063669627543017e-09),
        *(-3.803325230413569e-10, 9.251194941591488e-13, 2.7520836691204922e-11),
    ),
)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Even and odd terms apart, which halves the chain of steps that wait for each other."""

    def horner(x: Value, coefficients: Sequence[float]) -> Value:
        total = x.code.like(coefficients[-1], x.type)
        for coefficient in reversed(coefficients[:-1]):
            total = total.fma(x, coefficient)
        return total

    if len(coefficients) < 10:
        return horner(x, coefficients)
    square = x * x
    even, odd = (horner(square, coefficients[first::2]) for first in (2, 1))
    return even.fma(x, odd).fma(x, coefficients[0])


def _reduced_exp(x: Value) -> tuple[Value, Callable[[Value | int], Value]]:
    """For `x = k ln 2 + r`: `exp(r) - 1`, and a function from `n` to `2 ** (k + n)`."""
    form = _FORMATS[x.type.scalar]
    rounder = 1.5 * 2.0**form.mantissa  # adding it leaves k in the lowest bits
    shifted = x.fma(1 / math.log(2), rounder)
    k = shifted - rounder
    r = k.fma(-_LN2_LOW, k.fma(-_LN2_HIGH, x))
    series = _polynomial(r, [1 / math.factorial(n) for n in range(2, form.exp_terms + 1)])

    def power(n: Value | int) -> Value:
        exponent = shifted.converted("bitcast", form.bits) + (n + form.bias)
        return (exponent << form.mantissa).converted("bitcast", x.type.scalar)

    return (r * r).fma(series, r), power


def exp(x: Value) -> Value:
    form = _FORMATS[x.type.scalar]
    vanishes = x < form.underflow
    small, power = _reduced_exp(vanishes.select(0.0, x.at_most(form.overflow)))
    # 2 ** k alone may lie outside the normal range, so it is applied in two steps.
    negative, like = x < 0, x.code.like
    first = power(negative.select(like(64, x.type.of(form.bits)), -1))
    second = negative.select(like(2.0**-64, x.type), 2.0)
    return vanishes.select(0.0, small.fma(first, first) * second)


def exp_below_zero(x: Value) -> Value:
    """Quicker, and 0 in place of what is too small to have all its digits."""
    least = (2 - _FORMATS[x.type.scalar].bias) * math.log(2)
    small, power = _reduced_exp(x.at_least(least))
    whole = power(0)
    return (x < least).select(0.0, small.fma(whole, whole))


def expm1(x: Value) -> Value:
    small, power = _reduced_exp(x.at_least(-40.0).at_most(_FORMATS[x.type.scalar].overflow))
    half = power(-1)
    return (x.intrinsic("fabs") < 1e-20).select(x, small.fma(half, half - 0.5) * 2.0)


def log(x: Value) -> Value:
    form, like = _FORMATS[x.type.scalar], x.code.like
    is_tiny = x < 2.0 ** (1 - form.bias)
    bits = is_tiny.select(x * 2.0**form.mantissa, x).converted("bitcast", form.bits)
    k = (bits - like(math.sqrt(0.5), x.type).converted("bitcast", form.bits)) >> form.mantissa
    f = (bits - (k << form.mantissa)).converted("bitcast", x.type.scalar) - 1.0
    s = f / (f + 2.0)
    series = _polynomial(s * s, [2 / (2 * n + 3) for n in range(form.log_terms)])
    whole = k.converted("trunc", "i32").converted("sitofp", x.type.scalar)
    whole = is_tiny.select(whole - form.mantissa, whole)
    value = whole.fma(_LN2_HIGH, whole.fma(_LN2_LOW, (-s).fma(f - s * s * series, f)))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(value, special)


def log1p(x: Value) -> Value:
    u = x + 1.0
    lost = (x - (u - 1.0)) / u  # what rounding the sum took from its logarithm
    return (log(u) + ((u > 0) & (u < math.inf)).select(lost, 0.0)).intrinsic("copysign", x)


def tanh(x: Value) -> Value:
    grown = expm1(x.intrinsic("fabs").at_most(20.0) * 2.0)
    return (grown / (grown + 2.0)).intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    small = exp(-x.intrinsic("fabs"))
    return (x < 0).select(small, 1.0) / (small + 1.0)


def erf(x: Value) -> Value:
    if x.type.scalar == "double":
        return _from_c("erf")(x)
    size = x.intrinsic("fabs").at_most(4.0)
    return expm1(-size * _polynomial(size, _ERF)).intrinsic("copysign", x)


def erfinv(narrow: Value) -> Value:
    x = narrow.converted("fpext", "double")
    w = -log((1.0 - x) * (1.0 + x))
    root = w.intrinsic("sqrt")
    near, far, farthest = map(_polynomial, (w - 3.125, root - 3.25, root - 5.05), _ERFINV)
    ratio = (w < 6.25).select(near, (w < 16.0).select(far, farthest))
    return (w.equals(math.inf).select(w, ratio) * x).converted("fptrunc", narrow.type.scalar)


def _sine(narrow: Value, quarter_turns: int) -> Value:
    """Of `x + quarter_turns * pi / 2`. The C library takes over where `x` is large."""
    x, is_narrow = narrow.converted("fpext", "double"), narrow.type.scalar == "float"
    shifted = x.fma(2 / math.pi, 1.5 * 2.0**52)  # which leaves the quotient in the lowest bits
    k, r = shifted - 1.5 * 2.0**52, x
    for part in _HALF_PI:
        r = k.fma(-part, r)
    odd, even = (
        _polynomial(
            r * r, [(-1) ** n / math.factorial(2 * n + i) for n in range(1, 9 - 3 * is_narrow)]
        )
        for i in (1, 0)
    )
    turns = shifted.converted("bitcast", "i64") + quarter_turns
    y = (turns & 1).equals(0).select((r * r * r).fma(odd, r), (r * r).fma(even, 1.0))
    y = (turns & 2).equals(0).select(y, -y)
    y = y if quarter_turns else x.equals(0).select(x, y)
    is_near = x.intrinsic("fabs") < 1e6
    with x.code.loop(0, is_near.all().select(0, 1), 1, [y]) as far:
        far.state = [is_near.select(y, _from_c("cos" if quarter_turns else "sin")(x))]
    return far.state[0].converted("fptrunc", narrow.type.scalar)


def _from_c(name: str) -> Callable[..., Value]:
    """The C library's function, one lane at a time and in double precision."""

    def apply(*args: Value) -> Value:
        code, wide = args[0].code, [arg.converted("fpext", "double") for arg in args]
        lanes = range(args[0].type.lanes)
        results = [code.call(Type("double"), name, *(v.lane(i) for v in wide)) for i in lanes]
        return code.vector(results).converted("fptrunc", args[0].type.scalar)

    return apply


def _is_nan(x: Value) -> Value:
    return x.differs(x)


def maximum(a: Value, b: Value) -> Value:
    return ((a > b) | _is_nan(a)).select(a, b)


def minimum(a: Value, b: Value) -> Value:
    return ((a < b) | _is_nan(a)).select(a, b)


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Rounding down, with NumPy's answers where the processor would trap."""
    if a.type.is_float:
        rest = _from_c("fmod")(a, b)
        quotient = ((a - rest) / b).intrinsic("rint")
        quotient = b.equals(0).select(a / b, quotient.intrinsic("copysign", a / b))
        rest = rest.equals(0).select(rest.intrinsic("copysign", b), rest)
    else:
        traps = b.equals(0) | b.equals(-1)
        safe = traps.select(1, b)
        rest, quotient = a % safe, traps.select(a * b, a // safe)
    crosses = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    return crosses.select(quotient - 1, quotient), crosses.select(rest + b, rest)


def mix(key: Value, counter: Value) -> Value:
    def signed(word: int) -> int:
        return word - (word >> 63 << 64)

    bits = key + (counter + 1) * signed(random.INCREMENT)
    for shift, multiplier in random.ROUNDS:
        bits = (bits ^ bits.shifted_in_zeros(shift)) * signed(multiplier)
    return bits


def cast(x: Value, dtype: DType) -> Value:
    source, target = x.type, x.type.of(SCALARS[dtype])
    if target.scalar == "i1":
        return x.differs(0)
    if source.scalar == "i1":
        return x.select(x.code.like(1, target), 0)
    if not source.is_float:
        return x.converted("sitofp", target.scalar)
    if target.is_float:
        return x.converted("fpext" if target.scalar == "double" else "fptrunc", target.scalar)
    return (x.intrinsic("fabs") < 2.0**63).select(x.converted("fptosi", "i64"), -(2**63))


FUNCTIONS: Rules[Any] = Rules(
    "native element",
    None,
    "native code calls out to NumPy, and cannot fuse it",
    Family.POINTWISE.has,
)
FUNCTIONS.declines("polygamma")  # which the planner spells out
FUNCTIONS.declines("join", "real", "imag")  # which the planner turns into views
FUNCTIONS.update(
    {
        "cast": cast,
        "add": operator.add,
        "subtract": operator.sub,
        "negative": operator.neg,
        "multiply": operator.mul,
        "multiply_add": Value.fma,
        "divide": operator.truediv,
        "floor_divide": lambda a, b: _divmod(a, b)[0],
        "remainder": lambda a, b: _divmod(a, b)[1],
        "square": lambda x: x * x,
        "absolute": lambda x: x.intrinsic("fabs") if x.type.is_float else (x < 0).select(-x, x),
        "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x.equals(0).select(0, x))),
        "maximum": maximum,
        "minimum": minimum,
        "relu": lambda x: (x <= 0).select(0, x),  # never -0, whose reciprocal is -inf
        "where": Value.select,
        "equal": Value.equals,
        "less": operator.lt,
        "less_equal": operator.le,
        "logical_and": operator.and_,
        "logical_or": operator.or_,
        "logical_not": operator.invert,
        "exp": exp,
        "expm1": expm1,
        "log": log,
        "log1p": log1p,
        "tanh": tanh,
        "sigmoid": sigmoid,
        "softplus": lambda x: x.at_least(0) + log1p(exp(-x.intrinsic("fabs"))),
        "sin": lambda x: _sine(x, 0),
        "cos": lambda x: _sine(x, 1),
        "erf": erf,
        "erfinv": erfinv,
        "mix": mix,
        "power": _from_c("pow"),
        "gammaln": lambda x: x.equals(-math.inf).select(x, _from_c("lgamma")(x)),  # as in SciPy
        **{f"arc{name}": _from_c(f"a{name}") for name in ("sin", "cos", "tan", "tan2")},
        **{f"arc{name}": _from_c(f"a{name}") for name in ("sinh", "cosh", "tanh")},
        **{
            name: operator.methodcaller("intrinsic", name)
            for name in ("sqrt", "floor", "ceil", "rint")
        },
        **{name: _from_c(name) for name in ("tan", "sinh", "cosh")},
        **{name: _from_c(name) for name in ("hypot", "cbrt", "erfc")},
    }
)
COMBINE = {"sum": operator.add, "max": maximum, "min": minimum}


def apply(op: str, dtype: DType, args: Sequence[Value]) -> Value:
    result: Value = cast(args[0], dtype) if op == "cast" else FUNCTIONS[PRIMITIVES[op]](*args)
    return result


def fuses(node: Node) -> bool:
    return FUNCTIONS[node.prim] is not None


def identity(combine: str, dtype: DType) -> float:
    """What a reduction starts from."""
    if combine == "sum":
        return 0
    extreme = 2**63 - 1 if dtype is INT64 else math.inf
    return extreme if combine == "min" else -extreme - 1
