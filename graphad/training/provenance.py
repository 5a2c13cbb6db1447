"""`data.trained_on`: the rows that a model has trained on, so that no test score comes from those.

With one seed, the rows that a smaller share holds out are among those of a larger one.
"""

from __future__ import annotations

from collections.abc import Callable

from graphad.graph.graph import Graph


def unseen_share(graph: Graph, fingerprint: Callable[[], int], seed: int) -> float | None:
    """The share that this seed may hold out, or None if the model has no record of these data."""
    record = graph.settings.get("data", {}).get("trained_on")
    if not record or record.get("checksum") != f"{fingerprint():08x}":
        return None
    return float(record.get("held_out", 0)) if record.get("seed") == seed else 0.0


def with_trained_on(graph: Graph, fingerprint: int, seed: int, share: float) -> Graph:
    before, settings = unseen_share(graph, lambda: fingerprint, seed), graph.settings
    share = share if before is None else min(share, before)
    record = {"checksum": f"{fingerprint:08x}", "seed": seed, "held_out": float(share)}
    settings.setdefault("data", {})["trained_on"] = record
    return graph.replace(settings=settings)
