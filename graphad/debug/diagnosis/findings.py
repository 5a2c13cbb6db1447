"""What a diagnosis consists of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from graphad.debug.diagnosis.figures import Figures
from graphad.errors import Location, describe
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex

# Causes before their likely consequences.
Kind = Literal[
    "non_finite",
    "mixed_rows",
    "not_logits",
    "dead_units",
    "saturated_units",
    "no_gradient",
    "exploding_gradient",
    "vanishing_gradient",
]
Pass = Literal["forward", "backward"]


@dataclass(frozen=True)
class Finding:
    """One problem that `diagnose` found.

    Attributes:
        kind: The type of problem, such as `"dead_units"`.
        vertex: The path of the vertex where it starts.
        pass_: `"forward"` or `"backward"`.
        message: The cause.
        remedy: What to do about it.
        location: Where the vertex is defined.
        affected: The paths that it affects.
        op: The op at fault, if known.
        row: The row of the data, counted from 0, if known.
    """

    kind: Kind
    vertex: str
    pass_: Pass
    message: str
    remedy: str
    location: Location | None = None
    affected: tuple[str, ...] = ()
    op: str | None = None
    row: int | None = None

    @property
    def line(self) -> int | None:
        """The line number of `location`, or None."""
        return self.location.line or None if self.location else None

    def as_dict(self) -> dict[str, Any]:
        """Returns the finding as `graphad doctor --json` prints it."""
        return {
            "kind": self.kind,
            "vertex": self.vertex,
            "pass": self.pass_,
            "file": self.location.file if self.location else None,
            "line": self.line,
            "op": self.op,
            "row": self.row,
            "message": self.message,
            "remedy": self.remedy,
            "affected": list(self.affected),
        }

    def __str__(self) -> str:
        return describe(f"{self.message} [{self.kind}]", self.remedy, self.location)


def finding(
    graph: Graph, at: Vertex, kind: Kind, pass_: Pass, what: str, remedy: str, **more: Any
) -> Finding:
    """A finding about the line on which `at` stands. `what` is the sentence's predicate."""
    line = at if at.name else graph.homes[at][0]
    noun = {"param": "parameter", "input": "input"}.get(line.op, "vertex")
    message, location = f"{noun} '{line.name}' {what}", at.written or line.location
    return Finding(kind, line.name, pass_, message, remedy, location, **{"op": at.op, **more})


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`.

    Attributes:
        findings: The problems, with causes before their effects.
        values: The `Figures` of each value, by path.
        gradients: The `Figures` of each gradient, by path.
        is_random: Whether the inputs were random.
    """

    findings: Sequence[Finding]
    values: Mapping[str, Figures] = field(repr=False)
    gradients: Mapping[str, Figures] = field(repr=False)
    is_random: bool = False

    @property
    def ok(self) -> bool:
        """Whether there are no findings."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.findings)) or "no findings"
