"""The folder in which a search keeps its state and its results."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

from graphad.data.writing import strict_json
from graphad.errors import GraphadError
from graphad.io.atomic import write_atomically
from graphad.io.references import is_inside
from graphad.model import storage
from graphad.searching import state
from graphad.searching.state import Progress
from graphad.training.folder import BEST, CHECKPOINT

STATE, SPEC, CANDIDATES = "search.safetensors", "best.yaml", "candidates.jsonl"
FRONT, PLOT = "front", "front.png"
OWN = BEST, SPEC, CANDIDATES, PLOT, f"{FRONT}/[0-9]*-*[0-9].safetensors", STATE


def earlier_search(folder: Path, *, resume: bool, overwrite: bool) -> Progress | None:
    """The one to go on with. Refuses a folder in which the search would destroy something."""
    for name in (name for name in (STATE, FRONT) if not is_inside(folder / name, [folder])):
        raise GraphadError(f"'{folder / name}' leads out of its folder", "Remove that link.")
    if resume and (folder / STATE).exists():
        return state.read(folder / STATE)
    if (folder / CHECKPOINT).exists():
        raise GraphadError(f"'{folder}' holds a training run", "Choose another folder.")
    if not overwrite and any((folder / name).exists() for name in (STATE, BEST, SPEC, FRONT)):
        ways = "" if resume else "go on with --resume, "
        raise GraphadError(
            f"'{folder}' already holds results" + f", but no {STATE} to resume" * resume,
            f"Choose another folder, {ways}or replace them with --overwrite.",
        )
    return None


def lines_of(done: Progress) -> list[dict[str, Any]]:
    ids = {each.record.id for each in done.front}
    return [asdict(each) | {"front": each.id in ids} for each in done.history]


def save(done: Progress, folder: Path) -> None:
    """The state goes first, since a resumed search writes the rest again from it."""
    write_atomically(folder / STATE, done.content())
    publish(done, folder)


def publish(done: Progress, folder: Path) -> None:
    files = {folder / FRONT / f"{each.record.id}.safetensors": each for each in done.front}
    try:
        (folder / FRONT).mkdir(exist_ok=True)
        for path, each in (*files.items(), (folder / BEST, done.front[-1])):
            content = storage.model_content(each.values, each.spec, done.recipe.seed)
            write_atomically(path, content)
        for path in {*(folder / FRONT).glob("*.safetensors")} - files.keys():
            if state.ID.fullmatch(path.stem):
                path.unlink()
    except OSError as error:
        raise GraphadError(f"cannot write '{error.filename}': {error.strerror}") from None
    write_atomically(folder / SPEC, f"{done.front[-1].spec}weights: {BEST}\n".encode())
    lines = "".join(f"{strict_json(line)}\n" for line in lines_of(done))
    write_atomically(folder / CANDIDATES, lines.encode())
