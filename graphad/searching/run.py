"""A whole search: its data, its folder and its generations."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from graphad.data.reading import Source, inputs_for, read_unfilled
from graphad.distributed.futures import with_workers
from graphad.distributed.launch import current_world, has_mpi_pool
from graphad.distributed.messages import MpiWorld
from graphad.edit.pruning import count_params
from graphad.errors import GraphadError, GraphadWarning, describe, warn
from graphad.model.model import Model, require_model, resumed
from graphad.model.params import still_as_drawn
from graphad.model.sources import portable, spec_file
from graphad.searching.evolution import advanced, outcomes_of, trials_for
from graphad.searching.folder import OWN, PLOT, earlier_search, lines_of, publish, save
from graphad.searching.leakage import PROBE_ROWS, Causality
from graphad.searching.settings import (
    Overrides,
    beyond_the_spec,
    plain,
    search_settings,
    training_as,
)
from graphad.searching.state import Progress, Recipe
from graphad.searching.trial import Candidate, Record, Setup
from graphad.searching.workers import usual_executor
from graphad.system import constraints
from graphad.training.folder import BEST, Folder, fresh, latest
from graphad.training.overwriting import replacing
from graphad.training.provenance import unseen_share
from graphad.training.rows import Rows, standardize
from graphad.training.settings import require_updates, settings_for
from graphad.training.trainer import STEPS


@dataclass
class Search:
    """The result of `search`.

    Attributes:
        best: The winning model.
        validation: Its loss and metrics on the validation rows, by path.
        test: The same on the test rows. It is empty if there are none.
        monitor: The path of the vertex used as the score.
        history: The records in `candidates.jsonl`.
        front: The records on the Pareto front of size and score, with the best last.
        out: The search's folder.
    """

    out: Path
    best: Model
    monitor: str
    validation: dict[str, float]
    test: dict[str, float]
    front: list[dict[str, Any]] = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)


def search(
    model: Model,
    data: Source | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    plot: bool = True,
    **settings: Unpack[Overrides],
) -> Search:
    """Evolves a model, which is left untouched. What is not given comes from its spec.

    Args:
        model: The ancestor of every candidate. Its seed decides all that is random.
        data: A file, a data frame, or arrays by input name.
        out: The search's folder: by default a new one under `runs/`, or the latest with `resume`.
        executor: Runs the candidates, with the same result whichever it is. Under an MPI
            launcher, by default the ranks after the first; every rank then calls this alike.
        workers: Without an executor, how many local processes: by default one for each core.
        resume: Whether to go on from the state in `out`, if there is one.
        overwrite: Whether to replace a search that `out` already holds.
        progress: Whether to show a bar on standard error.
        plot: Whether to draw `front.png`.
        settings: In place of those in the spec's `search` section, and of the
            `optimizer` and `batch` in its `train` section. A resumed search remembers them.
    """
    graph = require_model(model, "search").graph
    if resume and overwrite:
        raise GraphadError("a search is either resumed or overwritten", "Ask for one of the two.")
    constraints.require({"workers": workers}, {"workers": constraints.optional(constraints.COUNT)})
    if executor is not None and (workers or not hasattr(executor, "submit")):
        hint = "Pass a concurrent.futures executor, or else a number of workers."
        raise GraphadError(f"search cannot use executor={executor!r}, workers={workers}", hint)
    world = current_world() if executor is None else None
    if workers and (isinstance(world, MpiWorld) or has_mpi_pool()):
        raise GraphadError("under an MPI launcher, the ranks are the workers", "Give no number.")
    if isinstance(world, MpiWorld):
        with world.together():
            world.require_same({"the spec": portable(graph).to_yaml()})
        options: dict[str, Any] = {"out": out, "resume": resume, "overwrite": overwrite}
        options |= {"progress": progress, "plot": plot, **settings}
        return with_workers(world, lambda ranks: search(model, data, executor=ranks, **options))
    overrides, spec = plain(settings), spec_file(graph)
    name = f"{spec.stem if spec else 'model'}-search"
    folder = Path(out) if out is not None else latest(name) if resume else None
    with ExitStack() as stack:

        def entered(path: Path) -> Progress | None:
            stack.enter_context(Folder(path).held())
            return earlier_search(path, resume=resume, overwrite=overwrite)

        # Nothing is made until the data and the settings are known to be sound.
        is_there = folder is not None and folder.is_dir()
        earlier = entered(folder) if folder and is_there else None
        overrides = (plain(earlier.recipe.overrides) if earlier else {}) | overrides
        model = resumed(model, earlier.recipe.graph) if earlier else model
        setup, ancestor, test = prepared(model, data, overrides)
        fingerprints = [setup.rows.fingerprint(), setup.validation.fingerprint()]
        kept, fixed = beyond_the_spec(graph, overrides), setup.settings.fixed()
        recipe = Recipe(ancestor.spec, setup.seed, setup.backend, fingerprints, kept, fixed)
        if executor is None:
            executor = stack.enter_context(usual_executor(graph, workers))
        folder = folder or fresh(name)
        done = _begun(recipe, earlier if is_there else entered(folder))
        stack.enter_context(replacing(folder, OWN, overwrite=overwrite))
        done = _evolved(setup, ancestor, done, folder, executor, progress=progress)
        publish(done, folder)
        return _found(setup, done, test, folder, plot=plot)


def _begun(recipe: Recipe, earlier: Progress | None) -> Progress:
    if earlier and (changed := recipe.differences(earlier.recipe)):
        raise GraphadError(
            f"the search cannot be resumed, since {' and '.join(changed)} changed",
            f"Put that back, or search on from its {BEST} into another folder.",
        )
    return replace(earlier, recipe=recipe) if earlier else Progress(recipe)


def _found(setup: Setup, done: Progress, test: Rows, folder: Path, *, plot: bool) -> Search:
    settings, best, history = setup.settings, setup.trainer(done.front[-1]), lines_of(done)
    front = [history[done.history.index(each.record)] for each in done.front]
    if plot:
        from graphad.searching.plotting import draw_front

        draw_front(history, front, settings.monitor, settings.sign, folder / PLOT)
    validation, tested = (setup.scores(best, rows) for rows in (setup.validation, test))
    return Search(folder, best.model, settings.monitor, validation, tested, front, history)


def prepared(
    model: Model, data: Source | None, overrides: Mapping[str, Any]
) -> tuple[Setup, Candidate, Rows]:
    """What trials share, the first candidate, and the test rows, which no trial is given."""
    graph = training_as(model.graph, overrides)
    settings = search_settings(graph, overrides)
    if count_params(graph) > (settings.max_params or np.inf):
        raise GraphadError(
            f"the model has {count_params(graph):,} parameters, and 'max_params' is "
            f"{settings.max_params:,}",
            "Raise that, or start from a smaller model, such as one from graphad prune.",
        )
    dataset = read_unfilled(graph, inputs_for(graph, settings.reported), data)
    share = settings.validation + settings.test
    whole = Rows.of(graph, dataset.arrays)
    _require_unseen(model, whole, share)
    rows, held = whole.split(share, model.seed, dataset.labels)
    dataset, held = dataset.filled(graph, rows.indices), held.shuffled(model.seed, 1)
    count = min(round(len(held) * settings.test / share), len(held) - 1)
    rows, test, validation = (
        Rows.of(graph, replace(each, arrays=dataset.arrays).data()) if len(each) else each
        for each in (rows, held[:count], held[count:])
    )
    start = Model(portable(dataset.described(graph)), model.params, seed=model.seed)
    standardize(start, rows)
    record, fresh_state = Record("start", 0, []), {STEPS: np.zeros(())}
    ancestor = Candidate(record, start.graph.to_yaml(), dict(start.params), fresh_state)
    causality = Causality.of(start, rows[:PROBE_ROWS].data())
    setup = Setup(settings, model.seed, model.backend, rows, validation, causality)
    steps = settings.generations * settings.epochs * setup.batches
    require_updates(settings_for(graph, {}).optimizer, steps)
    return setup, ancestor, test


def _require_unseen(model: Model, whole: Rows, share: float) -> None:
    """Without a note of these rows in the model, its spec's `validation` is the best guess."""
    hint = "Start from the spec, or train with the same seed and a 'validation' as large as the "
    hint += "search's 'validation' and 'test' together."
    if (spared := unseen_share(model.graph, whole.fingerprint, model.seed)) is not None:
        if share > spared + 1e-9:
            raise GraphadError(
                "the model has trained on rows that the search would score it on: "
                f"training held out {spared:.0%}, and the search takes {share:.0%}",
                hint,
            )
        return
    spared = settings_for(model.graph, {}).validation
    as_drawn = list(still_as_drawn(model.graph, model.params, model.seed))
    if share > spared + 1e-9 and as_drawn and not any(as_drawn):
        message = (
            f"the model has been trained. If that was on these data, it has seen rows that the "
            f"search scores it on: training held out {spared:.0%}, and the search takes {share:.0%}"
        )
        warn(describe(message, hint))


def _evolved(
    setup: Setup,
    ancestor: Candidate,
    done: Progress,
    folder: Path,
    executor: Executor,
    *,
    progress: bool,
) -> Progress:
    from tqdm import tqdm

    settings = setup.settings
    total = settings.elites + settings.generations * (settings.population - settings.elites)
    with (
        tqdm(
            total=total,
            initial=len(done.history),
            unit="candidate",
            disable=not progress or done.generations >= settings.generations,
            dynamic_ncols=True,
            mininterval=0.1 if sys.stderr and sys.stderr.isatty() else 10,
        ) as bar,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", GraphadWarning)  # from trials that run in this process
        while done.generations < settings.generations:
            bar.set_description(f"generation {done.generations + 1}/{settings.generations}", False)
            try:
                outcomes = outcomes_of(trials_for(setup, done, ancestor), executor, bar.update)
            except KeyboardInterrupt as interrupt:
                if done.generations:
                    interrupt.add_note(f"The search is saved in '{folder}', and can be resumed.")
                raise
            done = advanced(setup, done, outcomes)
            save(done, folder)
            best, failed = done.front[-1].record, sum(bool(each.error) for each in done.history)
            counts = {"parameters": best.parameters, "failed": failed}
            bar.set_postfix({settings.monitor: best.score, **counts})
    return done
