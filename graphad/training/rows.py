"""The rows of the data: split, shuffled, cut into batches and measured for standardisation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.tables.dataset import batch_axis


@dataclass(frozen=True)
class Rows:
    """Some rows of the data, in an order. Inputs without a batch axis are whole in every choice."""

    arrays: Mapping[str, Array]
    axes: Mapping[str, int]
    indices: Array

    @classmethod
    def of(cls, graph: Graph, arrays: Mapping[str, Array]) -> Rows:
        axes = {k: axis for k in arrays if (axis := batch_axis(graph[k])) is not None}
        count = next((arrays[name].shape[axis] for name, axis in axes.items()), 1)
        if not count:
            raise GraphadError("the data has no rows")
        return cls(arrays, axes, np.arange(count))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, part: slice) -> Rows:
        return replace(self, indices=self.indices[part])

    def array(self, name: str) -> Array:
        whole = self.arrays[name]
        return whole.take(self.indices, self.axes[name]) if name in self.axes else whole

    def data(self) -> dict[str, Array]:
        return {name: self.array(name) for name in self.arrays}

    def shuffled(self, seed: int, epoch: int) -> Rows:
        """The order depends on nothing else, so any epoch can be repeated by itself."""
        generator = np.random.default_rng([seed % 2**64, epoch])
        return replace(self, indices=generator.permutation(self.indices))

    def split(self, share: float, seed: int) -> tuple[Rows, Rows]:
        """The rows that train, and the share that is held out."""
        held = max(round(share * len(self)), 1) if share else 0
        if held >= len(self):
            raise GraphadError(
                f"validation: {share} leaves none of the {len(self)} rows to train on"
                if self.axes
                else "no rows can be held out, because no input has a size named 'batch'",
                "Set validation to 0.",
            )
        mixed = self.shuffled(seed, 0)
        return mixed[held:], mixed[:held]

    def starts(self, size: int) -> range:
        """Where batches start. One last row joins the batch before, since batchnorm needs two."""
        return range(0, max(len(self) - (size > 1), 1), size)

    def batches(self, size: int) -> Iterator[Rows]:
        starts = self.starts(size)
        for start in starts:
            yield self[start : None if start == starts[-1] else start + size]


def standardize(model: Model, rows: Rows) -> None:
    """Sets the statistics of standardised inputs, unless an earlier run or the user has."""
    for name in rows.arrays:
        arguments = model.graph[name].arguments
        if "axes" not in arguments:
            continue
        mean, scale = (model.params[arguments[key].name] for key in ("mean", "scale"))
        if mean.any() or (scale != 1).any():
            continue
        values = np.ma.masked_invalid(rows.array(name).astype("float64"), copy=False)
        over = tuple(axis for axis in range(values.ndim) if axis not in arguments["axes"])
        # The deviation of a constant column is rounding error rather than zero, so ask its range.
        varies = np.ma.filled(values.max(over) > values.min(over), False)
        mean[...] = np.ma.filled(values.mean(over), 0)
        scale[...] = np.where(varies, np.ma.filled(values.std(over), 1), 1)
