"""From the bytes of a spec or a table to its text."""

from __future__ import annotations

import math

# In order of preference. The first two need their mark, and any bytes at all are Latin-1.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
# Half of all Western text would pass for Chinese in these, so they need a NUL at the start.
_UNMARKED = {0: ["utf_16_be"], 1: ["utf_16_le"]}


def decoded(content: bytes) -> str:
    from charset_normalizer import from_bytes

    allowed = _UNMARKED.get(content[:2].find(0), _ENCODINGS)
    # Numbers and formulas do not look like prose, so looks neither rule out nor rank.
    valid = from_bytes(
        content, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False
    )
    text = min(valid, key=lambda each: allowed.index(each.encoding), default="\0")
    return str(text).removesuffix("\x1a")  # the end-of-file mark of DOS
