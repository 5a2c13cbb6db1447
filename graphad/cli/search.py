"""`graphad search`."""

from __future__ import annotations

from typing import Any

import click

import graphad as ga
from graphad.cli import options, printing


@click.command("search")
@options.model
@options.data
@click.option("--out", metavar="DIR", help="The folder. By default, a new one under runs/.")
@options.count("--generations", "In place of the spec's.")
@options.count("--population", "In place of the spec's.")
@options.count("--epochs", "For each child, in place of the spec's.")
@options.count("--workers", "Processes. By default, one a core.")
@options.flag("--resume", "Go on with the search in DIR, or else the latest.")
@options.flag("--overwrite", "Replace a search that DIR already holds.")
@options.json
def command(model: ga.Model, as_json: bool, **given: Any) -> None:
    """Evolve a model, following its spec's search section.

    DIR gets the best model as best.safetensors and best.yaml, the best of each size in front/, a
    line for each candidate in candidates.jsonl, their plot as front.png, and a state from which
    --resume goes on exactly.
    """
    from graphad.searching.folder import FRONT, PLOT
    from graphad.training.folder import BEST

    found = ga.search(model, **given)
    failed = [line for line in found.history if line["error"]]
    if as_json:
        scores = {"monitor": found.monitor, "validation": found.validation, "test": found.test}
        counts = {"candidates": len(found.history), "failed": len(failed)}
        models = {"best": found.front[-1], "front": found.front, "out": str(found.out)}
        printing.json(scores | counts | models)
        return
    rows = [[each["id"], f"{each['parameters']:,}", f"{each['score']:.4g}"] for each in found.front]
    printing.table(["front", "parameters", found.monitor], rows, text_columns=1)
    first = f" (the first, since {failed[0]['error']})" if failed else ""
    click.echo(f"{len(found.history)} candidates, of which {len(failed)} failed{first}")
    for name, found_there in (("validation", found.validation), ("test", found.test)):
        if found_there:
            click.echo(f"{name}: {', '.join(f'{k} {v:.4g}' for k, v in found_there.items())}")
    click.echo(f"best model: {found.out / BEST}")
    click.echo(f"front: {found.out / FRONT}, {found.out / PLOT}")
