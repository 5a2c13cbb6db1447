"""The options that pick ready hooks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import click

import graphad as ga
from graphad.cli import options
from graphad.cli.options import Command

_EVERY = 100  # for --record, since whole arrays at every step would soon fill a disk


def _pairs(ctx: click.Context, param: click.Parameter, texts: Any) -> list[tuple[str, float]]:
    pairs = []
    for text in texts:
        glob, _, number = text.rpartition("=")
        if not glob:
            raise click.BadParameter(f"write {param.metavar}, not '{text}'.")
        pairs.append((glob, click.FLOAT.convert(number, param, ctx)))
    return pairs


def _numbers(name: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, metavar=metavar, callback=_pairs, help=help)


def hook_options(command: Command) -> Command:
    """Adds the options. The command gets their hooks as `hooks`."""

    @options.globs("--statistics", "Write statistics of these vertices to statistics.jsonl.")
    @options.flag("--extremes", "Add min and max to the statistics.")
    @click.option("--tensorboard", metavar="DIR", help="Write the statistics for TensorBoard too.")
    @options.globs("--record", "Write the values and gradients of these vertices to recordings/.")
    @options.count("--every", f"Keep every N-th step. By default 1, and {_EVERY} for --record.")
    @options.globs("--nan-guard", "Stop if these vertices are not finite, even if the loss is.")
    @_numbers("--clip-gradient", "GLOB=NORM", "Limit the norm of these vertices' gradients.")
    @_numbers("--scale-gradient", "GLOB=FACTOR", "Multiply these vertices' gradients.")
    @options.globs("--reverse-gradient", "Negate these vertices' gradients.")
    @functools.wraps(command)
    def with_hooks(*args: Any, **given: Any) -> None:
        hooks = [*_gradient_hooks(given), *_observing_hooks(given)]
        command(*args, hooks=hooks, **given)

    return with_hooks


def _gradient_hooks(given: dict[str, Any]) -> Iterator[ga.Hook]:
    if globs := given.pop("reverse_gradient"):
        yield ga.hooks.reverse_gradient(globs)
    yield from (ga.hooks.scale_gradient(glob, by) for glob, by in given.pop("scale_gradient"))
    yield from (ga.hooks.clip_gradient(glob, norm=n) for glob, n in given.pop("clip_gradient"))


def _observing_hooks(given: dict[str, Any]) -> Iterator[ga.Hook]:
    names = ("statistics", "extremes", "tensorboard", "record", "every", "nan_guard")
    measured, extremes, board, recorded, every, guarded = map(given.pop, names)
    if guarded:
        yield ga.hooks.nan_guard(guarded)
    if has_statistics := measured or extremes or board:
        settings = {"every": every or 1, "extremes": extremes, "tensorboard": board}
        yield ga.hooks.statistics(measured or "*", **settings)
    if recorded:
        yield ga.hooks.record(recorded, every=every or _EVERY)
    elif every and not has_statistics:
        raise click.UsageError("--every goes with --statistics, --tensorboard or --record.")
