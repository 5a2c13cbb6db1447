"""What a sampler found."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphad.fitting.parameters import classes_along, element_names
from graphad.graph.graph import Graph
from graphad.io.atomic import write_atomically
from graphad.ir.node import Array
from graphad.sampling.libraries import library

_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Posterior:
    """The result of `sample`.

    Attributes:
        draws: By path, with the shape `(chains, draws, ...)`: the trainable parameters, and then
            the derived vertices.
        rhat: By path, the rank-normalised split R-hat of each element.
        ess: By path, the effective sample size of each element's bulk.
        divergences: The number of draws whose trajectory diverged.
        converged: Whether the draws passed every check.
        interrupted: Whether Ctrl-C ended the run.
        notes: What failed and what to try, and other remarks.
    """

    draws: dict[str, Array]
    rhat: dict[str, Array]
    ess: dict[str, Array]
    divergences: int
    converged: bool
    interrupted: bool
    notes: list[str]
    _graph: Graph = field(repr=False)
    _statistics: dict[str, Array] = field(repr=False)
    _plot: Callable[[Any], None] | None = field(default=None, repr=False)  # of the curve, to a file

    def to_arviz(self) -> Any:
        """An `arviz.InferenceData`, with the groups `posterior` and `sample_stats`."""
        # ArviZ has these two names for its own axes.
        names = {path: path + "_" * (path in ("chain", "draw")) for path in self.draws}
        return library("arviz").from_dict(
            {names[path]: draws for path, draws in self.draws.items()},
            sample_stats=self._statistics,
            coords={
                f"{name}_dim_{axis}": list(classes)
                for path, name in names.items()
                for axis, classes in classes_along(self._graph, path).items()
            },
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a NetCDF file, which `arviz.from_netcdf` reads."""
        with tempfile.TemporaryDirectory() as folder:
            self.to_arviz().to_netcdf(draft := os.path.join(folder, "draws.nc"))
            write_atomically(path, Path(draft).read_bytes())

    def __repr__(self) -> str:
        first = itertools.islice(elements(self), _SHOWN + 1)
        shown = [f"{x.name} = {x.draws.mean():.4g} ± {x.draws.std():.2g}" for x in first]
        shown[_SHOWN:] = ["..."] * (len(shown) > _SHOWN) + ["not converged"] * (not self.converged)
        return f"<Posterior: {', '.join(shown)}>"


class Element(NamedTuple):
    name: str
    draws: Array  # by chain
    rhat: float
    ess: float


def elements(posterior: Posterior, paths: Any = None) -> Iterator[Element]:
    """Each real number, with a complex one as its two parts."""
    for path in paths or posterior.draws:
        draws = posterior.draws[path]
        names = element_names(posterior._graph, path, draws.shape[2:])
        columns = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)
        figures = posterior.rhat[path].flat, posterior.ess[path].flat
        for name, x, *rest in zip(names, columns, *figures, strict=True):
            parts = {".real": x.real, ".imag": x.imag} if np.iscomplexobj(x) else {"": x}
            yield from (Element(name + k, v.astype("float64"), *rest) for k, v in parts.items())


def shown(posterior: Posterior, most: int) -> list[Element]:
    """At most so many, with a fair share for each path."""
    groups = [list(itertools.islice(elements(posterior, [path]), most)) for path in posterior.draws]
    places = sorted((j, i) for i, group in enumerate(groups) for j in range(len(group)))[:most]
    return [groups[i][j] for j, i in sorted(places, key=lambda place: place[::-1])]
