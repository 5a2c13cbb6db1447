"""The `graphad` command. Its modules import only click up front, so that `--help` is instant."""

import click

from graphad import __version__
from graphad.cli import (
    check,
    completion,
    convert,
    doctor,
    draw,
    example,
    fit,
    grad,
    gradcheck,
    profile,
    prune,
    ranks,
    run,
    schema,
    search,
    train,
)
from graphad.cli.failures import CleanGroup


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
        ctx.obj.enter_context(ranks.one_voice())


for module in (
    example,
    check,
    convert,
    run,
    grad,
    gradcheck,
    train,
    fit,
    draw,
    doctor,
    profile,
    prune,
    search,
    schema,
    completion,
):
    completion.suggest_values(module.command)
    main.add_command(module.command)
