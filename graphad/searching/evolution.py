"""One generation: parents are chosen here, and their children are tried on the executor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from dataclasses import replace

import numpy as np

from graphad.errors import GraphadError
from graphad.searching.state import Progress, pareto_front, ranked
from graphad.searching.trial import Candidate, Record, Setup, Trial, reason_for, run_trial


def trials_for(setup: Setup, progress: Progress, ancestor: Candidate) -> list[Trial]:
    settings, generation, population = setup.settings, progress.generations + 1, progress.population
    if not population:  # the first of all is the spec as it stands
        counts = [0, *[settings.changes] * (settings.population - 1)]
        return [Trial(setup, generation, i, (ancestor,), n) for i, n in enumerate(counts)]
    # No trial has this index, so none draws the same numbers.
    random = np.random.default_rng([setup.seed % 2**64, generation, settings.population])

    def winner() -> int:
        return int(random.integers(len(population), size=settings.tournament).min())

    trials = []
    for index in range(settings.population - settings.elites):
        chosen = [winner() for _ in range(1 + (random.random() < settings.crossover))]
        parents = tuple(population[each] for each in dict.fromkeys(chosen))
        changes = int(random.integers(min(settings.changes, 1), settings.changes + 1))
        trials.append(Trial(setup, generation, index, parents, changes))
    return trials


def outcomes_of(
    trials: Sequence[Trial], executor: Executor, on_each: Callable[[], object]
) -> list[Candidate | Record]:
    """In the order of the trials, whichever ends first."""
    outcomes: dict[int, Candidate | Record] = {}
    futures = {}
    try:
        for index, trial in enumerate(trials):
            futures[executor.submit(run_trial, trial)] = index
        for future in as_completed(futures):
            index, error = futures[future], future.exception()
            if error is None or isinstance(error, BrokenExecutor | KeyboardInterrupt):
                outcomes[index] = future.result()
            else:
                outcomes[index] = trials[index].record(error=reason_for(error))
            on_each()
    except BrokenExecutor as error:  # every later candidate would be blamed for it
        hint = "The generations so far are saved, and the search can be resumed."
        message = f"the search's executor is broken: {error}"
        raise GraphadError(message, hint if trials[0].generation > 1 else "") from None
    finally:
        for future in futures:
            future.cancel()
    return [outcomes[index] for index in range(len(trials))]


def advanced(setup: Setup, progress: Progress, outcomes: Sequence[Candidate | Record]) -> Progress:
    settings = setup.settings
    records = [each if isinstance(each, Record) else each.record for each in outcomes]
    children = [each for each in outcomes if isinstance(each, Candidate)]
    if not (children or progress.population):
        raise GraphadError(
            f"the whole first generation failed; for the spec itself, {records[0].error}",
            "See that the spec trains, with graphad train.",
        )
    elites = progress.population[: settings.elites if children else None]
    return replace(
        progress,
        population=ranked([*elites, *children], settings.sign),
        front=pareto_front([*progress.front, *children], settings.sign),
        history=[*progress.history, *records],
    )
