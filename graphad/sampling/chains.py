"""Running nutpie's chains on a density."""

from __future__ import annotations

import contextlib
import threading
import timeit
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.sampling.density import Density, LogDensity
from graphad.sampling.libraries import library
from graphad.system import capacity
from graphad.system.signals import deferred_signals

if TYPE_CHECKING:
    from tqdm import tqdm

_TURN = 0.1  # seconds, after which the chains that are furthest behind get the cores
_MOST_IDLE = 50  # turns
_SHARED = 25e-6  # seconds for a gradient, below which threads only wait for Python's lock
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

    def __init__(
        self,
        density: Density,
        start: Array,
        seed: int,
        settings: Mapping[str, Any],
        ended: threading.Event,
    ) -> None:
        self._tune, self._ended, self.failures = settings["tune"], ended, list[Array]()
        self.count, self.length = 0, self._tune + settings["draws"]
        self._functions: weakref.WeakSet[Any] = weakref.WeakSet()  # that nutpie still holds
        self._idle_turns = 0

        def function() -> LogDensity:
            self._functions.add(made := density.function(self._failed))
            return made

        model = library("nutpie.compiled_pyfunc").from_pyfunc(
            len(start),
            function,
            lambda *_: self._drawn,
            [np.dtype("float64")],
            [start.shape],
            ["x"],
            make_initial_point_fn=lambda _: start,
        )
        self.sampler = library("nutpie").sample(
            model,
            chains=1,
            seed=seed,
            **{key: settings[key] for key in ("draws", "tune", "target_accept")},
            maxdepth=settings["max_depth"],
            low_rank_modified_mass_matrix=settings["is_low_rank"],
            blocking=False,
            progress_bar=False,
            return_raw_trace=True,
        )
        self.sampler.pause()
        self._columns: dict[str, Array] | None = None

    def _failed(self, x: Array) -> None:
        if self.count > self._tune:
            self.failures[:] = [x.copy()]

    def _drawn(self, x: Array) -> dict[str, Array]:
        self.count += 1
        if self.count == self.length:
            self._ended.set()
        return {"x": x.copy()}

    @property
    def is_done(self) -> bool:
        """A chain that has died shows it only by letting go of its function."""
        self._idle_turns = 0 if self._functions else self._idle_turns + 1
        if self._columns is None and self._idle_turns > _MOST_IDLE and self.count < self.length:
            self._columns = {}
            with contextlib.suppress(BaseException):  # which includes a panic of Rust's
                self.sampler.cancel()
            raise GraphadError(
                f"the sampler gave up after {self.count:,} draws of a chain",
                "The posterior may be improper. Give each parameter a prior.",
            )
        if self._columns is None:
            with contextlib.suppress(TimeoutError):
                self._keep(self.sampler.wait(timeout=None if self.count == self.length else 0))
        return self._columns is not None

    def _keep(self, raw: Any) -> None:
        import pyarrow

        (points,), (statistics,) = (
            [pyarrow.record_batch(x)[self._tune :] for x in part] for part in raw.get_arrow_trace()
        )
        self._columns = {new: np.array(statistics[old]) for old, new in _STATISTICS.items()}
        self._columns["x"] = np.array(points["x"].flatten())

    def ended(self) -> dict[str, Array]:
        """Its draws so far, and their statistics."""
        if self._columns is None:
            self._keep(self.sampler.abort())
        return self._columns or {}


def run_chains(
    density: Density,
    starts: Sequence[Array],
    random: np.random.Generator,
    settings: Mapping[str, Any],
    bar: tqdm[Any],
) -> Trace:
    """The chains take turns, so after Ctrl-C each has about as many draws. It keeps those."""
    function = density.function(lambda _: None)
    cost = min(timeit.repeat(lambda: function(starts[0]), number=1, repeat=5))
    before = bar.n
    workers = capacity.threads() if cost > _SHARED else 1
    chains, signals, ended = list[_Chain](), list[int](), threading.Event()
    with deferred_signals(signals):
        try:
            for start in starts:
                chains.append(_Chain(density, start, int(random.integers(2**63)), settings, ended))
            while (left := [chain for chain in chains if not chain.is_done]) and not signals:
                left.sort(key=lambda chain: chain.count)
                for i, chain in enumerate(left):
                    chain.sampler.resume() if i < workers else chain.sampler.pause()
                ended.wait(_TURN)
                ended.clear()
                bar.update(before + sum(chain.count for chain in chains) - bar.n)
        finally:
            results = [chain.ended() for chain in chains]
        if kept := [each for each in results if len(each["lp"])]:
            signals.clear()  # with nothing to keep, a signal takes its course
    count = min(len(each["lp"]) for each in kept)
    points = np.stack([each.pop("x").reshape(-1, len(density.start))[:count] for each in kept])
    statistics = {key: np.stack([each[key][:count] for each in kept]) for key in kept[0]}
    return Trace(points, statistics, [x for chain in chains for x in chain.failures], bool(left))
