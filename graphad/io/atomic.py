"""Writing a file in one step."""

import os
import uuid
from pathlib import Path

from graphad.errors import GraphadError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """A failure or a full disk leaves what was at `path` whole."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise GraphadError(f"cannot write '{path}': {error.strerror or error}") from None
    finally:
        if draft.parent.is_dir():
            draft.unlink(missing_ok=True)
