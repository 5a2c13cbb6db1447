"""Sampled data, factorisations, and the special functions of physics and statistics."""

import numpy as np

from tests.ops.case import BATCH, Filling, case, given, ints, normal, positive, uniform
from tests.ops.cases.linalg import SYMMETRIC, matrices


def rising(length):
    return Filling("rising", [length], lambda rng, n: np.cumsum(rng.uniform(0.3, 1, n)) - 2)


SHAPES = [5, 3], [3, 5], [2, 4, 4], [1, 1]
RANK_TWO = given([[1.0, 2, 3], [2, 4, 6], [1, 0, 1], [0, 2, 2]])
PLACES = given([3, 0, 3, 1, 3])

CASES = [
    case("interp(x, at, fp)", x=normal([BATCH, 9], 2), at=rising(6), fp=[6], pytorch=None),
    case("interp(x, at, fp, -1, 7)", x=normal([20], 2), at=rising(2), fp=[2], pytorch=None),
    case("interp(x, at, fp)", x=[4], at=[1], fp=[1], pytorch=None),
    *(
        case(f"searchsorted(a, v, '{side}')", a=given([-2, 0, 0, 1, 4]), v=ints([BATCH, 9]))
        for side in ("left", "right")
    ),
    case("searchsorted(a, v)", a=rising(16), v=normal([30], 4)),
    case("trapezoid(y, x)", y=[BATCH, 6], x=rising(6)),
    case("trapezoid(y, dx=0.5, axis=0)", y=[4, 3], pytorch="trapezoid(y, dx=0.5, dim=0)"),
    case("polyval(p, x)", p=[4], x=[BATCH, 3], pytorch="((p[0] * x + p[1]) * x + p[2]) * x + p[3]"),
    *(
        case(f"convolve(a, v, '{mode}')", a=[n], v=[m], pytorch=None)
        for mode in ("full", "same", "valid")
        for n, m in ((9, 4), (3, 7))
    ),
    case("quantile(x, 0.3, 1)", x=[BATCH, 8], edge_batches=(1,)),
    case("quantile(x, q)", x=[4, 5], q=given([0.1, 0.77])),
    case("quantile(x, [0, 1], (0, 2), keepdims=True)", x=[3, 2, 4], pytorch=None),
    case("topk(x, 3)[0]", x=[BATCH, 7]),
    case("topk(x, 2, 0)[1]", x=[5, 3]),
    case("scatter(x, i, v)", x=[5, 2], i=PLACES, v=[5, 2], pytorch=None),
    case("scatter(x, i, v, 1)", x=[BATCH, 4], i=given([-1, 1]), v=[2], pytorch=None),
    case(
        "scatter_max(x, i, v)",
        x=[5, 2],
        i=PLACES,
        v=[5, 2],
        pytorch="x.scatter_reduce(0, i[:, None].expand(5, 2), v, 'amax')",
    ),
    *(case("expm(a)", a=normal(shape, std)) for shape, std in (([BATCH, 3, 3], 1), ([6, 6], 2))),
    *(case("svd(a, compute_uv=False)", a=shape, pytorch="svdvals(a)") for shape in SHAPES),
    *(case(f"svd(a, False)[{i}] ** 2", a=shape) for shape in SHAPES[:3] for i in (0, 2)),
    case("svd(a)[0] @ swapaxes(svd(a)[0], 0, 1)", a=[4, 2], pytorch=None),
    case(  # repeated values
        "sum(svd(a, compute_uv=False))",
        a=given(2 * np.eye(3)),
        pytorch="svdvals(a).sum()",
        differences=False,
    ),
    *(case(f"qr(a)[{i}]", a=shape) for shape in SHAPES for i in (0, 1)),
    case("qr(a, 'complete')[0]", a=[4, 2], pytorch=None),
    *(case("lstsq(a, b)[0]", a=[n, 3], b=[n, 2], pytorch="pinv(a) @ b") for n in (7, 3, 2)),
    case("lstsq(a, b)[1]", a=[7, 3], b=[7], pytorch=None),
    case("lstsq(a, b, 1e-5)[0]", a=RANK_TWO, b=[4], pytorch="pinv(a, 1e-5) @ b", differences=False),
    case(
        f"cho_solve((cholesky{SYMMETRIC}, True), b)",
        a=matrices(4),
        b=[4, 2],
        pytorch=f"solve({SYMMETRIC}, b)",
    ),
    case("log_ndtr(x)", x=normal([BATCH, 20], 5)),
    case("ndtri(x)", x=uniform([BATCH, 20], 0.01, 0.99)),
    case("erfcx(x)", x=uniform([BATCH, 20], -1, 9)),
    case("sinc(x)", x=normal([BATCH, 20], 2)),
    *(case(f"{name}(x)", x=normal([BATCH, 20], 25), pytorch=None) for name in ("j0", "j1")),
    *(case(f"{name}(x)", x=normal([BATCH, 20], 25)) for name in ("i0e", "i1e")),
    case("gammainc(a, x)", a=uniform([9], 0.3, 9), x=uniform([BATCH, 9], 0.2, 12), pytorch=None),
    case(
        "voigt_profile(x, s, g)", x=normal([20], 4), s=positive([20]), g=positive([]), pytorch=None
    ),
]
