"""Replacing the run in a folder, which is given up only once the new one has ended well."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graphad.errors import GraphadError
from graphad.io.atomic import writing
from graphad.io.references import is_inside

REPLACED, FAILED = "replaced-run", "failed-run"


@contextmanager
def replacing(folder: Path, globs: Sequence[str], *, overwrite: bool) -> Iterator[None]:
    """Moves the files that match to a new folder aside, and back if the block fails.

    After Ctrl-C or a kill they stay aside, since the new run can be resumed. Only a run that ends
    well removes what is aside.
    """
    for link in (x for x in (*set_aside(folder), folder / FAILED) if not is_inside(x, [folder])):
        raise GraphadError(f"'{link}' leads out of its folder", "Remove that link.")
    if overwrite:
        number = max(map(_number, set_aside(folder)), default=0) + 1
        _move(folder, folder / (f"{REPLACED}-{number}" if number > 1 else REPLACED), globs)
    try:
        yield
    except Exception as error:
        for latest in set_aside(folder)[-1:] if overwrite else ():
            remove(folder / FAILED, globs)
            _move(folder, folder / FAILED, globs)
            _move(latest, folder, globs)
            remove(latest, globs)
            error.add_note(f"The earlier run in '{folder}' is as it was.")
        raise
    for aside in set_aside(folder):
        remove(aside, globs)


def set_aside(folder: Path) -> list[Path]:
    """The folders of the runs that wait to be replaced, the latest last."""
    return sorted(filter(_number, folder.glob(f"{REPLACED}*")), key=_number)


def _number(path: Path) -> int:
    found = re.fullmatch(rf"{REPLACED}(?:-([0-9]+))?", path.name)
    return int(found[1] or 1) if found else 0


def _files(folder: Path, globs: Sequence[str]) -> list[Path]:
    """Links are moved and removed as links, and never followed."""
    found = [path for glob in globs for path in folder.glob(glob)]
    return [path for path in found if not (path.parent != folder and path.parent.is_symlink())]


def _move(source: Path, target: Path, globs: Sequence[str]) -> None:
    with writing(target):
        for path in _files(source, globs):
            new = target / path.relative_to(source)
            new.parent.mkdir(parents=True, exist_ok=True)
            path.replace(new)


def remove(folder: Path, globs: Sequence[str]) -> None:
    with writing(folder):
        for path in _files(folder, globs):
            path.unlink()
    for each in (*((folder / glob).parent for glob in globs if "/" in glob), folder):
        with suppress(OSError):  # unless it is empty
            each.rmdir()
