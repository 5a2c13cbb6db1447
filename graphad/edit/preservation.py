"""Warnings for an edit that does not preserve the function, or that adds dead units."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from graphad.edit.channels import Change
from graphad.errors import GraphadWarning, describe, warn
from graphad.graph.vertex import bounds_of


class FunctionChangedWarning(GraphadWarning):
    """An edit changed the model's outputs in a way that it normally would not."""


def warn_of_change(reason: str) -> None:
    warn(f"this edit changes the model's function: {reason}", FunctionChangedWarning)


def warn_of_dead_part(reason: str, hint: str) -> None:
    warn(describe(f"what this edit adds cannot learn, since {reason}", hint))


def some_of(clauses: Iterable[str]) -> str:
    listed = list(dict.fromkeys(clauses))
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3} more" if listed[3:] else "")


def warn_if_unmasked(change: Change) -> None:
    """Of new or dropped channels that reach a sum through no weight, as in a layer norm."""
    classes, places, kinds = change.classes, [], set()
    for vertex, axis, mask in classes.sums:
        copies = change.copies_on(axis)
        low, high = bounds_of(mask[0]) if mask else (1, 1)
        shown = {"new": copies.max() > 1 and not np.all((low <= 0) & (high >= 0))}
        shown["dropped"] = copies.min() == 0 and not mask
        if any(shown.values()):
            places.append(classes.place_of(vertex))
            kinds |= {kind for kind in shown if shown[kind]}
    if places:
        which = " or ".join(sorted(kinds))
        warn_of_change(f"no zero weight hides the {which} channels from {some_of(places)}")


def warn_if_dead(change: Change) -> None:
    """Of new channels whose only incoming weights are their outgoing ones, and so are zero."""
    classes = change.classes
    masks = {mask for _, _, mask in classes.ties.sums}
    is_dead = change.copies > 1
    for param in classes.graph.params.values():
        for place, axis in enumerate(classes.ties.axes[param]):
            is_dead[classes.of(axis)] &= (param, place) in masks
    if readers := [classes.place_of(v) for v, x, _ in classes.sums if is_dead[classes.of(x)].any()]:
        reason = f"it has no weights but those of {some_of(readers)}, which start at zero"
        warn_of_dead_part(reason, "Give the layer a bias.")
