"""What an op may ask about the place where it is used."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphad.errors import OpError
from graphad.graph.initial import Init
from graphad.ir.dtypes import INT64, DType
from graphad.ir.leaves import placeholder
from graphad.ir.node import Node, current
from graphad.ir.primitives.pointwise import as_float
from graphad.ir.sizes import Dim, Shape, Size, assume


class Wanted(NamedTuple):
    """A parameter that a layer was not given, and so makes for itself."""

    name: str
    shape: Shape
    init: Init | float
    trainable: bool


class Site:
    """These answers serve shape inference; lowering gives the real ones."""

    training = False
    is_checked = False  # against finite differences, which need float64 throughout
    checks_values = False  # whether an op may add what ends a run, for an error or for masks
    slices_fit = True  # whether a slice of a named size has the length that it asks for

    def __init__(self) -> None:
        self.wanted: list[Wanted] = []
        self.made_axis = False

    def random_key(self) -> Node:
        """An integer that depends on the seed, the step, the path and the loop iteration."""
        return placeholder((), INT64)

    def declared_shape(self, x: Node) -> Shape:
        """The shape of the op's first argument with its sizes still symbolic."""
        return x.shape

    def declared_dtype(self) -> DType | None:
        """What inference found for the vertex."""
        return None

    def needs_number(self, size: Dim) -> None:
        """Notes that the op's result has only its shape right for as long as this is a formula."""
        assume(-1)

    def assumes(self, *margins: Dim) -> None:
        """Notes that the op's result is right only for data that leaves none of these negative."""
        assume(*margins)

    def held(self, x: Node) -> Node:
        """`x`, which finite differences must not move."""
        return x

    def is_frozen(self, param: Node) -> bool:
        """Whether the trainer leaves it alone."""
        return False

    def blend(self, param: Node, statistic: Node, momentum: float) -> None:
        """Asks a trainer to move `param` the share `momentum` of the way to `statistic`."""


def site() -> Site:
    found: Site = current().site
    return found


def parameter(
    name: str, given: Any, shape: Shape, init: Init | float, *, trainable: bool = True
) -> Node:
    """The layer's argument `name` if the user gave a value for it, or else a new parameter."""
    if isinstance(given, Node):
        if given.shape != shape:
            raise OpError(f"needs a {name} of shape {shape}, but was given {given.shape}")
        return as_float(given)
    if any(isinstance(size, Size) for size in shape):
        raise OpError(
            f"would have a {name} of shape {shape}, but that cannot depend on the data",
            "Give that axis a fixed size in the inputs, or reduce over it first.",
        )
    site().wanted.append(Wanted(name, shape, init, trainable))
    return placeholder(shape, current().float)
