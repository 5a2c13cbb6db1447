"""The arguments that several commands share, and what they load."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from graphad.cli.plugins import plugged_in
from graphad.errors import GraphadError

if TYPE_CHECKING:
    from graphad.graph.graph import Graph
    from graphad.model.model import Model

Command = Callable[..., None]

data = click.option(
    "--data", metavar="FILE", help="A table or a file of arrays, in place of the spec's."
)
training = click.option("--training", is_flag=True, help="Use batch statistics and dropout.")
wrt = click.option(
    "--wrt",
    multiple=True,
    metavar="GLOB",
    help="Parameters, inputs or vertices. By default, the trainable parameters.",
)
json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace --out even if it holds something else."
)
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
    "--backend", default="auto", metavar="NAME", help="auto (the default), numpy, native or cuda."
)


class Loadable(NamedTuple):
    """MODEL, with the options that load it."""

    path: str
    vars: dict[str, Any] | None
    options: dict[str, Any]

    @property
    def is_spec(self) -> bool:
        return Path(self.path).suffix.lower() in (".yaml", ".yml")

    def model(self) -> Model:
        from graphad.loading import load
        from graphad.model.storage import files_read

        files_read.set([])
        return load(self.path, vars=self.vars, **self.options)

    def graph(self) -> Graph:
        """For a spec, this needs no memory for parameters."""
        from graphad.dsl.loader import read_spec

        return read_spec(self.path, self.vars) if self.is_spec else self.model().graph


def _loading(command: Command, take: Callable[[Loadable], object]) -> Command:
    @functools.wraps(command)
    def loaded(path: str, assignments: Sequence[str], plugins: Sequence[str], **rest: Any) -> None:
        options = {key: rest.pop(key) for key in list(rest) if key in ("params", "seed", "backend")}
        with plugged_in(plugins):
            command(take(Loadable(path, assigned("--set", assignments), options)), **rest)

    return _model(_set(_plugin(loaded)))


def loadable(command: Command, take: Callable[[Loadable], object] = lambda each: each) -> Command:
    """Adds MODEL and the options that load it. The command gets the `Loadable`."""
    return _params(_backend(_seed(_loading(command, take))))


def model(command: Command) -> Command:
    """As `loadable`, but the command gets the `Model`."""
    return loadable(command, Loadable.model)


def graph(command: Command) -> Command:
    """For a command that needs only the `Graph`."""
    return _loading(command, Loadable.graph)


def out_file(*suffixes: str, help: str, required: bool = False) -> Callable[[Command], Command]:
    """`--out`, checked before the work rather than after it."""

    def checked(ctx: click.Context, param: click.Parameter, value: Path | None) -> Path | None:
        if value and value.suffix.lower() not in suffixes:
            raise click.BadParameter(f"'{value}' must end in {' or '.join(suffixes)}.")
        return value

    kind = click.Path(dir_okay=False, path_type=Path)
    return click.option("--out", type=kind, callback=checked, required=required, help=help)


def spare_sources(out: Path | None, model: Model, file: str | None) -> None:
    """Refuses an `--out` that would replace the data or the weights that it is made from."""
    from graphad.model.sources import data_file
    from graphad.model.storage import files_read

    # A saved model may be replaced by a model, which takes --overwrite.
    sources = {each: "weights" for each in files_read.get([]) if each.suffix.lower() == ".npz"}
    sources |= {Path(each): "data" for each in (file, data_file(model.graph)) if each}
    for source, what in sources.items():
        if out and out.exists() and source.exists() and out.samefile(source):
            raise GraphadError(
                f"--out would replace the {what} in '{source}'", "Name another file."
            )


def say_if_random(model: Model, file: str | None) -> None:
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
