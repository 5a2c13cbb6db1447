"""The cells of a spreadsheet, as text, read by a process of its own.

The library lays a sheet out as one dense block, and aborts if there is no room for it, which a
small file with two cells far apart is enough for. So this module is also a script, and imports
little.
"""

from __future__ import annotations

import contextlib
import io
import json
import re
import sys
from typing import Any

_LIKE_THOUSANDS = re.compile(r"-?[0-9]{1,3}\.[0-9]{3}")


def _spelt(cell: Any) -> str:
    """A column may mix numbers and text, so all are spelt, and in a way that has one reading."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


def _main(room: int, seconds: int, sheet: str | None) -> None:
    """From the file on standard input to lines of JSON: the sheets' names, then each one's rows."""
    if sys.platform != "win32":
        import resource

        caps = {resource.RLIMIT_DATA: room, resource.RLIMIT_CPU: seconds, resource.RLIMIT_CORE: 0}
        for kind, most in caps.items():
            with contextlib.suppress(ValueError, OSError):  # the limit is lower already
                resource.setrlimit(kind, (most, most))
    import python_calamine

    book = python_calamine.load_workbook(io.BytesIO(sys.stdin.buffer.read()))
    print(json.dumps(book.sheet_names))
    for name in (name for name in book.sheet_names if sheet in (None, name)):
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        print(json.dumps([name, len(rows)]))
        sys.stdout.writelines(json.dumps(list(map(_spelt, row))) + "\n" for row in rows)


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))
