"""The runs of the sampler that make up one call: a pilot, the main run, and perhaps a finer one."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphad.ir.node import Array
from graphad.sampling.chains import Trace, run_chains
from graphad.sampling.density import Density
from graphad.sampling.diagnostics import mixing_of
from graphad.sampling.starts import after_pilot, scattered

_LEAST_PILOTED = 200  # draws of tuning, of which the pilot takes two fifths
_MOST_LOW_RANK = 200  # numbers, beyond which adapting to correlations costs more than it gains
_SPARE = 4  # more chains in the pilot, so that one of them finds the main mode
_USUAL_ACCEPT, _FINE_ACCEPT = 0.9, 0.99
_FEW = 0.005  # a share of divergent draws that shorter steps usually mend


def drawn(
    density: Density,
    starts: list[Array],
    random: np.random.Generator,
    settings: Mapping[str, Any],
    *,
    progress: bool,
) -> tuple[Trace, list[str]]:
    """The trace, and notes on how it came about."""
    from tqdm import tqdm

    main = {
        "target_accept": _USUAL_ACCEPT,
        **settings,
        "is_low_rank": len(starts[0]) <= _MOST_LOW_RANK,
    }
    tune, draws, notes = settings["tune"], settings["draws"], list[str]()
    brief = {"tune": 3 * tune // 10, "draws": tune // 10} if tune >= _LEAST_PILOTED else {}
    with tqdm(
        total=len(starts) * (tune + draws) + _SPARE * sum(brief.values()),
        unit="draw",
        disable=not progress,
        dynamic_ncols=True,
        mininterval=0.1 if sys.stderr and sys.stderr.isatty() else 10,  # a log keeps every one
    ) as bar:
        if brief:
            trials = [*starts, *scattered(density, _SPARE, random)]
            rough = {"target_accept": 0.8, "is_low_rank": False}
            pilot = run_chains(density, trials, random, main | brief | rough, bar)
            if pilot.is_interrupted:
                raise KeyboardInterrupt
            starts, notes = after_pilot(density, pilot, len(starts))
            main["tune"] -= sum(brief.values())
        trace = run_chains(density, starts, random, main, bar)
        diverging = trace.statistics["diverging"]
        if "target_accept" in settings or trace.is_interrupted or not _is_mendable(trace):
            return trace, notes
        bar.total += len(starts) * (main["tune"] + draws)
        with contextlib.suppress(KeyboardInterrupt):
            finer = run_chains(
                density,
                list(trace.points[:, -1]),
                random,
                main | {"target_accept": _FINE_ACCEPT},
                bar,
            )
            if not finer.is_interrupted:
                words = f"The first run had {diverging.sum()} divergent, so this is a second one"
                return finer, [*notes, f"{words}, with `target_accept: {_FINE_ACCEPT}`."]
    return trace._replace(is_interrupted=True), notes


def _is_mendable(trace: Trace) -> bool:
    """Whether a few divergences are all that is wrong. Short steps can hide those of a funnel."""
    return 0 < trace.statistics["diverging"].mean() <= _FEW and mixing_of(trace.points).is_good
