"""Running nutpie's chains on a density."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.sampling.density import Density
from graphad.sampling.libraries import library
from graphad.system.signals import deferred_signals

_JITTER, _TRIES = 1.0, 100  # how far from the model's values a chain starts, and in how many tries
_POLL = 0.1  # seconds
# nutpie's statistics, under ArviZ's names.
_STATISTICS = {"diverging": "diverging", "energy": "energy", "logp": "lp", "depth": "tree_depth"}
_STATISTICS |= {
    "step_size": "step_size",
    "n_steps": "n_steps",
    "mean_tree_accept": "acceptance_rate",
}


class Trace(NamedTuple):
    points: Array  # by chain and draw, as the statistics are
    statistics: dict[str, Array]
    failures: list[Array]  # for each chain with any after tuning, the last point that failed
    is_interrupted: bool


class _Chain:
    """Each has a sampler of its own, so that its start does not depend on which thread is first."""

    def __init__(self, density: Density, start: Array, tune: int) -> None:
        self.count, self.failures, self._tune, self._start = 0, list[Array](), tune, start
        self._function = density.function(self._failed)

    def _failed(self, x: Array) -> None:
        if self.count > self._tune:
            self.failures[:] = [x.copy()]

    def _drawn(self, x: Array) -> dict[str, Array]:
        self.count += 1
        return {"x": x.copy()}

    def started(self, seed: int, settings: Mapping[str, Any]) -> Any:
        size = len(self._start)
        model = library("nutpie.compiled_pyfunc").from_pyfunc(
            size,
            lambda: self._function,
            lambda *_: self._drawn,
            [np.dtype("float64")],
            [(size,)],
            ["x"],
            make_initial_point_fn=lambda _: self._start,
        )
        import os

        return library("nutpie").sample(
            model,
            chains=1,
            seed=seed,
            **{key: settings[key] for key in ("draws", "tune", "target_accept")},
            maxdepth=settings["max_depth"],
            blocking=False,
            progress_bar=False,
            save_warmup=False,
            low_rank_modified_mass_matrix=bool(os.environ.get("LR")),
        )


def starting_points(density: Density, count: int, random: np.random.Generator) -> list[Array]:
    """Around the model's values, on both sides of each, and nearer if the density fails there."""
    size, function = len(density.start), density.function(lambda _: None)
    strata = random.permuted(np.tile(np.arange(count), (size, 1)), axis=1).T
    found = []
    for stratum in strata:
        for i in range(_TRIES):
            shares = (stratum + random.random(size)) / count if not i else random.random(size)
            x = density.start + _JITTER * 0.8**i * (2 * shares - 1)
            if function(x)[0] > -math.inf:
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


def run_chains(
    density: Density,
    starts: list[Array],
    random: np.random.Generator,
    settings: Mapping[str, Any],
    *,
    progress: bool,
) -> Trace:
    """After Ctrl-C, it gives as many draws as each chain has."""
    tune, signals = settings["tune"], list[int]()
    chains = [_Chain(density, x, tune) for x in starts]
    with deferred_signals(signals), _bar(len(chains) * (tune + settings["draws"]), progress) as bar:
        samplers, traces = [c.started(int(random.integers(2**63)), settings) for c in chains], []
        while samplers and not signals:
            with contextlib.suppress(TimeoutError):
                traces.append(samplers[0].wait(timeout=_POLL))
                del samplers[0]
            bar.set_description(
                "tuning" if min(c.count for c in chains) < tune else "sampling", False
            )
            bar.update(sum(chain.count for chain in chains) - bar.n)
        for sampler in samplers:
            sampler.pause()
        for sampler, chain in zip(samplers, chains[len(traces) :], strict=True):
            if chain.count > tune + 1:
                traces.append(sampler.abort())
            else:
                sampler.cancel()
        if traces:  # else there is nothing to keep, and the signal takes its course
            signals.clear()
    count = min(trace.posterior.sizes["draw"] for trace in traces)

    def joined(group: str, name: str) -> Array:
        return np.concatenate([trace[group][name].values[:, :count] for trace in traces])

    statistics = {new: joined("sample_stats", old) for old, new in _STATISTICS.items()}
    failures = [x for chain in chains for x in chain.failures]
    return Trace(joined("posterior", "x"), statistics, failures, bool(samplers))


def _bar(total: int, is_shown: bool) -> Any:
    from tqdm import tqdm

    interval = 0.1 if sys.stderr and sys.stderr.isatty() else 10  # a log keeps every one
    return tqdm(
        total=total, unit="draw", disable=not is_shown, dynamic_ncols=True, mininterval=interval
    )
