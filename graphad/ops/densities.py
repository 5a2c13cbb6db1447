"""Log densities, with the arguments of `torch.distributions`.

Each is -inf outside its support, and NaN where a parameter is out of range.
"""

from __future__ import annotations

import math

from graphad.errors import OpError
from graphad.graph.op import elementwise, op
from graphad.graph.site import site
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import as_node
from graphad.ir.node import Node
from graphad.ir.primitives import linalg, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.checks import unless
from graphad.ir.primitives.reductions import reduce, total
from graphad.ir.primitives.special import gammaln
from graphad.ops.creation import triu
from graphad.ops.linalg import cholesky, solve_triangular, square
from graphad.ops.products import matmul
from graphad.ops.special import betaln, xlog1py, xlogy
from graphad.ops.transcendental import in_float64, log_ndtr

_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
_SLACK = 1e-5  # by which shares that were rounded may miss a sum of 1


def _floats(*args: Node | float) -> list[Node]:
    """Not broadcast, so that a term of a scalar is computed once."""
    return list(p.promote([as_node(x) for x in args], FLOAT))


def _positive(x: Node) -> Node:
    return p.where(x > 0, x, math.nan)


def _inside(is_outside: Node, x: Node, instead: float) -> Node:
    """`x`, or a value in the support, whose slopes are finite and so discarded for nothing."""
    return p.where(is_outside, instead, x)


def _one_of(**given: Node | None) -> tuple[str, Node]:
    found = [(key, x) for key, x in given.items() if x is not None]
    if len(found) != 1:
        raise OpError(f"needs exactly one of {' and '.join(map(repr, given))}")
    return found[0]


@elementwise
def normal_logpdf(x: Node, loc: Node | float = 0, scale: Node | float = 1) -> Node:
    """The log density of the normal distribution."""
    x, loc, scale = _floats(x, loc, scale)
    return -0.5 * p.square((x - loc) / scale) - (p.log(scale) + _LOG_ROOT_TAU)


@elementwise
def normal_logcdf(x: Node, loc: Node | float = 0, scale: Node | float = 1) -> Node:
    """The log chance of a value below `x`. For one above it, negate `x` and `loc`."""
    x, loc, scale = _floats(x, loc, scale)
    return log_ndtr((x - loc) / _positive(scale))


@elementwise
def lognormal_logpdf(x: Node, loc: Node | float = 0, scale: Node | float = 1) -> Node:
    """The log density of a number whose logarithm is normal."""
    logarithm = p.log(_inside(x <= 0, p.as_float(x), 1))
    return p.where(x <= 0, -math.inf, normal_logpdf(logarithm, loc, scale) - logarithm)


def _log1p_square(z: Node) -> Node:
    is_far = p.absolute(z) > 1e15
    far, near = p.where(is_far, p.absolute(z), 1), p.where(is_far, 0, z)
    return p.where(is_far, 2 * p.log(far), p.log1p(p.square(near)))


@elementwise
def student_t_logpdf(x: Node, df: Node, loc: Node | float = 0, scale: Node | float = 1) -> Node:
    """The log density of Student's t distribution."""
    x, df, loc, scale = _floats(x, df, loc, scale)
    width = scale * p.sqrt(df)
    return -(df + 1) / 2 * _log1p_square((x - loc) / width) - (
        p.log(width) + betaln(df / 2, as_node(0.5))
    )


@elementwise
def cauchy_logpdf(x: Node, loc: Node | float = 0, scale: Node | float = 1) -> Node:
    """The log density of the Cauchy distribution."""
    x, loc, scale = _floats(x, loc, scale)
    return -_log1p_square((x - loc) / scale) - p.log(math.pi * scale)


@elementwise
def exponential_logpdf(x: Node, rate: Node) -> Node:
    """The log density of the exponential distribution, whose mean is `1 / rate`."""
    x, rate = _floats(x, rate)
    return p.where(x < 0, -math.inf, p.log(_positive(rate)) - rate * x)


@elementwise
def gamma_logpdf(x: Node, concentration: Node, rate: Node) -> Node:
    """The log density of the gamma distribution, whose mean is `concentration / rate`."""

    def density(x: Node, a: Node, rate: Node) -> Node:
        y = _inside(is_outside := (x < 0) | p.equal(x, math.inf), x, 1)
        found = xlogy(a - 1, y) - rate * y + (a * p.log(_positive(rate)) - gammaln(_positive(a)))
        return p.where(is_outside, -math.inf, found)

    return in_float64(density, x, concentration, rate)


@elementwise
def beta_logpdf(x: Node, concentration1: Node, concentration0: Node) -> Node:
    """The log density of the beta distribution. `concentration1` draws it towards 1."""

    def density(x: Node, a: Node, b: Node) -> Node:
        y = _inside(is_outside := (x < 0) | (x > 1), x, 0.5)
        found = xlogy(a - 1, y) + xlog1py(b - 1, -y) - betaln(_positive(a), _positive(b))
        return p.where(is_outside, -math.inf, found)

    return in_float64(density, x, concentration1, concentration0)


@op
def dirichlet_logpdf(x: Node, concentration: Node) -> Node:
    """The log density of shares along the last axis, which sum to 1."""

    def density(x: Node, a: Node) -> Node:
        x, a = p.together([x, _positive(a)])
        last = [x.ndim - 1]
        is_outside = reduce(x, kind="min", axes=(x.ndim - 1,)) < 0
        is_outside |= p.absolute(total(x, last) - 1) > _SLACK
        terms = xlogy(a - 1, _inside(x < 0, x, 1)) - gammaln(a)
        return p.where(is_outside, -math.inf, total(terms, last) + gammaln(total(a, last)))

    if not x.ndim:
        raise OpError("needs an array of shares, not one number")
    return in_float64(density, x, concentration)


@op
def multivariate_normal_logpdf(
    x: Node,
    loc: Node,
    covariance_matrix: Node | None = None,
    precision_matrix: Node | None = None,
    scale_tril: Node | None = None,
) -> Node:
    """The log density of vectors along the last axis. `scale_tril` is a Cholesky factor."""
    key, matrix = _one_of(
        covariance_matrix=covariance_matrix,
        precision_matrix=precision_matrix,
        scale_tril=scale_tril,
    )
    x, loc, matrix = _floats(x, loc, square(matrix, "multivariate_normal_logpdf"))
    offsets, size = x - loc, matrix.shape[-1]
    if x.shape[-1:] != (size,):
        raise OpError(f"has values of shape {x.shape}, but a matrix of shape {matrix.shape}")
    factor = matrix if key == "scale_tril" else cholesky(matrix)
    if key == "scale_tril" and site().checks_values and not site().is_checked:
        hint = "Pass the lower factor, or tril of the matrix."
        is_above = p.absolute(triu(matrix, 1)) > 0
        factor = unless(
            is_above,
            matrix,
            matrix,
            lambda at: OpError(f"has {at:g} above the diagonal of scale_tril", hint),
        )
    # All the vectors that share one matrix are the columns of one system.
    is_shared = matrix.ndim == 2
    shape = (math.prod(offsets.shape[:-1]), size) if is_shared else (*offsets.shape[:-1], 1, size)
    columns = linalg.transposed(views.reshape(offsets, shape=shape))
    if key == "precision_matrix":
        whitened = matmul(linalg.transposed(factor), columns)
    else:
        whitened = solve_triangular(factor, columns, lower=True)
    squares = total(p.square(whitened), [whitened.ndim - 2])
    squares = views.reshape(squares, shape=offsets.shape[:-1] if is_shared else squares.shape[:-1])
    diagonal = p.where(p.equal(linalg.offsets(factor), 0), factor, 1)
    volume = total(p.log(diagonal), [factor.ndim - 2, factor.ndim - 1])
    return (
        (volume if key == "precision_matrix" else -volume)
        - 0.5 * squares
        - _LOG_ROOT_TAU * as_node(size)
    )


def _is_no_count(k: Node) -> Node:
    return (k < 0) | (k > p.floor(k)) | p.equal(k, math.inf)


def _times(count: Node, logarithm: Node) -> Node:
    """What never happened adds nothing, even if it is impossible."""
    return count * p.where(p.equal(count, 0) & p.equal(logarithm, -math.inf), 0, logarithm)


def _outcomes(yes: Node, no: Node, key: str, chance: Node) -> Node:
    """The log chance of so many successes and failures, in one order."""
    if key == "logits":
        return _times(yes, -p.softplus(-chance)) + _times(no, -p.softplus(chance))
    chance = p.where((chance < 0) | (chance > 1), math.nan, chance)
    return xlogy(yes, chance) + xlog1py(no, -chance)


@elementwise
def bernoulli_logpmf(k: Node, probs: Node | None = None, logits: Node | None = None) -> Node:
    """The log chance of `k`, which is 0 or 1."""
    key, chance = _one_of(probs=probs, logits=logits)
    k, chance = _floats(k, chance)
    return p.where(_is_no_count(k) | (k > 1), -math.inf, _outcomes(k, 1 - k, key, chance))


@elementwise
def binomial_logpmf(
    k: Node, total_count: Node, probs: Node | None = None, logits: Node | None = None
) -> Node:
    """The log chance of `k` successes in `total_count` trials."""
    key, chance = _one_of(probs=probs, logits=logits)

    def mass(k: Node, n: Node, chance: Node) -> Node:
        n = p.where(_is_no_count(n), math.nan, n)
        k = _inside(is_outside := _is_no_count(k) | (k > n), k, 0)
        ways = -p.log1p(n) - betaln(k + 1, n - k + 1)
        return p.where(is_outside, -math.inf, ways + _outcomes(k, n - k, key, chance))

    return in_float64(mass, k, total_count, chance)


@elementwise
def negative_binomial_logpmf(
    k: Node, total_count: Node, probs: Node | None = None, logits: Node | None = None
) -> Node:
    """The log chance of `k` successes before `total_count` failures.

    Its mean is `total_count * exp(logits)`. SciPy's `p` is `1 - probs`.
    """
    key, chance = _one_of(probs=probs, logits=logits)

    def mass(k: Node, n: Node, chance: Node) -> Node:
        k, n = _inside(is_outside := _is_no_count(k), k, 0), _positive(n)
        ways = -p.log(k + n) - betaln(k + 1, n)
        return p.where(is_outside, -math.inf, ways + _outcomes(k, n, key, chance))

    return in_float64(mass, k, total_count, chance)


@elementwise
def poisson_logpmf(k: Node, rate: Node | None = None, log_rate: Node | None = None) -> Node:
    """The log chance of `k` events, where `rate` are expected."""
    key, given = _one_of(rate=rate, log_rate=log_rate)

    def mass(k: Node, x: Node) -> Node:
        k = _inside(is_outside := _is_no_count(k), k, 0)
        if key == "rate":
            found = xlogy(k, x) - p.where(x < 0, math.nan, x)
        else:
            found = _times(k, x) - p.exp(x)
        return p.where(is_outside, -math.inf, found - gammaln(k + 1))

    return in_float64(mass, k, given)
