"""The ops under graphad's names and arguments, as NumPy, SciPy and PyTorch compute them.

An op needs a line here only if the library spells it differently.
"""

import operator

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats
import torch
import torch.nn.functional as F

_DTYPES = {"float": "float64", "int": "int64"}


def _same_names(library, names):
    return {name: getattr(library, name) for name in names.split()}


def _scattering(write):
    def scattered(x, indices, values, axis=0):
        result = np.array(x)
        write(result, (slice(None),) * (axis % x.ndim) + (indices,), values)
        return result

    return scattered


def _chance(probs, logits):
    return scipy.special.expit(logits) if probs is None else probs


def _multivariate_normal(x, loc, covariance_matrix=None, precision_matrix=None, scale_tril=None):
    if covariance_matrix is None:
        covariance_matrix = (
            np.linalg.inv(precision_matrix) if scale_tril is None else scale_tril @ scale_tril.T
        )
    return np.reshape(
        scipy.stats.multivariate_normal.logpdf(x - loc, cov=covariance_matrix), x.shape[:-1]
    )


DENSITIES = {
    "normal_logpdf": scipy.stats.norm.logpdf,
    "normal_logcdf": scipy.stats.norm.logcdf,
    "cauchy_logpdf": scipy.stats.cauchy.logpdf,
    "student_t_logpdf": scipy.stats.t.logpdf,
    "beta_logpdf": scipy.stats.beta.logpdf,
    "lognormal_logpdf": lambda x, loc, scale: scipy.stats.lognorm.logpdf(x, scale, 0, np.exp(loc)),
    "exponential_logpdf": lambda x, rate: scipy.stats.expon.logpdf(x, 0, 1 / rate),
    "gamma_logpdf": lambda x, a, rate: scipy.stats.gamma.logpdf(x, a, 0, 1 / rate),
    "dirichlet_logpdf": lambda x, a: np.array([scipy.stats.dirichlet.logpdf(row, a) for row in x]),
    "multivariate_normal_logpdf": _multivariate_normal,
    "bernoulli_logpmf": lambda k, probs=None, logits=None: scipy.stats.bernoulli.logpmf(
        k, _chance(probs, logits)
    ),
    "binomial_logpmf": lambda k, n, probs=None, logits=None: scipy.stats.binom.logpmf(
        k, n, _chance(probs, logits)
    ),
    "negative_binomial_logpmf": lambda k, n, probs=None, logits=None: scipy.stats.nbinom.logpmf(
        k, n, 1 - _chance(probs, logits)
    ),
    "poisson_logpmf": lambda k, rate=None, log_rate=None: scipy.stats.poisson.logpmf(
        k, np.exp(log_rate) if rate is None else rate
    ),
}

NUMPY = {
    **DENSITIES,
    **{name: getattr(np, name) for name in np.__all__},
    **_same_names(scipy.special, "erf erfc erfinv expit logit ndtr logsumexp xlogy xlog1py"),
    **_same_names(scipy.special, "gammaln digamma polygamma betaln"),
    **_same_names(np.linalg, "inv det slogdet cholesky eigh eigvalsh solve svd qr lstsq"),
    **_same_names(np.fft, "fft ifft rfft irfft fft2 ifft2 fftfreq"),
    **_same_names(scipy.special, "log_ndtr ndtri erfcx voigt_profile j0 j1 i0e i1e gammainc"),
    **_same_names(scipy.linalg, "expm cho_solve"),
    "solve_triangular": np.vectorize(
        scipy.linalg.solve_triangular,
        excluded={"lower", "unit_diagonal"},
        signature="(n,n),(n,k)->(n,k)",
    ),
    "accuracy": lambda logits, labels: np.mean(logits.argmax(-1) == labels),
    "cast": lambda x, dtype: np.asarray(x).astype(_DTYPES.get(dtype, dtype)),
    "identity": lambda x: x,
    "norm": np.linalg.norm,
    "one_hot": lambda labels, classes: np.eye(classes)[labels],
    "repeat_elements": np.repeat,
    "scatter": _scattering(operator.setitem),
    "scatter_add": _scattering(np.add.at),
    "scatter_max": _scattering(np.maximum.at),
}


def _on_tensors(function):
    return lambda *args: function(
        *(torch.as_tensor(np.array(a)) if _is_plain(a) else a for a in args)
    )


def _is_plain(value):
    return isinstance(value, int | float | list)


def _reduction(function):
    def reduced(x, axis=None, keepdims=False, **options):
        return function(
            x, dim=tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims, **options
        )

    return reduced


def _on_joined_axes(function):
    def reduced(x, dim, keepdim):
        axes = sorted(axis % x.ndim for axis in np.atleast_1d(dim).tolist())
        joined = x.movedim(axes, list(range(x.ndim - len(axes), x.ndim))).flatten(-len(axes))
        kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return function(joined).reshape(kept) if keepdim else function(joined)

    return _reduction(reduced)


def Recurrent(cell, reverse=False):
    """A cell of PyTorch's, which has graphad's parameter names, run along the time axis."""
    step = cell.forward

    def forward(x):
        state, states = None, []
        for item in (x.flip(1) if reverse else x).unbind(1):
            state = step(item, state)
            states.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(states[::-1] if reverse else states, 1)

    cell.forward = forward
    return cell


def _with_ddof(function):
    return lambda x, ddof=0, **options: _reduction(function)(x, correction=ddof, **options)


def _rearranging(function):
    """For ops that only copy elements: NumPy says which, and indexing gives the gradient."""

    def rearranged(x, *args, **options):
        places = function(np.arange(x.numel()).reshape(x.shape), *args, **options)
        return x.ravel()[torch.tensor(np.array(places))]

    return rearranged


def _attention(q, k, v, heads=1, causal=False, mask=None, bias=None, scale=None, kv_heads=None):
    counts = heads, kv_heads or heads, kv_heads or heads
    q, k, v = (
        x.unflatten(2, (n, x.shape[2] // n)).transpose(1, 2)
        for x, n in zip((q, k, v), counts, strict=True)
    )
    if bias is not None and mask is None:
        mask = torch.tensor(True)
    if mask is not None:
        mask = mask[:, None] if mask.ndim == 3 else mask
        if causal:
            mask, causal = mask & torch.ones(q.shape[2], k.shape[2], dtype=bool).tril(), False
    if bias is not None:
        bias = (bias[:, None] if bias.ndim == 3 else bias).expand(*q.shape[:3], k.shape[2])
        mask = bias.masked_fill(~mask, -torch.inf)
    options = {"is_causal": causal, "scale": scale, "enable_gqa": True}
    return F.scaled_dot_product_attention(q, k, v, mask, **options).transpose(1, 2).flatten(2)


def _cross_entropy(logits, target):
    classes = logits.shape[-1]
    rows = target.reshape(-1, classes) if target.is_floating_point() else target.ravel()
    return F.cross_entropy(logits.reshape(-1, classes), rows)


def _upsample(x, scale=2, mode="nearest", size=None, **options):
    mode = "linear" if mode == "bilinear" and x.ndim == 3 else mode
    return F.interpolate(x, size, None if size else scale, mode, **options)


def _log_prob(name):
    kind = getattr(torch.distributions, name)
    return lambda x, *args, **given: kind(*args, **given, validate_args=False).log_prob(x.double())


_DISTRIBUTIONS = {"normal": "Normal", "lognormal": "LogNormal", "student_t": "StudentT"}
_DISTRIBUTIONS |= {"multivariate_normal": "MultivariateNormal"}
_DISTRIBUTIONS |= {x: x.title() for x in ("cauchy", "exponential", "gamma", "beta", "dirichlet")}

PYTORCH = {
    **{f"{key}_logpdf": _log_prob(name) for key, name in _DISTRIBUTIONS.items()},
    "bernoulli_logpmf": _log_prob("Bernoulli"),
    "binomial_logpmf": _log_prob("Binomial"),
    "negative_binomial_logpmf": _log_prob("NegativeBinomial"),
    "poisson_logpmf": lambda k, rate=None, log_rate=None: _log_prob("Poisson")(
        k, log_rate.exp() if rate is None else rate
    ),
    "normal_logcdf": lambda x, loc, scale: torch.special.log_ndtr((x - loc) / scale),
    "torch": torch,
    "F": F,
    "inf": np.inf,
    **_same_names(torch, "abs sign floor ceil square sqrt exp expm1 log log1p log2 log10 erf"),
    **_same_names(torch, "sin cos tan arctan tanh negative reciprocal round clip sigmoid"),
    **_same_names(torch, "reshape ravel swapaxes moveaxis squeeze broadcast_to concat stack diff"),
    **_same_names(torch, "matmul einsum diagonal zeros_like ones_like"),
    **_same_names(torch, "absolute trunc exp2 sinh cosh arcsin arccos arcsinh arccosh arctanh"),
    **_same_names(
        torch, "arctan2 hypot logaddexp deg2rad rad2deg nan_to_num tensordot concatenate"
    ),
    **_same_names(torch.special, "erfc erfinv expit logit ndtr xlogy xlog1py"),
    **_same_names(torch.special, "gammaln digamma polygamma"),
    **_same_names(torch.linalg, "inv det slogdet cholesky eigh eigvalsh solve cross"),
    **_same_names(torch, "real imag conj angle trapezoid quantile topk sinc"),
    **_same_names(torch.fft, "fft ifft rfft irfft fft2 ifft2"),
    **_same_names(torch.linalg, "svd svdvals qr pinv"),
    **_same_names(torch.special, "log_ndtr ndtri erfcx i0e i1e"),
    "expm": torch.linalg.matrix_exp,
    "fftfreq": lambda *args: torch.fft.fftfreq(*args, dtype=torch.float64),
    **_same_names(F, "softsign relu6 hardswish"),
    **_same_names(F, "relu softplus leaky_relu elu selu gelu silu mish"),
    **_same_names(F, "max_pool1d max_pool2d avg_pool1d avg_pool2d"),
    **{
        name: _on_tensors(getattr(torch, name))
        for name in (
            "add",
            "subtract",
            "multiply",
            "divide",
            "remainder",
            "maximum",
            "minimum",
            "where",
        )
    },
    "attention": _attention,
    "betaln": lambda a, b: a.lgamma() + b.lgamma() - (a + b).lgamma(),
    "cumprod": lambda x, axis: torch.cumprod(x, axis),
    "cumsum": lambda x, axis: torch.cumsum(x, axis),
    "median": _on_joined_axes(lambda x: x.quantile(0.5, dim=-1) if x.numel() else x.sum(-1)),
    "mod": torch.remainder,
    "nanmean": _reduction(torch.nanmean),
    "nansum": _reduction(torch.nansum),
    "prod": _on_joined_axes(lambda x: x.prod(-1)),
    "ptp": _on_joined_axes(lambda x: x.amax(-1) - x.amin(-1)),
    "solve_triangular": lambda a, b, lower=False, unit_diagonal=False: (
        torch.linalg.solve_triangular(a, b, upper=not lower, unitriangular=unit_diagonal)
    ),
    "sort": lambda x, axis: torch.sort(x, axis).values,
    "bce_with_logits": F.binary_cross_entropy_with_logits,
    "cast": lambda x, dtype: x.to(getattr(torch, _DTYPES.get(dtype, dtype))),
    "cross_entropy": _cross_entropy,
    "diag": lambda x, k=0: torch.diag(x, k),
    "dot": lambda a, b: torch.tensordot(a, b, ([-1], [max(b.ndim - 2, 0)])),
    "expand_dims": _rearranging(np.expand_dims),
    "flatten": lambda x: x.flatten(1),
    "flip": _rearranging(np.flip),
    "floor_divide": lambda x, y: torch.floor(x / y),
    "huber": F.huber_loss,
    "identity": lambda x: x,
    "kl_div": lambda log_prediction, target: F.kl_div(
        log_prediction, target, reduction="none"
    ).mean(),
    "log_sigmoid": F.logsigmoid,
    "log_softmax": lambda x, axis=-1: F.log_softmax(x, axis),
    "logsumexp": _reduction(torch.logsumexp),
    "mae": F.l1_loss,
    "max": _reduction(torch.amax),
    "mean": _reduction(torch.mean),
    "min": _reduction(torch.amin),
    "mse": F.mse_loss,
    "norm": _reduction(lambda x, ord=2, **options: torch.linalg.vector_norm(x, ord, **options)),
    "outer": lambda a, b: torch.outer(a.ravel(), b.ravel()),
    "pad": _rearranging(np.pad),
    "power": _on_tensors(torch.pow),
    "repeat_elements": lambda x, repeats, axis=None: torch.repeat_interleave(x, repeats, axis),
    "roll": lambda x, shift, axis=(): torch.roll(x, shift, axis),
    "softmax": lambda x, axis=-1: F.softmax(x, axis),
    "split": lambda x, parts, axis=0: torch.tensor_split(x, parts, axis),
    "std": _with_ddof(torch.std),
    "stop_gradient": torch.detach,
    "sum": _reduction(torch.sum),
    "take": _rearranging(np.take),
    "take_along_axis": _rearranging(lambda x, i, axis=-1: np.take_along_axis(x, i.numpy(), axis)),
    "tile": _rearranging(np.tile),
    "trace": lambda x, *axes: torch.diagonal(x, *axes).sum(-1),
    "transpose": lambda x, axes=None: x.permute(axes or list(range(x.ndim))[::-1]),
    "tril": lambda x, k=0: torch.tril(x, k),
    "triu": lambda x, k=0: torch.triu(x, k),
    "upsample": _upsample,
    "var": _with_ddof(torch.var),
}
