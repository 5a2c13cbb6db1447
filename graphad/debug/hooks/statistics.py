"""A hook for statistics, which the compiled step works out as it goes."""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphad.data.writing import strict_json
from graphad.debug.hooks.recording import PathLike, PeriodicHook, make_folder
from graphad.errors import GraphadError
from graphad.ir.dtypes import FLOAT64
from graphad.ir.leaves import full
from graphad.ir.node import Node, size_of
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.reductions import reduce, total
from graphad.ir.primitives.views import stack
from graphad.model.hooks import Globs
from graphad.model.measuring import Measure, Reading


def _sums(node: Node, *, extremes: bool = False) -> Node:
    """In float64, in which the squares of float32 neither vanish nor overflow."""
    if not size_of(node):
        return full(value=0, shape=(8 if extremes else 6,), dtype=FLOAT64)
    x = node if node.is_float else p.cast(node, dtype=FLOAT64)
    is_finite = p.absolute(x) < math.inf
    wide = p.cast(p.where(is_finite, x, 0), dtype=FLOAT64)
    counted = (p.cast(each, dtype=FLOAT64) for each in (p.equal(x, 0), is_finite))
    # Squares of float64 have no spare digits for a large mean, so they are taken about it.
    centre = full(value=0, shape=(), dtype=FLOAT64)
    if x.dtype is FLOAT64:
        centre = total(wide) / p.maximum(total(p.cast(is_finite, dtype=FLOAT64)), 1)
        wide = p.where(is_finite, x - centre, 0)
    terms = [("sum", term) for term in (wide, p.square(wide), *counted)]
    if extremes:
        terms += [
            ("min", p.where(is_finite, x, math.inf)),
            ("max", p.where(is_finite, x, -math.inf)),
        ]
    axes = tuple(range(x.ndim))
    sums = [p.cast(reduce(term, kind=kind, axes=axes), dtype=FLOAT64) for kind, term in terms]
    return stack([full(value=size_of(node), shape=(), dtype=FLOAT64), centre, *sums], 0)


def _sums_and_extremes(node: Node) -> Node:
    return _sums(node, extremes=True)


def _line(step: int, reading: Reading) -> dict[str, Any]:
    size, centre, offsets, squares, zeros, finite, *extremes = reading.array.tolist()
    offset, mean_square = (each / (finite or 1) for each in (offsets, squares))
    mean, std = centre + offset, math.sqrt(max(mean_square - offset * offset, 0))
    figures = {"mean": mean, "std": std, "norm": math.sqrt(finite) * math.hypot(mean, std)}
    figures |= dict(zip(("min", "max"), extremes, strict=False))
    return {
        **{"step": step, "pass": reading.which, "vertex": reading.path},
        **(figures if finite else dict.fromkeys(figures, math.nan)),
        "zero_share": zeros / (size or 1),
        "non_finite": int(size - finite),
    }


class Statistics(PeriodicHook):
    """The hook that `hooks.statistics` returns.

    Attributes:
        latest: The records of the last step that it kept, one for each vertex and pass.
    """

    latest: list[dict[str, Any]]

    def __init__(
        self, match: Globs, out: PathLike | None, every: int, extremes: bool, board: PathLike | None
    ) -> None:
        super().__init__(Measure(_sums_and_extremes if extremes else _sums), match, out, every)
        self.latest = []
        self._board = None if board is None else _EventFile(Path(board))

    def begin(self, folder: Path, step: int) -> None:
        if not self._has_own_path:
            self._out = folder / "statistics.jsonl"
            if self._out.is_file():
                _truncate(self._out, step)

    def receive(self, step: int, readings: Sequence[Reading]) -> None:
        if step % self._every:
            return
        self.latest = [_line(step, reading) for reading in readings]
        if self._out is not None:
            try:
                with (make_folder(self._out.parent) / self._out.name).open("a") as file:
                    file.write("".join(strict_json(line) + "\n" for line in self.latest))
            except OSError as error:
                raise GraphadError(f"cannot write '{self._out}': {error.strerror}") from None
        if self._board is not None:
            self._board.add(step, self.latest)


def _truncate(path: Path, step: int) -> None:
    """Drops the lines from this step on, which are of a run that is replaced or went further."""
    with path.open("r+b") as file:
        length = 0
        for line in file:
            found = re.match(rb'{"step": (\d+).*\n', line)
            if not found or int(found[1]) >= step:
                break
            length += len(line)
        file.truncate(length)


class _EventFile:
    """An event file that is whole after every step, so that nothing needs closing."""

    def __init__(self, path: Path) -> None:
        try:
            from tensorboardX.event_file_writer import EventsWriter
        except ImportError:
            raise GraphadError(
                "writing for TensorBoard needs the package tensorboardX",
                "Install it with `pip install tensorboardX`, "
                'or `pip install ".[tensorboard]"` in a clone of graphad.',
            ) from None
        self._writer = functools.cache(lambda: EventsWriter(str(make_folder(path) / "events")))

    def add(self, step: int, lines: Sequence[dict[str, Any]]) -> None:
        from tensorboardX.proto.event_pb2 import Event

        event = Event(step=step, wall_time=time.time())
        for line in lines:
            for name in (key for key in line if key not in ("step", "pass", "vertex")):
                tag = f"{line['vertex']}/{line['pass']}/{name}"
                event.summary.value.add(tag=tag, simple_value=line[name])
        self._writer().write_event(event)
        self._writer().flush()


def statistics(
    match: Globs = "*",
    out: PathLike | None = None,
    *,
    every: int = 1,
    extremes: bool = False,
    tensorboard: PathLike | None = None,
) -> Statistics:
    """The mean, std and norm of each matching vertex's value and gradient.

    They are of the finite elements. `zero_share` is of all, and `non_finite` a count.

    Args:
        match: Globs of paths.
        out: A file to which it adds one line of JSON for each vertex, pass and step. In
            `train`, by default `statistics.jsonl` in the run's folder.
        every: Only steps whose number is a multiple of this are kept.
        extremes: Whether to add `min` and `max`, which about doubles the cost.
        tensorboard: A folder for the same figures as TensorBoard's scalars.
    """
    return Statistics(match, out, every, extremes, tensorboard)
