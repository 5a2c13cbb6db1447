"""The arguments that several commands share, and what they load."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import graphad as ga
from graphad.cli.plugins import plugged_in
from graphad.errors import GraphadError
from graphad.system import locks

if TYPE_CHECKING:
    from graphad.dsl.files import Opened

Command = Callable[..., None]


def count(name: str, help: str, **more: Any) -> Callable[[Command], Command]:
    return click.option(name, type=click.IntRange(min=1), metavar="N", help=help, **more)


def flag(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, is_flag=True, help=help)


def globs(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, metavar="GLOB", help=help)


data = click.option(
    "--data", metavar="FILE", help="A table or a file of arrays, in place of the spec's."
)
training = flag("--training", "Use batch statistics and dropout.")
wrt = globs("--wrt", "Parameters, inputs or vertices. By default, the trainable parameters.")
json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
overwrite = flag("--overwrite", "Replace --out even if it holds something else.")
depth = count("--depth", "Fold blocks to paths of N parts. By default, to what fits a page.")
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
    "--backend", default="auto", metavar="NAME", help="auto (the default), numpy, native or cuda."
)


@dataclass
class ModelFile:
    """MODEL, with the options that load it."""

    path: str
    vars: dict[str, Any] | None
    options: dict[str, Any]

    @property
    def is_spec(self) -> bool:
        return Path(self.path).suffix.lower() in (".yaml", ".yml")

    @locks.cached_property
    def opened(self) -> Opened:
        from graphad.dsl.loader import open_model

        return open_model(self.path, self.vars)

    def model(self) -> ga.Model:
        from graphad.loading import model_of

        return model_of(self.opened, **self.options)

    def graph(self) -> ga.Graph:
        """For a spec, this needs no memory for parameters."""
        return self.opened.graph if self.is_spec else self.model().graph

    def protect_inputs(self, out: Path | None, data: str | None) -> None:
        """Refuses an `--out` that would replace the data or the weights that it is made from."""
        from graphad.model.sources import data_file

        # A saved model may be replaced by a model, which takes --overwrite.
        weights = map(Path, filter(None, [*self.opened.weight_files, self.options["params"]]))
        inputs = {path: "weights" for path in weights if path.suffix.lower() == ".npz"}
        inputs |= {Path(each): "data" for each in (data, data_file(self.opened.graph)) if each}
        for path, what in inputs.items():
            if out and out.exists() and path.exists() and out.samefile(path):
                message = f"--out would replace the {what} in '{path}'"
                raise GraphadError(message, "Name another file.")


def _loading(command: Command, take: Callable[[ModelFile], object]) -> Command:
    @functools.wraps(command)
    def loaded(path: str, assignments: Sequence[str], plugins: Sequence[str], **rest: Any) -> None:
        options = {key: rest.pop(key) for key in list(rest) if key in ("params", "seed", "backend")}
        with plugged_in(plugins):
            command(take(ModelFile(path, assigned("--set", assignments), options)), **rest)

    return _model(_set(_plugin(loaded)))


def model_file(command: Command, take: Callable[[ModelFile], object] = lambda x: x) -> Command:
    """Adds MODEL and the options that load it. The command gets the `ModelFile`."""
    return _params(_backend(_seed(_loading(command, take))))


def model(command: Command) -> Command:
    """As `model_file`, but the command gets the `Model`."""
    return model_file(command, ModelFile.model)


def graph(command: Command) -> Command:
    """For a command that needs only the `Graph`."""
    return _loading(command, ModelFile.graph)


def out_file(*suffixes: str, help: str, required: bool = False) -> Callable[[Command], Command]:
    """`--out`, checked before the work rather than after it."""

    def checked(ctx: click.Context, param: click.Parameter, value: Path | None) -> Path | None:
        if value and value.suffix.lower() not in suffixes:
            raise click.BadParameter(f"'{value}' must end in {' or '.join(suffixes)}.")
        return value

    kind = click.Path(dir_okay=False, path_type=Path)
    return click.option("--out", type=kind, callback=checked, required=required, help=help)


def say_if_random(model: ga.Model, file: str | None) -> None:
    from graphad.data.fallback import lacks_data

    if lacks_data(model.graph, file):
        click.echo(f"no data was given, so the inputs are random (seed {model.seed})", err=True)


def assigned(option: str, assignments: Sequence[str]) -> dict[str, Any] | None:
    from graphad.dsl.loader import parse_value

    values = {}
    for assignment in assignments:
        name, sign, text = assignment.partition("=")
        if not (sign and name.strip()):
            raise GraphadError(f"{option} takes NAME=VALUE, not '{assignment}'")
        values[name.strip()] = parse_value(text)
    return values or None
