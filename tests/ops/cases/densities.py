"""Log densities. The oracles are SciPy's and PyTorch's distributions."""

from tests.ops.case import BATCH, case, ints, normal, positive, uniform
from tests.ops.cases.linalg import SYMMETRIC, matrices

ROWS = [BATCH, 5]
SHARES, COUNTS = uniform(ROWS, 0.1, 0.9), ints(ROWS, 0, 7)

CASES = [
    *(
        case(f"{name}(x, m, s)", x=ROWS, m=[5], s=positive([]))
        for name in ("normal_logpdf", "normal_logcdf", "cauchy_logpdf")
    ),
    case("lognormal_logpdf(x, m, s)", x=positive(ROWS), m=[], s=positive([5])),
    case("student_t_logpdf(x, n, m, s)", x=ROWS, n=positive([]), m=[5], s=positive([5])),
    case("exponential_logpdf(x, r)", x=positive(ROWS), r=positive([5])),
    case("gamma_logpdf(x, a, r)", x=positive(ROWS), a=positive([5]), r=positive([])),
    case("beta_logpdf(x, a, b)", x=SHARES, a=positive([5]), b=positive([])),
    case(
        "dirichlet_logpdf(x / sum(x, -1)[:, None], a)", x=SHARES, a=positive([5]), edge_batches=(1,)
    ),
    *(
        case(
            f"multivariate_normal_logpdf(x, m, {matrix})",
            x=[BATCH, 3],
            m=[3],
            a=matrices(3),
            edge_batches=(1,),
        )
        for matrix in (
            SYMMETRIC,
            f"precision_matrix={SYMMETRIC}",
            f"scale_tril=cholesky{SYMMETRIC}",
        )
    ),
    case("bernoulli_logpmf(k, p)", k=ints(ROWS, 0, 2), p=SHARES),
    case("binomial_logpmf(k, 6, logits=z)", k=COUNTS, z=normal(ROWS, 3)),
    case("negative_binomial_logpmf(k, n, p)", k=COUNTS, n=positive([5]), p=SHARES),
    case("poisson_logpmf(k, r)", k=COUNTS, r=positive([5])),
    case("poisson_logpmf(k, log_rate=z)", k=COUNTS, z=ROWS),
]
