"""`share=`: a call of a block that uses the parameters of an earlier one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphad.errors import GraphadError
from graphad.graph import scopes
from graphad.graph.calls import Call, line_owners
from graphad.graph.vertex import OPS, Vertex, reachable, vertices_in


def shared(result: Any, source: Any) -> Any:
    """The result of a call that has just been made, whose parameters become those of `source`."""
    made = next((each.owns for each in vertices_in(result) if each.owns), None)
    if source is None or made is None or not (own := _params(made)):
        return result
    lines = vertices_in(source)
    calls = dict.fromkeys(call for line in lines for call in line_owners(line, -1, set()))
    alike = [found for call in calls if _outline(found := _params(call)) == _outline(own)]
    if len(alike) != 1:
        name = f"'{lines[0].name}'" if lines and lines[0].name else "what it was given"
        raise GraphadError(
            f"{scopes.subject('block')} shares with {name}, which has "
            f"{'several calls' if alike else 'no call'} with parameters of the same shapes",
            "Name a vertex whose line calls this block once, with the same sizes.",
            scopes.here(),
        )
    made.shared = alike[0]
    for new, old in zip(own, alike[0], strict=True):
        new.definition, new.arguments, new.operands = OPS["alias"], {"x": old}, (old,)
        new.name, new.is_member, new.owns = "", False, None
    return result


def _params(call: Call) -> Sequence[Vertex]:
    """Those that it has made, in that order."""

    def follow(vertex: Vertex) -> Sequence[Vertex]:
        members = [member for _, member in vertex.owns.members] if vertex.owns else []
        return [*vertex.operands, *members] if vertex.serial > call.start else ()

    inside = reachable([*call.results, *(member for _, member in call.members)], follow)
    return call.shared or [v for v in inside if v.op == "param" and v.serial > call.start]


def _outline(params: Sequence[Vertex]) -> list[Any]:
    return [(each.name, each.type, each.arguments["trainable"]) for each in params]
