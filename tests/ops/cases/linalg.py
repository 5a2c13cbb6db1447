"""Linear algebra."""

import numpy as np

from tests.ops.case import BATCH, Filling, case, given


def matrices(*shape):
    """Well conditioned, with eigenvalues that are positive and far apart. Not symmetric."""

    def draw(rng, size):
        return rng.normal(0, 0.3, size) + np.diag(2.0 + np.arange(size[-1]))

    return Filling("matrices", [*shape, shape[-1]], draw)


SYMMETRIC = "(a + swapaxes(a, -1, -2))"
SINGULAR = [[[1.0, 2, 3], [2, 4, 6], [1, 0, 1]], [[1.0, 2, 3], [2, 4, 6], [3, 6, 9]]]

CASES = [
    *(
        each
        for a in (matrices(BATCH, 3), matrices(5), matrices(1))
        for each in [
            case("inv(a)", a=a),
            case("det(a)", a=a),
            case("slogdet(-a)[0] * slogdet(a)[1]", a=a),
            case(f"cholesky{SYMMETRIC}", a=a),
            case(f"eigvalsh{SYMMETRIC}", a=a),
            case(f"eigh{SYMMETRIC}[1] ** 2 * eigh{SYMMETRIC}[0][..., None]", a=a),
        ]
    ),
    case("det(a)", a=given(SINGULAR), pytorch="(a[:, 0] * cross(a[:, 1], a[:, 2])).sum(1)"),
    case("det(a)", a=[0, 0]),
    case("solve(a, b)", a=matrices(5), b=[5]),
    case("solve(a, b)", a=matrices(BATCH, 4), b=[4]),
    case("solve(a, b)", a=matrices(4), b=[BATCH, 4, 2]),
    case("solve(a, b)", a=matrices(2, 1, 4), b=[3, 4, 1]),
    case("solve_triangular(a, b)", a=matrices(5), b=[5, 3]),
    case(
        "solve_triangular(a, b, lower=True)",
        a=matrices(BATCH, 4),
        b=[BATCH, 4, 2],
        edge_batches=(1,),
    ),
    case("solve_triangular(a, b, lower=True, unit_diagonal=True)", a=matrices(3), b=[3, 1]),
]
