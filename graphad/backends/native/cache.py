"""Object code on disk. A folder that is missing, read-only, shared or damaged only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from graphad import __version__

MOST_FILES = 8192  # of about 2 kB each
_MOST_PLANS = 256  # of about 100 kB each
_MOST_BYTES = 1 << 26  # beyond which a file is none of ours
_DIGEST = 16


def folder() -> Path:
    if chosen := os.environ.get("GRAPHAD_CACHE"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache")) / "graphad"


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.blake2b(name.encode() + code, digest_size=_DIGEST).digest()


def source_hash(files: Iterable[Path]) -> str:
    source = b"".join(file.read_bytes() for file in files if file.is_file())
    return __version__ + hashlib.blake2b(source, digest_size=_DIGEST).hexdigest()


def has(name: str) -> bool:
    return os.path.isfile(folder() / f"{name}.kernel")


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
    for kind, most in ("k", MOST_FILES), ("p", _MOST_PLANS):
        files = list(folder().glob(f"{kind}*.kernel"))
        if len(files) > most:
            for file in sorted(files, key=lambda each: each.lstat().st_mtime)[: -most * 3 // 4]:
                file.unlink(missing_ok=True)
