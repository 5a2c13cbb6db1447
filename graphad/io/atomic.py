"""Writing a file in one step."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphad.errors import GraphadError


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns an error of the system into one that names the file."""
    try:
        yield
    except OSError as error:
        raise GraphadError(f"cannot write '{path}': {error.strerror or error}") from None


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """A failure or a full disk leaves what was at `path` whole."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        with writing(path):
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    finally:
        if draft.parent.is_dir():
            draft.unlink(missing_ok=True)
