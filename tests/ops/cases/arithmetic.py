"""Elementwise ops, activations and Python's operators."""

from math import inf, nan

from tests.ops.case import BATCH, bools, case, given, ints, normal, positive, uniform

ROWS = [BATCH, 19]  # whole vectors and a remainder, at any vector width
TIED = {"x": given([1.0, 2.0, 3.0]), "y": given([3.0, 2.0, 1.0]), "differences": False}
CORNER = {"x": given([-1.0, 0.0, 2.0]), "differences": False}
UNUSUAL = given([0.0, 1.5, inf, -inf, nan])
UNUSUAL_COLUMN = given([[0.0], [inf], [nan]])
VALUES_ONLY = {"pytorch": None, "differences": False}

ON_ANY_NUMBER = "identity negative abs sign floor ceil round square exp expm1 sin cos arctan tanh"
ACTIVATIONS = "erf relu sigmoid softplus leaky_relu elu selu gelu silu mish log_sigmoid"
ON_POSITIVE_NUMBERS = "sqrt reciprocal log log2 log10 log1p"
ARITHMETIC = "add subtract multiply divide floor_divide remainder maximum minimum"
COMPARISONS = "equal not_equal less less_equal greater greater_equal"
SIGNS = ("+", "-", "*", "/", "%", "**")


def each(names, arguments, **keywords):
    return [case(f"{name}({arguments})", **keywords) for name in names.split()]


CASES = [
    *each(ON_ANY_NUMBER, "x", x=normal(ROWS, std=2)),
    *each(ACTIVATIONS, "x", x=normal(ROWS, std=3)),
    *each(ON_POSITIVE_NUMBERS, "x", x=positive(ROWS)),
    *each("negative abs sign floor ceil round square exp", "x", x=ints([11])),
    *each("relu abs leaky_relu elu sign floor", "x", **CORNER),
    *each("isnan isinf isfinite", "x", x=UNUSUAL),
    *each("isnan isinf isfinite", "x", x=ints([3])),
    *each("absolute trunc exp2 sinh cosh arcsinh erfc ndtr expit", "x", x=normal(ROWS, std=2)),
    *each("deg2rad rad2deg softsign relu6 hardswish", "x", x=normal(ROWS, std=4)),
    *each("arcsin arccos arctanh erfinv", "x", x=uniform(ROWS, -0.9, 0.9)),
    *(case("gammaln(x)", x=x) for x in (uniform(ROWS, 0.3, 30), uniform([7], -1.8, -1.2))),
    # PyTorch's own slopes for these two have only single precision.
    *(case("digamma(x)", x=x, pytorch=None) for x in (positive(ROWS), uniform([7], -1.8, -1.2))),
    case("hardsigmoid(x)", x=normal(ROWS, std=4), pytorch="relu6(x + 3) / 6"),
    *each("arctan2 hypot logaddexp", "x, y", x=normal(ROWS, std=3), y=[19]),
    *each("xlogy xlog1py mod", "x, y", x=ROWS, y=positive([19])),
    case("betaln(x, y)", x=positive(ROWS), y=positive([19])),
    case("polygamma(2, x)", x=positive(ROWS)),
    case("logit(x)", x=uniform(ROWS, 0.1, 0.9)),
    case("arccosh(x)", x=uniform(ROWS, 1.2, 9)),
    case("cbrt(x)", x=uniform(ROWS, -9, -0.5), pytorch="-((-x) ** (1 / 3))"),
    case("nan_to_num(x, nan=2.0)", x=given([1.5, nan, -3.0]), differences=False),
    # What is rewritten for stability
    case("log(1 + exp(x))", x=normal(ROWS, std=3)),
    case("log(1 - sigmoid(x))", x=normal(ROWS, std=3)),
    case("(exp(x) - 1) / (1 - exp(y))", x=ROWS, y=positive([19])),
    case("tan(x)", x=uniform(ROWS, -1.3, 1.3)),
    case("exp(x)", x=[]),
    case("exp(x)", x=[2, 0, 3]),
    case("round(x)", x=given([-2.5, -0.5, 0.5, 1.5, 2.5]), differences=False),
    case("round(x, decimals=1)", x=[11]),
    case("round(x, decimals=-1)", x=normal([11], std=40)),
    case("round(x, decimals=-1)", x=given([-25, -14, 5, 15, 16, 2**24 + 11, 2**62 + 3])),
    case("round(x, decimals=2)", x=given([-7, 2**24 + 1])),
    case("leaky_relu(x, negative_slope=0.3)", x=[11]),
    case("elu(x, alpha=0.4)", x=[11]),
    case("gelu(x, approximate='tanh')", x=normal(ROWS, std=3)),
    case("softmax(x)", x=normal(ROWS, std=3)),
    case("softmax(x, axis=0)", x=[BATCH, 5]),
    case("softmax(x, axis=1)", x=[2, 1, 3]),
    case("softmax(x, axis=[1, 2])", x=[2, 3, 5], pytorch="softmax(x.flatten(1)).view_as(x)"),
    case("log_softmax(x)", x=normal(ROWS, std=3)),
    case("log_softmax(x, axis=1)", x=[2, 5, 3]),
    case("log_softmax(x)", x=[2, 0]),
    case("x * stop_gradient(x)", x=ROWS, differences=False),
    # Two operands
    *each(ARITHMETIC, "x, y", x=normal(ROWS, std=3), y=positive([19])),
    *each(ARITHMETIC, "x, y", x=ints([11], -20, 20), y=given([[-3], [4]])),
    *each("floor_divide remainder", "x, y", x=normal([11], std=3), y=given([[-0.75], [1.5]])),
    *each("maximum minimum", "x, y", **TIED),
    *each(COMPARISONS, "x, y", x=ints([BATCH, 1, 5], 0, 3), y=ints([4, 1], 0, 3)),
    *each(COMPARISONS, "x, y", x=UNUSUAL, y=UNUSUAL_COLUMN),
    *each("logical_and logical_or logical_xor", "x, y", x=bools(ROWS), y=bools([19])),
    case("logical_not(x)", x=bools(ROWS)),
    case("power(x, y)", x=positive(ROWS), y=[19]),
    case("power(x, y)", x=uniform([11], -2, -1), y=ints([3, 1], -3, 4)),
    case("power(x, 5)", x=ints([11])),
    case("power(x, 0)", x=ints([11])),
    *(case(f"x ** {exponent}", x=[11]) for exponent in (0, 1, 2, 3, 4, 7)),
    *(case(f"x ** {exponent}", x=positive([11])) for exponent in (0.5, 1.5, -1, -2)),
    # Broadcasting
    case("x * y", x=[BATCH, 1, 5], y=[3, 1]),
    case("x * y", x=[1, 1], y=[BATCH, 7]),
    case("x * y", x=[], y=[3, 7]),
    case("x * y", x=[], y=[]),
    case("x * y", x=[0, 3], y=[1, 3]),
    case("x / y", x=[2, 1, 3, 1], y=positive([5, 1, 2])),
    case("x[:, None] - x", x=[BATCH]),
    # Mixed dtypes
    case("x * y", x=[11], y=ints([11])),
    case("x * y", x=[11], y=bools([11])),
    case("x + y", x=ints([11]), y=bools([11])),
    case("x * 0.5", x=ints([11])),
    case("x / batch", x=[BATCH, 2]),
    case("x * [1, 2, 3]", x=[2, 3], pytorch="x * torch.tensor([1, 2, 3])"),
    case("cast(x, 'int')", x=normal(ROWS, std=4)),
    case("cast(x, 'bool')", x=UNUSUAL),
    case("cast(x, 'bool')", x=ints([11], -1, 2)),
    case("cast(x, 'float')", x=ints([11])),
    case("cast(x, 'float')", x=bools([11])),
    case("cast(x, 'int')", x=bools([11])),
    case("cast(x, 'float64') * y", x=[11], y=[11], dtype="float64"),
    case("cast(x, 'float32') * 2.5", x=[11], dtype="float32", differences=False),
    # Choosing
    case("where(c, x, y)", c=bools([BATCH, 1]), x=ROWS, y=[19]),
    case("where(x > 0, x * x, -1.5)", x=ROWS),
    case("where(c, x, 0)", c=bools([11]), x=ints([11])),
    case("where(c, x, y)", c=bools([11]), x=bools([11]), y=bools([11])),
    case("clip(x, -0.5, 0.75)", x=ROWS),
    case("clip(x, min=0.25)", x=[11]),
    case("clip(x, max=0.25)", x=[11]),
    case("clip(x, low, high)", x=ROWS, low=uniform([19], -1, 0), high=uniform([BATCH, 1], 0, 1)),
    case(
        "clip(x, low, high)", x=ints([2]), low=UNUSUAL_COLUMN, high=given([1.0, nan]), **VALUES_ONLY
    ),
    case("clip(x, 1, -1)", x=[11]),
    case("clip(x, -2, 3)", x=ints([11])),
    # Operators, from either side
    *(case(f"x {sign} y", x=positive([7]), y=positive([7])) for sign in SIGNS),
    *(case(f"3.5 {sign} x", x=positive([7])) for sign in SIGNS if sign != "%"),
    case("3.5 % x", x=positive([7]), pytorch="remainder(3.5, x)"),
    case("x // y", x=positive([7]), y=positive([7]), pytorch="floor(x / y)"),
    case("3.5 // x", x=positive([7]), pytorch="floor(3.5 / x)"),
    *(case(f"x {sign} 1", x=given([0, 1, 2])) for sign in ("<", "<=", ">", ">=")),
    *(case(f"1 {sign} x", x=given([0.0, 1.0, 2.0])) for sign in ("<", ">=")),
    case("-x", x=[7]),
    case("+x * x", x=[7]),
    case("~x & y | z", x=bools([19]), y=bools([19]), z=bools([19])),
    case("True & x", x=bools([7])),
    case("False | x", x=bools([7])),
]
