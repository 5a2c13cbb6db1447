"""`graphad check`."""

from __future__ import annotations

import click

import graphad as ga
from graphad.cli import options, printing


@click.command("check")
@options.graph
@options.depth
@options.json
def command(graph: ga.Graph, depth: int | None, as_json: bool) -> None:
    """Validate a model and list its vertices.

    FLOPs are those of one forward pass, with every size that comes from the data set to 1.
    """
    from graphad.viz import labels
    from graphad.viz.summary import summarize

    summary = summarize(graph, depth)
    if as_json:
        printing.json(summary.as_dict())
        return
    rows = [
        [box.path, labels.ops(box), labels.shape(box), _count(box.trainable), _count(flops)]
        for box, flops in summary.flops.items()
    ]
    printing.table(["vertex", "ops", "shape", "parameters", "FLOPs"], rows, text_columns=3)
    fixed = f" and {summary.fixed:,} that do not train" if summary.fixed else ""
    sizes = ", ".join(f"{name} = {size}" for name, size in summary.sizes.items())
    click.echo(f"\n{len(graph.vertices):,} vertices in {graph.dtype}")
    click.echo(f"{summary.trainable:,} trainable parameters{fixed}")
    click.echo(f"{summary.total_flops:,} FLOPs in a forward pass{sizes and f' with {sizes}'}")
    click.echo(f"outputs: {', '.join(graph.outputs)}; loss: {graph.loss or 'none'}")


def _count(number: int) -> str:
    return f"{number:,}" if number else ""
