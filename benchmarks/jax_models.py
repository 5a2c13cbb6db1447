"""The specs as JAX functions from parameters and data to the loss, in training mode.

`p` maps graphad's parameter paths to arrays. Images are channels last and convolution kernels
`[kh, kw, in, out]`, as in Flax, since XLA is fastest so; `to_jax_layout` converts both beforehand.
"""

import jax
import jax.numpy as jnp
from jax import lax, nn


def to_jax_layout(array, *, is_kernel):
    if array.ndim != 4:
        return array
    return array.transpose(2, 3, 1, 0) if is_kernel else array.transpose(0, 2, 3, 1)


def from_jax_layout(gradient):
    return gradient.transpose(3, 2, 0, 1) if gradient.ndim == 4 else gradient


def dense(p, name, x):
    return x @ p[f"{name}.weight"].T + p[f"{name}.bias"]


def conv(p, name, x, stride=1, padding="SAME", dilation=1, groups=1):
    y = lax.conv_general_dilated(
        x,
        p[f"{name}.weight"],
        (stride, stride),
        padding if isinstance(padding, str) else [(padding, padding)] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )
    return y + p[f"{name}.bias"] if f"{name}.bias" in p else y


def normalize(p, name, x, axis):
    y = (x - x.mean(axis, keepdims=True)) * lax.rsqrt(x.var(axis, keepdims=True) + 1e-5)
    return y * p[f"{name}.weight"] + p[f"{name}.bias"]


def batchnorm(p, name, x):
    return normalize(p, name, x, (0, 1, 2))


def pool(x, start, combine, kernel, stride, padding=0):
    pads = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
    return lax.reduce_window(
        x, start, combine, (1, kernel, kernel, 1), (1, stride, stride, 1), pads
    )


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(nn.log_softmax(logits), labels[..., None], -1).mean()


def mse(prediction, target):
    return jnp.mean((prediction - target) ** 2)


def mlp_small(p, x):
    for i in range(5):
        x = dense(p, f"layers.{i}", x)
    return x.sum()


def mlp_wide(p, pixels, digit):
    return cross_entropy(dense(p, "logits", nn.relu(dense(p, "hidden", pixels))), digit)


def mlp_odd(p, x, target):
    for i in range(4):
        x = nn.silu(dense(p, f"hidden.{i}", x))
    return mse(dense(p, "prediction", x), target)


def burgers(p, t, x):
    def u(t, x):
        h = jnp.stack([t, x])
        for i in range(4):
            h = jnp.tanh(dense(p, f"hidden.{i}", h))
        return -jnp.sin(jnp.pi * x) + t * (1 - x**2) * dense(p, "u", h)[0]

    def residual(t, x):
        value, (u_t, u_x) = jax.value_and_grad(u, (0, 1))(t, x)
        u_xx = jax.grad(jax.grad(u, 1), 1)(t, x)
        return u_t + value * u_x - 0.003183 * u_xx

    return jnp.mean(jax.vmap(residual)(t[:, 0], x[:, 0]) ** 2)


def mixture(p, points):
    centred = points[:, None, :] - p["means"]
    sheared = jnp.einsum("kij,nkj->nki", jnp.tril(p["lower"], -1), centred)
    whitened = jnp.exp(p["log_diagonal"]) * centred + sheared
    scores = nn.log_softmax(p["logits"]) + p["log_diagonal"].sum(1) - 0.5 * (whitened**2).sum(2)
    return -nn.logsumexp(scores, 1).mean()


def predator_prey(p, observed, dt=0.01):
    a, b, c, d = p["rates"]

    def slope(u):
        meetings = u[0] * u[1]
        return jnp.stack([a * u[0] - b * meetings, d * meetings - c * u[1]])

    def rk4(u, _):
        k1 = slope(u)
        k2 = slope(u + dt / 2 * k1)
        k3 = slope(u + dt / 2 * k2)
        k4 = slope(u + dt * k3)
        u = u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return u, u

    return mse(lax.scan(rk4, p["start"], length=len(observed))[1], observed)


def recurrent(p, signal, target):
    def cell(h, x):
        from_x = jnp.split(x @ p["gru.weight_ih_l0"].T + p["gru.bias_ih_l0"], 3, 1)
        from_h = jnp.split(h @ p["gru.weight_hh_l0"].T + p["gru.bias_hh_l0"], 3, 1)
        reset, update = nn.sigmoid(from_x[0] + from_h[0]), nn.sigmoid(from_x[1] + from_h[1])
        h = (1 - update) * jnp.tanh(from_x[2] + reset * from_h[2]) + update * h
        return h, h

    states = lax.scan(cell, jnp.zeros((len(signal), 96)), signal.swapaxes(0, 1))[1]
    return mse(dense(p, "prediction", states.swapaxes(0, 1)), target)


def transformer(p, tokens, next_tokens, heads=4, depth=4):
    x = p["embed.weight"][tokens] + p["position"]
    for layer in (f"layers.{i}" for i in range(depth)):
        h = normalize(p, f"{layer}.norm1", x, -1)
        q, k, v = (
            dense(p, f"{layer}.{each}", h).reshape(*x.shape[:2], heads, -1) for each in "qkv"
        )
        attended = nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + dense(p, f"{layer}.mixed", attended.reshape(x.shape))
        h = dense(p, f"{layer}.up", normalize(p, f"{layer}.norm2", x, -1))
        x = x + dense(p, f"{layer}.down", nn.gelu(h, approximate=False))
    return cross_entropy(normalize(p, "norm", x, -1) @ p["embed.weight"].T, next_tokens)


def fork_cnn(p, image):
    x = pool(nn.selu(batchnorm(p, "v2", conv(p, "v1", image))), 0.0, lax.add, 2, 2) / 4
    a = nn.selu(conv(p, "v4a2", nn.relu(batchnorm(p, "v4a1", x))))
    b = conv(p, "v4b3", batchnorm(p, "v4b2", nn.relu(conv(p, "v4b1", x))))
    c = batchnorm(p, "v4c2", nn.relu(conv(p, "v4c1", x)))
    c = nn.relu(batchnorm(p, "v4c4", nn.relu(conv(p, "v4c3", c))))
    x = pool(jnp.concatenate([a, b, c], -1), -jnp.inf, lax.max, 2, 2)
    x = nn.selu(conv(p, "v9", nn.selu(batchnorm(p, "v8", conv(p, "v7", x)))))
    return nn.relu(conv(p, "v11", batchnorm(p, "v10", x), 2, "VALID")).sum()


def resnet18(p, image, label):
    def basic(name, x, stride):
        h = nn.relu(batchnorm(p, f"{name}.bn1", conv(p, f"{name}.conv1", x, stride, 1)))
        h = batchnorm(p, f"{name}.bn2", conv(p, f"{name}.conv2", h))
        if stride != 1:
            x = batchnorm(p, f"{name}.downsample.1", conv(p, f"{name}.downsample.0", x, stride, 0))
        return nn.relu(h + x)

    x = nn.relu(batchnorm(p, "bn1", conv(p, "conv1", image, 2, 3)))
    x = pool(x, -jnp.inf, lax.max, 3, 2, 1)
    for stage, stride in enumerate((1, 2, 2, 2), 1):
        x = basic(f"layer{stage}.1", basic(f"layer{stage}.0", x, stride), 1)
    return cross_entropy(dense(p, "fc", x.mean((1, 2))), label)


def alphazero(p, board, legal, visits, outcome, depth=5, decay=1e-4):
    def unit(name, x):
        return batchnorm(p, f"{name}.norm", conv(p, f"{name}.conv", x))

    def head(name, x):
        features = nn.relu(unit(f"{name}.0", x)).transpose(0, 3, 1, 2)
        return dense(p, f"{name}.1", features.reshape(len(x), -1))

    x = nn.relu(unit("stem", board))
    for i in range(depth):
        x = nn.relu(x + unit(f"tower.{i}.second", nn.relu(unit(f"tower.{i}.first", x))))
    moves = nn.softmax(head("moves", x))
    value = jnp.tanh(dense(p, "value.2", nn.relu(head("value", x))))
    legal_mass = (moves * legal).sum(1, keepdims=True)
    policy = moves * legal / (legal_mass + 1e-7)
    surprise = -(visits * jnp.log(policy + 1e-7)).sum(1).mean()
    penalty = sum(jnp.sum(kernel**2) for kernel in p.values() if kernel.ndim > 1)
    return surprise + mse(value, outcome) + (1 - legal_mass).mean() + decay * penalty


def separable_cnn(p, image, label):
    x = nn.relu(conv(p, "stem", image, 2, 1))
    for i, (stride, dilation) in enumerate([(1, 1), (2, 1), (1, 2), (1, 4)]):
        x = conv(p, f"body.{i}.depthwise", x, stride, dilation, dilation, groups=x.shape[-1])
        x = nn.relu(batchnorm(p, f"body.{i}.norm1", x))
        x = nn.relu(batchnorm(p, f"body.{i}.norm2", conv(p, f"body.{i}.pointwise", x)))
    x = nn.relu(conv(p, "context", x, dilation=3))
    return cross_entropy(dense(p, "logits", x.mean((1, 2))), label)
