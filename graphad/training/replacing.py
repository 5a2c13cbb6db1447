"""Replacing the run in a folder, which is given up only once the new one has ended well."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graphad.errors import GraphadError
from graphad.folders import is_inside
from graphad.training.folder import writing

REPLACED, FAILED = "replaced-run", "failed-run"


@contextmanager
def replacing(folder: Path, globs: Sequence[str], *, overwrite: bool) -> Iterator[None]:
    """Moves the files that match aside, and back if the block fails.

    After Ctrl-C or a kill they stay aside, since the new run can be resumed.
    """
    aside = folder / REPLACED
    for link in (each for each in (aside, folder / FAILED) if not is_inside(each, [folder])):
        raise GraphadError(f"'{link}' leads out of its folder", "Remove that link.")
    if overwrite:
        _move(folder, aside, globs)
    try:
        yield
    except Exception as error:
        if overwrite and aside.is_dir():
            remove(folder / FAILED, globs)
            _move(folder, folder / FAILED, globs)
            _move(aside, folder, globs)
            remove(aside, globs)
            error.add_note(f"The earlier run in '{folder}' is as it was.")
        raise
    remove(aside, globs)


def _files(folder: Path, globs: Sequence[str]) -> list[Path]:
    """Links are moved and removed as links, and never followed."""
    found = [path for glob in globs for path in folder.glob(glob)]
    return [path for path in found if not (path.parent != folder and path.parent.is_symlink())]


def _move(source: Path, target: Path, globs: Sequence[str]) -> None:
    """What is there already is of an earlier run that did end, and so stays."""
    with writing(target):
        for path in _files(source, globs):
            if (new := target / path.relative_to(source)).exists():
                path.unlink()
            else:
                new.parent.mkdir(parents=True, exist_ok=True)
                path.rename(new)


def remove(folder: Path, globs: Sequence[str]) -> None:
    with writing(folder):
        for path in _files(folder, globs):
            path.unlink()
    for each in (*((folder / glob).parent for glob in globs if "/" in glob), folder):
        with suppress(OSError):  # unless it is empty
            each.rmdir()
