"""The arguments that several commands share, and what they load."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphad.errors import GraphadError, Location

if TYPE_CHECKING:
    from graphad.ir.node import Array
    from graphad.model.model import Model

Command = Callable[..., None]

data = click.option(
    "--data", metavar="FILE", help="A table or a file of arrays, in place of the spec's."
)
training = click.option("--training", is_flag=True, help="Use batch statistics and dropout.")
json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
depth = click.option(
    "--depth",
    type=click.IntRange(min=1),
    metavar="N",
    help="Fold blocks to paths of N parts. By default, to what fits a page.",
)
_model = click.argument("path", metavar="MODEL")
_set = click.option(
    "--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Replace a var of the spec."
)
_plugin = click.option(
    "--plugin", "plugins", multiple=True, metavar="FILE.py", help="Run this Python file first."
)
_params = click.option("--params", metavar="FILE", help="Parameters from .safetensors or .npz.")
_seed = click.option(
    "--seed", type=int, metavar="N", help="Decides all that is random. By default 0, or as saved."
)
_backend = click.option(
    "--backend", default="auto", metavar="NAME", help="auto (the default), numpy or native."
)


def model(command: Command) -> Command:
    """Adds MODEL and the options that load it. The command gets the `Model`."""

    @functools.wraps(command)
    def loaded(
        path: str,
        assignments: Sequence[str],
        plugins: Sequence[str],
        params: str | None,
        seed: int | None,
        backend: str,
        **rest: Any,
    ) -> None:
        from graphad.loading import load

        _run_plugins(plugins)
        vars = _vars(assignments)
        command(load(path, vars=vars, params=params, seed=seed, backend=backend), **rest)

    return _model(_params(_set(_backend(_seed(_plugin(loaded))))))


def graph(command: Command) -> Command:
    """As `model`, for a command that needs only the `Graph`, and so no memory for parameters."""

    @functools.wraps(command)
    def loaded(path: str, assignments: Sequence[str], plugins: Sequence[str], **rest: Any) -> None:
        from graphad.dsl.loader import read_spec
        from graphad.loading import load

        _run_plugins(plugins)
        vars = _vars(assignments)
        is_spec = Path(path).suffix.lower() in (".yaml", ".yml")
        command(read_spec(path, vars) if is_spec else load(path, vars=vars).graph, **rest)

    return _model(_set(_plugin(loaded)))


def out_file(*suffixes: str, help: str, required: bool = False) -> Callable[[Command], Command]:
    """`--out`, checked before the work rather than after it."""

    def checked(ctx: click.Context, param: click.Parameter, value: Path | None) -> Path | None:
        if value and value.suffix.lower() not in suffixes:
            raise click.BadParameter(f"'{value}' must end in {' or '.join(suffixes)}.")
        return value

    kind = click.Path(dir_okay=False, path_type=Path)
    return click.option("--out", type=kind, callback=checked, required=required, help=help)


def data_or_random(model: Model, file: str | None, also: Iterable[str] = ()) -> dict[str, Array]:
    """What the loss and the vertices in `also` need, from the file, the spec's file or the seed."""
    from graphad.model import questions
    from graphad.model.samples import random_inputs
    from graphad.tables.reading import data_file, inputs_for, read_data

    inputs = inputs_for(model.graph, [questions.scalar(model.graph, None).name, *also])
    if inputs and file is None and data_file(model.graph) is None:
        click.echo(f"no data was given, so the inputs are random (seed {model.seed})", err=True)
        return random_inputs(model.graph, model.seed)
    return read_data(model.graph, inputs, file).arrays


def _vars(assignments: Sequence[str]) -> dict[str, Any] | None:
    from graphad.dsl.loader import parse_value

    values = {}
    for assignment in assignments:
        name, sign, text = assignment.partition("=")
        if not (sign and name.strip()):
            raise GraphadError(f"--set takes NAME=VALUE, not '{assignment}'")
        values[name.strip()] = parse_value(text)
    return values or None


def _run_plugins(files: Sequence[str]) -> None:
    import importlib.machinery
    import sys
    import traceback
    import types

    for index, file in enumerate(files):
        if not Path(file).is_file():
            raise GraphadError(f"there is no plugin '{file}'")
        module = types.ModuleType(f"graphad_plugin_{index}")
        module.__file__, sys.modules[module.__name__] = file, module
        try:
            importlib.machinery.SourceFileLoader(module.__name__, file).exec_module(module)
        except GraphadError:
            raise
        except Exception as error:
            own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
            place = Location(file, own[-1].lineno or 0, text=own[-1].line or "") if own else None
            message = f"the plugin '{file}' raised {type(error).__name__}: {error}"
            raise GraphadError(message, location=place) from None
