"""The rows of the data: split, shuffled, cut into batches and measured for standardisation."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from graphad.data.dataset import batch_axis, in_chunks
from graphad.data.images import Images
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.model.params import unstandardized


@dataclass(frozen=True)
class Rows:
    """Some rows of the data, in an order. Inputs without a batch axis are whole in every choice."""

    arrays: Mapping[str, Any]  # or `Images`
    axes: Mapping[str, int]
    indices: Array
    rounded: Collection[str] = ()  # the inputs that fingerprints take in float32
    lengths: Mapping[str, Array] = field(default_factory=dict)  # of the inputs that are padded
    key: tuple[int, ...] = ()  # decides how images are augmented, if they are

    @classmethod
    def of(cls, graph: Graph, arrays: Mapping[str, Array]) -> Rows:
        axes = {k: axis for k in arrays if (axis := batch_axis(graph[k])) is not None}
        count = next((arrays[name].shape[axis] for name, axis in axes.items()), 1)
        if not count:
            raise GraphadError("the data has no rows")
        # Checkpoints on disk have the fingerprints of loaded arrays in their inputs' dtypes.
        loaded = (k for k, array in arrays.items() if not isinstance(array.base, np.memmap))
        rounded = {name for name in loaded if graph[name].dtype == "float32"}
        return cls(arrays, axes, np.arange(count), rounded)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, part: slice) -> Rows:
        return replace(self, indices=self.indices[part])

    def array(self, name: str) -> Array:
        if isinstance(self.arrays[name], Images):
            return cast(Images, self.arrays[name])[self.indices].decoded(self.key)
        whole: Array = self.arrays[name]
        if name not in self.axes:
            return whole
        if whole.flags.c_contiguous:  # or else `take` would first copy it all
            return whole.take(self.indices, self.axes[name])
        return whole[(slice(None),) * self.axes[name] + (self.indices,)]

    def data(self) -> dict[str, Array]:
        return {name: self.array(name) for name in self.arrays}

    def trimmed(self) -> dict[str, Array]:
        """The data, without the padding that none of these rows needs."""
        widths = {k: max(each[self.indices].max(), 1) for k, each in self.lengths.items()}
        return {k: x[:, : widths[k]] if k in widths else x for k, x in self.data().items()}

    @property
    def has_images(self) -> bool:
        return any(isinstance(each, Images) for each in self.arrays.values())

    def shuffled(self, seed: int, epoch: int) -> Rows:
        """The order depends on nothing else, so any epoch can be repeated by itself."""
        generator = np.random.default_rng([seed % 2**64, epoch])
        return replace(self, indices=generator.permutation(self.indices))

    def split(self, share: float, seed: int, labels: Sequence[Array] = ()) -> tuple[Rows, Rows]:
        """The rows that train, and the share that is held out, each in the file's order.

        One row of each class in `labels` always trains, so no class is known only from the others.
        """
        held = max(round(share * len(self)), 1) if share else 0
        if held >= len(self):
            raise GraphadError(
                f"validation: {share} leaves none of the {len(self)} rows to train on"
                if self.axes
                else "no rows can be held out, because no input has a size named 'batch'",
                "Set validation to 0.",
            )
        order = self.shuffled(seed, 0).indices[::-1]
        is_spare = np.ones(len(order), bool)
        for classes in labels if held else ():
            is_spare[np.unique(classes[order], return_index=True)[1]] = False
        chosen = np.sort(order[is_spare][::-1][:held])
        if held and not len(chosen):
            raise GraphadError(
                "no rows can be held out, because each is the only one of its class",
                "Leave out columns of names, or set validation to 0.",
            )
        rest = np.delete(self.indices, chosen)
        return replace(self, indices=rest), replace(self, indices=chosen)

    def fingerprint(self) -> int:
        """Of the arrays and of the choice of rows."""
        return fingerprints(self)[0]

    def starts(self, size: int) -> range:
        """Where batches start. One last row joins the batch before, since batchnorm needs two."""
        return range(0, max(len(self) - (size > 1), 1), size)

    def batches(self, size: int, first: int = 0) -> Iterator[Rows]:
        starts = self.starts(size)
        for start in starts[first:]:
            yield self[start : None if start == starts[-1] else start + size]


def fingerprints(*selections: Rows) -> list[int]:
    """The fingerprint of each. An array that several of them have is read once."""
    checksums = [zlib.crc32(rows.indices.astype("int64").tobytes()) for rows in selections]
    for name in sorted(selections[0].arrays):
        arrays = [rows.arrays[name] for rows in selections]
        for array in {id(each): each for each in arrays}.values():
            whole = np.atleast_1d(array.checksums if isinstance(array, Images) else array)
            for chunk in in_chunks(whole, 0, np.arange(len(whole))):
                if name in selections[0].rounded:
                    chunk = chunk.astype("float32").astype("float64")
                content = chunk.tobytes()
                for index in (i for i, each in enumerate(arrays) if each is array):
                    checksums[index] = zlib.crc32(content, checksums[index])
    return checksums


def standardize(model: Model, rows: Rows) -> None:
    """Sets the statistics of standardised inputs, unless an earlier run or the user has."""
    for name in unstandardized(model.graph, model.params, rows.arrays):
        arguments = model.graph[name].arguments
        mean, scale = (model.params[arguments[key].name] for key in ("mean", "scale"))
        array, axis = rows.arrays[name], rows.axes.get(name)
        array = array if array.ndim else array[None]
        over = tuple(each for each in range(array.ndim) if each not in arguments["axes"])
        chunks = (
            partial(in_chunks, array, axis, rows.indices)
            if axis is not None
            else [array.astype("float64")].copy
        )
        mean[...], scale[...] = moments(chunks, over)


def standardized(model: Model, arrays: Mapping[str, Array]) -> Model:
    """As training on these arrays would start. The model itself is left as it is."""
    if not unstandardized(model.graph, model.params, arrays):
        return model
    copy = Model(model.graph, model.params, seed=model.seed, backend=model.backend)
    standardize(copy, Rows.of(model.graph, arrays))
    return copy


def moments(chunks: Callable[[], Iterable[Array]], over: tuple[int, ...]) -> tuple[Array, Array]:
    """The mean and the deviation of the finite numbers, or 1 for a column that is constant."""
    count, total, squares = np.zeros(()), np.zeros(()), np.zeros(())
    low, high = np.array(np.inf), np.array(-np.inf)
    for chunk in chunks():
        known = np.isfinite(chunk)
        count, total = count + known.sum(over), total + chunk.sum(over, where=known)
        low = np.minimum(low, chunk.min(over, initial=np.inf, where=known))
        high = np.maximum(high, chunk.max(over, initial=-np.inf, where=known))
    count = np.maximum(count, 1)
    for chunk in chunks():
        deviations = chunk - np.expand_dims(total / count, over)
        squares = squares + np.square(deviations).sum(over, where=np.isfinite(chunk))
    # The deviation of a constant column is rounding error rather than zero, so ask its range.
    return total / count, np.where(high > low, np.sqrt(squares / count), 1)
