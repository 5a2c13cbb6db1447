"""Pointwise primitives. Each states once what it does to the tangent of each argument."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphad.errors import OpError
from graphad.ir.dtypes import BOOL, FLOAT, INT64, DType, promoted
from graphad.ir.leaves import (
    Data,
    as_node,
    constant,
    full,
    full_like,
    is_literal,
    is_number,
    zeros_like,
)
from graphad.ir.node import (
    EVALUATE,
    JVP,
    TRANSPOSE,
    Node,
    Operand,
    Primitive,
    add_terms,
    current,
    primitive,
)
from graphad.ir.primitives.marks import custom_jvp
from graphad.ir.primitives.views import broadcast, common_shape, spread, view
from graphad.ir.rules import Family
from graphad.ir.sizes import Size

# (tangent, result, *arguments) -> that tangent's share of the result's
Partial = Callable[..., Node | None]

# In additions. What is not listed is a polynomial or a library call.
_CHEAP = {"divide": 3, "sqrt": 4} | dict.fromkeys(
    [
        *("add", "subtract", "negative", "multiply", "multiply_add", "square", "absolute"),
        *("sign", "cast", "floor", "ceil", "rint", "maximum", "minimum", "relu", "where"),
        *("equal", "less", "less_equal", "logical_and", "logical_or", "logical_not"),
        *("load", "number", "tested"),
    ],
    1,
)
DEAR = 16


def cost_of(op: str) -> int:
    return _CHEAP.get(op, DEAR)


@primitive(Family.POINTWISE)
def cast(x: Node, *, dtype: DType) -> Node:
    if x.dtype == dtype:
        return x
    is_open = dtype is BOOL and isinstance(x.attrs.get("value"), Size)
    if x.prim is full and not (x.is_float and dtype is INT64) and not is_open:
        return full(value=x.attrs["value"], shape=x.shape, dtype=dtype)
    if x.prim is constant and dtype.is_float and not dtype.is_complex:
        return constant(data=x.attrs["data"], dtype=dtype)
    if x.prim is view and None in x.attrs["walks"]:
        return view(cast(x.args[0], dtype=dtype), **x.attrs)
    return cast.node((x,), x.shape, dtype, dtype=dtype)


@EVALUATE.register(cast)
def _(x: Any, *, dtype: DType) -> Any:
    return x.astype(dtype)


JVP.register(cast)(lambda node, tangents: cast(tangents[0], dtype=node.dtype))
TRANSPOSE.register(cast)(lambda node, ct, _: [cast(ct, dtype=node.args[0].dtype)])


def promote(operands: Sequence[Operand | Data], least: DType = BOOL) -> list[Node]:
    """Casts the operands to one dtype. Literals take the precision of the floats that they meet."""
    nodes = list(map(as_node, operands))
    if len(nodes) <= 2 and nodes[0].is_float and nodes[0].dtype == nodes[-1].dtype:
        return nodes
    weak = [node.dtype for node in nodes if is_literal(node)]
    weak.append(current().float if least is FLOAT else least)
    dtype = promoted((node.dtype for node in nodes if not is_literal(node)), weak)
    return [cast(node, dtype=dtype) for node in nodes]


def together(operands: Sequence[Operand]) -> list[Node]:
    """The operands as floats of one shape and dtype."""
    nodes = promote(operands, FLOAT)
    shape = functools.reduce(maximum, nodes).shape
    return [broadcast(node, shape) for node in nodes]


def as_float(x: Operand) -> Node:
    return promote([x], FLOAT)[0]


class Pointwise(Primitive[...]):
    """A function of single elements, with NumPy's broadcasting.

    `takes` is the least dtype that it computes in, and `gives` its result's if that differs.
    `shortcut` may return something simpler, given arguments of one shape and dtype.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *partials: Partial | None,
        takes: DType = FLOAT,
        gives: DType | None = None,
        phrase: str = "",
        shortcut: Callable[..., Node | None] | None = None,
    ) -> None:
        super().__init__(self._build, Family.POINTWISE, name)
        self.partials = partials
        self.takes, self.gives, self.phrase, self.shortcut = takes, gives, phrase, shortcut
        EVALUATE.update({self: function})
        if partials:
            JVP.update({self: self._jvp})
        else:
            JVP.declines(self)

    def _typed(self, operands: Sequence[Operand]) -> list[Node]:
        return promote(operands, self.takes)

    def _build(self, *operands: Operand) -> Node:
        if plain := self._beside_one_array(operands):  # as nearly every node of a large graph is
            simpler = self.shortcut and self.shortcut(*plain)
            return simpler or self.node(plain, plain[0].shape, self.gives or plain[0].dtype)
        args = self._typed(operands)
        shape = args[0].shape
        if len(args) > 1 and any(arg.shape != shape for arg in args):
            shape = self._common_shape(args)
            args = [broadcast(arg, shape) for arg in args]
        simpler = self.shortcut and self.shortcut(*args)
        simpler = simpler or self._worked_out(args) or self._before_broadcasting(args)
        return simpler or self.node(tuple(args), shape, self.gives or args[-1].dtype)

    def _beside_one_array(self, operands: Sequence[Any]) -> tuple[Node, ...] | None:
        """The arguments, if there is a computed array and nothing to cast or broadcast."""
        if len(operands) > 2 or self.takes is BOOL:
            return None
        x, other = operands[0], operands[-1]
        x, other = (x, other) if type(x) is Node else (other, x)
        if type(x) is not Node or not x.args or x.prim is view or not x.dtype.is_float:
            return None
        if type(other) is Node:
            return tuple(operands) if other.dtype is x.dtype and other.shape == x.shape else None
        if type(other) is not float and not (type(other) is int and abs(other) < 2**53):
            return None
        number = full(value=other, shape=x.shape, dtype=x.dtype)
        return (x, number) if operands[0] is x else (number, x)

    def _common_shape(self, args: Sequence[Node]) -> tuple[Any, ...]:
        shapes = [arg.shape for arg in args]
        shape = common_shape(shapes)
        if shape is not None:
            return shape
        listed = " and ".join(map(str, shapes))
        hint = "Counting from the last axis, sizes must be equal or 1."
        if len({each[:-1] for each in shapes}) == 1 and len(shapes[0]) > 1:
            hint = "Give them the same width, or join them with concat."
        raise OpError(self.phrase.format(*shapes) or f"cannot broadcast {listed}", hint)

    def _worked_out(self, args: Sequence[Node]) -> Node | None:
        """Arithmetic on written floats is done in float64, since only its result need fit."""
        if self.gives or any(arg.prim is not full or not arg.is_float for arg in args):
            return None
        values = [arg.attrs["value"] for arg in args]
        if not all(isinstance(value, float) for value in values):
            return None
        with np.errstate(all="ignore"):
            value = float(EVALUATE[self](*map(np.float64, values)))
        return full_like(args[-1], value) if math.isfinite(value) else None

    def _before_broadcasting(self, args: Sequence[Node]) -> Node | None:
        """Computes once along the axes on which every argument only repeats."""
        for arg in args:
            if arg.prim is not view and arg.prim is not full:
                return None
        shape = args[0].shape
        walks = [arg.attrs["walks"] for arg in args if arg.prim is view]
        kept = [a for a, size in enumerate(shape) if size == 1 or any(walk[a] for walk in walks)]
        if len(kept) == len(shape):
            return None
        small = tuple(shape[axis] for axis in kept)
        along = tuple((axis, 1) for axis in kept)
        cores = [view(arg, shape=small, walks=along, starts=(0,) * len(shape)) for arg in args]
        return spread(self(*cores), shape, kept)

    def _jvp(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        return add_terms(
            partial(tangent, node, *node.args)
            for partial, tangent in zip(self.partials, tangents, strict=True)
            if partial and tangent
        )


class _Where(Pointwise):
    def _typed(self, operands: Sequence[Operand]) -> list[Node]:
        return [cast(as_node(operands[0]), dtype=BOOL), *promote(operands[1:])]

    def _jvp(self, node: Node, tangents: Sequence[Node | None]) -> Node:
        return where(node.args[0], *(tangent or zeros_like(node) for tangent in tangents[1:]))


def is_pointwise(node: Node) -> bool:
    return node.prim.family is Family.POINTWISE


def scipy_special(name: str) -> Callable[..., Any]:
    def function(*arrays: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*arrays)

    return function


def _without(unit: float, *, commutes: bool) -> Callable[[Node, Node], Node | None]:
    def shortcut(a: Node, b: Node) -> Node | None:
        return a if is_number(b, unit) else b if commutes and is_number(a, unit) else None

    return shortcut


def _logic(unit: bool) -> Callable[[Node, Node], Node | None]:
    def shortcut(a: Node, b: Node) -> Node | None:
        known, other = (a, b) if a.prim is full else (b, a)
        if known.prim is not full:
            return a if a is b else None
        return other if is_number(known, unit) else known

    return shortcut


def _not_shortcut(x: Node) -> Node | None:
    if x.prim is full:
        return full_like(x, not x.attrs["value"])
    return x.args[0] if x.prim is logical_not else None


def _where_shortcut(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.prim is full:
        return a if condition.attrs["value"] else b
    return a if a is b else None


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


# The slopes `1 - y * y` and `y * (1 - y)`, spelt so that they outlast the rounding of `y` to 1.


def _tanh_partial(t: Node, y: Node, x: Node) -> Node:
    slope = exp(-2 * absolute(x)) * square(1 + absolute(y))
    return t * custom_jvp(slope, y, rule=_tanh_bend)


def _sigmoid_partial(t: Node, y: Node, x: Node) -> Node:
    slope = exp(-absolute(x)) * square(maximum(y, 1 - y))
    return t * custom_jvp(slope, y, rule=_sigmoid_bend)


def _tanh_bend(_: Node, y: Node, t: Node) -> Node:
    return t * (-2 * y)


def _sigmoid_bend(_: Node, y: Node, t: Node) -> Node:
    return t * (1 - 2 * y)


def _square_shortcut(x: Node) -> Node | None:
    """A squared length has no kink at 0, and a fit sees a residual in each part."""
    return square(x.args[0]) + square(x.args[1]) if x.prim.name == "hypot" else None


def _ieee_power(a: Any, b: Any) -> Any:
    """For a single exponent of 0.5 NumPy takes a square root, which differs at -inf and -0."""
    y = np.power(a, b)
    return np.where(a == -math.inf, math.inf, y + 0)[()] if np.all(b == 0.5) else y


def _power_shortcut(a: Node, b: Node) -> Node | None:
    if is_number(b, 1):
        return a
    if is_number(b, 2):
        return square(a)
    if is_number(b, 3):
        return square(a) * a
    return square(square(a)) if is_number(b, 4) else None


def _power_base(t: Node, y: Node, a: Node, b: Node) -> Node:
    if b.prim is full and isinstance(b.attrs["value"], float) and b.attrs["value"]:
        return t * (b * power(a, b.attrs["value"] - 1))
    return t * b * power(a, where(equal(a, 0) & equal(b, 0), 1, b - 1))  # 0 ** 0 is flat


def _tie_sharing(loses: Callable[[Node, Node], Node]) -> tuple[Partial, Partial]:
    def partial(t: Node, mine: Node, other: Node) -> Node:
        return where(loses(mine, other), 0, where(equal(mine, other), t * 0.5, t))

    return (lambda t, y, a, b: partial(t, a, b)), (lambda t, y, a, b: partial(t, b, a))


def _keep(t: Node, *_: Node) -> Node:
    return t


def _negate(t: Node, *_: Node) -> Node:
    return -t


negative: Pointwise  # rules use these before they are defined
log: Pointwise
where: Pointwise
equal: Pointwise
sign: Pointwise
cos: Pointwise

# fmt: off
add = Pointwise("add", np.add, _keep, _keep, takes=INT64, phrase="adds {} to {}",
                shortcut=_without(0, commutes=True))
subtract = Pointwise("subtract", np.subtract, _keep, _negate, takes=INT64,
                     phrase="subtracts {1} from {0}", shortcut=_without(0, commutes=False))
negative = Pointwise("negative", np.negative, _negate, takes=INT64,
                     shortcut=lambda x: x.args[0] if x.prim is negative else None)
multiply = Pointwise("multiply", np.multiply, lambda t, y, a, b: t * b, lambda t, y, a, b: t * a,
                     takes=INT64, phrase="multiplies {} by {}",
                     shortcut=_without(1, commutes=True))
# A back end may round it once, so it is only for where that cannot matter, as in a polynomial.
multiply_add = Pointwise("multiply_add", lambda a, b, c: a * b + c, lambda t, y, a, b, c: t * b,
                         lambda t, y, a, b, c: t * a, _keep)
divide = Pointwise("divide", np.divide, lambda t, y, a, b: t / b, lambda t, y, a, b: -(t * y) / b,
                   phrase="divides {} by {}", shortcut=_without(1, commutes=False))
floor_divide = Pointwise("floor_divide", np.floor_divide, takes=INT64)
remainder = Pointwise("remainder", np.remainder, _keep,
                      lambda t, y, a, b: -t * floor_divide(a, b), takes=INT64)
square = Pointwise("square", np.square, lambda t, y, x: t * (2 * x), takes=INT64,
                   shortcut=_square_shortcut)
power = Pointwise("power", _ieee_power, _power_base,
                  lambda t, y, a, b: t * (y * log(where(equal(a, 0) & (b > 0), 1, a))),
                  phrase="raises {} to {}", shortcut=_power_shortcut)
sqrt = Pointwise("sqrt", np.sqrt, lambda t, y, x: t * (0.5 / y))

absolute = Pointwise("absolute", np.absolute, lambda t, y, x: t * sign(x), takes=INT64)
sign = Pointwise("sign", np.sign, takes=INT64)
floor = Pointwise("floor", np.floor)
ceil = Pointwise("ceil", np.ceil)
rint = Pointwise("rint", np.rint)
maximum = Pointwise("maximum", np.maximum, *_tie_sharing(Node.__lt__), takes=INT64)
minimum = Pointwise("minimum", np.minimum, *_tie_sharing(Node.__gt__), takes=INT64)
relu = Pointwise("relu", lambda x: np.maximum(x, 0), lambda t, y, x: where(y <= 0, 0, t))
where = _Where("where", np.where, None, _keep, _keep, shortcut=_where_shortcut)

exp = Pointwise("exp", np.exp, lambda t, y, x: t * y)
expm1 = Pointwise("expm1", np.expm1, lambda t, y, x: t * exp(x))
log = Pointwise("log", np.log, lambda t, y, x: t / x)
log1p = Pointwise("log1p", np.log1p, lambda t, y, x: t / (1 + x))
sin = Pointwise("sin", np.sin, lambda t, y, x: t * cos(x))
cos = Pointwise("cos", np.cos, lambda t, y, x: t * -sin(x))
tan = Pointwise("tan", np.tan, lambda t, y, x: t * (1 + square(y)))
arctan = Pointwise("arctan", np.arctan, lambda t, y, x: t / (1 + square(x)))
tanh = Pointwise("tanh", np.tanh, _tanh_partial)
sigmoid = Pointwise("sigmoid", _sigmoid, _sigmoid_partial)
softplus = Pointwise("softplus", lambda x: np.logaddexp(x, 0), lambda t, y, x: t * sigmoid(x))
erf = Pointwise("erf", scipy_special("erf"),
                lambda t, y, x: t * (2 / math.sqrt(math.pi) * exp(-square(x))))

equal = Pointwise("equal", np.equal, takes=INT64, gives=BOOL, phrase="compares {} with {}")
less = Pointwise("less", np.less, takes=INT64, gives=BOOL, phrase="compares {} with {}")
less_equal = Pointwise("less_equal", np.less_equal, takes=INT64, gives=BOOL,
                       phrase="compares {} with {}")
logical_and = Pointwise("logical_and", np.logical_and, takes=BOOL, shortcut=_logic(True))
logical_or = Pointwise("logical_or", np.logical_or, takes=BOOL, shortcut=_logic(False))
logical_not = Pointwise("logical_not", np.logical_not, takes=BOOL, shortcut=_not_shortcut)
# fmt: on

TRANSPOSE.register(add)(lambda node, ct, _: [ct, ct])
TRANSPOSE.register(subtract)(lambda node, ct, linear: [ct, -ct if linear[1] else None])
TRANSPOSE.register(negative)(lambda node, ct, _: [-ct])
TRANSPOSE.register(divide)(lambda node, ct, _: [ct / node.args[1], None])
TRANSPOSE.register(multiply)(
    lambda node, ct, linear: [ct * node.args[1 - i] if linear[i] else None for i in (0, 1)]
)
TRANSPOSE.register(where)(
    lambda node, ct, linear: [
        None,
        where(node.args[0], ct, 0) if linear[1] else None,
        where(node.args[0], 0, ct) if linear[2] else None,
    ]
)


def is_nan(x: Node) -> Node:
    return ~equal(x, x)


def is_finite(x: Node) -> Node:
    return absolute(x) < math.inf
