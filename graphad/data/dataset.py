"""The arrays that were read, what was learnt from the file, and what became of missing cells."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from graphad.errors import GraphadError, abridge, did_you_mean, listing, warn
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex, given_dtype
from graphad.ir.node import Array

POLICIES = ("error", "drop", "mean", "keep")
_CHUNK_NUMBERS = 1 << 21


def batch_axis(vertex: Vertex) -> int | None:
    return vertex.shape.index("batch") if "batch" in vertex.shape else None


def row_axis(vertex: Vertex) -> int:
    return batch_axis(vertex) or 0


def in_chunks(array: Array, axis: int, rows: Array) -> Iterator[Array]:
    """These rows in float64, a few at a time, since the whole may be larger than the memory."""
    step = max(_CHUNK_NUMBERS * array.shape[axis] // max(array.size, 1), 1)
    for start in range(0, len(rows), step):
        yield array[(slice(None),) * axis + (rows[start : start + step],)].astype("float64")


def mask_missing_values(values: Array, marks: Sequence[str]) -> Array:
    """With NaN for the numbers that `missing_values` lists, so that -999 covers -999.0."""
    for mark in marks:
        with contextlib.suppress(ValueError):
            values = np.where(values == float(mark), np.nan, values)
    return values


def check_precision(rows: Array, vertex: Vertex, what: str) -> None:
    """Stops where float32 would lose what tells a column's rows apart, as with timestamps."""
    if given_dtype(vertex) != "float32" or np.can_cast(rows.dtype, "float32") or not rows.size:
        return
    low, high = (each.reduce(rows).astype("float64") for each in (np.fmin, np.fmax))
    with np.errstate(all="ignore"):  # a column may be infinite
        size, spread = np.maximum(abs(low), abs(high)), high - low
    # Only these columns can be at risk. A smaller spread is the rounding of float64 itself.
    is_close = (spread < 1e-5 * size) | (size < 1e-36)
    for place in np.argwhere((is_close | (size > 2**24)) & (spread > 1e-14 * size)):
        column = rows[:, *place]
        values = np.unique(column[np.isfinite(column)])
        with np.errstate(over="ignore"):
            narrow = values.astype("float32")
        errors, kept = abs(narrow - values.astype("float64")), len(np.unique(narrow))
        if errors.max(initial=0) > 0.01 * spread[*place] or kept < 0.9 * len(values):
            worst = np.argmax(errors)
            raise GraphadError(
                f"{what} needs more digits than float32 has: {values[worst]} would become "
                f"{float(narrow[worst])}, and its {len(values):,} different values {kept:,}",
                f"Put '{vertex.name}' under `standardize` in the spec's `data` section, "
                "or say `dtype: float64`.",
            )


class InputArray(NamedTuple):
    """One input's array, before the policy for missing cells."""

    array: Any  # or `Images`
    gaps: Array | None = None  # by row and column; None where no policy applies
    columns: Sequence[str] = ()
    is_broken: Array | None = None  # for each row, whether it must be skipped under any policy
    lengths: Array | None = None  # of each row, if it is padded


@dataclass(frozen=True)
class Dataset:
    arrays: dict[str, Array]
    file: str = ""
    encodings: dict[str, Any] = field(default_factory=dict)  # entries for the spec's `data` section
    kept: Array | None = None  # which of the file's rows are here, unless all are
    labels: Sequence[Array] = ()  # for each column of text, the class of each row
    lengths: dict[str, Array] = field(default_factory=dict)  # of the inputs that are padded
    files: dict[str, Array] = field(default_factory=dict)  # by input, the images of all the rows

    @classmethod
    def of(
        cls,
        file: str,
        given: Mapping[Vertex, InputArray],
        section: Mapping[str, Any],
        row_numbers: Array,
        encodings: Mapping[str, Any],
        labels: Sequence[Array] = (),
    ) -> Dataset:
        """Refuses or drops the rows whose gaps the policy neither keeps nor fills."""
        policy = section.get("missing", "error")
        if policy not in POLICIES:
            raise GraphadError(f"`missing: {policy}` is no policy", did_you_mean(policy, POLICIES))
        kept = np.ones(len(row_numbers), bool)
        for vertex, (array, gaps, columns, *_) in given.items():
            is_filled = policy == "mean" and vertex.name not in section.get("targets", ())
            holds_nan = vertex.dtype.kind == "f" and isinstance(array, np.ndarray)
            if gaps is None or (holds_nan and (policy == "keep" or is_filled)):
                continue
            if gaps.any() and policy in ("error", "keep"):
                row, column = np.argwhere(gaps)[0]
                place = f"row {row_numbers[row]}, column '{abridge(columns[column], 40)}'"
                raise GraphadError(
                    f"{file}: {place}: the value is missing",
                    "Fill it in, or say `data: {missing: drop}` or `mean` in the spec.",
                )
            kept &= ~gaps.any(axis=1)
        arrays = {vertex.name: each.array for vertex, each in given.items()}
        encodings = {key: value for key, value in encodings.items() if value}
        rows = listing(row_numbers[~kept].tolist()).replace("'", "")
        for each in given.values():
            kept &= True if each.is_broken is None else ~each.is_broken
        lengths = {v.name: x.lengths[kept] for v, x in given.items() if x.lengths is not None}
        files = {v.name: x.array.files for v, x in given.items() if x.is_broken is not None}
        if kept.all():
            return cls(arrays, file, encodings, None, labels, lengths, files)
        if not kept.any():
            raise GraphadError(f"{file}: every row has a missing value")
        if rows:
            warn(f"{file}: skipped the rows with missing values: {rows}")
        for vertex, each in given.items():
            if each.gaps is not None and vertex.shape:
                arrays[vertex.name] = each.array.compress(kept, row_axis(vertex))
        return cls(arrays, file, encodings, kept, [each[kept] for each in labels], lengths, files)

    def filled(self, graph: Graph, rows: Array | None = None) -> Dataset:
        """Under `missing: mean`, fills gaps with the saved means, or else those of `rows`."""
        section = graph.settings.get("data", {})
        if section.get("missing") != "mean":
            return self
        arrays, fill = dict(self.arrays), dict(section.get("fill", {}))
        for name, array in self.arrays.items():
            if graph[name].dtype.kind != "f" or not array.ndim or name in self.files:
                continue
            axis = row_axis(graph[name])
            if name not in fill:
                chosen = None if batch_axis(graph[name]) is None else rows
                fill[name] = self._means(name, axis, chosen).ravel().tolist()
            shape = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
            if len(fill[name]) != np.prod(shape):
                raise GraphadError(
                    f"`fill` has {len(fill[name])} values for the input '{name}', "
                    f"which has {np.prod(shape)} columns"
                )
            if (gaps := np.isnan(array)).any():
                means = np.reshape(fill[name], shape).astype(array.dtype)
                arrays[name] = np.where(gaps, means, array)
        return replace(
            self, arrays=arrays, encodings=self.encodings | ({"fill": fill} if fill else {})
        )

    def _means(self, name: str, axis: int, rows: Array | None) -> Array:
        array = self.arrays[name]
        total, count = np.zeros(()), np.zeros(())
        for chunk in in_chunks(array, axis, np.arange(array.shape[axis]) if rows is None else rows):
            total, count = total + np.nansum(chunk, axis), count + (~np.isnan(chunk)).sum(axis)
        if not count.all():
            raise GraphadError(
                f"{self.file}: column {np.argmin(count) + 1} of the input '{name}' has no value "
                "in any training row, so it has no mean",
                "Leave it out of `columns` in the spec's `data` section.",
            )
        return np.asarray(total / count)

    def described(self, graph: Graph) -> Graph:
        """The graph with what reads new data as this was read: columns, classes and means."""
        settings = graph.settings
        for key, entries in self.encodings.items():
            section = settings.setdefault("data", {})
            section[key] = section.get(key, {}) | entries
        if "columns" in self.encodings:  # from now on, text in any other column is a bad cell
            settings["data"]["infer_classes"] = False
        return graph.replace(settings=settings) if self.encodings else graph
