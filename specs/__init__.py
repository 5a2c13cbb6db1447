"""The bundled specs. A spec's first line describes it."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

from graphad.errors import GraphadError, did_you_mean, listing


def descriptions() -> dict[str, str]:
    specs = {each.name: each for each in files(__name__).iterdir() if each.name.endswith(".yaml")}
    return {
        Path(name).stem: specs[name].read_text("utf-8").partition("\n")[0].removeprefix("# ")
        for name in sorted(specs)
    }


def copy(name: str, folder: Path) -> list[Path]:
    """Copies a spec and its data, unless that would replace a file that differs."""
    stem = name.removesuffix(".yaml")
    if stem not in descriptions():
        raise GraphadError(f"there is no example '{name}'", did_you_mean(stem, descriptions()))
    spec = files(__name__) / f"{stem}.yaml"
    words = spec.read_text("utf-8").split()
    sources = [spec, *(each for each in files(__name__).iterdir() if each.name in words)]
    contents = {folder / each.name: each.read_bytes() for each in sources}
    paths = sorted(contents)
    if changed := [p for p in paths if p.exists() and p.read_bytes() != contents[p]]:
        raise GraphadError(
            f"the example would replace {listing(changed)}, which differs from it",
            "Move your version, or use another folder.",
        )
    for path in paths:
        path.write_bytes(contents[path])
    return paths
