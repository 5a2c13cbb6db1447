"""The `graphad` command. Its modules import only click up front, so that `--help` is instant."""

import importlib

import click

from graphad import __version__
from graphad.cli import completion, ranks
from graphad.cli.errors import CleanGroup

# Each is the `command` of the module with its name.
_COMMANDS = ["check", "completion", "convert", "doctor", "draw", "example", "fit", "grad"]
_COMMANDS += ["gradcheck", "profile", "prune", "run", "sample", "schema", "search", "train"]


@click.group(cls=CleanGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="graphad", message="%(prog)s %(version)s")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Automatic differentiation over a declarative computation graph.

    MODEL is a YAML spec, a saved .safetensors model or an .onnx file. To begin:

    \b
        graphad example digits
        graphad train digits.yaml
    """
    if ctx.invoked_subcommand in ranks.SHARED_COMMANDS:
        ctx.obj.enter_context(ranks.first_rank_prints())


for name in _COMMANDS:
    command = importlib.import_module(f"graphad.cli.{name}").command
    completion.suggest_values(command)
    main.add_command(command)
