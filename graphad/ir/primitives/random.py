"""Counter-based random numbers: a pure function of integers, and so equal on every back end."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphad.ir.dtypes import INT64
from graphad.ir.leaves import iota
from graphad.ir.node import Node
from graphad.ir.primitives.pointwise import Pointwise
from graphad.ir.primitives.views import reshape
from graphad.ir.sizes import Shape, product

# The constants of SplitMix64 (Steele, Lea and Flood, 2014): an increment, then (shift, multiplier).
INCREMENT = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _mix(key: Any, counter: Any) -> Any:
    bits = key.astype("uint64") + (counter.astype("uint64") + 1) * np.uint64(INCREMENT)
    for shift, multiplier in ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return bits.astype("int64")


mix = Pointwise("mix", _mix, takes=INT64)


def bernoulli(key: Node, shape: Shape, probability: float) -> Node:
    """Booleans that depend only on the key and on each element's flat index."""
    bits = mix(key, reshape(iota(length=product(shape)), shape=shape))
    return bits < threshold(probability)


def threshold(probability: float) -> int:
    """Below which that share of all integers lies."""
    return min(round(probability * 2**64) - 2**63, 2**63 - 1)
