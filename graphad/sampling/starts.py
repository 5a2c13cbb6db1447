"""Where the chains start."""

from __future__ import annotations

import math

import numpy as np

from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.sampling.chains import Trace
from graphad.sampling.density import Density

_TRIES, _SHRINK = 100, 0.8


def scattered(density: Density, count: int, random: np.random.Generator) -> list[Array]:
    """Within 1 of the model's values, on both sides of each, and nearer if the density fails."""
    size, function, found = len(density.start), density.function(lambda _: None), []
    for signs in random.permuted(np.resize([1, -1], count)[:, None] * np.ones(size), axis=0):
        for i in range(_TRIES):
            offsets = random.uniform(-1, 1, size) if i else signs * random.random(size)
            if function(x := density.start + _SHRINK**i * offsets)[0] > -math.inf:
                found.append(x)
                break
        else:
            fault = density.fault_at(density.start) or density.fault_at(x)
            raise GraphadError(
                "the loss fails at and around the starting values"
                + (f": {fault.message}" if fault else ""),
                "Choose other starting values, or give the parameters bounds.",
                fault.location if fault else None,
            )
    return found


def after_pilot(pilot: Trace, count: int) -> tuple[list[Array], list[str]]:
    """Where some chains of a short run have ended, and a note if others were in minor modes.

    A mode's mass is roughly its density times its volume, and a minor one has a negligible share.
    """
    points, size = pilot.points, pilot.points.shape[-1]
    with np.errstate(divide="ignore"):
        masses = pilot.statistics["lp"].mean(1) + np.log(points.std(1)).sum(1)
    is_minor = masses < masses.max() - 10 - 2 * math.sqrt(size)
    latest = points[~is_minor, ::-5].swapaxes(0, 1)
    note = (
        f"While tuning, {is_minor.sum()} of {len(points)} trial chains were stuck where the "
        "posterior has almost no mass, and were dropped."
    )
    return list(np.resize(latest, (count, size))), [note] if is_minor.any() else []
