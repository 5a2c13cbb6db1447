"""Turns the relative names of vertices under construction into paths."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from graphad.errors import GraphadError
from graphad.graph.calls import Call, join, line_owners, numbered, owners
from graphad.graph.scopes import is_temporary
from graphad.graph.values import mapped
from graphad.graph.vertex import Vertex, reachable
from graphad.ir.dtypes import DType


def resolve(roots: Iterable[Vertex], float_dtype: DType) -> dict[Vertex, Vertex]:
    """A finished vertex for each that the roots need or own, in topological order."""
    opened: set[Call] = set()

    def follow(vertex: Vertex) -> Sequence[Vertex]:
        if vertex.owns is None or vertex.owns in opened:
            return vertex.operands
        opened.add(vertex.owns)
        return [*vertex.operands, *(member for _, member in vertex.owns.members)]

    drafts = reachable(roots, follow)
    return _finish(drafts, _Paths(drafts).of, float_dtype)


class _Paths:
    def __init__(self, drafts: Sequence[Vertex]) -> None:
        self.of: dict[Vertex, str] = {}
        self._holders: dict[str, Vertex] = {}
        self._placed: dict[Call | None, str] = {None: ""}
        self._pending: list[tuple[str, Call]] = []
        self._seen: set[Vertex] = set()
        for vertex in drafts:
            if vertex.name and not vertex.is_member:
                self._line(vertex, "", vertex.name, -1)
                self._place_pending()
        # What a Python function took from around it, or a tie reached, may be on no line.
        strays: Counter[str] = Counter()
        for vertex in reversed(drafts):
            if vertex.owns and vertex.owns not in self._placed:
                prefix = self._placed.get(vertex.owns.parent, "")
                self._pending.append((self._spare(prefix, vertex.op, strays), vertex.owns))
                self._place_pending()
        for vertex in drafts:
            if vertex.is_member and vertex not in self.of and not is_temporary(vertex.name):
                self._line(vertex, self._spare("", "call", strays), vertex.name, -1)
                self._place_pending()

    def _spare(self, prefix: str, op: str, counts: Counter[str]) -> str:
        stem = join(prefix, "block" if op == "alias" else op)
        counts[stem] += 1
        return f"{stem}_{counts[stem]}"

    def _line(self, vertex: Vertex, prefix: str, name: str, start: int) -> None:
        if is_temporary(name):
            path = prefix
        else:
            path = join(prefix, name)
            if vertex.op == "alias" and self._is_bare_param(vertex.operands[0]):
                vertex = vertex.operands[0]
                self._placed[vertex.owns] = path
            self._give(vertex, path)
        if vertex.op != "param":
            self._pending += numbered(line_owners(vertex, start, self._seen), path)

    def _is_bare_param(self, vertex: Vertex) -> bool:
        return vertex.op == "param" and not vertex.name and vertex not in self.of

    def _place_pending(self) -> None:
        while self._pending:
            path, call = self._pending.pop()
            if call not in self._placed:
                self._placed[call] = path
                for name, member in (pair for pair in call.members if pair[1].is_member):
                    self._line(member, path, name, call.start)
                self._pending += numbered(owners(call.results, call.start, self._seen), path)

    def _give(self, vertex: Vertex, path: str) -> None:
        first = self._holders.setdefault(path, vertex)
        if first is not vertex:
            where = f", on line {first.location.line}" if first.location else ""
            raise GraphadError(
                f"the path '{path}' is already taken{where}",
                "Rename one of the two. To share a parameter, pass it, as in weight=other.weight.",
                vertex.location,
            )
        self.of[vertex] = path


def _finish(
    drafts: Sequence[Vertex], paths: dict[Vertex, str], float_dtype: DType
) -> dict[Vertex, Vertex]:
    """Copies the drafts. An alias vanishes, or lends its path to the expression that it names."""
    meaning: dict[Vertex, Vertex] = {}
    uses: Counter[Vertex] = Counter()
    for draft in drafts:
        if draft.op == "alias" and draft not in paths:
            meaning[draft] = meaning.get(draft.operands[0], draft.operands[0])
        else:
            uses.update(meaning.get(operand, operand) for operand in draft.operands)

    absorbed: dict[Vertex, Vertex] = {}
    for draft in drafts:
        if draft.op == "alias" and draft in paths:
            inner = meaning.get(draft.operands[0], draft.operands[0])
            is_own = inner not in paths and uses[inner] == 1 and inner.region is draft.region
            if is_own and inner.op != "argument":
                absorbed[draft] = inner
    skipped = {*meaning, *absorbed.values()}

    finished: dict[Vertex, Vertex] = {}

    def copy(atom: Any) -> Any:
        return finished[meaning.get(atom, atom)] if isinstance(atom, Vertex) else atom

    for draft in drafts:
        if draft not in skipped:
            source = absorbed.get(draft, draft)
            arguments = {key: mapped(value, copy) for key, value in source.arguments.items()}
            finished[draft] = Vertex(
                source.definition,
                arguments,
                source.type,
                paths.get(draft, ""),
                draft.location,
                draft.region,
                float_dtype,
            )
            if source.written and source.written[:2] != (draft.location or ())[:2]:
                finished[draft].written = source.written
    return finished | {draft: finished[v] for draft, v in meaning.items() if v in finished}
