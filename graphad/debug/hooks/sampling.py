"""What the hooks that write files share."""

from __future__ import annotations

import os
from pathlib import Path

from graphad.errors import GraphadError
from graphad.model.hooks import Globs, MeasuringHook
from graphad.model.measuring import Measure
from graphad.system.attributes import Fixed

Place = str | os.PathLike[str]


class SamplingHook(Fixed, MeasuringHook):
    """Keeps every n-th step. It measures all steps, so that they run the same program."""

    _SETTABLE = "measure", "latest", "values", "gradients"
    _REMEDY = "Make another hook with that argument."

    def __init__(self, measure: Measure, match: Globs, out: Place | None, every: int) -> None:
        super().__init__(measure, match)
        if not isinstance(every, int) or every < 1:
            raise GraphadError(f"'every' must be a whole number, 1 or more, not {every!r}")
        self._every, self._has_own_place = every, out is not None
        self._out = None if out is None else Path(out)

    def skips(self, step: int) -> bool:
        return step % self._every > 0


def made(path: Path) -> Path:
    """The folder, made if need be."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GraphadError(f"cannot write in '{path}': {error.strerror or error}") from None
    return path
