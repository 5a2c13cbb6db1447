"""`graphad draw`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphad.cli import options, printing

if TYPE_CHECKING:
    from graphad.graph.graph import Graph
    from graphad.viz.picture import Passes


@click.command("draw")
@options.graph
@options.out_file(".dot", ".svg", ".png", ".pdf", required=True, help=".dot, .svg, .png or .pdf.")
@click.option(
    "--pass",
    "passes",
    type=click.Choice(["forward", "backward", "both"]),
    default="forward",
    help="By default, forward.",
)
@options.depth
def command(graph: Graph, out: Path, passes: Passes, depth: int | None) -> None:
    """Draw the forward pass, the backward pass or both."""
    from graphad.viz import draw

    draw(graph, out, passes=passes, depth=depth)
    printing.wrote(out)
