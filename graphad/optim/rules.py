"""The rules from which optimisers are chained. Each turns a direction into another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from graphad.ir.dtypes import FLOAT64, DType
from graphad.ir.leaves import leaf
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.reductions import total

# Beside a smaller `eps`, the roots of squares that underflow in float32 would count.
_LEAST_EPS = 1e-15


def state_of(
    param: Node, name: str, dtype: DType | None = None, *, is_scalar: bool = False
) -> Node:
    """The leaf of state under `(path, name)`: zero at first, and like the parameter or a number."""
    shape, dtype = ((), FLOAT64) if is_scalar else (param.shape, dtype or param.dtype)
    return leaf(key=(param.attrs["key"], name), shape=shape, dtype=dtype)


@dataclass
class Step:
    """One parameter's update, as its rules see it."""

    param: Node
    settings: Mapping[str, Any]  # the optimiser's arguments, as the parameter's groups have them
    count: Node  # of its updates, this one included, in float64
    rate: Node | float  # by which the last direction is multiplied
    state: dict[Node, Node] = field(default_factory=dict)  # the new values, by leaf
    tests: list[Node] = field(default_factory=list)  # unless these pass, it is not taken

    @property
    def dtype(self) -> DType:
        """Of the state, and of the directions."""
        return FLOAT64 if self.settings.get("eps", 1) < _LEAST_EPS else self.param.dtype

    def __getitem__(self, name: str) -> float:
        return float(self.settings[name])

    @property
    def betas(self) -> tuple[float, float]:
        return float(self.settings["betas"][0]), float(self.settings["betas"][1])

    def load(self, name: str) -> Node:
        return state_of(self.param, name, self.dtype)

    def store(self, name: str, value: Node) -> Node:
        self.state[self.load(name)] = value
        return value

    def running(self, name: str, decay: float, term: Node) -> Node:
        """Keeps `decay * old + term` under a name."""
        value = decay * self.load(name) + term
        # Where gradients are zero it would decay to subnormal numbers and stay, which are slow.
        least = self.dtype.tiny / (decay * decay or 1)
        return self.store(name, p.where(p.absolute(value) < least, 0, value))

    def average(self, name: str, decay: float, term: Node) -> Node:
        return self.running(name, decay, (1 - decay) * term)

    def scalar(self, value: Node) -> Node:
        return p.cast(value, dtype=self.dtype)

    def squared(self, x: Node, room: float = 1) -> Node:
        """An infinite one would stay in the state for ever, so `room` times it must be finite."""
        self.tests.append(tested(room * total(p.square(x))))
        return p.square(x)

    def quotient(self, x: Node, root: Node) -> Node:
        """For a `root` that only `eps` keeps from zero."""
        if self["eps"] >= _LEAST_EPS:
            return x / root
        self.tests.append(tested(p.where(p.absolute(x) > 0, x / root, 0)))
        return self.tests[-1]

    def bias_corrected(self, average: Node, decay: float) -> Node:
        return average * self.scalar(1 / (1 - p.power(decay, self.count)))


Rule: TypeAlias = Callable[[Node, Step], Node]


def decay(direction: Node, step: Step) -> Node:
    """First in a chain, it is an L2 penalty; last, decoupled weight decay."""
    return direction + step["weight_decay"] * step.param if step["weight_decay"] else direction


def momentum(direction: Node, step: Step) -> Node:
    if not step["momentum"]:
        return direction
    push = direction
    if dampening := step.settings.get("dampening"):
        push = direction * step.scalar(p.where(step.count > 1, 1 - dampening + 0 * step.count, 1))
    velocity = step.running("velocity", step["momentum"], push)
    return direction + step["momentum"] * velocity if step.settings.get("nesterov") else velocity


def _moments(direction: Node, step: Step) -> tuple[Node, Node]:
    first, second = step.betas
    mean = step.average("mean", first, direction)
    return mean, step.average("square", second, step.squared(direction))


def _normalized(mean: Node, squares: Node, step: Step) -> Node:
    first, second = step.betas
    root = p.sqrt(step.bias_corrected(squares, second)) + step["eps"]
    return step.quotient(step.bias_corrected(mean, first), root)


def adam(direction: Node, step: Step) -> Node:
    mean, squares = _moments(direction, step)
    if step["amsgrad"]:
        squares = step.store("peak", p.maximum(step.load("peak"), squares))
    return _normalized(mean, squares, step)


def adabelief(direction: Node, step: Step) -> Node:
    first, second = step.betas
    mean = step.average("mean", first, direction)
    step.squared(direction, room=4)  # the mean is no larger than some gradient was
    variance = (1 - second) * p.square(direction - mean) + step["eps"]
    return _normalized(mean, step.running("square", second, variance), step)


def nadam(direction: Node, step: Step) -> Node:
    first, second = step.betas
    mean, squares = _moments(direction, step)
    now, following = (
        first * (1 - 0.5 * p.power(0.96, count * step["momentum_decay"]))
        for count in (step.count, step.count + 1)
    )
    before = state_of(step.param, "momenta", is_scalar=True)
    product = step.state[before] = p.where(step.count > 1, before, 1) * now
    ahead = direction * step.scalar((1 - now) / (1 - product))
    ahead += mean * step.scalar(following / (1 - product * following))
    return step.quotient(ahead, p.sqrt(step.bias_corrected(squares, second)) + step["eps"])


def radam(direction: Node, step: Step) -> Node:
    first, second = step.betas
    mean, squares = _moments(direction, step)
    left = p.power(second, step.count)
    limit = 2 / (1 - second) - 1
    length = limit - 2 * step.count * left / (1 - left)  # of the average, in effect
    rectifier = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
    is_tractable = length > 5
    gain = step.scalar(p.sqrt(p.where(is_tractable, rectifier, 1) * (1 - left)))
    root = p.where(is_tractable, p.sqrt(squares) + step["eps"], 1)
    return step.quotient(step.bias_corrected(mean, first) * p.where(is_tractable, gain, 1), root)


def adamax(direction: Node, step: Step) -> Node:
    first, second = step.betas
    peak = p.maximum(second * step.load("peak"), p.absolute(direction) + step["eps"])
    mean = step.bias_corrected(step.average("mean", first, direction), first)
    return step.quotient(mean, step.store("peak", peak))


def rmsprop(direction: Node, step: Step) -> Node:
    squares = step.average("square", step["alpha"], step.squared(direction))
    if step["centered"]:  # rounding may take the variance of a steady gradient below zero
        squares = p.maximum(squares - p.square(step.average("mean", step["alpha"], direction)), 0)
    return step.quotient(direction, p.sqrt(squares) + step["eps"])


def adagrad(direction: Node, step: Step) -> Node:
    room = 4 / step.dtype.eps  # beyond which rounding keeps a sum from growing
    squares = step.running("square", 1, step.squared(direction, room))
    squares += step["initial_accumulator_value"]
    step.rate /= 1 + (step.count - 1) * step["lr_decay"]
    return step.quotient(direction, p.sqrt(squares) + step["eps"])


def adadelta(direction: Node, step: Step) -> Node:
    squares = step.average("square", step["rho"], step.squared(direction))
    scaled = direction * p.sqrt(step.load("change") + step["eps"])
    change = step.quotient(scaled, p.sqrt(squares + step["eps"]))
    step.average("change", step["rho"], p.square(change))
    return change


def rprop(direction: Node, step: Step) -> Node:
    (shrink, grow), (least, most) = step.settings["etas"], step.settings["step_sizes"]
    agreement = p.sign(direction) * step.load("sign")
    size = step.load("size")
    size = p.where(size > 0, size, step["lr"])
    size = p.where(agreement > 0, size * grow, p.where(agreement < 0, size * shrink, size))
    size = step.store("size", p.minimum(p.maximum(size, least), most))
    step.rate = 1.0
    return step.store("sign", p.where(agreement < 0, 0, p.sign(direction))) * size


def lion(direction: Node, step: Step) -> Node:
    first, second = step.betas
    step.average("mean", second, direction)
    return p.sign(first * step.load("mean") + (1 - first) * direction)
