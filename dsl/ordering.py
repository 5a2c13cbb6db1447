"""The order in which lines can be evaluated."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping

from graphad.dsl import calls
from graphad.dsl.blocks import Line
from graphad.dsl.expressions import Formula, Items, callee
from graphad.dsl.names import Scope, declared_prefix
from graphad.errors import GraphadError, Location
from graphad.graph.op import Op

Lookup = Callable[[str], object]  # the block, model or op that a call of this name means


def topological_order(lines: Mapping[str, Line], scope: Scope, lookup: Lookup) -> Iterator[str]:
    """The lines as they are written, except that each comes after those that it needs."""
    scope.lines = lines
    declared = {*lines, *scope.values}
    done: set[str] = set()

    def needs(name: str) -> Iterator[str]:
        formula = lines[name].formula
        for path in referenced_names(formula, lookup):
            head = declared_prefix(path, declared)
            is_own_step = head == name and head != path and isinstance(formula, Items)
            if head in lines and head not in done and not is_own_step:
                yield head

    for first in lines:
        trail = {} if first in done else {first: needs(first)}
        stack = list(trail)
        while stack:
            needed = next(trail[stack[-1]], None)
            if needed is None:
                done.add(stack[-1])
                del trail[stack[-1]]
                yield stack.pop()
            elif needed in trail:
                raise _cycle(stack[stack.index(needed) :], lines[needed].formula.location)
            else:
                trail[needed] = needs(needed)
                stack.append(needed)


def referenced_names(formula: Formula, lookup: Lookup) -> Iterator[str]:
    """The names that may stand for lines: not those of functions, nor option words."""
    if isinstance(formula, Items):
        for item in formula.items:
            yield from referenced_names(item, lookup)
        return
    pending: list[tuple[ast.AST, Op | None, int | str]] = [(formula.tree, None, 0)]
    while pending:
        node, op, key = pending.pop()
        if isinstance(node, ast.Name):
            if not calls.is_word(op, key, name := formula.name(node)):
                yield name
        elif isinstance(node, ast.Call):
            function = lookup(formula.name(callee(node)))
            op = function if isinstance(function, Op) else None
            pending += [(value, op, key) for key, value in formula.arguments(node)][::-1]
        elif not isinstance(node, ast.Constant):
            op = op if isinstance(node, ast.List | ast.Tuple) else None
            pending += [(child, op, key) for child in ast.iter_child_nodes(node)][::-1]


def _cycle(loop: list[str], location: Location) -> GraphadError:
    shown = loop if len(loop) <= 12 else [*loop[:6], f"({len(loop) - 9:,} more)", *loop[-3:]]
    return GraphadError(
        f"'{loop[0]}' depends on itself, in the cycle {' -> '.join([*shown, loop[0]])}",
        "Write a recurrence with scan, and a value that is defined by itself with fixed_point.",
        location,
    )
