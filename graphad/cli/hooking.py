"""The options that pick ready hooks."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import click

from graphad.cli.options import Command

if TYPE_CHECKING:
    from graphad.model.hooks import Hook

_RECORDING_EVERY = 100  # whole arrays at every step would soon fill a disk


def _pairs(ctx: click.Context, param: click.Parameter, texts: Any) -> list[tuple[str, float]]:
    pairs = []
    for text in texts:
        glob, _, number = text.rpartition("=")
        if not glob:
            raise click.BadParameter(f"write {param.metavar}, not '{text}'.")
        pairs.append((glob, click.FLOAT.convert(number, param, ctx)))
    return pairs


def _globs(name: str, help: str) -> Any:
    return click.option(name, multiple=True, metavar="GLOB", help=help)


def _numbers(name: str, metavar: str, help: str) -> Any:
    return click.option(name, multiple=True, metavar=metavar, callback=_pairs, help=help)


_OPTIONS = (
    _globs("--statistics", "Write statistics of these vertices to statistics.jsonl."),
    click.option("--extremes", is_flag=True, help="Add min and max to the statistics."),
    click.option("--tensorboard", metavar="DIR", help="Write the statistics for TensorBoard too."),
    _globs("--record", "Write the values and gradients of these vertices to recordings/."),
    click.option(
        "--every",
        type=click.IntRange(min=1),
        metavar="N",
        help=f"Keep every N-th step. By default 1, and {_RECORDING_EVERY} for --record.",
    ),
    _globs("--nan-guard", "Stop if these vertices are not finite, even if the loss is."),
    _numbers("--clip-gradient", "GLOB=NORM", "Limit the norm of these vertices' gradients."),
    _numbers("--scale-gradient", "GLOB=FACTOR", "Multiply these vertices' gradients."),
    _globs("--reverse-gradient", "Negate these vertices' gradients."),
)


def hooks(command: Command) -> Command:
    """Adds the options. The command gets their hooks as `hooks`."""

    @functools.wraps(command)
    def hooked(*args: Any, **rest: Any) -> None:
        chosen = [*_changing(rest), *_watching(rest)]
        command(*args, hooks=chosen, **rest)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), hooked)


def _changing(given: dict[str, Any]) -> list[Hook]:
    from graphad import hooks

    reversed = given.pop("reverse_gradient")
    return [
        *([hooks.reverse_gradient(reversed)] if reversed else []),
        *(hooks.scale_gradient(glob, factor) for glob, factor in given.pop("scale_gradient")),
        *(hooks.clip_gradient(glob, norm=norm) for glob, norm in given.pop("clip_gradient")),
    ]


def _watching(given: dict[str, Any]) -> list[Hook]:
    from graphad import hooks

    names = ("statistics", "extremes", "tensorboard", "record", "every", "nan_guard")
    measured, extremes, board, recorded, every, guarded = map(given.pop, names)
    chosen: list[Hook] = [hooks.nan_guard(guarded)] if guarded else []
    if has_statistics := measured or extremes or board:
        options = {"every": every or 1, "extremes": extremes, "tensorboard": board}
        chosen.append(hooks.statistics(measured or "*", **options))
    if recorded:
        chosen.append(hooks.record(recorded, every=every or _RECORDING_EVERY))
    elif every and not has_statistics:
        raise click.UsageError("--every goes with --statistics, --tensorboard or --record.")
    return chosen
