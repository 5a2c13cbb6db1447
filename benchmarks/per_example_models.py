"""Classifiers whose gradient is wanted for each row, in graphad, PyTorch and JAX."""

import functools

import numpy as np

from benchmarks.engines import OURS


class Network:
    """Convolutions of 3 by 3 with a stride of 2, then dense layers, with tanh between them all.

    Unlike relu, tanh has no corner at which rounding could change one row's gradient.
    """

    dtype = "float32"

    def __init__(self, shape, filters, units, rows=256):
        rng, self.params = np.random.default_rng(0), {}
        self.convs = [f"conv{i}" for i in range(len(filters))]
        self.denses = [f"dense{i}" for i in range(len(units))]
        x, labels = rng.normal(size=(rows, *shape)), rng.integers(0, units[-1], rows)
        self.data = {"x": x.astype(self.dtype), "labels": labels}
        for name, width in zip(self.convs + self.denses, filters + units, strict=True):
            if name in self.convs:
                fan_in, shape = (shape[0], 3, 3), (width, *((n + 1) // 2 for n in shape[1:]))
            else:
                fan_in, shape = (np.prod(shape),), (width,)
            for part, size in (("weight", (width, *fan_in)), ("bias", width)):
                values = rng.normal(0, np.prod(fan_in) ** -0.5, size)
                self.params[f"{name}.{part}"] = values.astype(self.dtype)

    def engines(self, peers):
        return [OURS, *peers]

    def prepare(self, engine):
        return {OURS: self.on_graphad, "eager": self.on_pytorch, "jax": self.on_jax}[engine]()

    def logits(self, x, conv, flatten, dense, tanh):
        for name in self.convs:
            x = tanh(conv(name, x))
        x = flatten(x)
        for name in self.denses[:-1]:
            x = tanh(dense(name, x))
        return dense(self.denses[-1], x)

    def model(self):
        """Its vertex `losses` has a loss for each row."""
        import graphad as ga

        def width(name):
            return len(self.params[f"{name}.bias"])

        logits = self.logits(
            ga.input("x", ["batch", *self.data["x"].shape[1:]]),
            lambda name, x: ga.conv2d(x, width(name), stride=2, padding=1, name=name),
            ga.flatten,
            lambda name, x: ga.dense(x, width(name), name=name),
            ga.tanh,
        )
        labels = ga.input("labels", ["batch"], "int")
        losses = -ga.take_along_axis(ga.log_softmax(logits), labels[:, None])[:, 0]
        return ga.Model(ga.Graph([losses.named("losses")]), self.params)

    def on_graphad(self):
        step = functools.partial(self.model().jacobian, self.data, of="losses")
        return step, lambda found: (1.0, found)

    def on_pytorch(self):
        import torch
        import torch.nn.functional as F

        def loss(p, x, label):
            logits = self.logits(
                x,
                lambda name, x: F.conv2d(x, p[f"{name}.weight"], p[f"{name}.bias"], 2, 1),
                torch.flatten,
                lambda name, x: F.linear(x, p[f"{name}.weight"], p[f"{name}.bias"]),
                torch.tanh,
            )
            return F.cross_entropy(logits, label)

        params = {path: torch.from_numpy(array) for path, array in self.params.items()}
        gradients = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))
        step = functools.partial(gradients, params, *map(torch.from_numpy, self.data.values()))
        return step, lambda found: (1.0, {path: g.numpy() for path, g in found.items()})

    def on_jax(self):
        import jax

        from benchmarks import jax_models as layers

        def loss(p, x, label):
            logits = self.logits(
                x[None],
                lambda name, x: layers.conv(p, name, x, 2, 1),
                lambda x: (x.transpose(0, 3, 1, 2) if self.convs else x).ravel(),
                functools.partial(layers.dense, p),
                jax.numpy.tanh,
            )
            return layers.cross_entropy(logits, label)

        def unpack(found):
            return 1.0, jax.device_get(jax.tree.map(jax.vmap(layers.from_jax_layout), found))

        params = {path: layers.to_jax_layout(w, is_kernel=True) for path, w in self.params.items()}
        data = (layers.to_jax_layout(x, is_kernel=False) for x in self.data.values())
        arguments = jax.device_put((params, *data))
        gradients = jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0)))
        return lambda: jax.block_until_ready(gradients(*arguments)), unpack


NETWORKS = {
    "mlp": functools.partial(Network, (64,), filters=[], units=[128, 64, 10]),
    "cnn": functools.partial(Network, (1, 28, 28), filters=[8, 16], units=[10]),
}
