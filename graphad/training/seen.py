"""A note in a model of the rows that it has trained on, so that no test score comes from those.

With one seed, the rows that a smaller share holds out are among those of a larger one.
"""

from __future__ import annotations

import re

from graphad.graph.graph import Graph
from graphad.training.rows import Rows


def stamp_of(whole: Rows) -> str:
    return f"{whole.fingerprint():08x}"


def share_unseen(graph: Graph, stamp: str, seed: int) -> float | None:
    """The share that this seed may hold out, or None if the model has no note of these data."""
    note = graph.settings.get("data", {}).get("trained_on", "")
    found = re.fullmatch(rf"{stamp} with seed (\S+), but for (0\.[0-9]+)", note)
    return None if not found else float(found[2]) if found[1] == str(seed) else 0.0


def noted(graph: Graph, stamp: str, seed: int, share: float) -> Graph:
    before, settings = share_unseen(graph, stamp, seed), graph.settings
    share = share if before is None else min(share, before)
    note = f"{stamp} with seed {seed}, but for {f'{share:.9f}'.rstrip('0').ljust(3, '0')}"
    settings.setdefault("data", {})["trained_on"] = note
    return graph.replace(settings=settings)
