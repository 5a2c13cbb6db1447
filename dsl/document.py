"""YAML as a tree of untyped text with positions.

PyYAML's own loader would read `no` as false and `010` as 8, drop repeated keys and recurse without
bound, so the tree is put together here from the parser's events.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import yaml

from graphad.dsl import limits, yaml_hints
from graphad.dsl.source import Source
from graphad.errors import GraphadError, Location, abridge, did_you_mean

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")
}


@dataclass(slots=True)
class Scalar:
    text: str
    style: str  # empty if plain, or else its quote, "|" or ">"
    source: Source
    start: tuple[int, int]
    end: tuple[int, int]
    _places: list[tuple[int, int]] | None = None

    @property
    def location(self) -> Location:
        return self.locate(0, len(self.text))

    @property
    def is_empty(self) -> bool:
        return not self.style and self.text in ("", "~", "null")

    def locate(self, start: int, end: int) -> Location:
        """Where `text[start:end]` stands in the file."""
        line, column = self.start
        if not self.text or (not self.style and line == self.end[0]):
            return self.source.at(line, column + start, end - start)
        self._places = self._places or self._align()
        last = len(self._places) - 1
        line, column = self._places[min(start, last)]
        end_line, end_column = self._places[min(max(end - 1, start), last)]
        stop = end_column + 1 if end_line == line else len(self.source.lines[line])
        return self.source.at(line, column, stop - column)

    def _align(self) -> list[tuple[int, int]]:
        """The place of each character, found by matching past quotes, escapes and folded lines."""
        line, column = self.start
        typed = self.source.between(self.start, self.end)
        offset = typed.find("\n") + 1 if self.style in ("|", ">") else len(self.style)
        places, seen = [], 0
        for character in self.text:
            found = -1 if character.isspace() else typed.find(character, offset, offset + 1000)
            if found >= 0:
                breaks = typed.count("\n", seen, found)
                column = (
                    found - typed.rfind("\n", 0, found) - 1 if breaks else column + found - seen
                )
                line, seen, offset = line + breaks, found, found + 1
            places.append((line, column))
        return places


@dataclass(slots=True)
class Sequence:
    items: list[Node]
    location: Location


@dataclass(slots=True)
class Mapping:
    entries: dict[str, tuple[Scalar, Node]]
    location: Location


Node: TypeAlias = Scalar | Sequence | Mapping


def entries(
    node: Node | None, what: str, known: Collection[str] | None = None
) -> dict[str, tuple[Scalar, Node]]:
    """The keys and values of a mapping that may be absent or empty, and has only `known` keys."""
    if node is None or (isinstance(node, Scalar) and node.is_empty):
        return {}
    if not isinstance(node, Mapping):
        hint = "Write each entry as `name: value`, with a space after the colon and no dash."
        raise GraphadError(f"{what} must be a mapping of names to values", hint, node.location)
    for name, (key, _) in node.entries.items():
        if known is not None and name not in known:
            hint = yaml_hints.missing_space(name) or did_you_mean(name, known)
            raise GraphadError(f"{what} has the unknown key '{abridge(name)}'", hint, key.location)
    return node.entries


def fields(
    node: Node | None, what: str, known: Collection[str], short: str = ""
) -> dict[str, Node]:
    """The values of a mapping by key. Anything else is short for the value of the key `short`."""
    if short and node and not isinstance(node, Mapping):
        return {short: node}
    return {name: value for name, (_, value) in entries(node, what, known).items()}


def defined_twice(subject: str, first: Scalar, second: Scalar, hint: str = "") -> GraphadError:
    lines = f"lines {first.location.line} and {second.location.line}"
    hint = hint or "Rename or remove one of the two."
    return GraphadError(f"{subject} is defined twice, on {lines}", hint, second.location)


def scalar(node: Node, what: str) -> Scalar:
    if not isinstance(node, Scalar) or not node.text.strip():
        raise GraphadError(f"expected {what} here", location=node.location)
    return node


def scalars(node: Node, what: str) -> list[Scalar]:
    """The items of a list, or one item that stands without brackets."""
    return [scalar(item, what) for item in (node.items if isinstance(node, Sequence) else [node])]


def compose(source: Source) -> Node:
    try:
        return _Composer(source).document()
    except yaml.MarkedYAMLError as error:
        raise yaml_hints.syntax_error(error, source) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise GraphadError(f"this is not valid YAML: {error}", "", source.at(0, 0)) from None


@dataclass
class _Composer:
    source: Source
    _anchors: dict[str, tuple[Node, int]] = field(default_factory=dict)  # with its count of nodes
    _nodes: int = 0
    _aliased: int = 0
    _has_joined: bool = False
    _events: Iterator[Any] = field(init=False)

    def document(self) -> Node:
        self._events = yaml.parse(self.source.text, _PARSER)
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        roots = (self._node(next(self._events), 0) for _ in starts)
        filled = (root for root in roots if not (isinstance(root, Scalar) and root.is_empty))
        root, second = next(filled, None), next(filled, None)
        if second is not None:
            hint = "A spec is one document. Remove the --- line above, or split the file."
            raise GraphadError("a second YAML document starts here", hint, second.location)
        return Mapping({}, self.source.at(0, 0)) if root is None else root

    def _node(self, event: Any, depth: int, in_flow: bool = False) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag and event.tag not in _PLAIN_TAGS:
            hint = "A spec holds only plain YAML, and never runs code. Remove the tag."
            raise GraphadError(f"the tag '{event.tag}' is not allowed", hint, self._at(event))
        before = self._nodes
        self._nodes += 1
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, in_flow)
            self._nodes += len(node.text) // 4
        elif depth >= limits.NESTING:
            message = f"the YAML is nested more than {limits.NESTING} levels deep"
            raise GraphadError(message, location=self._at(event))
        else:
            items = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                # In a mapping, the last piece of a joined scalar was a key with an empty value.
                if not (self._has_joined and getattr(inner, "value", None) == ""):
                    items.append(self._node(inner, depth + 1, bool(event.flow_style)))
                else:
                    self._has_joined = False
            self._has_joined = False
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Sequence(items, self._at(event)) if is_list else _mapping(items, self._at(event))
        if event.anchor:
            self._anchors[event.anchor] = node, self._nodes - before
        return node

    def _scalar(self, event: Any, in_flow: bool) -> Scalar:
        start, end, text = _place(event.start_mark), _place(event.end_mark), event.value
        self._has_joined = False
        if in_flow and not event.style and "(" in text:
            # Between braces or brackets, YAML cuts `add(x, y)` at the comma. Join the pieces.
            unclosed = text.count("(") - text.count(")")
            while unclosed > 0:
                piece = next(self._events)
                if not isinstance(piece, yaml.ScalarEvent):
                    raise yaml_hints.cut_expression(self.source.at(*start, len(event.value)))
                self._has_joined = True
                if piece.value:
                    end = _place(piece.end_mark)
                    unclosed += piece.value.count("(") - piece.value.count(")")
            text = self.source.between(start, end)
        return Scalar(text, event.style or "", self.source, start, end)

    def _alias(self, event: Any) -> Node:
        if event.anchor not in self._anchors:
            raise GraphadError(
                f"YAML reads *{event.anchor} as an alias, but there is no &{event.anchor}",
                f'If it is a pattern, put it in quotes: "*{event.anchor}".',
                self._at(event),
            )
        node, count = self._anchors[event.anchor]
        self._nodes += count
        self._aliased += count
        if self._aliased > limits.ALIASED_NODES:
            message = f"aliases unfold to more than {limits.ALIASED_NODES:,} values"
            raise GraphadError(message, "Use vars and blocks instead.", self._at(event))
        return node

    def _at(self, event: Any) -> Location:
        return self.source.at(*_place(event.start_mark))


def _place(mark: Any) -> tuple[int, int]:
    return mark.line, mark.column


def _mapping(items: list[Node], location: Location) -> Mapping:
    own: dict[str, tuple[Scalar, Node]] = {}
    merged: dict[str, tuple[Scalar, Node]] = {}
    for key, value in zip(items[::2], items[1::2], strict=False):
        if not isinstance(key, Scalar):
            raise GraphadError("a key must be a name, not a list or a mapping", "", key.location)
        name = unicodedata.normalize("NFKC", key.text)
        if name == "<<":
            for other in value.items if isinstance(value, Sequence) else [value]:
                for name, entry in entries(other, "what << merges").items():
                    merged.setdefault(name, entry)
        elif name in own:
            raise defined_twice(f"'{abridge(name)}'", own[name][0], key)
        else:
            own[name] = key, value
    return Mapping(merged | own, location)
