"""Files that other files name. Such a name never leads out of the folder of the file it is in."""

from __future__ import annotations

from pathlib import Path

from graphad.errors import GraphadError, abridge


def beside(holder: Path, name: str, hint: str) -> Path:
    """The file that `holder` calls `name`.

    Download caches make every file a link into one store, so the holder's real folder counts too.
    """
    path, shown = holder.parent / name, abridge(name)
    try:
        folders = holder.parent.resolve(), holder.resolve().parent
        is_plain = not Path(name).is_absolute() and ".." not in Path(name).parts
        if not is_plain or not any(map(path.resolve().is_relative_to, folders)):
            raise GraphadError(f"'{shown}' lies outside the folder of '{holder.name}'", hint)
        if path.is_file():
            return path
    except (OSError, ValueError, RuntimeError):
        pass
    raise GraphadError(f"there is no file '{shown}' beside '{holder.name}'", hint)
