"""Where a run's batches come from: rows that it has read, or the caller's own iterable."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphad.data.reading import inputs_for, read_unfilled
from graphad.errors import GraphadError, listing
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.aliases import by_path
from graphad.model.inputs import gathered, sizes_from
from graphad.model.model import Model
from graphad.model.params import unstandardized
from graphad.training.provenance import with_trained_on
from graphad.training.rows import Rows, fingerprints, moments
from graphad.training.settings import Settings


def _is_iterable(data: Any) -> bool:
    is_source = isinstance(data, str | bytes | np.ndarray) or hasattr(data, "keys")
    return isinstance(data, Iterable) and not (is_source or hasattr(data, "__arrow_c_stream__"))


@dataclass(frozen=True)
class Batches:
    """Each is a mapping from inputs to arrays, or a sequence in the order of the inputs."""

    source: Iterable[Any]
    model: Model
    inputs: Sequence[Vertex]

    def __post_init__(self) -> None:
        if isinstance(self.source, Iterator):
            hint = "Give a list, a DataLoader, or an object whose __iter__ starts again."
            raise GraphadError("these batches can be gone through only once", hint)

    @property
    def count(self) -> int | None:
        try:
            return len(self.source) if isinstance(self.source, Sized) else None
        except TypeError:  # as of a DataLoader over a stream
            return None

    def epoch(self, number: int, first: int = 0) -> Iterator[Rows]:
        for each in (self.source, getattr(self.source, "sampler", None)):
            getattr(each, "set_epoch", lambda _: None)(number)
        is_empty = not first
        for batch in itertools.islice(self.source, first, None):
            yield self._rows(batch)
            is_empty = False
        if is_empty:
            raise GraphadError("the data has no batches")

    def _rows(self, batch: Any) -> Rows:
        graph, names = self.model.graph, [vertex.name for vertex in self.inputs]
        batch = [batch] if hasattr(batch, "shape") and not hasattr(batch, "keys") else batch
        if isinstance(batch, list | tuple):
            if len(batch) != len(names):
                raise GraphadError(
                    f"a batch has {len(batch)} parts, for the inputs {listing(names)}"
                )
            batch = dict(zip(names, batch, strict=True))
        arrays = gathered(self.inputs, by_path(batch, graph.aliases))
        sizes_from(self.inputs, [each.shape for each in arrays])
        return Rows.of(graph, dict(zip(names, arrays, strict=True)))

    def standardize(self) -> None:
        graph, params = self.model.graph, self.model.params

        def chunks(name: str) -> Iterator[Array]:
            return (rows.arrays[name].astype("float64") for rows in self.epoch(0))

        for name in unstandardized(graph, params, [vertex.name for vertex in self.inputs]):
            given = graph[name].arguments
            over = tuple(i for i in range(len(graph[name].shape)) if i not in given["axes"])
            found = moments(partial(chunks, name), over)
            params[given["mean"].name], params[given["scale"].name] = found


def training_data(
    model: Model, data: Any, settings: Settings
) -> tuple[Rows | Batches, Rows | None, Graph, int]:
    """What trains, what is held out, the graph that reads new data alike, and a fingerprint."""
    graph = model.graph
    inputs = _inputs(graph, settings)
    if _is_iterable(data):
        if settings.validation:
            hint = "Give separate batches as `validation`, or set it to 0."
            raise GraphadError("no share of an iterable of batches can be held out", hint)
        return Batches(data, model, inputs), None, graph, 0
    dataset = read_unfilled(graph, inputs, data)
    whole = replace(Rows.of(graph, dataset.arrays), lengths=dataset.lengths)
    rows, held_out = whole.split(settings.validation, model.seed, dataset.labels)
    dataset = dataset.filled(graph, rows.indices)
    rows, held_out = (replace(each, arrays=dataset.arrays) for each in (rows, held_out))
    of_file, of_rows = fingerprints(whole, rows)
    described = with_trained_on(dataset.described(graph), of_file, model.seed, settings.validation)
    return rows, held_out, described, of_rows


def validation_data(
    model: Model, described: Graph, data: Any, settings: Settings
) -> Rows | Batches | None:
    """The separate rows that are given, or else that the spec names."""
    if data is None and "validation" not in described.settings.get("data", {}):
        return None
    if settings.validation:
        hint = "Take `validation` out of the spec's `data` section, or set that of `train` to 0."
        raise GraphadError("there is both separate validation data and a share to hold out", hint)
    inputs = _inputs(described, settings)
    if _is_iterable(data):
        return Batches(data, model, inputs)
    return Rows.of(
        described, read_unfilled(described, inputs, data, "validation").filled(described).arrays
    )


def _inputs(graph: Graph, settings: Settings) -> list[Vertex]:
    """In the order of the graph's."""
    needed = set(inputs_for(graph, settings.reported))
    return [vertex for vertex in graph.inputs.values() if vertex in needed]


def training_batches(
    data: Rows | Batches,
    size: int,
    shuffle: bool,
    seed: int,
    epoch: int,
    first: int,
    read: Callable[[Rows], Any],
) -> Iterator[tuple[int, Any]]:
    """The rows of each from the `first` on, and what `read` makes of it."""
    if isinstance(data, Batches):
        return ((len(rows), rows.arrays) for rows in data.epoch(epoch, first))
    rows = replace(data.shuffled(seed, epoch) if shuffle else data, key=(seed % 2**64, epoch))
    found = ((len(batch), read(batch)) for batch in rows.batches(size, first))
    return _ahead(found) if data.has_images else found


def _ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Another thread makes the next item while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while item := coming.result():
            coming = pool.submit(next, items, None)
            yield item
