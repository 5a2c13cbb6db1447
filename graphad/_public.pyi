"""The public names, for editors and type checkers. `make reference` writes this file."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from graphad import edit, hooks, optim
from graphad.data.predicting import load_data, predict
from graphad.debug.diagnosis.doctor import diagnose
from graphad.debug.gradcheck.check import gradcheck
from graphad.debug.profiling import profile
from graphad.edit.pruning import prune
from graphad.errors import GraphadError, GraphadWarning
from graphad.fitting.fit import fit
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.interop.functions import function
from graphad.interop.pytorch.module import from_torch
from graphad.ir.sizes import Size
from graphad.loading import load, loads
from graphad.model.hooks import Hook
from graphad.model.model import Model
from graphad.ops.arithmetic import DTypeName
from graphad.ops.blocks import block
from graphad.ops.checks import Axes
from graphad.ops.complex import Norm
from graphad.ops.convolution import Padding, PerAxis
from graphad.ops.custom import external, op
from graphad.ops.losses import Reduction
from graphad.sampling.sample import sample
from graphad.searching.run import search
from graphad.training.run import train
from graphad.training.trainer import Trainer
from graphad.viz.drawing import draw

Dim: TypeAlias = int | str | Size
Value: TypeAlias = Vertex | ArrayLike | Size | Sequence[Any]

__all__ = [
    "Graph",
    "GraphadError",
    "GraphadWarning",
    "Hook",
    "Model",
    "Trainer",
    "Vertex",
    "abs",
    "absolute",
    "accuracy",
    "add",
    "all",
    "angle",
    "any",
    "arange",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "argsort",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "batchnorm",
    "bce_with_logits",
    "bernoulli_logpmf",
    "beta_logpdf",
    "betaln",
    "binomial_logpmf",
    "block",
    "broadcast_to",
    "cast",
    "cauchy_logpdf",
    "cbrt",
    "ceil",
    "checkpoint",
    "cho_solve",
    "cholesky",
    "clip",
    "concat",
    "concatenate",
    "cond",
    "conj",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "convolve",
    "cos",
    "cosh",
    "count_nonzero",
    "cross",
    "cross_entropy",
    "cumprod",
    "cumsum",
    "deg2rad",
    "dense",
    "det",
    "diag",
    "diagnose",
    "diagonal",
    "diff",
    "digamma",
    "dirichlet_logpdf",
    "divide",
    "dot",
    "draw",
    "dropout",
    "edit",
    "eigh",
    "eigvalsh",
    "einsum",
    "elu",
    "embedding",
    "ensure",
    "ensure_size",
    "equal",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp",
    "exp2",
    "expand_dims",
    "expit",
    "expm",
    "expm1",
    "exponential_logpdf",
    "external",
    "eye",
    "fft",
    "fft2",
    "fftfreq",
    "fit",
    "fixed_point",
    "flatten",
    "flip",
    "floor",
    "floor_divide",
    "from_torch",
    "full",
    "full_like",
    "function",
    "gamma_logpdf",
    "gammainc",
    "gammaln",
    "gelu",
    "grad",
    "gradcheck",
    "greater",
    "greater_equal",
    "groupnorm",
    "gru",
    "hardsigmoid",
    "hardswish",
    "hessian",
    "hooks",
    "huber",
    "hypot",
    "i0e",
    "i1e",
    "identity",
    "ifft",
    "ifft2",
    "imag",
    "input",
    "interp",
    "inv",
    "irfft",
    "isfinite",
    "isinf",
    "isnan",
    "j0",
    "j1",
    "jacobian",
    "jvp",
    "kl_div",
    "l1_penalty",
    "l2_penalty",
    "layernorm",
    "leaky_relu",
    "less",
    "less_equal",
    "linspace",
    "load",
    "load_data",
    "loads",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_ndtr",
    "log_sigmoid",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "lognormal_logpdf",
    "logsumexp",
    "low_rank",
    "lstm",
    "lstsq",
    "mae",
    "matmul",
    "max",
    "max_pool1d",
    "max_pool2d",
    "maximum",
    "mean",
    "median",
    "min",
    "minimum",
    "mish",
    "mod",
    "moveaxis",
    "mse",
    "multiply",
    "multivariate_normal_logpdf",
    "nan_to_num",
    "nanmean",
    "nansum",
    "ndtr",
    "ndtri",
    "negative",
    "negative_binomial_logpmf",
    "norm",
    "normal_logcdf",
    "normal_logpdf",
    "not_equal",
    "odeint",
    "one_hot",
    "ones",
    "ones_like",
    "op",
    "optim",
    "outer",
    "pad",
    "param",
    "poisson_logpmf",
    "polygamma",
    "polyval",
    "power",
    "predict",
    "prod",
    "profile",
    "prune",
    "ptp",
    "qr",
    "quantile",
    "rad2deg",
    "random_normal",
    "random_uniform",
    "ravel",
    "real",
    "reciprocal",
    "relu",
    "relu6",
    "remainder",
    "repeat",
    "repeat_elements",
    "reshape",
    "rfft",
    "rmsnorm",
    "roll",
    "root",
    "round",
    "sample",
    "scan",
    "scatter",
    "scatter_add",
    "scatter_max",
    "search",
    "searchsorted",
    "selu",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sinc",
    "sinh",
    "size",
    "slogdet",
    "softmax",
    "softplus",
    "softsign",
    "solve",
    "solve_triangular",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stop_gradient",
    "student_t_logpdf",
    "subtract",
    "sum",
    "svd",
    "swapaxes",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "topk",
    "trace",
    "train",
    "transpose",
    "trapezoid",
    "tril",
    "triu",
    "trunc",
    "upsample",
    "var",
    "vjp",
    "vmap",
    "voigt_profile",
    "where",
    "while_loop",
    "xlog1py",
    "xlogy",
    "zeros",
    "zeros_like",
]

def input(
    name: str, shape: Sequence[Dim | str], dtype: Any = "float", *, standardize: bool = False
) -> Vertex:
    """Declares data of the `dtype` float, int, bool or complex.

    A name in `shape` is a size that data gives. With `standardize`, the graph reads
    `(x - mean) / scale`, where `name.mean` and `name.scale` are parameters that do not train.
    Training sets them from its rows.
    """

def param(
    *name_and_shape: Any,
    shape: Any = None,
    init: Any = None,
    value: Any = None,
    trainable: bool = True,
    bounds: Any = None,
    constraint: Literal["ordered", "simplex"] | None = None,
    dtype: Literal["float", "complex"] | None = None,
    doubt: str | None = None,
    name: str | None = None,
) -> Vertex:
    """Declares a parameter by `shape` and `init`, or by its starting `value`.

    `init` is a number, `zeros`, `ones`, `normal(std=1)`, `uniform(low, high)`, `glorot`, `he` or
    `orthogonal`: by default `glorot` for matrices and `zeros` otherwise. In Python the name may
    come first, as in `ga.param("w", [3, 3])`. In place of the shape, a number, an array or a list
    with floats is a value. `bounds` is `[low, high]`, each a number or an array. Along the last
    axis, the `constraint` `ordered` makes it rise, and `simplex` makes it shares that sum to 1. It
    is complex if its value is, or with `dtype=complex`. With a `doubt`, which an import from ONNX
    may leave, training it is an error that gives this reason.
    """

def repeat(
    f: Callable[..., Any], x: Any, times: int, *, name: str | None = None, **keywords: Any
) -> Vertex:
    """`f` applied `times` times, with fresh parameters under `name.0`, `name.1` and so on."""

def scan(
    f: Callable[..., Any],
    carry: Any,
    times: Dim | None = None,
    over: Any = None,
    axis: int | None = None,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """A loop with shared parameters. Returns the carry after each step, stacked along `axis`.

    `f(carry)` returns the next carry, and runs `times` times. With `over`, `f(carry, item)` runs
    once for each item along `axis`, which is 0 by default. The carry and `over` may be tuples.
    """

def cond(
    c: Any,
    f: Callable[..., Any],
    g: Callable[..., Any],
    *args: Any,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """`f(*args)` if the scalar `c` is true, and else `g(*args)`. Only that one runs."""

def checkpoint(
    f: Callable[..., Any], *args: Any, name: str | None = None, **keywords: Any
) -> Vertex:
    """`f(*args)`, recomputed in the backward pass instead of storing its intermediate values."""

def while_loop(
    test: Callable[..., Any],
    f: Callable[..., Any],
    carry: Any,
    max_steps: int = 10000,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """Replaces the carry by `f(carry)` while the scalar `test(carry)` is true, and gives the last.

    The carry may be a tuple. It is an error if the test is still true after `max_steps` steps.
    """

def vmap(
    f: Callable[..., Any], *arrays: Any, axis: int = 0, name: str | None = None, **keywords: Any
) -> Vertex:
    """`f` of the arrays' items along `axis`, stacked along that axis, with one set of parameters.

    The items are computed together, not in a loop. Further keywords go to `f` whole.
    """

def fixed_point(
    f: Callable[..., Any],
    start: Any,
    tol: float | None = None,
    max_steps: int | None = None,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """The `z` with `z = f(z)`, iterated from `start` and differentiated implicitly.

    It stops when each element's estimated error is within `tol * abs(z)`, or only rounding changes
    it. `tol` defaults to 1e-6 in float32 and 1e-12 in float64. It is an error not to converge
    within `max_steps`, which defaults to 1000.
    """

def odeint(
    f: Callable[..., Any],
    y0: Any,
    times: Any,
    rtol: float = 1e-06,
    atol: float = 1e-09,
    method: Literal["auto", "nonstiff", "stiff"] = "auto",
    max_steps: int = 100000,
    event: Callable[..., Any] | None = None,
    reset: Callable[..., Any] | None = None,
    jumps: Any = None,
    jump: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """Solves `dy/dt = f(y, t)` from `y0` at `times[0]`, and stacks the states at the `times`.

    The state may be a tuple. Each step's error is within `atol + rtol * abs(y)`, and `auto` changes
    to the stiff method when it needs to. Where the scalar `event(y, t)` falls through zero, the
    state becomes `reset(y, t)`. At `jumps[i]`, it becomes `jump(y, i)`.
    """

def root(
    f: Callable[..., Any],
    start: Any,
    tol: float | None = None,
    max_steps: int | None = None,
    *,
    name: str | None = None,
    **keywords: Any,
) -> Vertex:
    """The `z` with `f(z) = 0`, by Newton's method from `start`, and differentiated implicitly.

    `z` may be a tuple. It stops after a step within `tol * abs(z)`, which by default leaves only
    rounding. It is an error to find no root within `max_steps`, which defaults to 100.
    """

def grad(y: Value, x: Value, *, name: str | None = None) -> Vertex:
    """The gradient of the scalar `y` with respect to `x`: an input, a parameter or a vertex."""

def jvp(y: Value, x: Value, dx: Value, *, name: str | None = None) -> Vertex:
    """The Jacobian-vector product: the derivative of `y` as `x` moves in the direction `dx`."""

def vjp(y: Value, x: Value, dy: Value, *, name: str | None = None) -> Vertex:
    """The gradient of `sum(y * dy)` with respect to `x`, with `dy` held fixed."""

def jacobian(y: Value, x: Value, *, name: str | None = None) -> Vertex:
    """The derivatives of `y` with respect to `x`, with the axes of `y` and then those of `x`."""

def hessian(y: Value, x: Value, *, name: str | None = None) -> Vertex:
    """The second derivatives of the scalar `y`, with the axes of `x` twice."""

def stop_gradient(x: Value, *, name: str | None = None) -> Vertex:
    """`x`, through which no gradient passes."""

def l2_penalty(
    v: Value,
    match: str = "*.weight",
    of: str | Sequence[str] | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The sum of squares of the parameters that `v` depends on and whose paths fit `match`.

    `of` restricts it to the parameters of those ops, such as `[dense]`.
    """

def l1_penalty(
    v: Value,
    match: str = "*.weight",
    of: str | Sequence[str] | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The sum of absolute values of the parameters, selected as for `l2_penalty`."""

def add(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x + y`."""

def subtract(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x - y`."""

def multiply(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x * y`."""

def divide(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x / y`, always a float."""

def floor_divide(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x // y`."""

def remainder(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x % y`, with the sign of `y`."""

def mod(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """The same as `remainder`."""

def maximum(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """The larger of the two. A tie shares the gradient evenly."""

def minimum(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """The smaller of the two. A tie shares the gradient evenly."""

def equal(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """Whether the elements are equal."""

def less(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x < y`."""

def less_equal(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x <= y`."""

def negative(x: Value, *, name: str | None = None) -> Vertex:
    """`-x`."""

def abs(x: Value, *, name: str | None = None) -> Vertex:
    """The magnitude, with slope 0 at 0."""

def absolute(x: Value, *, name: str | None = None) -> Vertex:
    """The same as `abs`."""

def sign(x: Value, *, name: str | None = None) -> Vertex:
    """-1, 0 or 1, with slope 0."""

def square(x: Value, *, name: str | None = None) -> Vertex:
    """`x * x`."""

def sqrt(x: Value, *, name: str | None = None) -> Vertex:
    """The square root."""

def exp(x: Value, *, name: str | None = None) -> Vertex:
    """The exponential."""

def expm1(x: Value, *, name: str | None = None) -> Vertex:
    """`exp(x) - 1`, accurate near 0."""

def log(x: Value, *, name: str | None = None) -> Vertex:
    """The natural logarithm."""

def log1p(x: Value, *, name: str | None = None) -> Vertex:
    """`log(1 + x)`, accurate near 0."""

def identity(x: Value, *, name: str | None = None) -> Vertex:
    """`x` itself."""

def power(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x ** y`. The result is an integer only if `x` is, and `y` is a constant integer >= 0."""

def reciprocal(x: Value, *, name: str | None = None) -> Vertex:
    """`1 / x`."""

def exp2(x: Value, *, name: str | None = None) -> Vertex:
    """`2 ** x`."""

def log2(x: Value, *, name: str | None = None) -> Vertex:
    """The logarithm to base 2."""

def log10(x: Value, *, name: str | None = None) -> Vertex:
    """The logarithm to base 10."""

def floor(x: Value, *, name: str | None = None) -> Vertex:
    """The nearest whole number below, with slope 0."""

def ceil(x: Value, *, name: str | None = None) -> Vertex:
    """The nearest whole number above, with slope 0."""

def trunc(x: Value, *, name: str | None = None) -> Vertex:
    """The nearest whole number towards 0, with slope 0."""

def round(x: Value, decimals: int = 0, *, name: str | None = None) -> Vertex:
    """The nearest multiple of `10 ** -decimals`, halves going to the even one, with slope 0."""

def clip(
    x: Value, min: Value | None = None, max: Value | None = None, *, name: str | None = None
) -> Vertex:
    """`x` held between `min` and `max`. Its slope is 0 at the corners."""

def where(condition: Value, x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x` where the condition holds, and `y` elsewhere."""

def not_equal(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """Whether the elements differ."""

def greater(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x > y`."""

def greater_equal(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x >= y`."""

def logical_and(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x & y`, on booleans."""

def logical_or(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x | y`, on booleans."""

def logical_xor(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """Whether exactly one of two booleans holds."""

def logical_not(x: Value, *, name: str | None = None) -> Vertex:
    """`~x`, on booleans."""

def isnan(x: Value, *, name: str | None = None) -> Vertex:
    """Whether an element is NaN."""

def isinf(x: Value, *, name: str | None = None) -> Vertex:
    """Whether an element is infinite."""

def isfinite(x: Value, *, name: str | None = None) -> Vertex:
    """Whether an element is neither infinite nor NaN."""

def nan_to_num(x: Value, nan: float = 0.0, *, name: str | None = None) -> Vertex:
    """`x`, with `nan` in place of NaN, and the largest numbers in place of the infinities."""

def cast(x: Value, dtype: DTypeName, *, name: str | None = None) -> Vertex:
    """`x` in another dtype; `float` is the graph's. Between floats it is differentiable."""

def sin(x: Value, *, name: str | None = None) -> Vertex:
    """The sine."""

def cos(x: Value, *, name: str | None = None) -> Vertex:
    """The cosine."""

def tan(x: Value, *, name: str | None = None) -> Vertex:
    """The tangent."""

def arcsin(x: Value, *, name: str | None = None) -> Vertex:
    """The inverse sine."""

def arccos(x: Value, *, name: str | None = None) -> Vertex:
    """The inverse cosine."""

def arctan(x: Value, *, name: str | None = None) -> Vertex:
    """The inverse tangent."""

def hypot(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`sqrt(x ** 2 + y ** 2)`, without overflow, and with slope 0 at 0."""

def sinh(x: Value, *, name: str | None = None) -> Vertex:
    """The hyperbolic sine."""

def cosh(x: Value, *, name: str | None = None) -> Vertex:
    """The hyperbolic cosine."""

def tanh(x: Value, *, name: str | None = None) -> Vertex:
    """The hyperbolic tangent."""

def arcsinh(x: Value, *, name: str | None = None) -> Vertex:
    """The inverse hyperbolic sine."""

def arccosh(x: Value, *, name: str | None = None) -> Vertex:
    """The inverse hyperbolic cosine."""

def arctanh(x: Value, *, name: str | None = None) -> Vertex:
    """The inverse hyperbolic tangent."""

def cbrt(x: Value, *, name: str | None = None) -> Vertex:
    """The cube root."""

def erf(x: Value, *, name: str | None = None) -> Vertex:
    """The error function."""

def erfc(x: Value, *, name: str | None = None) -> Vertex:
    """`1 - erf(x)`, accurate in the tail."""

def erfinv(x: Value, *, name: str | None = None) -> Vertex:
    """The inverse of `erf`."""

def expit(x: Value, *, name: str | None = None) -> Vertex:
    """SciPy's name for `sigmoid`."""

def gammaln(x: Value, *, name: str | None = None) -> Vertex:
    """The logarithm of the magnitude of the gamma function."""

def deg2rad(x: Value, *, name: str | None = None) -> Vertex:
    """Degrees as radians."""

def rad2deg(x: Value, *, name: str | None = None) -> Vertex:
    """Radians as degrees."""

def ndtr(x: Value, *, name: str | None = None) -> Vertex:
    """The distribution function of the standard normal."""

def logit(x: Value, *, name: str | None = None) -> Vertex:
    """The inverse of `sigmoid`."""

def digamma(x: Value, *, name: str | None = None) -> Vertex:
    """The derivative of `gammaln`."""

def polygamma(n: int, x: Value, *, name: str | None = None) -> Vertex:
    """The `n`th derivative of `digamma`."""

def arctan2(y: Value, x: Value, *, name: str | None = None) -> Vertex:
    """The angle whose tangent is `y / x`, in the right quadrant."""

def betaln(a: Value, b: Value, *, name: str | None = None) -> Vertex:
    """The logarithm of the magnitude of the beta function."""

def logaddexp(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`log(exp(x) + exp(y))`, without overflow. Where both are -inf, the gradient is 0."""

def xlogy(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x * log(y)`, which is 0 where `x` is."""

def xlog1py(x: Value, y: Value, *, name: str | None = None) -> Vertex:
    """`x * log1p(y)`, which is 0 where `x` is."""

def erfcx(x: Value, *, name: str | None = None) -> Vertex:
    """`exp(x ** 2) * erfc(x)`, without overflow."""

def log_ndtr(x: Value, *, name: str | None = None) -> Vertex:
    """`log(ndtr(x))`, accurate in both tails."""

def ndtri(x: Value, *, name: str | None = None) -> Vertex:
    """The inverse of `ndtr`."""

def sinc(x: Value, *, name: str | None = None) -> Vertex:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0."""

def j0(x: Value, *, name: str | None = None) -> Vertex:
    """The Bessel function of the first kind, of order 0."""

def j1(x: Value, *, name: str | None = None) -> Vertex:
    """The Bessel function of the first kind, of order 1."""

def i0e(x: Value, *, name: str | None = None) -> Vertex:
    """The modified Bessel function of order 0, times `exp(-abs(x))`."""

def i1e(x: Value, *, name: str | None = None) -> Vertex:
    """The modified Bessel function of order 1, times `exp(-abs(x))`."""

def voigt_profile(x: Value, sigma: Value, gamma: Value, *, name: str | None = None) -> Vertex:
    """A normal density of deviation `sigma`, convolved with a Cauchy one of half-width `gamma`."""

def gammainc(a: Value, x: Value, *, name: str | None = None) -> Vertex:
    """The regularised lower incomplete gamma function, for `a` above 0 and up to 2 million."""

def real(x: Value, *, name: str | None = None) -> Vertex:
    """The real part."""

def imag(x: Value, *, name: str | None = None) -> Vertex:
    """The imaginary part."""

def conj(x: Value, *, name: str | None = None) -> Vertex:
    """The complex conjugate."""

def angle(x: Value, *, name: str | None = None) -> Vertex:
    """The angle from the positive real axis, from `-pi` to `pi`."""

def fft(
    x: Value,
    n: Dim | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The discrete Fourier transform along an axis, which is first cut or padded to `n`."""

def ifft(
    x: Value,
    n: Dim | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The inverse of `fft`."""

def rfft(
    x: Value,
    n: Dim | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The `fft` of real numbers, without the negative frequencies."""

def irfft(
    x: Value,
    n: Dim | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The inverse of `rfft`. Without `n`, the result has an even length."""

def fft2(
    x: Value,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The `fft` along two axes, which are first cut or padded to the lengths `s`."""

def ifft2(
    x: Value,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The inverse of `fft2`."""

def fftfreq(n: Dim, d: Value = 1.0, *, name: str | None = None) -> Vertex:
    """The frequencies of an `fft` of `n` samples that are `d` apart."""

def sum(x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None) -> Vertex:
    """The sum."""

def mean(x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None) -> Vertex:
    """The mean."""

def max(x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None) -> Vertex:
    """The largest element. Ties share the gradient evenly."""

def min(x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None) -> Vertex:
    """The smallest element. Ties share the gradient evenly."""

def any(x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None) -> Vertex:
    """Whether any element is true, or not zero."""

def all(x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None) -> Vertex:
    """Whether every element is true, or not zero."""

def count_nonzero(
    x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """How many elements are true, or not zero."""

def ptp(x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None) -> Vertex:
    """The range: the maximum minus the minimum."""

def nansum(
    x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """The sum of the elements that are not NaN."""

def nanmean(
    x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """The mean of the elements that are not NaN."""

def argmax(
    x: Value, axis: int | None = None, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """The index of the first largest element."""

def argmin(
    x: Value, axis: int | None = None, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """The index of the first smallest element."""

def var(
    x: Value, axis: Axes = None, ddof: int = 0, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """The variance."""

def std(
    x: Value, axis: Axes = None, ddof: int = 0, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """The standard deviation. Its gradient is 0 where all the elements are equal."""

def norm(
    x: Value,
    ord: float | None = None,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    name: str | None = None,
) -> Vertex:
    """The Euclidean norm, or the `ord`-norm of vectors. Its gradient is 0 at 0."""

def logsumexp(
    x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """`log(sum(exp(x)))`, without overflow. Elements that are all -inf get a gradient of 0."""

def cumsum(x: Value, axis: int | None = None, *, name: str | None = None) -> Vertex:
    """The running sum along an axis, or else of all the elements."""

def cumprod(x: Value, axis: int | None = None, *, name: str | None = None) -> Vertex:
    """The running product along an axis, or else of all the elements."""

def prod(x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None) -> Vertex:
    """The product. Its derivatives are right at zeros too."""

def argsort(x: Value, axis: int | None = -1, *, name: str | None = None) -> Vertex:
    """The indices that sort along an axis. Equal elements keep their order, and NaN goes last."""

def sort(x: Value, axis: int | None = -1, *, name: str | None = None) -> Vertex:
    """The elements in rising order along an axis."""

def median(
    x: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """The middle element, or the mean of the middle two."""

def searchsorted(
    a: Value, v: Value, side: Literal["left", "right"] = "left", *, name: str | None = None
) -> Vertex:
    """The indices at which `v` would go into the sorted vector `a`: before equals, or after."""

def interp(
    x: Value,
    xp: Value,
    fp: Value,
    left: Value | None = None,
    right: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """Straight lines between the points `(xp, fp)`, and the end's value beyond them by default."""

def trapezoid(
    y: Value, x: Value | None = None, dx: Value = 1.0, axis: int = -1, *, name: str | None = None
) -> Vertex:
    """The integral of samples along an axis, at the points `x` or else `dx` apart."""

def polyval(p: Value, x: Value, *, name: str | None = None) -> Vertex:
    """The polynomial with the coefficients `p`, the highest power first."""

def convolve(
    a: Value, v: Value, mode: Literal["full", "same", "valid"] = "full", *, name: str | None = None
) -> Vertex:
    """The convolution of two vectors. One whose length comes from the data must be the longer."""

def quantile(
    x: Value, q: Value, axis: Axes = None, keepdims: bool = False, *, name: str | None = None
) -> Vertex:
    """The quantiles `q`, from 0 to 1, interpolated linearly. The axes of `q` come first."""

def topk(x: Value, k: int, axis: int = -1, *, name: str | None = None) -> Vertex:
    """A tuple of the `k` largest elements along an axis, the largest first, and their indices."""

def reshape(x: Value, shape: Dim | Sequence[Dim], *, name: str | None = None) -> Vertex:
    """The same elements in another shape, in which one size may be -1."""

def ensure_size(x: Value, size: Dim, axis: int = -1, *, name: str | None = None) -> Vertex:
    """`x` unchanged. It is a run-time error if the axis does not have this size."""

def ensure(x: Value, condition: Value, message: str = "", *, name: str | None = None) -> Vertex:
    """`x` unchanged. If the condition is false anywhere, the message is a run-time error."""

def size(x: Value, axis: int | None = None, *, name: str | None = None) -> Vertex:
    """How many elements `x` has for this data: along an axis, or else in all."""

def flatten(x: Value, *, name: str | None = None) -> Vertex:
    """Keeps axis 0 and joins all the others."""

def ravel(x: Value, *, name: str | None = None) -> Vertex:
    """All the elements along one axis."""

def transpose(x: Value, axes: Sequence[int] | None = None, *, name: str | None = None) -> Vertex:
    """The axes in the given order, or else reversed."""

def swapaxes(x: Value, axis1: int, axis2: int, *, name: str | None = None) -> Vertex:
    """Two axes exchanged."""

def moveaxis(x: Value, source: int, destination: int, *, name: str | None = None) -> Vertex:
    """One axis moved to another place."""

def expand_dims(x: Value, axis: int | Sequence[int], *, name: str | None = None) -> Vertex:
    """New axes of size 1, as indexing with `none` gives."""

def squeeze(x: Value, axis: Axes = None, *, name: str | None = None) -> Vertex:
    """Removes the given axes, or by default all that are declared with size 1."""

def broadcast_to(x: Value, shape: Dim | Sequence[Dim], *, name: str | None = None) -> Vertex:
    """`x` repeated to fill a shape."""

def concat(arrays: Sequence[Value], axis: int = 0, *, name: str | None = None) -> Vertex:
    """The arrays joined along an axis that they have."""

def concatenate(arrays: Sequence[Value], axis: int = 0, *, name: str | None = None) -> Vertex:
    """The same as `concat`."""

def stack(arrays: Sequence[Value], axis: int = 0, *, name: str | None = None) -> Vertex:
    """The arrays joined along a new axis."""

def split(
    x: Value, indices_or_sections: int | Sequence[Dim], axis: int = 0, *, name: str | None = None
) -> Vertex:
    """A tuple of that many equal parts, or of the parts between the indices."""

def flip(x: Value, axis: Axes = None, *, name: str | None = None) -> Vertex:
    """The elements in reverse order along the axes."""

def roll(x: Value, shift: int, axis: int | None = None, *, name: str | None = None) -> Vertex:
    """The elements moved along an axis; those that leave at one end come back at the other."""

def tile(x: Value, reps: Dim | Sequence[Dim], *, name: str | None = None) -> Vertex:
    """The whole array repeated along each axis."""

def repeat_elements(
    x: Value, repeats: Dim, axis: int | None = None, *, name: str | None = None
) -> Vertex:
    """Each element repeated in place: NumPy's `repeat`."""

def pad(
    x: Value,
    pad_width: Dim | Sequence[Dim] | Sequence[Sequence[Dim]],
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    constant_values: float = 0,
    *,
    name: str | None = None,
) -> Vertex:
    """Pads the edges. `pad_width` is one width, `[before, after]`, or such a pair for each axis."""

def diff(x: Value, n: int = 1, axis: int = -1, *, name: str | None = None) -> Vertex:
    """The differences between neighbours, taken `n` times. Of booleans, whether they differ."""

def take(x: Value, indices: Value, axis: int | None = None, *, name: str | None = None) -> Vertex:
    """The slices at the indices along an axis. Repeated indices add up in the reverse pass."""

def take_along_axis(x: Value, indices: Value, axis: int = -1, *, name: str | None = None) -> Vertex:
    """Picks one element along the axis for each entry of `indices`, as in NumPy."""

def one_hot(labels: Value, classes: Dim, *, name: str | None = None) -> Vertex:
    """A new last axis with 1 at each label and 0 elsewhere."""

def scatter_add(
    x: Value, indices: Value, values: Value, axis: int = 0, *, name: str | None = None
) -> Vertex:
    """`x` with `values` added at the indices along an axis: the transpose of `take`."""

def scatter(
    x: Value, indices: Value, values: Value, axis: int = 0, *, name: str | None = None
) -> Vertex:
    """`x` with `values` set at the indices along an axis. If an index repeats, the last counts."""

def scatter_max(
    x: Value, indices: Value, values: Value, axis: int = 0, *, name: str | None = None
) -> Vertex:
    """The largest of `x` and the `values` at the indices along an axis. Ties share the gradient."""

def zeros(
    shape: Dim | Sequence[Dim], dtype: DTypeName = "float", *, name: str | None = None
) -> Vertex:
    """An array of zeros."""

def ones(
    shape: Dim | Sequence[Dim], dtype: DTypeName = "float", *, name: str | None = None
) -> Vertex:
    """An array of ones."""

def random_uniform(shape: Dim | Sequence[Dim], *, name: str | None = None) -> Vertex:
    """Random numbers between 0 and 1. Like dropout's, they follow from the seed and the step."""

def random_normal(shape: Dim | Sequence[Dim], *, name: str | None = None) -> Vertex:
    """Standard normal random numbers. Like dropout's, they follow from the seed and the step."""

def full(shape: Dim | Sequence[Dim], fill_value: Value, *, name: str | None = None) -> Vertex:
    """An array with one value everywhere."""

def zeros_like(x: Value, *, name: str | None = None) -> Vertex:
    """Zeros with the shape and dtype of `x`."""

def ones_like(x: Value, *, name: str | None = None) -> Vertex:
    """Ones with the shape and dtype of `x`."""

def full_like(x: Value, fill_value: Value, *, name: str | None = None) -> Vertex:
    """One value everywhere, with the shape and dtype of `x`."""

def arange(
    start: float | Size,
    stop: float | Size | None = None,
    step: float = 1,
    *,
    name: str | None = None,
) -> Vertex:
    """Evenly spaced numbers from `start` up to but without `stop`, or from 0 up to `start`."""

def linspace(
    start: Value, stop: Value, num: Dim = 50, endpoint: bool = True, *, name: str | None = None
) -> Vertex:
    """`num` evenly spaced numbers from `start` to `stop`."""

def eye(n: Dim, m: Dim | None = None, k: int = 0, *, name: str | None = None) -> Vertex:
    """A matrix with ones on diagonal `k`."""

def tril(x: Value, k: int = 0, *, name: str | None = None) -> Vertex:
    """The lower triangle of the last two axes: `x` with zeros above diagonal `k`."""

def triu(x: Value, k: int = 0, *, name: str | None = None) -> Vertex:
    """The upper triangle of the last two axes: `x` with zeros below diagonal `k`."""

def diagonal(
    x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, *, name: str | None = None
) -> Vertex:
    """The diagonal of two axes, as a new last axis."""

def diag(x: Value, k: int = 0, *, name: str | None = None) -> Vertex:
    """A matrix with the vector `x` on diagonal `k`, or that diagonal of the matrix `x`."""

def trace(
    x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, *, name: str | None = None
) -> Vertex:
    """The sum of a diagonal."""

def matmul(a: Value, b: Value, *, name: str | None = None) -> Vertex:
    """The matrix product `a @ b`. Leading axes broadcast."""

def dot(a: Value, b: Value, *, name: str | None = None) -> Vertex:
    """The sum over the last axis of `a` and the last but one of `b`, or its only one."""

def outer(a: Value, b: Value, *, name: str | None = None) -> Vertex:
    """Every element of `a` times every element of `b`, as a matrix."""

def tensordot(a: Value, b: Value, axes: int = 2, *, name: str | None = None) -> Vertex:
    """The sum over the last `axes` axes of `a` and the first of `b`."""

def cross(a: Value, b: Value, *, name: str | None = None) -> Vertex:
    """The cross product of vectors of length 3, on the last axis."""

def einsum(subscripts: str, *operands: Value, name: str | None = None) -> Vertex:
    """Sums of products in Einstein's notation, taken from left to right."""

def solve(a: Value, b: Value, *, name: str | None = None) -> Vertex:
    """The `x` with `a @ x = b`. A singular matrix is an error."""

def solve_triangular(
    a: Value, b: Value, lower: bool = False, unit_diagonal: bool = False, *, name: str | None = None
) -> Vertex:
    """As `solve`, reading only the upper triangle of `a`, or the lower."""

def inv(a: Value, *, name: str | None = None) -> Vertex:
    """The inverse. A singular matrix is an error."""

def cholesky(a: Value, *, name: str | None = None) -> Vertex:
    """The lower triangular `l` whose `l @ transpose(l)` is the symmetric part of `a`."""

def det(a: Value, *, name: str | None = None) -> Vertex:
    """The determinant. Its derivatives are right for singular matrices too."""

def slogdet(a: Value, *, name: str | None = None) -> Vertex:
    """A tuple of the determinant's sign and the logarithm of its magnitude."""

def eigh(a: Value, *, name: str | None = None) -> Vertex:
    """A tuple of the ascending eigenvalues and the eigenvectors (columns) of the symmetric part.

    The eigenvectors of repeated eigenvalues have no derivative, and graphad reports that.
    """

def eigvalsh(a: Value, *, name: str | None = None) -> Vertex:
    """The eigenvalues that `eigh` gives."""

def qr(
    a: Value, mode: Literal["reduced", "complete"] = "reduced", *, name: str | None = None
) -> Vertex:
    """A tuple `(q, r)` with `a = q @ r`: `q` has orthonormal columns, and `r` is triangular."""

def svd(
    a: Value, full_matrices: bool = True, compute_uv: bool = True, *, name: str | None = None
) -> Vertex:
    """A tuple `(u, s, vh)` with `a = u * s @ vh` and `s` falling, or only `s` without `compute_uv`.

    The singular vectors of repeated values have no derivative, and graphad reports that.
    """

def lstsq(a: Value, b: Value, rcond: float | None = None, *, name: str | None = None) -> Vertex:
    """As in NumPy, a tuple whose first part is the shortest `x` that brings `a @ x` nearest to `b`.

    The others are the sums of the squared residuals, the rank of `a`, and its singular values.
    Those below `rcond` times the largest count as zero.
    """

def cho_solve(c: Any, b: Value, lower: bool = True, *, name: str | None = None) -> Vertex:
    """The `x` with `a @ x = b`, given `c = cholesky(a)`. As in SciPy, `c` may be `(c, lower)`."""

def expm(a: Value, *, name: str | None = None) -> Vertex:
    """The matrix exponential."""

def relu(x: Value, *, name: str | None = None) -> Vertex:
    """`maximum(x, 0)`, with slope 0 at 0."""

def sigmoid(x: Value, *, name: str | None = None) -> Vertex:
    """`1 / (1 + exp(-x))`, without overflow."""

def softplus(x: Value, *, name: str | None = None) -> Vertex:
    """`log(1 + exp(x))`, without overflow."""

def leaky_relu(x: Value, negative_slope: float = 0.01, *, name: str | None = None) -> Vertex:
    """`x` above 0, and `negative_slope * x` elsewhere."""

def elu(x: Value, alpha: float = 1.0, *, name: str | None = None) -> Vertex:
    """`x` above 0, and `alpha * (exp(x) - 1)` elsewhere."""

def selu(x: Value, *, name: str | None = None) -> Vertex:
    """The self-normalising `elu` of Klambauer and others (2017)."""

def gelu(
    x: Value, approximate: Literal["none", "tanh"] | None = None, *, name: str | None = None
) -> Vertex:
    """`x` times the normal distribution function of `x`; exact unless `approximate=tanh`."""

def silu(x: Value, *, name: str | None = None) -> Vertex:
    """`x * sigmoid(x)`."""

def mish(x: Value, *, name: str | None = None) -> Vertex:
    """`x * tanh(softplus(x))`."""

def softsign(x: Value, *, name: str | None = None) -> Vertex:
    """`x / (1 + abs(x))`."""

def relu6(x: Value, *, name: str | None = None) -> Vertex:
    """`clip(x, 0, 6)`."""

def hardsigmoid(x: Value, *, name: str | None = None) -> Vertex:
    """`relu6(x + 3) / 6`."""

def hardswish(x: Value, *, name: str | None = None) -> Vertex:
    """`x * hardsigmoid(x)`."""

def log_sigmoid(x: Value, *, name: str | None = None) -> Vertex:
    """`log(sigmoid(x))`, without overflow."""

def softmax(x: Value, axis: int | Sequence[int] = -1, *, name: str | None = None) -> Vertex:
    """`exp(x) / sum(exp(x))` along an axis, without overflow. A row of all -inf gives zeros."""

def log_softmax(x: Value, axis: int | Sequence[int] = -1, *, name: str | None = None) -> Vertex:
    """`log(softmax(x))`, without overflow."""

def dense(
    x: Value,
    units: int,
    bias: bool | Value = True,
    weight: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """A linear layer on the last axis, with `weight [units, in]` and `bias`."""

def low_rank(
    weight: Value, a: Value, b: Value, scale: float = 1.0, *, name: str | None = None
) -> Vertex:
    """`weight + scale * (b @ a)`, in the shape of the weight: an adapter, as `ga.edit` adds it."""

def embedding(
    ids: Value, count: int, dim: int, weight: Value | None = None, *, name: str | None = None
) -> Vertex:
    """The rows of `weight [count, dim]` at the ids, which go from 0 to `count - 1`."""

def dropout(x: Value, rate: float = 0.5, *, name: str | None = None) -> Vertex:
    """In training, zeros a share `rate` of the elements and scales up the rest."""

def attention(
    q: Value,
    k: Value,
    v: Value,
    heads: int = 1,
    causal: bool = False,
    mask: Value | None = None,
    bias: Value | None = None,
    dropout: float = 0.0,
    scale: float | None = None,
    kv_heads: int | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """Scaled dot-product attention on `[batch, time, width]`.

    True in `mask` means attend, and `bias` is added to the scores. Each broadcasts to
    `[batch, query, key]`, or with four axes to `[batch, heads, query, key]`. With `causal`, query
    `i` sees the keys up to `i`. A query that may attend to nothing gives zeros. In training,
    `dropout` is applied to the weights. `scale` is by default 1 over the root of a head's width.
    With `kv_heads`, `k` and `v` have only so many heads, and neighbouring heads of `q` share one.
    """

def lstm(
    x: Value,
    units: int,
    reverse: bool = False,
    weight_ih: Value | None = None,
    weight_hh: Value | None = None,
    bias_ih: Value | None = None,
    bias_hh: Value | None = None,
    lengths: Value | None = None,
    h0: Value | None = None,
    c0: Value | None = None,
    return_state: bool = False,
    *,
    name: str | None = None,
) -> Vertex:
    """An LSTM's hidden states, from `h0` and `c0` or else zeros. `reverse` runs from the last step.

    Beyond each row's length in `lengths`, the states stay and the result is 0. With `return_state`,
    it gives a tuple of that result and the last `h` and `c`.
    """

def gru(
    x: Value,
    units: int,
    reverse: bool = False,
    weight_ih: Value | None = None,
    weight_hh: Value | None = None,
    bias_ih: Value | None = None,
    bias_hh: Value | None = None,
    lengths: Value | None = None,
    h0: Value | None = None,
    return_state: bool = False,
    *,
    name: str | None = None,
) -> Vertex:
    """A GRU's hidden states, with the arguments of `lstm`. Its only state is `h`."""

def conv1d(
    x: Value,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Value = True,
    weight: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """Convolves `[batch, in, length]`, with `weight [filters, in / groups, k]` and `bias`."""

def conv2d(
    x: Value,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Value = True,
    weight: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """Convolves `[batch, in, h, w]`, with `weight [filters, in / groups, kh, kw]` and `bias`."""

def conv3d(
    x: Value,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Value = True,
    weight: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """Convolves `[batch, in, d, h, w]`, with `weight [filters, in / groups, kd, kh, kw]`."""

def conv_transpose1d(
    x: Value,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Value = True,
    output_padding: PerAxis = 0,
    weight: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The transpose of `conv1d`, with `weight [in, filters / groups, k]` and `bias`."""

def conv_transpose2d(
    x: Value,
    filters: int,
    kernel: PerAxis = 3,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool | Value = True,
    output_padding: PerAxis = 0,
    weight: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The transpose of `conv2d`, with `weight [in, filters / groups, kh, kw]` and `bias`."""

def max_pool1d(
    x: Value,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    name: str | None = None,
) -> Vertex:
    """As `max_pool2d`, on `[batch, channels, length]`."""

def max_pool2d(
    x: Value,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    name: str | None = None,
) -> Vertex:
    """The largest in each window. `stride` is `kernel` if unset.

    The first of equal elements gets the gradient.
    """

def avg_pool1d(
    x: Value,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    name: str | None = None,
) -> Vertex:
    """As `avg_pool2d`, on `[batch, channels, length]`."""

def avg_pool2d(
    x: Value,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    name: str | None = None,
) -> Vertex:
    """The mean of each window, in which padding counts as zeros. `stride` is `kernel` if unset."""

def upsample(
    x: Value,
    scale: PerAxis = 2,
    mode: Literal["nearest", "bilinear"] = "nearest",
    size: Dim | Sequence[Dim] | None = None,
    align_corners: bool = False,
    *,
    name: str | None = None,
) -> Vertex:
    """Every spatial axis made `scale` times as long, or else of the `size`, as in PyTorch."""

def batchnorm(
    x: Value,
    momentum: float = 0.1,
    eps: float = 1e-05,
    weight: Value | None = None,
    bias: bool | Value = True,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """Normalises each channel on axis 1: by the batch in training, else by running statistics."""

def layernorm(
    x: Value,
    eps: float = 1e-05,
    weight: Value | None = None,
    bias: bool | Value = True,
    *,
    name: str | None = None,
) -> Vertex:
    """Normalises over the last axis, with `weight` and `bias`."""

def groupnorm(
    x: Value,
    groups: int,
    eps: float = 1e-05,
    weight: Value | None = None,
    bias: bool | Value = True,
    *,
    name: str | None = None,
) -> Vertex:
    """Normalises each group of the channels on axis 1, with `weight` and `bias` by channel."""

def rmsnorm(
    x: Value, eps: float | None = None, weight: Value | None = None, *, name: str | None = None
) -> Vertex:
    """Divides by the root mean square of the last axis. `eps` is the dtype's precision if unset."""

def mse(
    prediction: Value,
    target: Value,
    weight: Value | None = None,
    reduction: Reduction = "mean",
    *,
    name: str | None = None,
) -> Vertex:
    """The squared difference. The mean divides by the sum of `weight`, which broadcasts."""

def mae(
    prediction: Value,
    target: Value,
    weight: Value | None = None,
    reduction: Reduction = "mean",
    *,
    name: str | None = None,
) -> Vertex:
    """The absolute difference, weighted as in `mse`."""

def huber(
    prediction: Value,
    target: Value,
    delta: float = 1.0,
    weight: Value | None = None,
    reduction: Reduction = "mean",
    *,
    name: str | None = None,
) -> Vertex:
    """Half the squared difference up to `delta`, and linear beyond. `weight` multiplies that."""

def cross_entropy(
    logits: Value,
    target: Value,
    weight: Value | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    axis: int = -1,
    reduction: Reduction = "mean",
    *,
    name: str | None = None,
) -> Vertex:
    """The cross-entropy of logits, which have their classes along `axis`.

    `target` holds integer labels or probabilities. Probabilities must sum to 1 along that axis, or
    to 0 in a row that should add nothing to the loss. `weight` has a number for each class. A label
    that equals `ignore_index` does not count.
    """

def bce_with_logits(
    logits: Value,
    target: Value,
    weight: Value | None = None,
    pos_weight: Value | None = None,
    reduction: Reduction = "mean",
    *,
    name: str | None = None,
) -> Vertex:
    """The binary cross-entropy of `sigmoid(logits)`, without overflow.

    `weight` multiplies each term, and `pos_weight` the part of it that is for a target of 1.
    """

def kl_div(
    log_prediction: Value,
    target: Value,
    reduction: Literal["mean", "batchmean", "sum", "none"] = "mean",
    *,
    name: str | None = None,
) -> Vertex:
    """`target * (log(target) - log_prediction)`. `batchmean` divides the sum by the rows."""

def accuracy(
    logits: Value,
    labels: Value,
    ignore_index: int | None = None,
    axis: int = -1,
    *,
    name: str | None = None,
) -> Vertex:
    """The fraction of rows whose argmax is the label. A row with a NaN counts as wrong."""

def normal_logpdf(
    x: Value, loc: Value | float = 0, scale: Value | float = 1, *, name: str | None = None
) -> Vertex:
    """The log density of the normal distribution."""

def normal_logcdf(
    x: Value, loc: Value | float = 0, scale: Value | float = 1, *, name: str | None = None
) -> Vertex:
    """The log chance of a value below `x`. For one above it, negate `x` and `loc`."""

def lognormal_logpdf(
    x: Value, loc: Value | float = 0, scale: Value | float = 1, *, name: str | None = None
) -> Vertex:
    """The log density of a number whose logarithm is normal."""

def student_t_logpdf(
    x: Value,
    df: Value,
    loc: Value | float = 0,
    scale: Value | float = 1,
    *,
    name: str | None = None,
) -> Vertex:
    """The log density of Student's t distribution."""

def cauchy_logpdf(
    x: Value, loc: Value | float = 0, scale: Value | float = 1, *, name: str | None = None
) -> Vertex:
    """The log density of the Cauchy distribution."""

def exponential_logpdf(x: Value, rate: Value, *, name: str | None = None) -> Vertex:
    """The log density of the exponential distribution, whose mean is `1 / rate`."""

def gamma_logpdf(x: Value, concentration: Value, rate: Value, *, name: str | None = None) -> Vertex:
    """The log density of the gamma distribution, whose mean is `concentration / rate`."""

def beta_logpdf(
    x: Value, concentration1: Value, concentration0: Value, *, name: str | None = None
) -> Vertex:
    """The log density of the beta distribution. `concentration1` draws it towards 1."""

def dirichlet_logpdf(x: Value, concentration: Value, *, name: str | None = None) -> Vertex:
    """The log density of shares along the last axis, which sum to 1."""

def multivariate_normal_logpdf(
    x: Value,
    loc: Value,
    covariance_matrix: Value | None = None,
    precision_matrix: Value | None = None,
    scale_tril: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The log density of vectors along the last axis. `scale_tril` is a Cholesky factor."""

def bernoulli_logpmf(
    k: Value, probs: Value | None = None, logits: Value | None = None, *, name: str | None = None
) -> Vertex:
    """The log chance of `k`, which is 0 or 1."""

def binomial_logpmf(
    k: Value,
    total_count: Value,
    probs: Value | None = None,
    logits: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The log chance of `k` successes in `total_count` trials."""

def negative_binomial_logpmf(
    k: Value,
    total_count: Value,
    probs: Value | None = None,
    logits: Value | None = None,
    *,
    name: str | None = None,
) -> Vertex:
    """The log chance of `k` successes before `total_count` failures.

    Its mean is `total_count * exp(logits)`. SciPy's `p` is `1 - probs`.
    """

def poisson_logpmf(
    k: Value, rate: Value | None = None, log_rate: Value | None = None, *, name: str | None = None
) -> Vertex:
    """The log chance of `k` events, where `rate` are expected."""
