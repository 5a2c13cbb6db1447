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
                "Check that the data are finite and lie where their densities allow. Otherwise "
                "choose other starting values, or give the parameters bounds.",
                fault.location if fault else None,
            )
    return found


def after_pilot(density: Density, pilot: Trace, count: int) -> tuple[list[Array], list[str]]:
    """Where some chains of a short run have ended, and a note if others were in minor modes.

    The chains that go on are as far apart as can be, so that R-hat sees every mode that counts.
    """
    points, size, function = pilot.points, pilot.points.shape[-1], density.function(lambda _: None)
    slopes = np.array([[function(x)[1].copy() for x in chain] for chain in points])
    # A mode's mass is its density times its volume. For a normal one, the volume lies between the
    # product of the conditional deviations and that of the marginal ones.
    with np.errstate(all="ignore"):
        levels = pilot.statistics["lp"].mean(1)
        most = levels + np.log(points.std(1)).sum(1)
        least = np.fmin(levels - np.log(slopes.std(1)).sum(1), most)
        is_minor = most < least.max() - 5 - 1.5 * math.sqrt(size)
        left = points[~is_minor][np.argsort(-least[~is_minor])]
        centres = np.nan_to_num(left.mean(1) / np.median(left.std(1), 0))
    chosen = [0]
    while len(chosen) < min(count, len(left)):
        gaps = np.linalg.norm(centres[:, None] - centres[chosen], axis=-1).min(1)
        chosen.append(int(gaps.argmax()))
    note = (
        f"While tuning, {is_minor.sum()} of {len(points)} trial chains were still where the "
        "posterior has almost no mass, and were dropped."
    )
    latest = left[chosen, ::-5].swapaxes(0, 1)
    return list(np.resize(latest, (count, size))), [note] if is_minor.any() else []
