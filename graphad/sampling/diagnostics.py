"""Whether draws can be trusted, and what to try if not."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphad.errors import listing
from graphad.ir.node import Array
from graphad.sampling.libraries import library

_MOST_RHAT, _LEAST_ESS = 1.01, 400  # as Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021)
_LEAST_BFMI = 0.3
_FUNNEL = (
    "Where a scale is itself a parameter, write the non-centred form, `effect: mean + scale * z` "
    "with z standard normal."
)
_FAR_APART = 1.2  # an R-hat that more draws are unlikely to mend
_SHIFT = 3  # standard errors, by which the mean rank of the divergent draws marks a parameter


class Mixing(NamedTuple):
    """For each element. NaN for one that never changes."""

    rhat: Array
    ess: Array
    tail_ess: Array

    @property
    def is_good(self) -> bool:
        is_enough = np.minimum(self.ess, self.tail_ess) >= _LEAST_ESS
        return bool((is_enough & (self.rhat <= _MOST_RHAT)).all())


def mixing_of(draws: Array) -> Mixing:
    """A complex element gets the worse of its two parts."""
    if np.iscomplexobj(draws):
        a, b = mixing_of(draws.real), mixing_of(draws.imag)
        return Mixing(
            np.fmax(a.rhat, b.rhat), np.fmin(a.ess, b.ess), np.fmin(a.tail_ess, b.tail_ess)
        )
    arviz, (chains, count, *shape) = library("arviz"), draws.shape
    columns = np.moveaxis(draws.reshape(chains, count, -1), -1, 0).astype("float64")
    found = np.full((3, len(columns)), np.nan)
    with warnings.catch_warnings(action="ignore"):
        for i, x in enumerate(columns if count >= 8 else ()):
            if np.isfinite(x).all() and x.min() < x.max():
                apart = x if chains > 1 else x[0, : count // 2 * 2].reshape(2, -1)
                found[:, i] = arviz.rhat(apart), arviz.ess(x), arviz.ess(x, method="tail")
    return Mixing(*(each.reshape(shape) for each in found))


def faults(
    names: Sequence[str],
    draws: Array,
    mixing: Mixing,
    statistics: Mapping[str, Array],
    max_depth: int,
) -> Iterator[str]:
    """`draws` has a last axis for the named elements."""

    def worst(is_bad: Array, badness: Array) -> str:
        return listing(names[i] for i in np.argsort(-badness, kind="stable") if is_bad[i])

    if (diverging := statistics["diverging"]).any():
        yield (
            f"{diverging.sum():,} of {diverging.size:,} draws diverged, mostly where "
            f"{_where(names, draws, diverging)}. The sampler cannot follow the posterior there, so "
            f"the draws may be biased. {_FUNNEL} Otherwise raise `target_accept` towards 1, or "
            "narrow the priors."
        )
    elif (share := _energy_share(statistics["energy"])) < _LEAST_BFMI:
        yield (
            f"The sampler changes its energy too slowly to reach the tails: E-BFMI is {share:.2f}, "
            f"and should be {_LEAST_BFMI} or more. {_FUNNEL} Otherwise narrow the priors."
        )
    rhat, ess = mixing.rhat, np.nan_to_num(np.minimum(mixing.ess, mixing.tail_ess))
    if (is_apart := rhat > _MOST_RHAT).any():
        remedy = "Ask for more `draws` and a longer `tune`."
        if np.nanmax(rhat) > _FAR_APART:
            remedy = (
                "There may be several modes, or a parameter that neither the data nor a prior "
                "determines. Give each a prior, make interchangeable ones `ordered`, or start "
                "from better values."
            )
        yield (
            f"The chains disagree about {worst(is_apart, rhat)}: R-hat reaches "
            f"{np.nanmax(rhat):.3f}, and should be at most {_MOST_RHAT}. {remedy}"
        )
    if (is_few := ess < _LEAST_ESS).any():
        is_cut = np.mean(statistics["tree_depth"] >= max_depth) > 0.1
        yield (
            f"There are too few effective draws of {worst(is_few, -ess)}: "
            f"{ess.min():.0f} in the bulk or the tails, where {_LEAST_ESS} are needed. "
            "Ask for more `draws`"
            + (", raise `max_depth`, or centre and scale the inputs." if is_cut else ".")
        )


def _energy_share(energy: Array) -> float:
    """Of the median chain, since the estimate from one is noisy."""
    with warnings.catch_warnings(action="ignore"):
        return float(np.median(library("arviz").bfmi(energy)))


def _where(names: Sequence[str], draws: Array, diverging: Array) -> str:
    """The elements whose divergent draws lie most to one side."""
    columns = draws.reshape(diverging.size, -1)
    ranks = columns.argsort(0).argsort(0) / diverging.size - 0.5
    shifts = ranks[diverging.ravel()].mean(0) * np.sqrt(12 * diverging.sum())
    order = np.argsort(-abs(shifts), kind="stable")[:3]
    marked = [
        i for i in order if i == order[0] or abs(shifts[i]) > max(_SHIFT, abs(shifts).max() / 2)
    ]
    return " and ".join(f"'{names[i]}' is {'high' if shifts[i] > 0 else 'low'}" for i in marked)
