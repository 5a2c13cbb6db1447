"""What a line of the catalogue is.

    case("sum(x, axis=1)", x=[BATCH, 5])

The expression is evaluated by graphad's builder, by NumPy and by PyTorch, each of which gives the
names its own meaning (see `oracles.py`). Each keyword is an input: a shape, which is filled with
normal floats, or one of the kinds of `Filling` below.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

BATCH = "batch"
SAME = "the same expression"


class Filling(NamedTuple):
    kind: str
    shape: list
    draw: Callable  # (generator, shape with numbers for sizes) -> array
    dtype: str = "float"

    def __str__(self):
        return f"{self.kind}[{','.join(map(str, self.shape))}]"


def normal(shape, std=1):
    return Filling("" if std == 1 else "wide", shape, lambda rng, size: rng.normal(0, std, size))


def uniform(shape, low, high):
    return Filling("uniform", shape, lambda rng, size: rng.uniform(low, high, size))


def positive(shape):
    return uniform(shape, 0.5, 2.5)


def ints(shape, low=-6, end=7):
    return Filling("int", shape, lambda rng, size: rng.integers(low, end, size), "int")


def bools(shape):
    return Filling("bool", shape, lambda rng, size: rng.random(size) < 0.6, "bool")


def given(values):
    array = np.array(values)
    dtype = {"f": "float", "i": "int", "b": "bool"}[array.dtype.kind]
    return Filling("given", list(array.shape), lambda rng, size: array, dtype)


@dataclasses.dataclass(frozen=True)
class Case:
    expression: str
    inputs: dict[str, Filling]
    pytorch: str | None = SAME  # its own spelling there, or None if PyTorch has no such thing
    module: str | None = None  # a layer of `torch.nn`, which is given graphad's parameters by name
    training: bool = False
    dtype: str | None = None  # of the result, where it is neither the graph's nor the oracle's kind
    differences: bool = True  # false where they mean nothing: at a kink, or behind stop_gradient
    edge_batches: tuple[int, ...] = (1, 0)

    def __str__(self):
        inputs = [f"{name}={filling}" for name, filling in self.inputs.items()]
        return " ".join([self.expression, *inputs, *["training"] * self.training])

    @property
    def has_batch(self):
        return any(BATCH in filling.shape for filling in self.inputs.values())


_OPTIONS = {field.name for field in dataclasses.fields(Case)}


def case(expression, **keywords):
    options = {key: keywords.pop(key) for key in _OPTIONS & keywords.keys()}
    inputs = {k: v if isinstance(v, Filling) else normal(v) for k, v in keywords.items()}
    return Case(expression, inputs, **options)


def layer(expression, module, **keywords):
    """Two cases, for inference and for training."""
    return [case(expression, module=module, training=mode, **keywords) for mode in (False, True)]
