"""Hooks that keep every n-th step: what they share, and the one that keeps whole arrays."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from graphad.errors import GraphadError
from graphad.ir.node import Array, Node
from graphad.model.hooks import Globs, MeasuringHook
from graphad.model.measuring import Measure, Reading
from graphad.system.attributes import Fixed

PathLike = str | os.PathLike[str]


class PeriodicHook(Fixed, MeasuringHook):
    """Keeps every n-th step. It measures all steps, so that they run the same program."""

    _SETTABLE = "measure", "latest", "values", "gradients"
    _REMEDY = "Make another hook with that argument."

    def __init__(self, measure: Measure, match: Globs, out: PathLike | None, every: int) -> None:
        super().__init__(measure, match)
        if not isinstance(every, int) or every < 1:
            raise GraphadError(f"'every' must be a whole number, 1 or more, not {every!r}")
        self._every, self._has_own_path = every, out is not None
        self._out = None if out is None else Path(out)


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GraphadError(f"cannot write in '{path}': {error.strerror or error}") from None
    return path


def _identity(node: Node) -> Node:
    return node


class Recording(PeriodicHook):
    """The hook that `hooks.record` returns.

    Attributes:
        values: The values at the last recorded step, by path.
        gradients: The gradients at that step, by path.
    """

    values: dict[str, Array]
    gradients: dict[str, Array]

    def __init__(self, match: Globs, out: PathLike | None, every: int) -> None:
        super().__init__(Measure(_identity), match, out, every)
        self.values, self.gradients = {}, {}

    def begin(self, folder: Path, step: int) -> None:
        if not self._has_own_path:
            self._out = folder / "recordings"
            for file in self._out.glob("step-*.npz"):  # of a run that is replaced or went further
                if (number := file.stem.removeprefix("step-")).isdigit() and int(number) >= step:
                    file.unlink()

    def receive(self, step: int, readings: Sequence[Reading]) -> None:
        if step % self._every:
            return
        self.values = {each.path: each.array for each in readings if each.which == "forward"}
        self.gradients = {each.path: each.array for each in readings if each.which == "backward"}
        if self._out is not None:
            from graphad.data.writing import write_arrays

            arrays = {f"{each.which}/{each.path}": each.array for each in readings}
            write_arrays(make_folder(self._out) / f"step-{step:06}.npz", arrays)


def record(match: Globs = "*", out: PathLike | None = None, *, every: int = 1) -> Recording:
    """Keeps the values and gradients of the matching vertices.

    Args:
        match: Globs of paths.
        out: A folder for `step-000000.npz` and so on, which hold `forward/PATH` and
            `backward/PATH`. In `train`, by default `recordings` in the run's folder.
        every: Only steps whose number is a multiple of this are kept.
    """
    return Recording(match, out, every)
