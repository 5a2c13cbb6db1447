"""A Parquet file that is too large for the memory, read in parts into arrays on the disk."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphad.data.dataset import Dataset
from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.io.atomic import writing
from graphad.system import capacity

_LEAST_BYTES = 1 << 28  # of cells, from which a file is read in parts
_PART_CELLS, _MOST_CLASSES = 1 << 21, 100_000


def is_large(file: str, inputs: Sequence[Vertex]) -> bool:
    """Whether it is such a file, and all the inputs can be read in parts."""
    if not (file.lower().endswith(".parquet") and os.path.isfile(file)) or any(
        x.shape[:1] != ("batch",) for x in inputs
    ):
        return False
    import pyarrow.parquet

    from graphad.data.tables.typed import most_unpacked

    try:
        metadata = pyarrow.parquet.read_metadata(file)
    except (pyarrow.ArrowException, OSError):
        return False  # and the usual reader says what is wrong
    size = max(8 * metadata.num_rows * metadata.num_columns, os.path.getsize(file))
    is_honest = size <= most_unpacked(os.path.getsize(file))
    return bool(is_honest and (size > _LEAST_BYTES or not capacity.fits(8 * size)))


def _parts(file: str, columns: Sequence[str] | None = None) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16) as reader:
            rows = max(_PART_CELLS // reader.metadata.num_columns, 1)
            for batch in reader.iter_batches(rows, columns=columns, use_threads=False):
                batch.validate(full=True)
                yield batch
    except (pyarrow.ArrowException, OSError) as error:
        raise GraphadError(f"'{file}' is damaged: {error}") from None


def read_in_parts(file: str, read: Callable[[Any, Mapping[str, Any]], Dataset]) -> Dataset:
    """`read` takes a table, and the encodings that it must keep to."""
    from graphad.data.tables.typed import from_frame

    encodings = read(from_frame(_sample(file), file), {}).encodings
    spills: dict[str, Any] = {}
    kept, labels, first = [], [], 0
    with writing(tempfile.gettempdir()):
        for batch in _parts(file):
            table = from_frame(batch, file)
            part = read(replace(table, row_numbers=table.row_numbers + first), encodings)
            for name, array in part.arrays.items():
                spills[name] = spills.get(name) or tempfile.TemporaryFile()  # noqa: SIM115 (the map keeps it)
                np.ascontiguousarray(array).tofile(spills[name])
            kept.append(np.ones(len(table), bool) if part.kept is None else part.kept)
            labels.append([each.astype("float32") for each in part.labels])
            first += len(table)
    arrays = {}
    for name, like in part.arrays.items():
        with spills[name] as spill:
            arrays[name] = np.asarray(np.memmap(spill, like.dtype, "r")).reshape(
                -1, *like.shape[1:]
            )
    is_kept = np.concatenate(kept)
    return Dataset(
        arrays,
        file,
        encodings,
        None if is_kept.all() else is_kept,
        list(map(np.concatenate, zip(*labels, strict=True))),
    )


def _sample(file: str) -> Any:
    """The first part, and a row for each different text, so that it has all the classes."""
    import pyarrow as pa
    import pyarrow.compute as pc

    rows = [next(_parts(file))]
    kinds = pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary
    seen = {x.name: set[Any]() for x in rows[0].schema if any(is_kind(x.type) for is_kind in kinds)}
    for batch in _parts(file) if seen else ():
        for name, known in seen.items():
            cells = batch[name].cast(pa.string())
            new = set(pc.unique(cells).to_pylist()) - known if len(known) < _MOST_CLASSES else set()
            known |= new
            rows.append(batch.take(pc.index_in(pa.array(new, pa.string()), cells)))
    return pa.Table.from_batches(rows)
