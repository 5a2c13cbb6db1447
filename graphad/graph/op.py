"""One function over primitives is an op of the language, a builder function and a shape rule."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from graphad.errors import GraphadError, OpError, did_you_mean
from graphad.graph import scopes
from graphad.graph.parameters import REQUIRED, Parameter, parameters_of
from graphad.graph.site import Site, Wanted
from graphad.graph.values import atoms, exact, freeze, mapped
from graphad.graph.vertex import CUSTOM_OPS, OPS, Type, Vertex, reachable, vertices_in
from graphad.ir.analysis import cost, footprint
from graphad.ir.dtypes import FLOAT, FLOAT64, TUPLE
from graphad.ir.function import Function
from graphad.ir.leaves import placeholder
from graphad.ir.node import Masking, Node, tracing
from graphad.ir.primitives.assertions import NotFinite
from graphad.ir.program import finish
from graphad.ir.sizes import Shape, Size, is_below, product
from graphad.system import locks

_F = TypeVar("_F", bound=Callable[..., Any])
_LARGEST_CONSTANT = 10_000_000  # elements, of one that is worked out while the graph is built
CONSTANT_EFFORT = 10**9  # the most for one, in about the time that it takes to read an element
_STEP_EFFORT, _FLOPS_PER_EFFORT = 1000, 50


_DRAWN = ("random_normal", "random_uniform")


class Op:
    """An op of the language. Calling it makes a vertex.

    `function` works on nodes. A form has a `builder` as well, or instead, which works on vertices.
    """

    broadcasts = False  # elementwise, so `(n, 1)` against `(n,)` is refused
    has_body = False  # takes a `Body`, which lowering turns into a callable
    has_carry = False  # its body's results are its own arguments in the next step
    passes_arguments = False  # its bodies are called once, with the very values that it was given
    solves = False  # its bodies are called on states that a solver chooses
    # (vertex, key of a body) -> the names and likes of its arguments, and whether it gives a tuple
    outline: Callable[[Vertex, str], tuple[Any, bool]] | None = None
    takes_complex = False
    is_public = True
    is_flat = False  # its float result passes no gradient
    has_modes = False  # computes something else in training
    is_random = False  # draws from a key that depends on its path
    anchored: tuple[str, ...] = ()  # arguments with respect to which it differentiates
    # For an op that does not read its arguments: what it reads instead, and what it makes of that.
    reads: Callable[[Vertex], Sequence[Vertex]] | None = None
    combine: Callable[[Sequence[Node]], Node]
    channels: Callable[[Any], Any] | None = None  # see `graph/channels.py`

    def __init__(self, name: str, function: Callable[..., Any], **traits: Any) -> None:
        self.name, self.function = name, function
        self.builder: Callable[..., Any] | None = None
        vars(self).update(traits)
        OPS[name] = self

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (self.function.__module__, self.name, OPS.get(self.name) is not self)

    @locks.cached_property
    def parameters(self) -> dict[str, Parameter]:
        """What a user may pass, in order."""
        return parameters_of(self.builder or self.function)

    @locks.cached_property
    def is_layer(self) -> bool:
        """Whether it is a built-in op with weights."""
        return OPS.get(self.name) is self and any(k.startswith("weight") for k in self.parameters)

    @locks.cached_property
    def public(self) -> Callable[..., Any]:
        """The function that users call as `ga.<name>`."""
        if self.builder:
            return self.builder

        def public(*args: Any, **kwargs: Any) -> Vertex:
            return self(*args, **kwargs)

        signature = inspect.signature(self.function)
        name = inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default=None)
        given = [*signature.parameters.values(), name.replace(annotation="str | None")]
        shown = [
            each.replace(annotation=str(each.annotation).replace("Node", "Value")) for each in given
        ]
        public.__name__ = public.__qualname__ = self.name
        public.__module__, public.__doc__ = "graphad", self.function.__doc__
        public.__annotations__ = {each.name: each.annotation for each in shown}
        vars(public)["__signature__"] = inspect.Signature(shown, return_annotation="Vertex")
        return public

    def __call__(self, /, *args: Any, name: str | None = None, **kwargs: Any) -> Vertex:
        arguments: dict[str, Any] = {}
        try:
            if self.builder:
                self._check_call(args, kwargs)
                built: Vertex = self.builder(*args, name=name, **kwargs)
                return built
            arguments = self._bind(args, kwargs)
            type, wanted = _infer(self, arguments)
        except OpError as error:
            context = _definitions(arguments)
            raise error.about(scopes.subject(self.name, name), scopes.here(), context) from None
        call = None
        if wanted:
            with scopes.calling(vertices_in(tuple(arguments.values()))) as call:
                arguments |= {each.name: new_param(each) for each in wanted}
            arguments = {key: arguments[key] for key in self.parameters if key in arguments}
        vertex = scopes.make(self, arguments, type, name, call)
        if scopes.in_python():  # which alone can read a shape
            vertex.short = _short_shape(vertex)
        return vertex

    def _check_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        signature = inspect.signature(self.builder or self.function)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            usage = ", ".join(
                each.name if each.default is REQUIRED else f"{each.name}={each.default!r}"
                for each in self.parameters.values()
            )
            for key in kwargs:
                if key not in self.parameters and repr(key) in str(error):
                    hint = did_you_mean(key, self.parameters)
                    raise OpError(f"gives {self.name} the unknown argument '{key}'", hint) from None
            hint = f"Call it as {self.name}({usage})."
            raise OpError(f"calls {self.name} wrongly: {error}", hint) from None

    def _bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if self._variadic is not None and len(args) > self._variadic:
            args = (*args[: self._variadic], args[self._variadic :])
        given = dict(zip(self.parameters, args, strict=False)) | dict(kwargs)
        unknown = [key for key in kwargs if key not in self.parameters]
        if unknown:
            self._check_call((*args, *[None] * (self._required - len(args))), {unknown[0]: None})
        required = list(self.parameters)[: self._required]
        if len(given) < len(args) + len(kwargs) or any(key not in given for key in required):
            self._check_call(args, kwargs)
        arguments = {}
        for key, parameter in self.parameters.items():
            if key in given:
                value = parameter.accept(given[key], constant_value)
                if not parameter.is_default(value):
                    arguments[key] = value
        return arguments

    @locks.cached_property
    def _required(self) -> int:
        return sum(each.default is REQUIRED for each in self.parameters.values())

    @locks.cached_property
    def _variadic(self) -> int | None:
        return next(
            (i for i, each in enumerate(self.parameters.values()) if each.is_variadic), None
        )

    def run(self, values: Mapping[str, Any]) -> Any:
        """Calls the function on what `nodes_for` gave."""
        if self.builder or self._variadic is None:
            return self.function(**values)
        *leading, rest = (values.get(key, ()) for key in self.parameters)
        return self.function(*leading, *rest)

    def apply(self, arguments: Mapping[str, Any], convert: Callable[[Any], Any]) -> Any:
        """The op's nodes, where `convert` gives what stands for each atom of the arguments."""
        return self.run(self.nodes_for(arguments, convert))

    def nodes_for(
        self, arguments: Mapping[str, Any], convert: Callable[[Any], Any]
    ) -> dict[str, Any]:
        values = {key: mapped(value, convert) for key, value in arguments.items()}
        if self.builder:
            return values
        return {
            key: self.parameters[key].to_nodes(value, is_tuple=isinstance(arguments[key], Vertex))
            for key, value in values.items()
        }


def op_with(**traits: Any) -> Callable[[_F], _F]:
    """Registers a function over nodes as an op, and leaves it as it is for other ops to call."""

    def register(function: _F) -> _F:
        Op(function.__name__.rstrip("_"), function, **traits)
        return function

    return register


op = op_with()
elementwise = op_with(broadcasts=True)


def form(lowering: Callable[..., Any] | None = None, /, **traits: Any) -> Callable[[_F], _F]:
    """Registers a function over vertices as a form, and gives its errors a subject and a place."""

    def register(builder: Any) -> Any:
        definition = Op(builder.__name__.rstrip("_"), lowering or builder, **traits)

        @functools.wraps(builder)
        def public(*args: Any, **kwargs: Any) -> Any:
            try:
                return builder(*args, **kwargs)
            except OpError as error:
                subject = scopes.subject(definition.name, kwargs.get("name"))
                raise error.about(subject, scopes.here()) from None

        public.__name__ = definition.name
        definition.builder = public
        return public

    return register


def _registered(module: str, key: str, is_custom: bool) -> Op:
    registry = CUSTOM_OPS if is_custom else OPS
    if key not in registry:
        importlib.import_module(module)
    if key not in registry:
        raise GraphadError(f"this graph uses the op {key}", "Define it before loading the graph.")
    return registry[key]


def new_param(wanted: Wanted) -> Vertex:
    arguments = {"shape": wanted.shape, "init": wanted.init, "trainable": wanted.trainable}
    return scopes.make("param", arguments, Type(wanted.shape, FLOAT), wanted.name)


def _typed(atom: Any) -> Any:
    return atom.type if isinstance(atom, Vertex) else exact(atom)


# Inference runs once for each kind of call.
_inferred: dict[object, tuple[Type, list[Wanted]]] = {}


def _infer(definition: Op, arguments: Mapping[str, Any]) -> tuple[Type, list[Wanted]]:
    key = (definition, *arguments, mapped(tuple(arguments.values()), _typed))
    found = _inferred.get(key)
    if found is None:
        if len(_inferred) > 4096:
            _inferred.clear()
        found = _inferred[key] = _run_on_placeholders(definition, arguments)
    return found


def _short_shape(vertex: Vertex) -> Shape:
    """Infers the shape again, without taking slices of named sizes to fit."""
    shapes = (each.type.shape for each in vertex.operands)
    is_slice = vertex.op == "getitem" and any(isinstance(n, Size) for s in shapes for n in s)
    if not (is_slice or any(each.short for each in vertex.operands)):
        return ()

    def shortened(atom: Any) -> Any:
        if not (isinstance(atom, Vertex) and atom.short):
            return atom
        return Vertex(atom.definition, {}, atom.type._replace(shape=atom.short))

    arguments = {key: mapped(value, shortened) for key, value in vertex.arguments.items()}
    try:
        found = _run_on_placeholders(vertex.definition, arguments, slices_fit=False)[0].shape
    except OpError:  # it needs a number there, so short data is an error anyway
        return ()
    pairs = zip(vertex.type.shape, found, strict=True)
    short = tuple(size if isinstance(size, Size) else other for size, other in pairs)
    return () if short == vertex.type.shape else short


def result_type(definition: Op, arguments: Mapping[str, Any]) -> Type:
    return _infer(definition, arguments)[0]


def wanted_params(definition: Op, arguments: Mapping[str, Any]) -> list[Wanted]:
    """The parameters that a call with these arguments makes for itself."""
    return _infer(definition, arguments)[1]


def _run_on_placeholders(
    definition: Op, arguments: Mapping[str, Any], *, slices_fit: bool = True
) -> tuple[Type, list[Wanted]]:
    site = Site()
    site.slices_fit = slices_fit
    made_axes: set[Node] = set()

    def stand_in(type: Type) -> Any:
        if type.parts:
            return tuple(map(stand_in, type.parts))
        node = placeholder(type.shape, type.dtype)
        if type.made_axis:
            made_axes.add(node)
        return node

    with tracing(FLOAT, site=site):
        values = definition.nodes_for(
            arguments, lambda atom: stand_in(atom.type) if isinstance(atom, Vertex) else atom
        )
        given = (
            x
            for each in values.values()
            for x in atoms(tuple(each) if type(each) is list else each)
        )
        if not definition.takes_complex and any(
            isinstance(x, Node) and x.dtype.is_complex for x in given
        ):
            raise OpError(
                f"gives complex numbers to {definition.name}", "Take real, imag or abs first."
            )
        if definition.broadcasts:
            _refuse_accidental_outer(values, made_axes)
        result = definition.run(values)
    if isinstance(result, tuple):
        return Type((), TUPLE, tuple(Type(n.shape, n.dtype) for n in result)), site.wanted
    made_axis = site.made_axis or (definition.broadcasts and bool(made_axes))
    made_axis = made_axis and result.shape[-1:] == (1,)
    return Type(result.shape, result.dtype, (), made_axis), site.wanted


def _refuse_accidental_outer(values: Mapping[str, Any], made_axes: set[Node]) -> None:
    nodes = [value for value in values.values() if isinstance(value, Node)]
    for column in nodes:
        if (
            column.shape[1:] == (1,)
            and column not in made_axes
            and not is_below(column.shape[0], 2)
        ):
            n = column.shape[0]
            if any(node.shape == (n,) for node in nodes):
                raise OpError(
                    f"combines {column.shape} with {(n,)}, which would broadcast to {(n, n)}",
                    "To pair row with row, index the column with [:, 0] or the flat one with "
                    "[:, none]. For all pairs, index the flat one with [none, :].",
                )


def _definitions(arguments: Mapping[str, Any]) -> str:
    """A sentence on where the named operands come from."""
    operands = dict.fromkeys(vertices_in(tuple(arguments.values())))
    places = [(v.name, v.location.line) for v in operands if v.name and v.location]
    places = [(name, line) for name, line in places if line][:4]  # an imported file has no lines
    if not places:
        return ""
    rest = [f"'{name}' on line {line}" for name, line in places[1:]]
    return " and ".join(["'{}' is defined on line {}".format(*places[0]), *rest]) + "."


def constant_value(vertex: Vertex, meter: scopes.Meter | None = None) -> Any:
    """The frozen value of a vertex that depends on no data and no parameter, or else None."""
    vertices = reachable([vertex])
    if any(
        each.definition.builder or each.definition.reads or each.op in ("argument", *_DRAWN)
        for each in vertices
    ):
        return None
    shapes = (part.shape for each in vertices for part in (each.type, *each.type.parts))
    if any(is_below(_LARGEST_CONSTANT, product(shape)) for shape in shapes):
        return None
    values: dict[Vertex, Any] = {}

    def convert(atom: Any) -> Any:
        if isinstance(atom, Size):
            raise LookupError
        return values[atom] if isinstance(atom, Vertex) else atom

    try:
        with tracing(FLOAT64, masking=Masking.MASKED, site=Site()), np.errstate(all="ignore"):
            for each in vertices:
                values[each] = each.definition.apply(each.arguments, convert)
            result = values[vertex]
            function: Function = finish(result if vertex.type.parts else [result]).function
            work = cost.work(function)
            effort = _STEP_EFFORT * work.steps + work.elements + work.flops // _FLOPS_PER_EFFORT
            if effort > CONSTANT_EFFORT or footprint.peak(function) > 40 * _LARGEST_CONSTANT:
                return None
            if charge := meter or scopes.current().meter:
                charge(effort, sum(map(footprint.bytes_of, function.results)))
            arrays = tuple(freeze(np.asarray(array)) for array in function())
    except (LookupError, NotFinite):
        return None
    return arrays if vertex.type.parts else arrays[0]


def _alias(x: Any) -> Any:
    return x


def _argument(source: Any, index: int) -> Any:
    """What a body is given. `source` is where that comes from; lowering supplies the value."""


class _Alias(Op):
    """A line that only names another value. It prints as that value alone."""

    def __call__(self, /, *args: Any, name: str | None = None, **kwargs: Any) -> Vertex:
        return scopes.named(args[0], name)


_Alias("alias", _alias, is_public=False, takes_complex=True)
Op("argument", _argument, is_public=False)
