"""What a program is, and how each library is made ready to run it. See `benchmarks.engines`."""

import functools
import re

import numpy as np

from benchmarks.engines import OURS
from benchmarks.scientific.namespaces import Graphad, Jax

FUNCTION = "function"  # graphad again, without the derivative


class Program:
    """A subclass has two methods, and its sizes as attributes.

    `draw(rng)` gives the variables and the data, each as arrays by name. `function(xp, **both)`
    computes with the namespace `xp`. If it `wants` a "gradient" or a "hessian" it gives a scalar.
    If it wants "outputs", it takes derivatives itself and gives a list of arrays.

    A third method, `casadi(ca, **both)`, may give the scalar from CasADi's symbols.
    """

    wants = "gradient"
    dtype = "float64"

    def __init_subclass__(cls):
        cls.name = re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()

    def __init__(self):
        self.variables, self.data = (
            {name: np.asarray(array) for name, array in arrays.items()}
            for arrays in self.draw(np.random.default_rng(0))
        )

    def engines(self, peers):
        own = [OURS] if self.wants != "gradient" else [OURS, FUNCTION]
        return own + [name for name in peers if name != "casadi" or hasattr(self, "casadi")]

    def prepare(self, engine):
        return getattr(self, f"on_{engine}")()

    def model(self, backend="auto"):
        import graphad as ga

        params = {name: ga.param(name, value=array) for name, array in self.variables.items()}
        inputs = {
            name: ga.input(name, list(x.shape), x.dtype.name) for name, x in self.data.items()
        }
        result = self.function(Graphad(), **params, **inputs)
        if self.wants == "outputs":
            outputs = [each.named(f"result_{i}") for i, each in enumerate(result)]
            return ga.Model(ga.Graph(outputs, dtype=self.dtype), backend=backend)
        loss = result.named("result")
        return ga.Model(ga.Graph([loss], loss=loss, dtype=self.dtype), backend=backend)

    def on_graphad(self, backend="auto"):
        model = self.model(backend)
        method, unpack = {
            "gradient": (model.value_and_grad, lambda found: found),
            "hessian": (model.hessian, _of_blocks),
            "outputs": (model.run, lambda found: _of_arrays(found.values())),
        }[self.wants]
        return functools.partial(method, self.data), unpack

    def on_function(self):
        return functools.partial(self.model().run, self.data), lambda found: (found["result"], None)

    def on_jax(self, namespace=Jax):
        import jax

        xp = namespace()
        derivative, unpack = {
            "gradient": (jax.value_and_grad, lambda found: found),
            "hessian": (jax.hessian, _of_blocks),
            "outputs": (lambda function: function, _of_arrays),
        }[self.wants]
        # The arrays are arguments, so that XLA cannot compute with them beforehand.
        compiled = jax.jit(derivative(lambda free, data: self.function(xp, **free, **data)))
        arguments = jax.device_put((self.variables, self.data))
        return (
            lambda: jax.block_until_ready(compiled(*arguments)),
            lambda found: unpack(jax.device_get(found)),
        )

    def on_casadi(self):
        """As one unrolled scalar graph, CasADi's fastest form without a C compiler."""
        import casadi as ca

        arrays = {name: ca.DM(array) for name, array in (self.variables | self.data).items()}
        symbols = {name: ca.SX.sym(name, *array.shape) for name, array in arrays.items()}
        loss = self.casadi(ca, **symbols)
        gradient = ca.gradient(loss, ca.veccat(*(symbols[name] for name in self.variables)))
        compiled = ca.Function("gradient", list(symbols.values()), [loss, gradient])

        def unpack(found):
            ends = np.cumsum([array.size for array in self.variables.values()])
            parts = zip(self.variables.items(), np.split(found[1].full(), ends[:-1]), strict=True)
            return float(found[0]), {k: g.reshape(x.shape, order="F") for (k, x), g in parts}

        return functools.partial(compiled, *arrays.values()), unpack


def _of_arrays(arrays):
    """In the form of a loss and its gradients, which is what engines are compared by."""
    return 1.0, dict(enumerate(arrays))


def _of_blocks(hessian):
    return 1.0, {(a, b): block for a, row in hessian.items() for b, block in row.items()}
