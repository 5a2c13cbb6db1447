"""Each library made ready to compute a loss and its gradients, again and again.

An engine takes a `Problem` and gives `step()`, which is timed, and `unpack(step())`, which gives
the loss and the gradients by path. Only graphad converts from and to NumPy within its step. Each
imports its library itself, so that a process pays for no other.

On a GPU, data and results stay there, each step waits for its end, and no engine uses TF32.

If the problem `trains`, `step()` also makes an update with Adam, and gives only the loss.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.workloads import spec_file

RATE = 1e-4


class Problem(NamedTuple):
    spec: str
    trainable: dict[str, np.ndarray]
    fixed: dict[str, np.ndarray]
    data: dict[str, np.ndarray]
    trains: bool = False
    on_gpu: bool = False

    def prepare(self, engine):
        return ENGINES[engine].prepare(self)


def judged_by_its_fall(step):
    """Engines take different numbers of steps, so they are compared on their first three."""
    losses = []

    def noting():
        loss = step()
        if len(losses) < 3:
            losses.append(float(loss))

    def unpack(_):
        while len(losses) < 3:
            noting()
        return losses[0], {"fall": np.array(losses[0] - losses[2])}

    return noting, unpack


def graphad(problem):
    import graphad as ga

    params, data = problem.trainable | problem.fixed, problem.data
    backend = "cuda" if problem.on_gpu else "auto"
    model = ga.load(spec_file(problem.spec), params=params, backend=backend)
    if problem.on_gpu:
        import cupy

        data = {name: cupy.asarray(array) for name, array in data.items()}
    if problem.trains:
        trainer = ga.Trainer(model, ga.optim.adam(RATE))
        return judged_by_its_fall(functools.partial(trainer.step, data))

    def unpack(found):
        if not problem.on_gpu:
            return found
        return found[0].item(), {path: g.get() for path, g in found[1].items()}

    return functools.partial(model.value_and_grad, data, training=True), unpack


def pytorch(problem, *, channels_last=False, compiled=False):
    import torch

    from benchmarks.pytorch_models import with_weights

    def finished(step):
        return (lambda: (step(), torch.cuda.synchronize())[0]) if problem.on_gpu else step

    device = "cuda" if problem.on_gpu else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    module = with_weights(problem.spec, problem.trainable | problem.fixed).to(device)
    data = {name: torch.from_numpy(array).to(device) for name, array in problem.data.items()}
    if channels_last:
        layout = {"memory_format": torch.channels_last}
        module.to(**layout)
        data = {name: x.to(**layout) if x.ndim == 4 else x for name, x in data.items()}
    if compiled:
        module.compile()
    params = dict(module.named_parameters())
    tensors = list(params.values())
    if problem.trains:
        optimizer = torch.optim.Adam(tensors, RATE, fused=True)

        def train():
            optimizer.zero_grad()
            loss = module(**data)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return judged_by_its_fall(finished(train))

    def step():
        loss = module(**data)
        return loss, torch.autograd.grad(loss, tensors)

    def unpack(found):
        gradients = (g.cpu().numpy() for g in found[1])
        return found[0].item(), dict(zip(params, gradients, strict=True))

    return finished(step), unpack


def jax_jit(problem):
    import jax

    from benchmarks import jax_models

    def on_device(arrays, is_kernel):
        return {
            name: jax.device_put(jax_models.to_jax_layout(array, is_kernel=is_kernel))
            for name, array in arrays.items()
        }

    jax.config.update("jax_enable_x64", any(x.dtype == "float64" for x in problem.data.values()))
    if problem.on_gpu:
        jax.config.update("jax_default_matmul_precision", "highest")
    loss = getattr(jax_models, problem.spec)
    params, fixed = on_device(problem.trainable, True), on_device(problem.fixed, True)
    data = on_device(problem.data, False)
    gradient = jax.jit(jax.value_and_grad(lambda params, data: loss(params | fixed, **data)))
    if problem.trains:
        return judged_by_its_fall(_jax_adam(gradient, params, data))

    def unpack(found):
        return float(found[0]), {
            path: jax_models.from_jax_layout(np.asarray(g)) for path, g in found[1].items()
        }

    return lambda: jax.block_until_ready(gradient(params, data)), unpack


def _jax_adam(gradient, params, data):
    """The step of Optax's `adam`, compiled whole, with the old arrays donated."""
    import jax

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state, data):
        params, means, squares, count = state
        loss, found = gradient(params, data)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, found)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, found)
        first, second = 1 - 0.9 ** (count + 1), 1 - 0.999 ** (count + 1)
        params = jax.tree.map(
            lambda p, m, v: p - RATE * (m / first) / (jax.numpy.sqrt(v / second) + 1e-8),
            params,
            means,
            squares,
        )
        return (params, means, squares, count + 1), loss

    zeros = functools.partial(jax.tree.map, jax.numpy.zeros_like, params)
    count = jax.numpy.zeros((), next(iter(params.values())).dtype)
    state = jax.tree.map(jax.numpy.array, params), zeros(), zeros(), count

    def step():
        nonlocal state
        state, loss = jax.block_until_ready(update(state, data))
        return loss

    return step


def casadi(problem, dt=0.01):
    """`predator_prey` as one unrolled scalar graph, CasADi's fastest form without a C compiler."""
    import casadi as ca

    steps = len(problem.data["observed"])
    u, rates, observed = ca.SX.sym("u", 2), ca.SX.sym("rates", 4), ca.SX.sym("observed", 2, steps)

    def slope(u):
        meetings = u[0] * u[1]
        return ca.vertcat(
            rates[0] * u[0] - rates[1] * meetings, rates[3] * meetings - rates[2] * u[1]
        )

    k1 = slope(u)
    k2 = slope(u + dt / 2 * k1)
    k3 = slope(u + dt / 2 * k2)
    k4 = slope(u + dt * k3)
    rk4 = ca.Function("rk4", [u, rates], [u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)])
    path = rk4.mapaccum(steps)(problem.fixed["start"], rates)
    loss = ca.sumsqr(path - observed) / observed.numel()
    gradient = ca.Function("gradient", [rates, observed], [loss, ca.gradient(loss, rates)])
    arguments = ca.DM(problem.trainable["rates"]), ca.DM(problem.data["observed"].T)

    def unpack(found):
        return float(found[0]), {"rates": found[1].full().ravel()}

    return lambda: gradient(*arguments), unpack


class Engine(NamedTuple):
    title: str
    library: str
    prepare: Callable
    suits: Callable[[Problem], bool] = lambda problem: True


OURS = "graphad"
ENGINES = {
    OURS: Engine("graphad", "graphad", graphad),
    "eager": Engine("PyTorch eager", "torch", pytorch),
    "channels-last": Engine(
        "PyTorch channels-last",
        "torch",
        functools.partial(pytorch, channels_last=True),
        suits=lambda problem: any(x.ndim == 4 for x in problem.data.values()),
    ),
    "compile": Engine("torch.compile", "torch", functools.partial(pytorch, compiled=True)),
    "jax": Engine("jax.jit", "jax", jax_jit),
    "casadi": Engine(
        "CasADi",
        "casadi",
        casadi,
        lambda problem: problem.spec == "predator_prey" and not (problem.trains or problem.on_gpu),
    ),
}
