"""A whole search: its data, its folder and its generations."""

from __future__ import annotations

import json
import os
import sys
import warnings
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphad.distributed.futures import with_workers
from graphad.distributed.launch import current_world
from graphad.distributed.messages import MpiWorld
from graphad.edit.pruning import count_params
from graphad.errors import GraphadError, GraphadWarning
from graphad.graph.graph import Graph
from graphad.graph.vertex import OPS
from graphad.model import storage
from graphad.model.model import Model
from graphad.searching import state
from graphad.searching.evolution import advanced, outcomes_of, trials_for
from graphad.searching.settings import Settings, search_settings
from graphad.searching.state import Progress
from graphad.searching.trial import Arena, Candidate, Record
from graphad.searching.workers import Workers
from graphad.tables.reading import Source, inputs_for, portable, read_unfilled, spec_file
from graphad.tables.writing import strict_json
from graphad.training import calls
from graphad.training.folder import BEST, CHECKPOINT, Folder, fresh, latest
from graphad.training.rows import Rows, standardize
from graphad.training.trainer import STEPS, require_model
from graphad.training.watching import Fault

STATE, SPEC, CANDIDATES = "search.safetensors", "best.yaml", "candidates.jsonl"
FRONT, PLOT = "front", "front.png"


@dataclass
class Search:
    """What `search` found. `front` and `history` have lines of `candidates.jsonl`."""

    out: Path
    best: Model
    monitor: str
    validation: float
    test: float | None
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
    **settings: Any,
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
        settings: In place of those in the spec's `search` section.
    """
    graph = require_model(model, "search").graph
    if resume and overwrite:
        raise GraphadError("a search is either resumed or overwritten", "Ask for one of the two.")
    calls.require({"workers": workers}, {"workers": calls.optional(calls.COUNT)})
    if executor is not None and (workers or not hasattr(executor, "submit")):
        hint = "Pass a concurrent.futures executor, or else a number of workers."
        raise GraphadError(f"search cannot use executor={executor!r}, workers={workers}", hint)
    if executor is None and isinstance(world := current_world(), MpiWorld):
        if workers:
            raise GraphadError(
                "under an MPI launcher, the ranks are the workers", "Give no number."
            )
        with world.together():
            world.require_same({"the spec": portable(graph).to_yaml()})
        options: dict[str, Any] = {"out": out, "resume": resume, "overwrite": overwrite}
        options |= {"progress": progress, "plot": plot, **settings}
        return with_workers(world, lambda ranks: search(model, data, executor=ranks, **options))
    chosen = search_settings(graph, settings)
    arena, founder, test = prepared(model, data, chosen)
    spec = spec_file(graph)
    name = f"{spec.stem if spec else 'model'}-search"
    folder = Path(out) if out is not None else (resume and latest(name)) or fresh(name)
    with ExitStack() as stack:
        stack.enter_context(Folder(folder).held())
        done = _begun(folder, _recipe(arena, founder), resume=resume, overwrite=overwrite)
        if executor is None:
            executor = stack.enter_context(Workers(int(workers or _cores()), _modules(graph)))
        done = _evolved(arena, founder, done, folder, executor, progress=progress)
        _publish(done, folder, arena.seed)
        best = done.front[-1]
        trainer = arena.trainer(best)
        try:
            tested = arena.score(trainer, test) if len(test) else None
        except Fault:
            tested = float("nan")
        history, front = list(map(asdict, done.history)), [asdict(c.record) for c in done.front]
        if plot:
            from graphad.plots.front import draw_front

            draw_front(history, front, chosen.monitor, chosen.sign, folder / PLOT)
    score = best.record.score or 0.0
    return Search(folder, trainer.model, chosen.monitor, score, tested, front, history)


def prepared(
    model: Model, data: Source | None, settings: Settings
) -> tuple[Arena, Candidate, Rows]:
    """The third has the test rows, which no trial is given."""
    graph = model.graph
    if count_params(graph) > (settings.max_params or np.inf):
        raise GraphadError(
            f"the model has {count_params(graph):,} parameters, and 'max_params' is "
            f"{settings.max_params:,}",
            "Raise that, or start from a smaller model, such as one from graphad prune.",
        )
    dataset = read_unfilled(graph, inputs_for(graph, [str(graph.loss), settings.monitor]), data)
    share = settings.validation + settings.test
    rows, held = Rows.of(graph, dataset.arrays).split(share, model.seed, dataset.labels)
    dataset, held = dataset.filled(graph, rows.indices), held.shuffled(model.seed, 1)
    count = min(round(len(held) * settings.test / share), len(held) - 1)
    rows, test, validation = (
        Rows.of(graph, replace(each, arrays=dataset.arrays).data()) if len(each) else each
        for each in (rows, held[:count], held[count:])
    )
    start = Model(portable(dataset.described(graph)), model.params, seed=model.seed)
    standardize(start, rows)
    record, fresh_state = Record("start", 0, []), {STEPS: np.zeros(())}
    founder = Candidate(record, start.graph.to_yaml(), dict(start.params), fresh_state)
    return Arena(settings, model.seed, model.backend, rows, validation), founder, test


def _cores() -> int:
    from graphad.backends.native.pool import thread_count

    return thread_count()


def _modules(graph: Graph) -> dict[str, str]:
    """Where the graph's custom ops come from. A worker imports the main script by itself."""
    custom = {v.definition for v in graph.expressions if OPS.get(v.op) is not v.definition}
    names = {op.function.__module__ for op in custom} - {"__main__"}
    return {name: getattr(sys.modules.get(name), "__file__", "") for name in sorted(names)}


def _recipe(arena: Arena, founder: Candidate) -> dict[str, Any]:
    graph = arena.trainer(founder).model.graph
    rest = {key: value for key, value in graph.settings.items() if key != "search"}
    recipe = {
        **{f"'{key}'": v for key, v in asdict(arena.settings).items() if key != "generations"},
        "the seed": arena.seed,
        "the spec": graph.replace(settings=rest).to_yaml(),
        "the data": [arena.rows.fingerprint(), arena.validation.fingerprint()],
        "the back end": arena.backend.replace("auto", "native"),
    }
    plain: dict[str, Any] = json.loads(json.dumps(recipe))
    return plain


def _begun(folder: Path, recipe: dict[str, Any], *, resume: bool, overwrite: bool) -> Progress:
    if resume and (folder / STATE).exists():
        earlier = state.read(folder / STATE)
        if changed := [key for key in recipe if recipe[key] != earlier.recipe.get(key)]:
            raise GraphadError(
                f"the search cannot be resumed, since {' and '.join(changed)} changed",
                f"Put that back, or search on from its {BEST} into another folder.",
            )
        return earlier
    if (folder / CHECKPOINT).exists():
        raise GraphadError(f"'{folder}' holds a training run", "Choose another folder.")
    if not overwrite and any((folder / name).exists() for name in (STATE, BEST, SPEC, FRONT)):
        raise GraphadError(
            f"'{folder}' already holds results",
            "Choose another folder, go on with --resume, or replace them with --overwrite.",
        )
    return Progress(recipe)


def _evolved(
    arena: Arena,
    founder: Candidate,
    done: Progress,
    folder: Path,
    executor: Executor,
    *,
    progress: bool,
) -> Progress:
    from tqdm import tqdm

    settings = arena.settings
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
                outcomes = outcomes_of(trials_for(arena, done, founder), executor, bar.update)
            except KeyboardInterrupt as interrupt:
                if done.generations:
                    interrupt.add_note(f"The search is saved in '{folder}', and can be resumed.")
                raise
            done = advanced(arena, done, outcomes)
            # The state goes first, since a resumed search writes the rest again from it.
            storage.write_atomically(folder / STATE, done.content())
            _publish(done, folder, arena.seed)
            best, failed = done.front[-1].record, sum(bool(each.error) for each in done.history)
            bar.set_postfix({settings.monitor: best.score, "params": best.params, "failed": failed})
    return done


def _publish(done: Progress, folder: Path, seed: int) -> None:
    (folder / FRONT).mkdir(exist_ok=True)
    files = {folder / FRONT / f"{each.record.id}.safetensors": each for each in done.front}
    for path, each in (*files.items(), (folder / BEST, done.front[-1])):
        storage.write_atomically(path, storage.model_content(each.values, each.spec, seed))
    for path in {*(folder / FRONT).glob("[0-9]*-[0-9]*.safetensors")} - files.keys():
        path.unlink()
    storage.write_atomically(folder / SPEC, done.front[-1].spec.encode())
    ids = {each.record.id for each in done.front}
    lines = (strict_json(asdict(each) | {"front": each.id in ids}) for each in done.history)
    storage.write_atomically(folder / CANDIDATES, "".join(f"{line}\n" for line in lines).encode())
