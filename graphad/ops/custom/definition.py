"""What all custom ops share: arguments, rules, and how one mode serves for the other."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphad.errors import GraphadError, did_you_mean
from graphad.graph import scopes
from graphad.graph.op import Op
from graphad.graph.parameters import REQUIRED, Parameter
from graphad.graph.site import site
from graphad.graph.vertex import CUSTOM_OPS
from graphad.ir.autodiff import pull_back
from graphad.ir.leaves import placeholder_like, zeros_like
from graphad.ir.node import Node, add_terms, current, stamped, substitute
from graphad.ir.primitives.marks import custom_jvp
from graphad.ir.sizes import Shape
from graphad.ir.transforms.custom_rules import custom_transpose, is_linear, missing
from graphad.system import locks

Function = Callable[..., Any]


class Rule(NamedTuple):
    mode: str  # "forward" or "reverse"
    arrays: tuple[str, ...]  # the arguments that it covers
    function: Function


_MOST_NESTED = 8  # uses of a rule inside itself, which its options may bring to an end


class Use(NamedTuple):
    """One call of an op, at the level of nodes."""

    arrays: Mapping[str, Node]
    options: Mapping[str, Any]
    training: bool


class CustomOp(Op):
    """Arguments without a default are arrays. The others are options, and must be constants."""

    has_modes = True  # for all that is known

    def __init__(self, function: Function) -> None:
        name = getattr(function, "__name__", "")
        if not (callable(function) and name.isidentifier()):
            raise GraphadError(f"an op is made from a function with a name, not from {function!r}")
        self.name, self.function, self.builder = scopes.checked_name(name), function, None
        self.__doc__, self.__name__, self.__wrapped__ = function.__doc__, name, function
        self._rules: list[Rule] = []
        CUSTOM_OPS[self.name] = self

    @locks.cached_property
    def parameters(self) -> dict[str, Parameter]:
        parameters = {}
        for name, each in inspect.signature(self.function).parameters.items():
            if name == "name" or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise GraphadError(
                    f"the op {self.name} cannot have the argument '{each}'",
                    "List its arguments one by one. `name` is taken: it names the vertex.",
                )
            hint = str | object if isinstance(each.default, str) else object
            is_array = each.default is REQUIRED and each.kind is not each.KEYWORD_ONLY
            parameters[name] = Parameter(name, Node if is_array else hint, each.default)
        return parameters

    @property
    def _array_names(self) -> list[str]:
        return [name for name, each in self.parameters.items() if each.kind == "array"]

    @property
    def public(self) -> Function:
        return self

    def forward(self, *arguments: Any) -> Any:
        """Gives it `rule(dx, y, *args, **options) -> dy`, for the named arrays or else for all.

        For several arrays, `dx` is a tuple.
        """
        return self._taking("forward", arguments)

    def reverse(self, *arguments: Any) -> Any:
        """Gives it `rule(dy, y, *args, **options) -> dx`, for the named arrays or else for all.

        For several arrays, `dx` is a tuple, in which None stands for a rule that is missing.
        """
        return self._taking("reverse", arguments)

    def _taking(self, mode: str, arguments: Sequence[Any]) -> Any:
        if len(arguments) == 1 and callable(arguments[0]):
            return self._taking(mode, ())(arguments[0])
        arrays = self._array_names
        for name in arguments:
            if name not in arrays:
                hint = did_you_mean(name, arrays)
                raise GraphadError(f"{self.name} has no array argument {name!r}", hint)

        def take(function: Function) -> Function:
            self._require_fit(mode, function, arrays)
            self._add_rule(Rule(mode, tuple(arguments or arrays), function))
            return function

        return take

    def _add_rule(self, rule: Rule) -> None:
        self._rules.insert(0, rule)

    def _require_fit(self, mode: str, rule: Function, arrays: Sequence[str]) -> None:
        given = ["dy" if mode == "reverse" else "dx", "y", *arrays]
        options = [name for name in self.parameters if name not in arrays]
        try:
            inspect.signature(rule).bind(*given, **dict.fromkeys(options))
        except TypeError as error:
            raise GraphadError(
                f"the {mode} rule of {self.name} cannot be called: {error}",
                f"It must take ({', '.join([*given, *options])}).",
                scopes.defined(rule),
            ) from None
        except ValueError:  # compiled functions may not tell their signatures
            return

    def value(self, use: Use) -> Node:
        raise NotImplementedError

    def apply_rule(
        self, rule: Rule, seeds: Sequence[Node], y: Node, use: Use, wanted: Mapping[int, Node]
    ) -> list[Node | None]:
        """The rule's results at the indices in `wanted`, each like the node that it maps to."""
        raise NotImplementedError

    def arranged(self, arrays: dict[str, Node]) -> dict[str, Node]:
        """The arrays as the function and its rules get them."""
        return arrays

    def run(self, values: Mapping[str, Any]) -> Node:
        arrays = {name: values[name] for name in self._array_names}
        options = {
            k: values.get(k, p.default) for k, p in self.parameters.items() if k not in arrays
        }
        use = Use(self.arranged(arrays), options, site().training)
        rule = functools.partial(self._tangent, options, use.training)
        return custom_jvp(self.value(use), *use.arrays.values(), rule=rule)

    def _tangent(
        self, options: Mapping[str, Any], training: bool, y: Node, *rest: Node
    ) -> Node | None:
        """`rest` has the arrays, and then a tangent or None for each."""
        names, count = self._array_names, len(rest) // 2
        use = Use(dict(zip(names, rest[:count], strict=True)), options, training)
        moving = {name: t for name, t in zip(names, rest[count:], strict=True) if t}
        mode = "reverse" if current().is_reversing else "forward"
        groups: dict[Rule | None, dict[str, Node]] = {}
        for name, tangent in moving.items():
            rules = (rule for rule in self._rules if name in rule.arrays)
            best = min(rules, key=lambda rule: rule.mode != mode, default=None)
            groups.setdefault(best, {})[name] = tangent
        terms = []
        for rule, tangents in groups.items():
            apply = self._pushed if rule and rule.mode == "forward" else self._pulled
            term = apply(rule, tangents, y, use) if rule else None
            terms += [term] if term else [self._missing(mode, *x, y, use) for x in tangents.items()]
        return add_terms(terms)

    def _missing(self, mode: str, name: str, source: Node, like: Node, use: Use) -> Node:
        return missing(
            source,
            *use.arrays.values(),
            shape=like.shape,
            dtype=like.dtype,
            message=f"needs the derivative of {self.name} with respect to its argument '{name}', "
            f"for which it has no {mode} rule",
            hint=f"Give one with @{self.name}.{mode}('{name}'), or cut the argument with "
            "stop_gradient. A rule that returns None counts as none, and one for the other mode "
            "serves only if it is linear and made of ops.",
        )

    def _traced(
        self, rule: Rule, likes: Sequence[Node], y: Node, use: Use, wanted: Mapping[int, Node]
    ) -> tuple[list[Node], list[Node | None]]:
        """Stand-ins for the seeds, and the rule's results on them."""
        seeds = [placeholder_like(like) for like in likes]
        if current().open_rules.count(rule) >= _MOST_NESTED:
            raise GraphadError(
                f"the {rule.mode} rule of {self.name} differentiates {self.name}, so never ends",
                f"In the rule, differentiate the ops that {self.name} is made of.",
                scopes.defined(rule.function),
            )
        rules, tangents = (*current().open_rules, rule), (*current().open_tangents, *seeds)
        with stamped(open_rules=rules, open_tangents=tangents):
            return seeds, self.apply_rule(rule, seeds, y, use, wanted)

    def _pushed(self, rule: Rule, tangents: Mapping[str, Node], y: Node, use: Use) -> Node | None:
        likes = [use.arrays[name] for name in rule.arrays]
        seeds, (dy,) = self._traced(rule, likes, y, use, {0: y})
        if dy is None or (current().is_reversing and not is_linear([dy], seeds)):
            return None
        pairs = zip(rule.arrays, seeds, strict=True)
        return substitute([dy], {seed: tangents.get(k) or zeros_like(seed) for k, seed in pairs})[0]

    def _pulled(self, rule: Rule, tangents: Mapping[str, Node], y: Node, use: Use) -> Node | None:
        names = list(tangents)

        def shares(y: Node, use: Use) -> tuple[Node, list[Node | None]]:
            wanted = {rule.arrays.index(name): use.arrays[name] for name in names}
            (seed,), found = self._traced(rule, [y], y, use, wanted)
            return seed, found

        def transpose(ct: Node, linear: Sequence[bool], y: Node, *args: Node) -> list[Node | None]:
            arrays = dict(zip(use.arrays, args[len(names) :], strict=True))
            here = use._replace(arrays=arrays)
            seed, found = shares(y, here)
            pairs = zip(names, found, strict=True)
            filled = [dx or self._missing("reverse", k, seed, arrays[k], here) for k, dx in pairs]
            return [None, *substitute(filled, {seed: ct})]

        if current().is_reversing:
            return custom_transpose(y, *tangents.values(), *use.arrays.values(), rule=transpose)
        seed, found = shares(y, use)
        given = list(filter(None, found))
        if len(given) < len(found) or not is_linear(given, [seed]):
            return None
        return pull_back(zip(given, tangents.values(), strict=True), [seed])[0] or zeros_like(y)


def call_rule(
    rule: Rule, seeds: Sequence[Any], y: Any, arrays: Sequence[Any], options: Mapping[str, Any]
) -> Sequence[Any]:
    """The rule's results, one for each of its arrays if it is a reverse rule."""
    seed = tuple(seeds) if len(seeds) > 1 else seeds[0]
    result = rule.function(seed, y, *arrays, **options)
    count = len(rule.arrays) if rule.mode == "reverse" else 1
    if count == 1:
        return result if type(result) is tuple and len(result) == 1 else [result]
    if not isinstance(result, tuple | list) or len(result) != count:
        raise GraphadError(
            f"the reverse rule for {list(rule.arrays)} must return a tuple of {count} gradients",
            location=scopes.defined(rule.function),
        )
    return result


def require_shape(op: CustomOp, rule: Rule | None, found: Shape, expected: Shape) -> None:
    """Of what the rule gave, or without one the op's function."""
    if found != expected:
        what = f"the {rule.mode} rule of {op.name}" if rule else op.name
        raise GraphadError(
            f"{what} returned the shape {found} in place of {expected}",
            "A derivative has the shape of its array: sum it over the axes that were broadcast."
            if rule
            else "Say which shape it gives, as in @ga.external(shape=lambda a, b: a).",
            scopes.defined(rule.function if rule else op.function),
        )
