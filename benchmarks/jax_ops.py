"""The ops that JAX lacks or spells differently, with the arguments that the sweep gives them."""

import functools

import jax.numpy as jnp
from jax import lax, nn
from jax.scipy import stats
from jax.scipy.special import xlogy

from benchmarks.scientific.namespaces import Jax


def _by_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _conv(x, filters, weight, bias):
    return lax.conv(x, weight, (1,) * (x.ndim - 2), "VALID") + _by_channel(bias, x)


def _conv_transpose(x, filters, weight, bias):
    layout, strides = [each[: x.ndim] for each in ("NCHW", "OIHW", "NCHW")], (1,) * (x.ndim - 2)
    y = lax.conv_transpose(x, weight, strides, "VALID", None, layout, transpose_kernel=True)
    return y + _by_channel(bias, x)


def _pool(x, kernel, start, combine):
    window = (1, 1, *[kernel] * (x.ndim - 2))
    return lax.reduce_window(x, start, combine, window, window, "VALID")


def _standardized(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def _groupnorm(x, groups, weight, bias):
    y = _standardized(x.reshape(len(x), groups, -1)).reshape(x.shape)
    return y * _by_channel(weight, x) + _by_channel(bias, x)


def _batchnorm(x, weight, bias, running_mean, running_var):
    return (x - running_mean) * lax.rsqrt(running_var + 1e-5) * weight + bias


def _recurrent(cell, x, units, weight_ih, weight_hh, bias_ih, bias_hh):
    def step(state, given):
        state = cell(given, state[0] @ weight_hh.T + bias_hh, *state)
        return state, state[0]

    start = (jnp.zeros((len(x), units)),) * (2 if cell is _lstm else 1)
    return lax.scan(step, start, x.swapaxes(0, 1) @ weight_ih.T + bias_ih)[1].swapaxes(0, 1)


def _lstm(given, fed_back, _, memory):
    enter, forget, new, leave = jnp.split(given + fed_back, 4, 1)
    memory = nn.sigmoid(forget) * memory + nn.sigmoid(enter) * jnp.tanh(new)
    return nn.sigmoid(leave) * jnp.tanh(memory), memory


def _gru(given, fed_back, state):
    given, fed_back = jnp.split(given, 3, 1), jnp.split(fed_back, 3, 1)
    reset, keep = (nn.sigmoid(given[i] + fed_back[i]) for i in (0, 1))
    new = jnp.tanh(given[2] + reset * fed_back[2])
    return (new + keep * (state - new),)


def _scatter(x, indices, values):
    """The last of equal indices wins, which JAX leaves open."""
    last = jnp.full(len(x), -1).at[indices].max(jnp.arange(len(indices)))
    return jnp.where(last[:, None] < 0, x, values[last])


def _huber(x, y):
    gap = jnp.abs(x - y)
    return jnp.where(gap < 1, gap**2 / 2, gap - 0.5).mean()


_SPELLINGS = {
    "accuracy": lambda logits, labels: jnp.mean(logits.argmax(-1) == labels, dtype=float),
    "attention": lambda q, k, v: nn.softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v,
    "avg_pool1d": lambda x, kernel: _pool(x, kernel, 0.0, lax.add) / kernel,
    "avg_pool2d": lambda x, kernel: _pool(x, kernel, 0.0, lax.add) / kernel**2,
    "batchnorm": _batchnorm,
    "bce_with_logits": lambda x, y: jnp.mean(nn.softplus(x) - x * y),
    "cast": jnp.astype,
    "conv1d": _conv,
    "conv2d": _conv,
    "conv3d": _conv,
    "conv_transpose1d": _conv_transpose,
    "conv_transpose2d": _conv_transpose,
    "cross_entropy": lambda x, y: -jnp.take_along_axis(nn.log_softmax(x), y[..., None], -1).mean(),
    "dense": lambda x, units, weight, bias: x @ weight.T + bias,
    "dropout": lambda x, rate: x,
    "embedding": lambda ids, count, dim, weight: weight[ids],
    "ensure": lambda x, condition: x,
    "ensure_size": lambda x, size, axis: x,
    "flatten": lambda x: x.reshape(len(x), -1),
    "gelu": functools.partial(nn.gelu, approximate=False),
    "groupnorm": _groupnorm,
    "gru": functools.partial(_recurrent, _gru),
    "hardsigmoid": nn.hard_sigmoid,
    "hardswish": nn.hard_swish,
    "huber": _huber,
    "identity": lambda x: x,
    "kl_div": lambda log_prediction, y: jnp.mean(xlogy(y, y) - y * log_prediction),
    "layernorm": lambda x, weight, bias: _standardized(x) * weight + bias,
    "low_rank": lambda weight, a, b: weight + b @ a,
    "lstm": functools.partial(_recurrent, _lstm),
    "mae": lambda x, y: jnp.abs(x - y).mean(),
    "max_pool1d": lambda x, kernel: _pool(x, kernel, -jnp.inf, lax.max),
    "max_pool2d": lambda x, kernel: _pool(x, kernel, -jnp.inf, lax.max),
    "mse": lambda x, y: jnp.mean((x - y) ** 2),
    "repeat_elements": jnp.repeat,
    "rmsnorm": lambda x, weight: x * lax.rsqrt((x**2).mean(-1, keepdims=True) + 2**-52) * weight,
    "scatter_add": lambda x, indices, values: x.at[indices].add(values),
    "scatter": _scatter,
    "scatter_max": lambda x, indices, values: x.at[indices].max(values),
    "topk": lax.top_k,
    "softsign": nn.soft_sign,
    "upsample": lambda x: x.repeat(2, 2).repeat(2, 3),
}
_SPELLINGS |= {name: getattr(jnp.fft, name) for name in dir(jnp.fft) if "fft" in name}
_SPELLINGS |= {
    "bernoulli_logpmf": stats.bernoulli.logpmf,
    "beta_logpdf": stats.beta.logpdf,
    "binomial_logpmf": lambda k, n, logits: stats.binom.logpmf(k, n, nn.sigmoid(logits)),
    "cauchy_logpdf": stats.cauchy.logpdf,
    "dirichlet_logpdf": lambda x, a: stats.dirichlet.logpdf(x.T, a),
    "exponential_logpdf": lambda x, rate: stats.expon.logpdf(x, 0, 1 / rate),
    "gamma_logpdf": lambda x, a, rate: stats.gamma.logpdf(x, a, 0, 1 / rate),
    "lognormal_logpdf": lambda x, *rest: stats.norm.logpdf(jnp.log(x), *rest) - jnp.log(x),
    "multivariate_normal_logpdf": stats.multivariate_normal.logpdf,
    "negative_binomial_logpmf": lambda k, n, probs: stats.nbinom.logpmf(k, n, 1 - probs),
    "normal_logcdf": stats.norm.logcdf,
    "normal_logpdf": stats.norm.logpdf,
    "poisson_logpmf": stats.poisson.logpmf,
    "student_t_logpdf": stats.t.logpdf,
}


class JaxOps(Jax):
    def __getattr__(self, name):
        return _SPELLINGS.get(name) or super().__getattr__(name)
