"""A hook that keeps whole values and gradients."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from graphad.debug.hooks.sampling import Place, SamplingHook, made
from graphad.ir.node import Array, Node
from graphad.model.hooks import Globs
from graphad.model.measuring import Measure, Reading


def _whole(node: Node) -> Node:
    return node


class Recording(SamplingHook):
    """`values` and `gradients` have the arrays of the last step that it kept, by path."""

    values: dict[str, Array]
    gradients: dict[str, Array]

    def __init__(self, match: Globs, out: Place | None, every: int) -> None:
        super().__init__(Measure(_whole), match, out, every)
        self.values, self.gradients = {}, {}

    def begin(self, folder: Path, step: int) -> None:
        if not self._has_own_place:
            self._out = folder / "recordings"
            for file in self._out.glob("step-*.npz"):  # of a run that is replaced or went further
                if (number := file.stem.removeprefix("step-")).isdigit() and int(number) >= step:
                    file.unlink()

    def receive(self, step: int, readings: Sequence[Reading]) -> None:
        if self.skips(step):
            return
        self.values = {each.path: each.array for each in readings if each.which == "forward"}
        self.gradients = {each.path: each.array for each in readings if each.which == "backward"}
        if self._out is not None:
            from graphad.data.writing import write_arrays

            arrays = {f"{each.which}/{each.path}": each.array for each in readings}
            write_arrays(made(self._out) / f"step-{step:06}.npz", arrays)


def record(match: Globs = "*", out: Place | None = None, *, every: int = 1) -> Recording:
    """Keeps the values and gradients of the matching vertices.

    Args:
        match: Globs of paths.
        out: A folder for `step-000000.npz` and so on, which hold `forward/PATH` and
            `backward/PATH`. In `train`, by default `recordings` in the run's folder.
        every: Only steps whose number is a multiple of this are kept.
    """
    return Recording(match, out, every)
