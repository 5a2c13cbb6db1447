"""A whole training run: epochs over a table, with validation, progress and checkpoints."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from graphad.data.reading import Source
from graphad.distributed.launch import current_world
from graphad.distributed.messages import MpiWorld
from graphad.distributed.world import World
from graphad.errors import GraphadError, abridge, warn
from graphad.graph.graph import Graph
from graphad.io.references import is_inside
from graphad.model.gradients import Paths, as_paths
from graphad.model.hooks import ChangingHook, Hook, MeasuringHook, as_hooks, hooked, shapes_of
from graphad.model.model import Model, require_model
from graphad.model.sources import data_file, portable, spec_file
from graphad.optim.config import from_config, to_config
from graphad.optim.optimizer import Optimizer
from graphad.training import checkpoint, ranks
from graphad.training.checkpoint import Checkpoint, Progress, RunConfig
from graphad.training.feeds import Batches, training_data, validation_data
from graphad.training.folder import (
    CHECKPOINT,
    CURVES,
    LAST,
    OWN,
    Folder,
    RemoteFolder,
    fresh,
    latest,
)
from graphad.training.loop import TrainingLoop, steps_of
from graphad.training.monitoring import Fault, MonitoredTrainer
from graphad.training.overwriting import FAILED, remove, replacing, set_aside
from graphad.training.rows import Rows, standardize
from graphad.training.settings import require_batches, require_updates, settings_for

_REPLACE_HINT = (
    "Choose another folder, or replace the run with --overwrite (overwrite=True in Python)."
)


@dataclass
class Run:
    """The result of `train`.

    Attributes:
        out: The run's folder.
        history: The records in `metrics.jsonl`, one for each complete epoch.
        best_epoch: The epoch saved as `best.safetensors`.
        stopped_early: Whether `patience` ended the run.
    """

    out: Path
    history: list[dict[str, Any]] = field(default_factory=list, repr=False)
    best_epoch: int | None = None
    stopped_early: bool = False
    _graph: Graph | None = field(default=None, repr=False, compare=False)

    @property
    def loss(self) -> float:
        """The mean loss of the last epoch's batches."""
        return float(self.history[-1]["loss"]) if self.history else math.nan

    @property
    def validation(self) -> dict[str, float]:
        """The last model's loss and metrics on the held-out rows, by path."""
        return dict(self.history[-1]["validation"]) if self.history else {}


class DivergedError(GraphadError):
    """Something stopped being finite, at `vertex`. `run` has the epochs before that."""

    run: Run
    vertex: str | None


def train(
    model: Model,
    data: Source | Iterable[Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    optimizer: Optimizer | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    validation: float | Source | Iterable[Any] | None = None,
    shuffle: bool | None = None,
    metrics: Paths = None,
    monitor: str | None = None,
    patience: int | None = None,
    hooks: Iterable[Hook] = (),
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    plot: bool = True,
) -> Run:
    """Trains a model in place. What is not given comes from the spec's `data` and `train` sections.

    Args:
        model: Its seed decides the validation rows and the order of the batches.
        data: A file, a data frame, arrays by input name, or batches that can be gone through again
            and again, such as a `DataLoader`. A batch maps inputs to arrays, or lists the arrays.
        out: The run's folder: by default a new one under `runs/`, or the latest with `resume`.
        optimizer: One of `ga.optim`.
        epochs: How often to go through the rows, those before `resume` included.
        batch: The rows in one step, along the size named `batch`.
        validation: The share of the rows to hold out, or separate data in any of those forms.
        shuffle: Whether each epoch has a new order.
        metrics: Scalar vertices to report after each epoch, beside the loss.
        monitor: What chooses the best epoch, as in `"max(score)"`: by default, the loss.
        patience: Stop after this many epochs without a new best.
        hooks: For every training step.
        resume: Whether to go on from the checkpoint in `out`, if there is one.
        overwrite: Whether to replace a run that `out` already holds.
        progress: Whether to show a bar on standard error.
        plot: Whether to draw `curves.png`.

    Ctrl-C saves a checkpoint first. A run that diverges goes back to its last whole epoch.
    Under an MPI launcher, every rank calls this alike, and they share each batch.
    """
    is_apart = isinstance(validation, Iterable | os.PathLike) or hasattr(
        validation, "__arrow_c_stream__"
    )
    apart, share = (validation, 0) if is_apart else (None, validation)
    given = {"optimizer": optimizer, "epochs": epochs, "batch": batch, "validation": share}
    given |= {"shuffle": shuffle, "patience": patience}
    chosen = {**given, "metrics": as_paths(metrics), "monitor": monitor}
    world = current_world()
    with world.together(), ExitStack() as stack:
        graph, hooks = require_model(model, "train").graph, as_hooks(hooks)
        hooked(graph, shapes_of(hooks))
        if resume and overwrite:
            raise GraphadError("a run is either resumed or overwritten", "Ask for one of the two.")
        overrides = {key: to_config(v) for key, v in chosen.items() if v is not None}
        spec = spec_file(graph)
        name = spec.stem if spec else "model"
        if out is None and resume:
            out = spec.parent if spec and spec.with_name(CHECKPOINT).exists() else latest(name)
        folder = Folder(Path(out)) if out is not None and world.is_first else None
        # Nothing is made or removed until the data and the settings are known to be sound.
        is_held = folder is not None and folder.path.is_dir()
        if folder and is_held:
            stack.enter_context(folder.held())
        earlier = world.from_first(
            lambda: _checkpoint_in(folder, resume=resume, overwrite=overwrite)
        )
        if earlier:
            if not graph.states_dtype:
                model._convert(earlier.config.graph.dtype)
            overrides = earlier.config.overrides | overrides
            is_elsewhere = earlier.config.is_data_given or data_file(graph) is None
            if data is None and is_elsewhere:
                data = _remembered(earlier.config.data_file, spec, "--data")
            if apart is None:
                apart = _remembered(earlier.config.validation_file, spec, "--validation")
        loop = _make_loop(model, data, apart, overrides, earlier, world, hooks)
        if isinstance(world, MpiWorld):
            ranks.align(loop, world)
        path = world.from_first(lambda: folder.path if folder else fresh(name))
        loop.folder = folder = Folder(path) if world.is_first else RemoteFolder(path)
        if world.is_first and not is_held:
            stack.enter_context(folder.held())
            _checkpoint_in(folder, resume=False, overwrite=overwrite)
        if earlier:
            folder.restart_metrics(earlier)
        if world.is_first:
            if overwrite and folder.holds_empty_run():
                remove(path, OWN)
            stack.enter_context(replacing(path, OWN, overwrite=overwrite))
        for hook in (hook for hook in loop.hooks if isinstance(hook, MeasuringHook)):
            hook.begin(folder.path, loop.trainer.steps)
        is_replacing = world.from_first(lambda: overwrite and bool(set_aside(path)))
        shown = {"progress": progress and world.is_first, "plot": plot and world.is_first}
        return _run_loop(loop, path / FAILED if is_replacing else path, **shown)


def _checkpoint_in(folder: Folder | None, *, resume: bool, overwrite: bool) -> Checkpoint | None:
    """A run that was killed before its first checkpoint left nothing, and simply begins again."""
    if folder is None:
        return None
    has_checkpoint = (folder.path / CHECKPOINT).exists()
    if resume and has_checkpoint:
        return checkpoint.read(folder.path / CHECKPOINT)
    if folder.holds_a_run() and not overwrite:
        lack = ", but no checkpoint to resume" if resume else ""
        hint = f"{_REPLACE_HINT} --resume goes on with it." if has_checkpoint else _REPLACE_HINT
        raise GraphadError(f"'{folder.path}' already holds a run{lack}", hint)
    return None


def _remembered(file: str | None, spec: Path | None, option: str) -> str | None:
    """The data that the run was given. A checkpoint may lead only to where the user is working."""
    folders = [Path(), *([spec.parent] if spec else [])]
    if file is not None and not is_inside(Path(file), folders):
        raise GraphadError(
            f"the run's data, {abridge(file, 300)!r}, lies outside this folder and the spec's",
            f"Give it again, with {option} on the command line.",
        )
    return file


def _say_if_finished(loop: TrainingLoop) -> None:
    done, asked = loop.progress.epochs, loop.settings.epochs
    over = f"nothing was trained, since the run in '{loop.folder.path}'"
    if done >= asked:
        print(f"{over} has done {done} of {asked} epochs; ask for more --epochs", file=sys.stderr)
    elif loop.is_out_of_patience:
        print(f"{over} ran out of patience in epoch {done}; raise `patience`", file=sys.stderr)


def _make_loop(
    model: Model,
    data: Any,
    apart: Any,
    overrides: Mapping[str, Any],
    earlier: Checkpoint | None,
    world: World,
    hooks: Sequence[Hook],
) -> TrainingLoop:
    graph = model.graph
    settings = settings_for(graph, overrides)
    rows, held_out, described, of_rows = training_data(model, data, settings)
    separate = validation_data(model, described, apart, settings)
    if isinstance(world, MpiWorld) and any(isinstance(x, Batches) for x in (rows, separate)):
        raise GraphadError("ranks cannot share an iterable of batches", "Give a file or arrays.")
    steps = steps_of(rows, settings)
    kind = partial(ranks.SharedTrainer, world) if isinstance(world, MpiWorld) else MonitoredTrainer
    trainer = kind(model, settings.optimizer, total_steps=steps)
    file = data_file(graph) if data is None else data
    mark = f"{separate.fingerprint():08x}" if isinstance(separate, Rows) else "batches"
    config = RunConfig(
        portable(described).to_yaml(),
        model.seed,
        model.backend,
        dict(overrides),
        settings.fixed() | _gradient_hooks(hooks) | ({"validation data": mark} if separate else {}),
        os.path.abspath(file) if isinstance(file, str | os.PathLike) else None,
        data is not None,
        of_rows,
        os.path.abspath(apart) if isinstance(apart, str | os.PathLike) else None,
    )
    if earlier:
        _require_same(earlier.config, config, graph)
        trainer.restore(earlier.params, earlier.state)
        start = replace(earlier, config=config)
    else:
        if steps:
            require_updates(settings.optimizer, steps)
        if isinstance(rows, Batches):
            rows.standardize()
        else:
            require_batches(graph, overrides, rows)
            standardize(model, rows)
        start = Checkpoint(config, Progress(), *checkpoint.snapshot(model.params, trainer.state))
    model._graph = described  # the same vertices, so that `save` and `predict` know the classes
    start = replace(start, unchanging=trainer.unchanging)
    return TrainingLoop(trainer, settings, rows, separate or held_out, start, world, hooks)


def _gradient_hooks(hooks: Sequence[Hook]) -> dict[str, list[str]]:
    """The ready hooks that change gradients. A checkpoint cannot hold a hook, but can miss one."""
    labels = [hook.label for hook in hooks if isinstance(hook, ChangingHook)]
    return {"hooks": labels} if labels else {}


def _require_same(old: RunConfig, new: RunConfig, graph: Graph) -> None:
    """A new learning rate is allowed, since it is the usual remedy for a run that diverged."""
    # Made again, so that an argument which a later release adds has its default on both sides.
    was, now = ({k: from_config(v) for k, v in each.settings.items()} for each in (old, new))
    rates = [each["optimizer"].arguments["lr"] for each in (was, now)]
    wanted = {key: to_config(value) for key, value in was.items()}
    wanted["optimizer"]["arguments"]["lr"] = to_config(rates[1])
    differences = [
        f"{key} was {was.get(key)}, and is now {now[key]}"
        for key, value in new.settings.items()
        if value != wanted.get(key) and key != "hooks"
    ]
    absent = (each for each in was.get("hooks", ()) if each not in now.get("hooks", ()))
    differences += [f"it had the hook {label}" for label in absent]
    if ("validation data" in was) > ("validation data" in now):
        differences.append("it was given separate validation data")
    if old.seed != new.seed:
        differences.append(f"the seed was {old.seed}, and is now {new.seed}")
    if old.spec != new.spec and old.graph != graph:
        differences.append("the graph has changed")
    if not differences and old.data_fingerprint != new.data_fingerprint:
        differences.append("the data has changed")
    if differences:
        raise GraphadError(
            f"the run cannot be resumed: {'; '.join(differences)}",
            f"Put that back, or train on from its {LAST} into another folder.",
        )
    if rates[0] != rates[1]:
        warn("the run goes on with lr={1}, in place of {0}".format(*rates))
    if old.backend.replace("auto", "native") != new.backend.replace("auto", "native"):
        warn(f"the run began on the back end '{old.backend}', so its rounding will differ")


def _run_loop(loop: TrainingLoop, if_failed: Path, *, progress: bool, plot: bool) -> Run:
    from tqdm import tqdm

    steps, fault = loop.steps, None
    if progress:
        _say_if_finished(loop)
    try:
        with tqdm(
            total=steps,
            initial=loop.trainer.steps,
            unit="step",
            disable=not progress or loop.trainer.steps >= (steps or math.inf),
            dynamic_ncols=True,
            mininterval=0.1 if sys.stderr and sys.stderr.isatty() else 10,  # a log keeps every one
        ) as bar:
            loop.run(bar)
    except Fault as error:
        fault = error
    except KeyboardInterrupt as interrupt:
        if (loop.folder.path / CHECKPOINT).exists():
            interrupt.add_note(f"The run is saved in '{loop.folder.path}', and can be resumed.")
        for aside in set_aside(loop.folder.path)[-1:]:
            interrupt.add_note(f"Until it ends, the earlier run is kept in '{aside}'.")
        raise
    done = loop.checkpoint.progress
    history = [json.loads(line) for line in loop.checkpoint.lines[: done.epochs]]
    is_early = loop.is_out_of_patience and done.epochs < loop.settings.epochs
    run = Run(loop.folder.path, history, done.best_epoch, is_early, loop.trainer.model.graph)
    if plot and history:
        from graphad.training.plotting import draw_curves

        draw_curves(history, run.best_epoch, run.out / CURVES)
    if fault:
        raise _diverged(fault, replace(run, out=if_failed), loop.checkpoint.steps)
    if history and run.best_epoch is None:
        raise GraphadError(
            f"'{loop.settings.monitor}' was not finite in any epoch, so there is no best model",
            f"Monitor another vertex. '{if_failed / LAST}' has the last model.",
            loop.trainer.model.graph[loop.settings.monitor].location,
        )
    return run


def _diverged(fault: Fault, run: Run, steps: int) -> DivergedError:
    kept = f"the model after {steps:,} steps" if steps else "the starting values"
    message = f"training stopped in epoch {len(run.history) + 1}: {fault.what} is not finite"
    hint = f"'{run.out / LAST}' has {kept}."
    error = DivergedError(message, hint)
    if origin := fault.origin:
        message = f"{message}; it starts at '{origin.vertex}', {origin.cause}"
        error = DivergedError(message, f"{origin.remedy} {hint}", origin.location)
    error.run, error.vertex = run, origin.vertex if origin else None
    return error
