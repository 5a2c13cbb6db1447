"""Columns of text as token ids, through a file of the `tokenizers` library."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array

PACKED = "zlib:"  # starts a tokenizer that stands in a spec itself, in base64
_MOST_BYTES = 1 << 28
COMPANIONS = {"mask": "attention_mask", "types": "type_ids"}


def packed(content: bytes) -> str:
    return PACKED + base64.b64encode(zlib.compress(content)).decode()


def _tokenizer(text: str, name: str) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise GraphadError(
            "text needs the package tokenizers", "Install it with `pip install tokenizers`."
        ) from None
    try:
        content = zlib.decompressobj().decompress(
            base64.b64decode(text[len(PACKED) :]), _MOST_BYTES
        )
        return Tokenizer.from_buffer(content)
    except Exception as error:  # the library raises no narrower kind
        raise GraphadError(
            f"the tokenizer of '{name}' cannot be read: {error}", "Give a tokenizer.json."
        ) from None


def tokenized(
    vertex: Vertex, columns: Sequence[Sequence[str | None]], options: Mapping[str, Any]
) -> tuple[dict[str, Array], Array]:
    """By input, the ids and their companions, padded beyond the longest. And each row's length."""
    if (
        len(vertex.shape) != 2
        or vertex.shape[0] != "batch"
        or vertex.dtype.kind != "i"
        or len(columns) > 2
    ):
        hint = "Declare it as {shape: [batch, time], dtype: int}, with one column or a pair."
        raise GraphadError(
            f"the input '{vertex.name}' cannot take this text", hint, vertex.location
        )
    fixed = vertex.shape[1] if isinstance(vertex.shape[1], int) else None
    if not fixed and "mask" not in options:
        raise GraphadError(
            f"the text of '{vertex.name}' has no `mask`, so its padding would change the results",
            "Name an input as its `mask`, and leave the padding out with it. Or fix its length.",
            vertex.location,
        )
    tokenizer = _tokenizer(options["tokenizer"], vertex.name)
    if most := min(filter(None, [fixed, options.get("max_length")]), default=None):
        tokenizer.enable_truncation(most)
    usual = (tokenizer.token_to_id(word) for word in ("[PAD]", "<pad>"))
    filler = (tokenizer.padding or {}).get("pad_id", next(filter(None, usual), 0))
    tokenizer.no_padding()
    rows = [tuple(cell or "" for cell in row) for row in zip(*columns, strict=True)]
    found = tokenizer.encode_batch_fast(rows if len(columns) == 2 else [row[0] for row in rows])
    lengths = np.array([len(each) for each in found])
    is_real = np.arange(fixed or lengths.max() + 1) < lengths[:, None]
    parts = {vertex.name: "ids"} | {
        options[key]: part for key, part in COMPANIONS.items() if key in options
    }
    arrays = {
        name: np.full(is_real.shape, filler if part == "ids" else 0) for name, part in parts.items()
    }
    for name, part in parts.items():
        arrays[name][is_real] = [number for each in found for number in getattr(each, part)]
    return arrays, lengths


def companions(section: Mapping[str, Any]) -> dict[str, str]:
    """For each input that is the mask or the types of some text, the input with its ids."""
    entries = section.get("text", {}).items()
    return {own[key]: name for name, own in entries for key in COMPANIONS if key in own}
