"""Warnings, for an edit that cannot do all that it should."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from graphad.edit.classes import Change
from graphad.errors import GraphadWarning, describe, warn
from graphad.graph.vertex import bounds_of


class FunctionChangedWarning(GraphadWarning):
    """An edit could not keep the outputs, or make them those of the masked original."""


def warn_of_change(reason: str) -> None:
    warn(f"this edit changes the model's function: {reason}", FunctionChangedWarning)


def warn_of_dead_part(reason: str, hint: str) -> None:
    warn(describe(f"what this edit adds cannot learn, since {reason}", hint))


def some_of(clauses: Iterable[str]) -> str:
    listed = list(dict.fromkeys(clauses))
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3} more" if listed[3:] else "")


def warn_if_heard(change: Change) -> None:
    """Of channels that come or go, and reach a sum through no weight, as in a layer norm."""
    classes, places, kinds = change.classes, [], set()
    for vertex, axis, hider in classes.sums:
        copies = change.copies[classes.of(axis)]
        low, high = bounds_of(hider[0]) if hider else (1, 1)
        heard = {"new": copies.max() > 1 and not np.all((low <= 0) & (high >= 0))}
        heard["dropped"] = copies.min() == 0 and not hider
        if any(heard.values()):
            places.append(classes.place_of(vertex))
            kinds |= {kind for kind in heard if heard[kind]}
    if places:
        which = " or ".join(sorted(kinds))
        warn_of_change(f"no zero weight hides the {which} channels from {some_of(places)}")


def warn_if_unfed(change: Change) -> None:
    """Of new channels whose only incoming weights are their outgoing ones, and so are zero."""
    classes = change.classes
    hiders = {hider for _, _, hider in classes.ties.sums}
    is_unfed, readers = change.copies > 1, []
    for param in classes.graph.params.values():
        for place, axis in enumerate(classes.ties.axes[param]):
            is_unfed[classes.of(axis)] &= (param, place) in hiders
    for vertex, axis, _ in classes.sums:
        if np.any(is_unfed[classes.of(axis)]):
            readers.append(classes.place_of(vertex))
    if readers:
        reason = f"it has no weights but those of {some_of(readers)}, which start at zero"
        warn_of_dead_part(reason, "Give the layer a bias.")
