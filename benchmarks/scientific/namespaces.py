"""The `xp` of a program: graphad's ops by name, and a few forms that the libraries spell apart.

`scan(f, carry, times= or over=)` stacks every carry, and `loop` gives only the last.
`row_jacobians(f, rows, *others)` gives each row's Jacobian, of an `f` that works on the last axis.
"""


class Graphad:
    def __init__(self):
        import graphad

        self._ga = graphad

    def __getattr__(self, name):
        return getattr(self._ga, name)

    def loop(self, f, carry, **extent):
        history = self.scan(f, carry, **extent)
        if isinstance(carry, tuple):
            return tuple(history[part][-1] for part in range(len(carry)))
        return history[-1]

    def value_and_grad(self, f, x):
        own = self.identity(x)  # other uses of x within f are constants
        value = f(own)
        return value, self.grad(value, own)

    def value_and_jvp(self, f, x, direction):
        value = f(x)
        return value, self.jvp(value, x, direction)

    def row_jacobians(self, f, rows, *others):
        values = f(rows, *others)
        totals = (self.sum(values[:, column]) for column in range(values.shape[1]))
        return self.stack([self.grad(total, rows) for total in totals], axis=1)


class Jax:
    def __init__(self):
        import jax
        import jax.scipy.linalg
        import jax.scipy.special

        jax.config.update("jax_enable_x64", True)
        self._jax = jax
        self._homes = jax.numpy, jax.numpy.linalg, jax.nn, jax.scipy.special, jax.scipy.linalg
        self.cond, self.stop_gradient = jax.lax.cond, jax.lax.stop_gradient

    def __getattr__(self, name):
        for home in self._homes:
            if hasattr(home, name):
                return getattr(home, name)
        raise AttributeError(f"JAX has no {name}")

    def scan(self, f, carry, times=None, over=None):
        def step(carry, item):
            carry = f(carry) if over is None else f(carry, item)
            return carry, carry

        return self._jax.lax.scan(step, carry, over, times)[1]

    def loop(self, f, carry, times=None, over=None):
        def step(carry, item):
            return f(carry) if over is None else f(carry, item), None

        return self._jax.lax.scan(step, carry, over, times)[0]

    def checkpoint(self, f, *args):
        return self._jax.checkpoint(f, prevent_cse=False)(*args)  # as advised within a scan

    def value_and_grad(self, f, x):
        return self._jax.value_and_grad(f)(x)

    def value_and_jvp(self, f, x, direction):
        return self._jax.jvp(f, [x], [direction])

    def row_jacobians(self, f, *rows):
        return self._jax.vmap(self._jax.jacrev(f))(*rows)
