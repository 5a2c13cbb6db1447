"""Which classes to drop or to copy, so that an axis changes by an exact amount."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from graphad.edit.channels import Classes
from graphad.ir.node import Array


def droppable(classes: Classes, order: Iterable[int]) -> Iterator[int]:
    """The classes in order, but for those whose loss, after the others, would empty an axis."""
    left: list[int] = []
    places: dict[int, list[int]] = {}
    for members in {frozenset(classes.of(axis).tolist()) for axis in classes.all_axes}:
        for each in members:
            places.setdefault(each, []).append(len(left))
        left.append(len(members))
    for each in order:
        if all(left[place] > 1 for place in places[each]):
            for place in places[each]:
                left[place] -= 1
            yield each


def dropping(classes: Classes, counts: Array, amount: int, saliency: Array) -> Array | None:
    """The copies of each class, after dropping the least salient with `amount` positions in all."""
    choices = np.flatnonzero((counts > 0) & classes.is_free)
    choices = choices[::-1][np.argsort((saliency[choices] / counts[choices])[::-1], kind="stable")]
    copies = np.ones(len(counts), int)
    if not len(choices):
        return None
    sizes = counts[choices]
    if (sizes == sizes[0]).all():
        count, rest = divmod(amount, sizes[0])
        if rest or count > len(choices):
            return None
        chosen = list(droppable(classes, choices.tolist()))[:count]
        if len(chosen) == count:
            copies[chosen] = 0
            return copies
    sets = {frozenset(classes.of(axis).tolist()) for axis in classes.all_axes}
    at_risk = [each for each in sets if each <= set(choices.tolist())]
    limits = np.array([np.isin(choices, list(each)) for each in at_risk], float)
    cost = saliency[choices] / (saliency[choices].max() or 1)
    dropped = _solved(cost, sizes, amount, 1, limits.reshape(len(at_risk), len(choices)))
    if dropped is None:
        return None
    copies[choices] -= dropped
    return copies


def growing(classes: Classes, counts: Array, amount: int, order: Array) -> Array | None:
    """The same for adding. Of classes that lie on the same axes, the last in `order` is copied."""
    choices = np.array([*dict.fromkeys(order[::-1].tolist())], int)
    choices = choices[classes.can_grow[choices] & (counts[choices] > 0)]
    if not len(choices):
        return None
    profiles = np.array([classes.counts(axis)[choices] for axis in classes.all_axes])
    _, firsts, members = np.unique(profiles, axis=1, return_index=True, return_counts=True)
    models, sizes = choices[firsts], counts[choices[firsts]]
    added = amount * members // (members @ sizes)  # in proportion, as far as that goes
    rest = amount - added @ sizes
    fitting = np.flatnonzero(rest % sizes == 0)
    if len(fitting):
        place = fitting[np.argmin(firsts[fitting])]
        added[place] += rest // sizes[place]
    else:
        solved = _solved(np.ones(len(sizes)), sizes, amount, amount, np.zeros((0, len(sizes))))
        if solved is None:
            return None
        added = solved
    copies = np.ones(len(counts), int)
    copies[models] += added
    return copies


def _solved(cost: Array, sizes: Array, amount: int, most: int, sets: Array) -> Array | None:
    """The cheapest whole numbers whose sizes add up to the amount, and that fill none of `sets`."""
    if amount % np.gcd.reduce(sizes):
        return None
    from scipy.optimize import Bounds, LinearConstraint, milp

    rows = np.vstack([sizes, sets])
    low, high = [amount, *[0] * len(sets)], [amount, *(sets.sum(axis=1) - 1)]
    whole = np.ones(len(cost), int)
    limits = LinearConstraint(rows, low, high)
    found = milp(cost, integrality=whole, bounds=Bounds(0, most), constraints=limits)
    return None if found.x is None else np.rint(found.x).astype(int)
