"""Files that other files name. Such a name never leads out of the folder of the file it is in."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from graphad.errors import GraphadError, abridge


class FileReference(str):
    """A file name found in the file `holder`. It is checked with `beside` when it is used."""

    holder: Path


def is_inside(path: Path, folders: Iterable[Path]) -> bool:
    """Whether it lies in one of the folders, once every link is followed."""
    try:
        real = Path(os.path.realpath(path))
    except ValueError:  # a name that no file can have
        return False
    return any(real.is_relative_to(os.path.realpath(folder)) for folder in folders)


def beside(holder: Path, name: str, hint: str, *, or_folder: bool = False) -> Path:
    """The file that `holder` calls `name`.

    Download caches make every file a link into one store, so the holder's real folder counts too.
    """
    path, shown = holder.parent / name, abridge(name)
    folders = holder.parent, Path(os.path.realpath(holder)).parent
    is_plain = not Path(name).anchor and ".." not in Path(name).parts
    is_folder = is_plain and or_folder and os.path.isdir(path)
    reached = [path, *(path.glob("*") if is_folder else ())]
    if not is_plain or not all(is_inside(each, folders) for each in reached):
        raise GraphadError(f"'{shown}' lies outside the folder of '{holder.name}'", hint)
    if not (is_folder or os.path.isfile(path)):
        raise GraphadError(f"there is no file '{shown}' beside '{holder.name}'", hint)
    return path
