"""From a graph to the text of a spec that loads back equal."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Container, Iterator, Mapping
from typing import Any

from graphad.dsl import emitter
from graphad.dsl.expressions import HERE
from graphad.dsl.layout import Layout, bodies_of
from graphad.dsl.names import CONSTANTS
from graphad.dsl.printer import Printer
from graphad.dsl.sections import SECTIONS
from graphad.errors import GraphadError, listing
from graphad.graph.graph import Graph
from graphad.graph.initial import Init
from graphad.graph.values import Body, Region
from graphad.graph.vertex import CUSTOM_OPS, OPS, Vertex, vertices_in
from graphad.io.formats import SPEC
from graphad.ir.dtypes import BOOL, COMPLEX, INT64
from graphad.ir.leaves import Data
from graphad.ir.sizes import Size
from graphad.system import collector

_DTYPES = {INT64: "int", BOOL: "bool", COMPLEX: "complex"}


def to_yaml(graph: Graph) -> str:
    with collector.paused():
        return "".join(f"{line}\n" for line in emitter.lines(_Spec(graph).sections()))


def _custom_ops(graph: Graph) -> str | None:
    """Listed wherever a name could be taken for another op: a built-in one, now or later."""
    ops = {vertex.definition for vertex in graph.expressions}
    built_in = {op.name for op in ops if OPS.get(op.name) is op}
    custom = sorted({op.name for op in ops if OPS.get(op.name) is not op})
    if both := built_in.intersection(custom):
        message = f"a spec cannot call both the built-in and the custom op {listing(sorted(both))}"
        raise GraphadError(message, "Give the custom one another name.")
    return emitter.data(custom) if custom or not built_in.isdisjoint(CUSTOM_OPS) else None


class _Spec:
    """What all parts of one spec share."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.layout = Layout(graph)
        self.blocks: dict[str, Any] = {}
        self.block_names = {*OPS, *CUSTOM_OPS}
        self.temporaries = (f"__{number}" for number in itertools.count(1))
        self.declared = [v for v in graph.params.values() if v not in self.layout.owned]
        self.segments = {part for v in graph.expressions for part in v.name.split(".")}
        shapes = (vertex.type.shape for vertex in graph.inputs.values())
        self.sizes = {s.text for shape in shapes for s in shape if isinstance(s, Size)}
        self._vars: dict[str, str] = {}

    def var_for(self, value: str) -> str:
        """A way to reach a constant or a size whose own name is taken."""
        if value not in self._vars:
            self._vars[value] = next(self.temporaries)
        return self._vars[value]

    def sections(self) -> dict[str, Any]:
        graph, top = self.graph, _Lines(self, None)
        vertices = top.lines()
        inputs = {_key(name): _input(vertex, top) for name, vertex in graph.inputs.items()}
        params = {_key(vertex.name): _param(vertex) for vertex in self.declared}
        sections = {
            "graphad": str(SPEC.number),
            "dtype": graph.dtype.name,
            "custom_ops": _custom_ops(graph),
            "vars": {name: emitter.expression(value) for value, name in self._vars.items()},
            "inputs": inputs,
            "params": params,
            "blocks": self.blocks,
            "vertices": vertices or "{}",
            "outputs": emitter.data(graph.outputs),
            "loss": graph.loss and emitter.data(graph.loss),
            "aliases": _aliases(graph),
            **_settings(graph),
        }
        return {name: content for name, content in sections.items() if content}


class _Lines(Printer):
    """The lines of the spec itself, or of one body."""

    def __init__(self, spec: _Spec, region: Region | None) -> None:
        self.spec, self.region = spec, region
        self.names: dict[Vertex, str] = {}

    def key(self, vertex: Vertex) -> str:
        prefix = self.spec.layout.prefixes[self.region]
        return _key(vertex.name[len(prefix) + 1 :] if prefix else vertex.name)

    def lines(self) -> dict[str, str]:
        lines = {}
        for vertex in self.spec.layout.lines[self.region]:
            text = self.expression(vertex).text
            if vertex in self.spec.layout.temporaries:
                temporary = next(self.spec.temporaries)
                lines[temporary], text = emitter.expression(text), temporary
            self.names[vertex] = self.key(vertex) if vertex.name else text
            if vertex.name:
                lines[self.names[vertex]] = emitter.expression(text)
        return lines

    def reference(self, vertex: Vertex) -> str | None:
        return self.names.get(vertex) or (self.key(vertex) if vertex.name else None)

    def constant_name(self, name: str) -> str:
        is_taken = name in self.spec.segments or name in self.spec.sizes
        return self.spec.var_for(name) if is_taken else name

    def size_name(self, name: str) -> str:
        is_taken = name in self.spec.segments or name in CONSTANTS
        return self.spec.var_for(repr(name)) if is_taken else name

    def word(self, word: str) -> str:
        return repr(word) if word in CONSTANTS or word in self.spec.sizes else word

    def implied(self, vertex: Vertex) -> Collection[str]:
        return self.spec.layout.implied.get(vertex, ())

    def functions(self, form: Vertex) -> tuple[list[str], list[str]]:
        signature, bodies = _Signature(self.spec, form), bodies_of(form)
        contents = [_BodyLines(self.spec, body, signature).content() for body in bodies]
        names = []
        for body, content in zip(bodies, contents, strict=True):
            # Several bodies have temporary names, so that their paths are not numbered.
            name = next(self.spec.temporaries) if bodies[1:] else self._block_name(form)
            arguments = [*signature.positional[body.region], *signature.captured.values()]
            self.spec.blocks[f"{name}({', '.join(arguments)})"] = content
            names.append(name)
        return names, [f"{key}={self.value(v).text}" for v, key in signature.captured.items()]

    def _block_name(self, form: Vertex) -> str:
        stem = f"{_stem(form.name, form.op)}_body"
        name = stem if stem not in self.spec.block_names else f"{stem}_{len(self.spec.blocks)}"
        name = _fresh(name, self.spec.block_names)
        self.spec.block_names.add(name)
        return name


class _Signature:
    """The arguments of the blocks that stand for the bodies of one form."""

    def __init__(self, spec: _Spec, form: Vertex) -> None:
        self.captured: dict[Vertex, str] = {}
        self.names: dict[Vertex, str] = {}  # of the bodies' own arguments
        self.positional: dict[Region, list[str]] = {}
        # The names that hide a parameter of the spec, since its path starts with them.
        self.hiding: set[str] = set()
        for body in bodies_of(form):
            lines = _Lines(spec, body.region)
            paths = (lines.key(v) for v in spec.layout.lines[body.region] if v.name)
            self.hiding |= {_head(path.removeprefix(HERE)) for path in paths}
        declared = (_head(vertex.name) for vertex in spec.declared)
        self._taken = {*self.hiding, *declared, *spec.sizes, *CONSTANTS, "name"}
        for body in bodies_of(form):
            self.positional[body.region] = list(self._name_arguments(form, body))
        self._taken |= set(form.definition.parameters)

    def _name_arguments(self, form: Vertex, body: Body) -> Iterator[str]:
        """A body is given the form's last arguments that hold vertices, tuples as tuples."""
        outline = _outline(form, body)
        given = (
            outline[0]
            if outline
            else [
                ("item" if key == "over" else key, each)
                for key, parameter in form.definition.parameters.items()
                if parameter.kind == "any" and (value := form.arguments.get(key)) is not None
                for each in (value if parameter.is_variadic else [value])
                if vertices_in(each)
            ]
        )
        while len(vertices_in(tuple(value for _, value in given))) > len(body.parameters):
            del given[0]
        parameters = iter(body.parameters)
        for stem, value in given:
            name = self._new(stem)
            for index, _ in enumerate(vertices_in(value)):
                self.names[next(parameters)] = f"{name}[{index}]" if type(value) is tuple else name
            yield name

    def capture(self, vertex: Vertex) -> str:
        if vertex not in self.captured:
            self.captured[vertex] = self._new(_stem(vertex.name, "outer"))
        return self.captured[vertex]

    def _new(self, stem: str) -> str:
        name = _fresh(stem, self._taken)
        self._taken.add(name)
        return name


class _BodyLines(_Lines):
    def __init__(self, spec: _Spec, body: Body, signature: _Signature) -> None:
        super().__init__(spec, body.region)
        self.body, self.signature = body, signature
        self.names = {vertex: signature.names[vertex] for vertex in body.parameters}

    def content(self) -> str | dict[str, str]:
        lines, results = self.lines(), self.body.results
        form = self.spec.graph.forms[self.body.region]
        is_tuple = form.type.parts and self.body != form.arguments.get("test")
        is_tuple = outline[1] if (outline := _outline(form, self.body)) else is_tuple
        result = emitter.expression(self.value(results if is_tuple else results[0], "()").text)
        return {**lines, "return": result} if lines else result

    def reference(self, vertex: Vertex) -> str | None:
        layout = self.spec.layout
        if layout.owned.get(vertex, vertex).region is self.region:
            return super().reference(vertex)
        is_declared = vertex.op == "param" and vertex not in layout.owned
        if is_declared and _head(vertex.name) not in self.signature.hiding:
            return _key(vertex.name)
        return self.signature.capture(vertex)


def _outline(form: Vertex, body: Body) -> tuple[Any, bool] | None:
    key = next(key for key, value in form.arguments.items() if value is body)
    return form.definition.outline(form, key) if form.definition.outline else None


def _key(path: str) -> str:
    is_misread = path[0].isdecimal() or path == "return" or path.startswith(HERE)
    return HERE + path if is_misread else path


def _head(path: str) -> str:
    return path.partition(".")[0]


def _stem(path: str, otherwise: str) -> str:
    stem = path.replace(".", "_")[:40]
    return stem if stem[:1].isalpha() else otherwise


def _fresh(stem: str, taken: Container[str]) -> str:
    names = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
    return next(name for name in names if name not in taken)


def _input(vertex: Vertex, printer: Printer) -> str:
    sizes = (emitter.item(printer.value(size).text) for size in vertex.type.shape)
    shape = f"[{', '.join(sizes)}]"
    dtype = _DTYPES.get(vertex.type.dtype)
    return emitter.braces({"shape": shape, "dtype": dtype}) if dtype else shape


def _aliases(graph: Graph) -> dict[str, str]:
    names: dict[str, list[str]] = {}
    for name, path in graph.aliases.items():
        names.setdefault(_key(path), []).append(emitter.quoted(name))
    return {key: f"[{', '.join(own)}]" if own[1:] else own[0] for key, own in names.items()}


def _param(vertex: Vertex) -> str:
    shape, init = vertex.type.shape, vertex.arguments["init"]
    plain = Printer()
    if isinstance(init, Data) or not (shape or isinstance(init, Init)):
        value = plain.value(init).text
        fields = {"value": value if value.startswith("[") else emitter.item(value)}
    else:
        start = str(init) if isinstance(init, Init) else plain.value(init).text
        fields = {"shape": plain.value(shape).text, "init": emitter.item(start)}
    if not vertex.arguments["trainable"]:
        fields["trainable"] = "false"
    fields |= {k: vertex.arguments[k] for k in ("dtype", "constraint") if k in vertex.arguments}
    if "doubt" in vertex.arguments:
        fields["doubt"] = emitter.quoted(vertex.arguments["doubt"])
    if "bounds" in vertex.arguments:
        fields["bounds"] = plain.value(vertex.arguments["bounds"]).text
    return fields["value"] if list(fields) == ["value"] else emitter.braces(fields)


def _settings(graph: Graph) -> dict[str, dict[str, str]]:
    settings = graph.settings
    if standardized := [name for name, vertex in graph.inputs.items() if vertex.operands]:
        settings.setdefault("data", {})["standardize"] = standardized
    return {
        section: {
            emitter.data(key): emitter.expression(_call(value))
            if key == "optimizer"
            else emitter.data(value)
            for key, value in settings.get(section, {}).items()
        }
        for section in SECTIONS
    }


def _call(value: Any) -> str:
    """An optimiser, or one of its arguments."""
    if isinstance(value, Mapping):
        arguments = (f"{key}={_call(each)}" for key, each in value["arguments"].items())
        return f"{value['name']}({', '.join(arguments)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_call, value))}]"
    return repr(value) if isinstance(value, str) else Printer().value(value).text
