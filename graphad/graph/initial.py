"""Starting values. They depend only on the seed and the parameter's path."""

from __future__ import annotations

import ast
import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphad.errors import OpError, did_you_mean
from graphad.ir.node import Array

# Each scheme's arguments, with their defaults.
SCHEMES: dict[str, dict[str, float]] = {
    "normal": {"std": 1.0, "mean": 0.0},
    "uniform": {"low": 0.0, "high": 1.0},
    "glorot": {},
    "he": {},
    "orthogonal": {},
}
NUMBERS = {"zeros": 0.0, "ones": 1.0}


class Init(NamedTuple):
    scheme: str
    values: tuple[float, ...] = ()

    def __str__(self) -> str:
        pairs = zip(SCHEMES[self.scheme], self.values, strict=True)
        listed = ", ".join(f"{key}={value!r}" for key, value in pairs)
        return f"{self.scheme}({listed})" if listed else self.scheme


def scheme(name: str, *args: Any, **kwargs: Any) -> Init | float:
    """The scheme `name(*args, **kwargs)`."""
    if name in NUMBERS and not (args or kwargs):
        return NUMBERS[name]
    if name not in SCHEMES:
        raise OpError(f"has the unknown init '{name}'", did_you_mean(name, [*NUMBERS, *SCHEMES]))
    defaults = SCHEMES[name]
    values = defaults | dict(zip(defaults, args, strict=False)) | kwargs
    numbers = all(isinstance(v, int | float) and math.isfinite(v) for v in values.values())
    if len(args) + len(kwargs) > len(defaults) or len(values) > len(defaults) or not numbers:
        example = Init(name, tuple(defaults.values()))
        raise OpError(f"has wrong arguments for the init '{name}'", f"Write it as {example}.")
    if values.get("std", 0) < 0 or values.get("low", 0) > values.get("high", 0):
        raise OpError(f"has an init '{name}' whose spread is negative")
    if not math.isfinite(float(values.get("high", 0)) - values.get("low", 0)):
        raise OpError(f"has an init '{name}' whose spread is too large for a float")
    return Init(name, tuple(map(float, values.values())))


def parse(text: str) -> Init | float:
    """A scheme written as in a spec, such as `"normal(std=0.1)"`."""
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not isinstance(call, ast.Call):
            return scheme(text.strip())
        args = [ast.literal_eval(arg) for arg in call.args]
        kwargs = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        raise OpError(f"has the init {text!r}", "Write one such as 'normal(std=0.1)'.") from None
    return scheme(ast.unparse(call.func), *args, **kwargs)


def fan_in_uniform(fan_in: Any) -> Init:
    """PyTorch's default for the weights and biases of layers."""
    bound = 1 / math.sqrt(fan_in) if isinstance(fan_in, int) and fan_in else 0.0
    return Init("uniform", (-bound, bound))


def path_key(path: str) -> int:
    return int.from_bytes(hashlib.blake2b(path.encode(), digest_size=7).digest(), "little")


def draw(init: Init | float, shape: tuple[int, ...], seed: int, path: str) -> Array:
    if not isinstance(init, Init):
        return np.full(shape, init)
    random = np.random.default_rng([seed % 2**64, path_key(path)])
    # A weight is [outputs, inputs, *kernel], as in PyTorch.
    rows, fan_in = shape[0] if shape else 1, max(math.prod(shape[1:] or shape), 1)
    limit = math.sqrt(6 / (fan_in + rows * math.prod(shape[2:])))
    schemes: dict[str, Callable[..., Array]] = {
        "normal": lambda std, mean: random.normal(mean, std, shape),
        "uniform": lambda low, high: random.uniform(low, high, shape),
        "glorot": lambda: random.uniform(-limit, limit, shape),
        "he": lambda: random.normal(0, math.sqrt(2 / fan_in), shape),
        "orthogonal": lambda: _orthogonal(random, rows, math.prod(shape[1:])).reshape(shape),
    }
    return schemes[init.scheme](*init.values)


def _orthogonal(random: np.random.Generator, rows: int, columns: int) -> Array:
    q, r = np.linalg.qr(random.normal(size=(max(rows, columns), min(rows, columns))))
    uniform: Array = q * np.sign(np.diag(r))
    return uniform if rows >= columns else uniform.T
