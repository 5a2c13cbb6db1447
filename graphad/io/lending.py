"""Arrays that one file of a run takes from another beside it, so that they are stored once."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphad.errors import GraphadError
from graphad.io.checksummed import checksum
from graphad.io.formats import MODEL
from graphad.io.references import beside
from graphad.io.tensors import read_tensors
from graphad.ir.node import Array


def loan(file: str, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """What a file records in place of the arrays, which `file` holds."""
    return {"file": file, "names": list(arrays), "checksum": checksum("", arrays)}


def borrowed(holder: Path, record: Any) -> dict[str, Array]:
    hint = "Keep the files of a run together. `graphad convert` writes a model that stands alone."
    try:
        lender = beside(holder, str(record["file"]), hint)
        whole = read_tensors(lender, MODEL)[0]
        arrays = {name: whole[name] for name in record["names"] if name in whole}
        is_same = checksum("", arrays) == record["checksum"]
    except (LookupError, TypeError):
        raise GraphadError(
            f"'{holder}' is damaged: it does not say where its frozen weights are"
        ) from None
    if not is_same:
        raise GraphadError(f"'{lender}' no longer has the frozen weights of '{holder.name}'", hint)
    return arrays
