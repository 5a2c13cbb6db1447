"""Gradient norms as colours, on a log scale."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from graphad.viz.markup import INK

# From pale to dark through yellow, green and blue. Lightness falls all the way, so the order
# survives every kind of colour blindness, and grey print.
_STOPS = np.array([(255, 252, 214), (190, 228, 176), (84, 184, 196), (38, 104, 172), (24, 36, 104)])
_MOST_LABELS = 7


class Scale:
    """Spans whole powers of ten, at least two, so that norms that are alike look alike."""

    def __init__(self, norms: Iterable[float]) -> None:
        powers = [math.log10(norm) for norm in norms]
        self.high = math.ceil(max(powers))
        self.low = min(math.floor(min(powers)), self.high - 2)

    def color(self, norm: float) -> str:
        share = (math.log10(norm) - self.low) / (self.high - self.low)
        places = np.linspace(0, 1, len(_STOPS))
        return "#" + "".join(f"{round(np.interp(share, places, each)):02x}" for each in _STOPS.T)

    def ticks(self) -> list[tuple[str, str]]:
        """The labels and colours of a legend."""
        step = math.ceil((self.high - self.low) / (_MOST_LABELS - 1))
        powers = range(max(self.low, -323), min(self.high, 308) + 1, step)
        return [(f"1e{power}" if power else "1", self.color(10.0**power)) for power in powers]


def ink_on(fill: str) -> str:
    """White or the usual ink, whichever is easier to read on the fill."""
    red, green, blue = bytes.fromhex(fill[1:])
    return "#ffffff" if 0.299 * red + 0.587 * green + 0.114 * blue < 132 else INK
