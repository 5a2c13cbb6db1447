"""Object code on disk. A folder that is missing, read-only, shared or damaged only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from pathlib import Path

MOST_FILES = 8192  # of about 2 kB each
_MOST_BYTES = 1 << 26  # beyond which a file is none of ours
_DIGEST = 16


def folder() -> Path:
    if chosen := os.environ.get("GRAPHAD_CACHE"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache")) / "graphad"


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.blake2b(name.encode() + code, digest_size=_DIGEST).digest()


def read(name: str) -> bytes | None:
    file = folder() / f"{name}.kernel"
    try:
        if not file.is_file() or file.stat().st_size > _MOST_BYTES:  # a pipe would never end
            return None
        content = file.read_bytes()
    except OSError:
        return None
    code = content[_DIGEST:]
    return code if content[:_DIGEST] == _seal(name, code) else None


def write(name: str, code: bytes) -> None:
    """Not atomic, since the seal exposes a file that is torn."""
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        file = folder() / f"{name}.kernel"
        file.unlink(missing_ok=True)  # a link in its place must not lead the write elsewhere
        with file.open("xb") as stream:
            stream.write(_seal(name, code) + code)
        if int(name[-2:], 16) < 4:  # names are hashes, so this is one write in 64
            prune()


def prune() -> None:
    files = list(folder().glob("k*.kernel"))
    if len(files) > MOST_FILES:
        for file in sorted(files, key=lambda each: each.lstat().st_mtime)[: -MOST_FILES * 3 // 4]:
            file.unlink(missing_ok=True)
