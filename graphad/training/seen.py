"""A note in a model of the rows that it has trained on, so that no test score comes from those.

With one seed, the rows that a smaller share holds out are among those of a larger one.
"""

from __future__ import annotations

from graphad.graph.graph import Graph
from graphad.training.rows import Rows


def stamp_of(whole: Rows) -> str:
    return f"{whole.fingerprint():08x}"


def share_unseen(graph: Graph, stamp: str, seed: int) -> float | None:
    """The share that this seed may hold out, or None if the model has no note of these data."""
    note = graph.settings.get("data", {}).get("trained_on", {})
    if note.get("checksum") != stamp:
        return None
    return float(note.get("held_out", 0)) if note.get("seed") == seed else 0.0


def noted(graph: Graph, stamp: str, seed: int, share: float) -> Graph:
    before, settings = share_unseen(graph, stamp, seed), graph.settings
    share = share if before is None else min(share, before)
    note = {"checksum": stamp, "seed": seed, "held_out": float(share)}
    settings.setdefault("data", {})["trained_on"] = note
    return graph.replace(settings=settings)
