"""The densities of `scipy.stats` on vertices, with SciPy's arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphad.graph.vertex import Vertex
from graphad.ops.numpy_api import ops

# The logarithm for `loc=0` and `scale=1`, from the point and the shapes.
_LOGARITHMS: dict[str, Callable[..., Any]] = {
    "norm": lambda z: ops.normal_logpdf(z, 0, 1),
    "lognorm": lambda z, s: ops.lognormal_logpdf(z, 0, s),
    "t": lambda z, df: ops.student_t_logpdf(z, df, 0, 1),
    "cauchy": lambda z: ops.cauchy_logpdf(z, 0, 1),
    "laplace": lambda z: -ops.abs(z) - ops.log(2.0),
    "expon": lambda z: ops.exponential_logpdf(z, 1),
    "gamma": lambda z, a: ops.gamma_logpdf(z, a, 1),
    "beta": lambda z, a, b: ops.beta_logpdf(z, a, b),
    "poisson": lambda k, mu: ops.poisson_logpmf(k, mu),
    "bernoulli": lambda k, p: ops.bernoulli_logpmf(k, p),
    "binom": lambda k, n, p: ops.binomial_logpmf(k, n, p),
}
_OF_NORMAL = {"cdf": ("ndtr", 1), "sf": ("ndtr", -1)}
_OF_NORMAL |= {"logcdf": ("log_ndtr", 1), "logsf": ("log_ndtr", -1)}


class Distribution:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._original(*args, **kwargs)

    def __getattr__(self, method: str) -> Any:
        original, name = getattr(self._original, method), getattr(self._original, "name", "")
        is_density = name in _LOGARITHMS and method.removeprefix("log") in ("pdf", "pmf")
        if not (is_density or (name == "norm" and method in _OF_NORMAL)):
            return original

        def called(x: Any, *args: Any, **kwargs: Any) -> Any:
            if not any(isinstance(each, Vertex) for each in (x, *args, *kwargs.values())):
                return original(x, *args, **kwargs)
            shapes, loc, scale = self._original._parse_args(*args, **kwargs)
            z = ops.divide(ops.subtract(x, loc), scale)
            if not is_density:
                op, sign = _OF_NORMAL[method]
                return getattr(ops, op)(sign * z)
            found = _LOGARITHMS[name](z, *shapes) - ops.log(scale)
            return found if method.startswith("log") else ops.exp(found)

        return called
