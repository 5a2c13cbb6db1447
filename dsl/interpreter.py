"""Evaluates lines by calling the functions that the Python builder calls."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphad.dsl import calls, limits, operators, plugins
from graphad.dsl.blocks import Block, Line, min_calls
from graphad.dsl.expressions import Expression, Formula, Items, callee
from graphad.dsl.locating import located
from graphad.dsl.names import MISSING, Scope, Word
from graphad.dsl.operators import OPERATORS
from graphad.dsl.ordering import referenced_names, topological_order
from graphad.errors import GraphadError, abridge, did_you_mean
from graphad.graph import scopes
from graphad.graph.calls import join
from graphad.graph.op import Op, constant_value
from graphad.graph.sharing import shared
from graphad.graph.vertex import CUSTOM_OPS, OPS, Vertex
from graphad.ir.leaves import Data
from graphad.ops.blocks import call_block


class Context(NamedTuple):
    """An expression, with the names that it sees and the path of its line."""

    expression: Expression
    scope: Scope
    path: str

    def at(self, node: ast.expr) -> located:
        return located(self.expression.locate(node), self.path)


class Interpreter:
    def __init__(
        self, blocks: Mapping[str, Block], shared: Scope, custom_ops: Mapping[str, Op] = CUSTOM_OPS
    ) -> None:
        self.blocks, self.custom_ops = blocks, custom_ops
        self.shared = shared  # what every block sees
        self.models: Mapping[str, Any] = {}  # other files, which are called as blocks are
        self.budget = limits.Budget()
        self._active: list[str] = []  # the blocks that are being called
        self._recursive_calls = 0  # since a block was last called from outside any recursion

    def lookup(self, name: str) -> Any:
        """The block, model or op that a call of this name means, or None."""
        own = self.blocks.get(name) or self.models.get(name)
        return own or calls.op_named(name, self.custom_ops)

    def run(self, lines: Mapping[str, Line], scope: Scope, prefix: str = "") -> None:
        """Makes a named vertex of each line, and puts it in the scope."""
        for name in topological_order(lines, scope, self.lookup):
            _, formula, names = lines[name]
            if len(names) < 2:
                path = prefix if scopes.is_temporary(name) else join(prefix, name)
                scope.values[name] = self._vertex(formula, scope, path, name)
            elif name not in scope.values:
                scope.values.update(self._unpacked(formula, scope, prefix, names))

    def _unpacked(
        self, formula: Formula, scope: Scope, prefix: str, names: Sequence[str]
    ) -> dict[str, Vertex]:
        with located(formula.location, prefix):
            whole = calls.resolve_words(self._line_value(formula, scope, prefix))
            count = len(whole if type(whole) is tuple else scopes.as_vertex(whole).type.parts)
            found = f"a tuple of {count}"
            if not count:
                whole = scopes.as_vertex(whole)
                count, found = next(iter(whole.shape), 0), f"an array of shape {whole.shape}"
            if count != len(names):
                raise GraphadError(
                    f"`{', '.join(names)}` needs {len(names)} values, but this is {found}",
                    "Give one name for each item of a tuple, or each row of an array.",
                )
            self.budget.count_vertex(len(names))
            return {name: scopes.named(whole[i], name) for i, name in enumerate(names)}

    def _vertex(self, formula: Formula, scope: Scope, path: str, name: str) -> Vertex:
        with located(formula.location, path):
            value = self._line_value(formula, scope, path, name)
            if not isinstance(formula, Expression) or isinstance(formula.tree, ast.Name):
                self.budget.count_vertex()
            return scopes.named(calls.resolve_words(value), name)

    def _line_value(self, formula: Formula, scope: Scope, path: str, name: str = "") -> Any:
        if isinstance(formula, Items) and self._is_chain(formula, scope, name):
            return call_block(self._chain, formula, scope, path, name)
        return self.value(formula, scope, path)

    def _is_chain(self, formula: Items, scope: Scope, name: str) -> bool:
        paths = set(referenced_names(formula, self.lookup))
        if "_" in paths or any(path.startswith(f"{name}.") for path in paths):
            return True
        if not any(isinstance(scope.find(path), Vertex) for path in paths):
            return False
        if len(formula.items) > 1 and formula.items[-1].location.line == formula.location.line:
            raise GraphadError(
                "this list is a chain, but no step uses _, the step before",
                "To make one array of several, write stack([a, b]); for a tuple, (a, b).",
            )
        return True

    def _chain(self, chain: Items, outer: Scope, path: str, name: str) -> Any:
        scope = Scope({}, outer)
        for step, formula in enumerate(chain.items):
            vertex = self._vertex(formula, scope, join(path, str(step)), str(step))
            scope.values["_"] = scope.values[f"{name}.{step}"] = vertex
        return scope.values["_"]

    def value(self, formula: Formula, scope: Scope, path: str = "", *, words: bool = False) -> Any:
        """The formula's value. With `words`, a bare name that has none gives a `Word`."""
        if isinstance(formula, Items):
            items = [self.value(item, scope, path, words=words) for item in formula.items]
            for item, written in zip(items, formula.items, strict=True):
                if isinstance(written, Expression):
                    self.budget.count_items(item)
            return items
        try:
            return self.evaluate(formula.tree, Context(formula, scope, path), words=words)
        except GraphadError:
            if formula.may_be_text:
                return formula.scalar.text
            raise

    def constant(self, formula: Formula, scope: Scope, path: str = "") -> Any:
        """The value of a var or a setting, in which nothing is left to compute."""
        with located(formula.location, path):
            return _constant_values(self.value(formula, scope, path, words=True))

    def evaluate(self, node: ast.expr, context: Context, *, words: bool = False) -> Any:
        match node:
            case ast.Name():
                return self._name(node, context, words)
            case ast.Constant():
                return context.expression.literal(node)
            case ast.Call():
                return self._call(node, context)
            case ast.BinOp():
                return self._binary(node, context)
            case ast.UnaryOp(op=ast.UAdd()):
                return self.evaluate(node.operand, context)
            case ast.UnaryOp():
                return self._apply(node.op, node, context, self.evaluate(node.operand, context))
            case ast.Compare():
                return self._compare(node, context)
            case ast.IfExp():
                chosen = node.body if self._holds(node.test, context) else node.orelse
                return self.evaluate(chosen, context, words=words)
            case ast.List() | ast.Tuple():
                return self._list(node, context, lambda n: self.evaluate(n, context, words=words))
            case ast.Slice():
                parts = (node.lower, node.upper, node.step)
                bounds = [part and self.evaluate(part, context) for part in parts]
                with context.at(node):
                    return slice(*_constant_values(calls.resolve_words(bounds)))
        assert isinstance(node, ast.Subscript)
        value, key = self.evaluate(node.value, context), self.evaluate(node.slice, context)
        with context.at(node):
            self.budget.count_vertex()
            return operators.index(value, calls.resolve_words(key))

    def _name(self, node: ast.Name, context: Context, words: bool) -> Any:
        try:
            value = context.scope.find(context.expression.name(node), using=True)
        except GraphadError as error:
            error.location = context.expression.locate(node)
            raise
        if value is MISSING:
            value = _word(node, context)
            if not words:
                raise value.unknown()
        return value

    def _list(
        self, node: ast.List | ast.Tuple, context: Context, evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        items = [evaluate(item) for item in node.elts]
        for item, written in zip(items, node.elts, strict=True):
            if not isinstance(written, ast.List | ast.Constant):
                self.budget.count_items(item)
        return items if isinstance(node, ast.List) else tuple(items)

    def _binary(self, node: ast.BinOp, context: Context) -> Any:
        spine = [node]
        while isinstance(spine[-1].left, ast.BinOp):
            spine.append(spine[-1].left)
        value = self.evaluate(spine[-1].left, context)
        for each in reversed(spine):
            value = self._apply(each.op, each, context, value, self.evaluate(each.right, context))
        return value

    def _compare(self, node: ast.Compare, context: Context) -> Any:
        left, results = self.evaluate(node.left, context), []
        for sign, operand in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(operand, context, words=isinstance(left, str))
            is_of_words = isinstance(left, str | None) and isinstance(right, str | None)
            pair = calls.resolve_words([left, right], None if is_of_words else ())
            results.append(self._apply(sign, node, context, *pair))
            left = right
        return functools.reduce(
            functools.partial(self._apply, ast.BitAnd(), node, context), results
        )

    def _apply(self, sign: ast.AST, node: ast.expr, context: Context, *operands: Any) -> Any:
        with context.at(node):
            value = operators.apply(OPERATORS[type(sign)], *map(calls.resolve_words, operands))
            if isinstance(value, Vertex):
                self.budget.count_vertex()
            return value

    def _holds(self, node: ast.expr, context: Context) -> bool:
        value = self.evaluate(node, context)
        with context.at(node):
            known = (
                constant_value(value) if isinstance(value, Vertex) else calls.resolve_words(value)
            )
            if value is not None and not isinstance(known, int | float | str):
                raise GraphadError(
                    "`if` chooses while the spec loads, so its condition must be one constant",
                    "To choose by the data, use where(c, a, b) or cond(c, f, g).",
                )
        return bool(known)

    def _call(self, node: ast.Call, context: Context) -> Any:
        function = self._callee(callee(node), context)
        op = function if isinstance(function, Op) else None
        given: dict[int | str, Any] = {}
        for key, value in context.expression.arguments(node):
            if key in given:
                location = context.expression.locate(value)
                raise GraphadError(f"the argument '{key}' is given twice", location=location)
            given[key] = self._argument(value, context, op, key)
        args = [given.pop(position) for position in range(len(node.args))]
        with context.at(node):
            return self._invoke(function, context.path, args, {str(k): given[k] for k in given})

    def _argument(self, node: ast.expr, context: Context, op: Op | None, key: int | str) -> Any:
        if isinstance(node, ast.List | ast.Tuple):
            return self._list(node, context, lambda item: self._argument(item, context, op, key))
        if op and isinstance(node, ast.Name):
            name = context.expression.name(node)
            if calls.is_word(op, key, name):
                if calls.takes_function(op, key):
                    return self._function_word(node, context)
                if "." in name or isinstance(context.scope.find(name), Vertex):
                    return _word(node, context)
        return self.evaluate(node, context, words=True)

    def _callee(self, node: ast.Name, context: Context) -> Block | Op | Callable[..., Any]:
        name = context.expression.name(node)
        is_plain = "." not in name and not isinstance(context.scope.find(name), str)
        return (is_plain and self.lookup(name)) or self._function(
            self._function_word(node, context)
        )

    def _function_word(self, node: ast.Name, context: Context) -> Word:
        """The name itself, unless it is an argument or a var that holds another."""
        word = _word(node, context)
        held = MISSING if "." in word else context.scope.find(word)
        if type(held) is str:
            return Word.at(held, word.location, context.scope)
        return held if isinstance(held, Word) else word

    def _function(self, word: Word) -> Block | Op | Callable[..., Any]:
        function = self.lookup(word) or calls.constant_function(word)
        if function is None:
            plugins.load_installed()
            function = self.lookup(word)
        if function is None:
            tail = word.rpartition(".")[2]  # as in np.sum
            names = [*self.blocks, *self.models, *OPS, *self.custom_ops]
            hint = did_you_mean(tail, filter(self.lookup, names))
            if not self.lookup(tail) and (library := _library_with(tail)):
                hint = f"graphad lacks {library}.{tail}."  # and a similar name is another function
            hint += " For an op of your own, give the file that defines it with --plugin."
            if word == "input":
                hint = "Declare data under `inputs`."
            raise GraphadError(f"unknown op or block '{abridge(word, 60)}'", hint, word.location)
        return function

    def _invoke(self, function: Any, path: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self.budget.count_vertex()
        if (
            "share" in kwargs
            and hasattr(function, "signature")
            and "share" not in function.signature.defaults
        ):
            source = calls.resolve_words(kwargs.pop("share"))
            return shared(self._invoke(function, path, args, kwargs), source)
        if isinstance(function, Block):
            return self._call_block(function, path, args, kwargs)
        if not isinstance(function, Op):
            self.budget.count_vertex(getattr(function, "size", 0))
            return function(*args, **kwargs)
        times = None
        if function.name == "repeat":
            times = _constant_values(kwargs.get("times", args[2] if len(args) > 2 else None))
        made = calls.call_op(
            function, args, kwargs, lambda word: self._as_callable(word, path, times)
        )
        if isinstance(made, Vertex) and made.type.parts:
            self.budget.count_vertex(len(made.type.parts))
        return made

    def _as_callable(self, word: Word, path: str, times: Any) -> Callable[..., Any]:
        """A block or an op as the Python function that a form takes."""
        function: Any = self._function(word)
        steps = itertools.count()

        def called(*args: Any, **kwargs: Any) -> Any:
            if not isinstance(times, int):
                return self._invoke(function, path, list(args), kwargs)
            step = next(steps)
            with self.budget.repeated(step, times):
                return self._invoke(function, join(path, str(step)), list(args), kwargs)

        if isinstance(function, Block) or word in self.models:
            vars(called)["__signature__"] = function.signature.for_python()
        elif isinstance(function, Op):
            vars(called)["__signature__"] = inspect.signature(function.public)
        return called

    def _call_block(self, block: Block, path: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        scope = Scope(block.signature.bind(args, kwargs), self.shared)

        def body(*_: Any) -> Any:
            for name, default in block.signature.defaults.items():
                if default and name not in scope.values:
                    context = Context(block.header, scope, path)
                    scope.values[name] = self.evaluate(default, context, words=True)
            self.run(block.lines, scope, path)
            with located(block.result.location, path):
                return self._line_value(block.result, scope, path)

        self._limit_recursion(block)
        self.budget.expect(min_calls(block, self.blocks))
        self._active.append(block.name)
        try:
            # A temporary has no path, so what such a block names stands under the call around it.
            is_bare = scopes.is_temporary(block.name)
            return body() if is_bare else call_block(body, *args, *kwargs.values())
        finally:
            self._active.pop()

    def _limit_recursion(self, block: Block) -> None:
        stack = [*self._active, block.name]
        if len(set(stack)) == len(stack):
            self._recursive_calls = 0
        self._recursive_calls += block.name in self._active
        is_deep = len(stack) > limits.BLOCK_DEPTH
        if is_deep or self._recursive_calls > limits.RECURSIVE_CALLS:
            most = f"{limits.BLOCK_DEPTH} deep" if is_deep else f"{limits.RECURSIVE_CALLS:,} times"
            raise GraphadError(
                f"blocks call each other more than {most}: ... {' -> '.join(stack[-4:])}",
                "End a recursion with `a if condition else b`, or use repeat or scan.",
            )


def _word(node: ast.Name, context: Context) -> Word:
    return Word.at(context.expression.name(node), context.expression.locate(node), context.scope)


def _constant_values(value: Any) -> Any:
    """With the value of each vertex in its place."""
    if type(value) in (list, tuple):
        return type(value)(map(_constant_values, value))
    if not isinstance(value, Vertex):
        return value
    known = constant_value(value)
    if known is None:
        raise GraphadError(
            f"a constant is needed here, but '{value.name or value.op}' is known only when the "
            "graph runs"
        )
    return known.array.tolist() if isinstance(known, Data) else known


def _library_with(name: str) -> str | None:
    """The part of NumPy or SciPy that has a function of this name."""
    parts = "special", "linalg", "integrate", "optimize"
    libraries = "numpy", "numpy.linalg", "numpy.fft", *(f"scipy.{part}" for part in parts)
    return next((x for x in libraries if name in importlib.import_module(x).__all__), None)
