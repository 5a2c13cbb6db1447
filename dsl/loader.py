"""From the text of a spec to a graph."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphad import onnx
from graphad.dsl import calls, document, limits, plugins, sections
from graphad.dsl.blocks import Line, declared_name, declared_names, parse_blocks, parse_lines
from graphad.dsl.document import Node, Scalar
from graphad.dsl.expressions import parse
from graphad.dsl.files import Files, Opened
from graphad.dsl.interpreter import Interpreter
from graphad.dsl.locating import located
from graphad.dsl.names import CONSTANTS, MISSING, Scope, Word
from graphad.dsl.ordering import referenced_names, topological_order
from graphad.dsl.source import Source, read_text
from graphad.errors import GraphadError, Location, abridge, did_you_mean, listing
from graphad.graph import scopes
from graphad.graph.graph import Graph
from graphad.graph.op import Op
from graphad.graph.vertex import CUSTOM_OPS, OPS, Vertex
from graphad.io.formats import SPEC
from graphad.ir.sizes import Size
from graphad.model import encodings, storage
from graphad.model.params import matched
from graphad.system import capacity, collector

TEXT = "<spec>"  # in place of the name of a file, for a spec that a program gives
_FORMAT_LINE = re.compile(r"(?m)^\ufeff?graphad: +([1-9][0-9]*)\b")
_KEYS = ["graphad", "dtype", "vars", "inputs", "params", "blocks", "vertices", "outputs", "loss"]
_KEYS += ["models", "weights", "aliases", "custom_ops"]
_PICKLES = (".pt", ".pth", ".pt2", ".ckpt", ".bin", ".pkl")
_PARAM_KEYS = ("shape", "init", "value", "trainable", "bounds", "constraint", "dtype", "doubt")
# Understood where a whole YAML value is a constant, as in `trainable: no`.
_YAML_WORDS = {"yes": True, "on": True, "no": False, "off": False, "null": None}
_YAML_WORDS |= {"true": True, "false": False}


def parse_spec(text: str, filename: str, vars: Mapping[str, Any] | None = None) -> Graph:
    """The graph of a spec, whose errors name `filename`."""
    return open_text(text, filename, vars, None).graph


def open_model(
    path: str | os.PathLike[str],
    vars: Mapping[str, Any] | None = None,
    opened: list[Path] | None = None,
) -> Opened:
    """A spec, a saved model or an ONNX file. `opened` collects the `models` opened so far."""
    suffix = Path(path).suffix.lower()
    if suffix == ".onnx":
        if vars:
            raise GraphadError(f"'{path}' has no vars to set", "Only a spec has them.")
        graph, values, data = onnx.read(path)
        graph = _with_data(graph, data, os.fspath(path)) if data else graph
        return Opened(graph, lambda: values)
    if suffix in _PICKLES:
        raise GraphadError(
            f"'{path}' is named as a PyTorch pickle, which graphad never opens: it can run code",
            "Convert the module with ga.from_torch. Or save its state_dict with "
            "safetensors.torch.save_file, and give that as the params of a spec.",
        )
    if suffix not in (".safetensors", ".npz"):
        return open_text(read_text(path), os.fspath(path), vars, Path(path), opened)
    saved = storage.read(path)
    if saved.spec is None:
        raise GraphadError(
            f"'{path}' holds parameters but no spec",
            "Load the spec, and give this file as its params (--params on the command line).",
        )
    whole = parse_spec(saved.spec, os.fspath(path), vars)
    for vertex in whole.expressions:  # no editor can go to a line of such a file
        vertex.location = vertex.written = vertex.location and vertex.location._replace(line=0)
    return Opened(whole, lambda: matched(whole, saved.params), saved.seed)


def _with_data(graph: Graph, text: str, filename: str) -> Graph:
    """With the `data` section that an exported file brings, checked as that of a spec is."""
    scope = Scope({}, Scope(CONSTANTS))
    reader = sections.Reader(Interpreter({}, scope), scope, graph.inputs, Path(filename), ())
    with located(Location(filename, 1, 1)):
        section = sections.read_settings({"data": _parse_yaml(text, filename)}, reader)
    return graph.replace(settings=graph.settings | section)


def with_weights(opened: Opened, file: str | os.PathLike[str], *, is_whole: bool) -> Opened:
    """With the encodings that were saved with the weights in a file, and the seed of a whole model.

    The seed says which rows were held out.
    """
    _, spec, seed = storage.read_head(file)
    root = _parse_yaml(spec or "", os.fspath(file))
    if "data" in document.entries(root, "the spec"):
        trained = _load(root, None, None, []).graph
        graph = encodings.inherited(opened.graph, trained, os.fspath(file), is_whole=is_whole)
        opened = opened._replace(graph=graph)
    return opened._replace(seed=seed) if is_whole and seed is not None else opened


def open_text(
    text: str,
    filename: str,
    vars: Mapping[str, Any] | None,
    file: Path | None,
    opened: list[Path] | None = None,
) -> Opened:
    """A spec, which may name the files that lie beside `file`."""
    if not isinstance(text, str):
        raise GraphadError(f"a spec is text, not {type(text).__name__}")
    return _load(_parse_yaml(text, filename), vars, file, [] if opened is None else opened)


def _load(
    root: Node, vars: Mapping[str, Any] | None, file: Path | None, opened: list[Path]
) -> Opened:
    with collector.paused(), located(Location(root.location.file, 1, 1)):
        loader = _Loader(root, file, opened)
        with scopes.metered(loader.interpreter.budget.count_constant):
            return loader.load(vars or {})


def parse_value(text: str) -> Any:
    """The VALUE of `--set NAME=VALUE`: a constant if it spells one, and otherwise the text."""
    constants = Scope(CONSTANTS)
    formula = parse(_as_quoted(text, Location("--set", 1)), or_text=True)
    return calls.resolve_words(Interpreter({}, constants).constant(formula, constants), None)


def _as_quoted(text: str, location: Location) -> Scalar:
    return Scalar(text, '"', Source(f'"{text}"', location.file), (0, 0), (0, len(text) + 2))


class _Loader:
    def __init__(self, root: Node, file: Path | None, opened: list[Path]) -> None:
        self.root, self.file, self.opened = root, file, opened
        self.spec = document.fields(root, "the spec", (*_KEYS, *sections.SECTIONS))
        self.variables = Scope({}, Scope(CONSTANTS))
        self.shared = Scope({}, self.variables)  # adds the sizes and the params
        self.top = Scope({}, self.shared)  # the inputs, params and vertices, by path
        blocks = parse_blocks(self.spec.get("blocks"))
        self.interpreter = Interpreter(blocks, self.shared, self._custom_ops())
        self.keys: dict[str, Scalar] = {}
        self.sizes: set[str] = set()  # of the inputs so far

    def load(self, overrides: Mapping[str, Any]) -> Opened:
        inputs, params, vertices = map(self._declarations, ("inputs", "params", "vertices"))
        if not (vertices or self.spec.keys() >= {"vertices", "outputs"}):
            hint = "List them under `vertices`, each as `name: expression`."
            location = self.spec.get("vertices", self.root).location
            raise GraphadError("the spec has no vertices", hint, location)
        lines = parse_lines(vertices)
        self._evaluate_vars(overrides)
        dtype = self._dtype()
        origin = self.root.location.file
        holder = Path(origin) if origin != TEXT else None
        set_vars = [name for name in overrides if isinstance(self.variables.values.get(name), str)]
        reader = sections.Reader(self.interpreter, self.variables, inputs, holder, set_vars)
        settings = sections.read_settings(self.spec, reader)
        files = Files(self.file, reader)
        files.open_models(self.spec.get("models"), self._open)
        self.interpreter.models = files.models
        standardized = settings.get("data", {}).pop("standardize", ())
        for name, (key, node) in inputs.items():
            self.top.values[name] = self._input(name, key, node, name in standardized)
        for name, (key, node) in params.items():
            self.top.values[name] = self.shared.values[name] = self._param(name, key, node)
        self.shared.hidden = {*inputs, *lines}
        self.interpreter.run(lines, self.top)

        aliases = settings["aliases"] = self._aliases()
        roots = [v for name, v in self.top.values.items() if not scopes.is_temporary(name)]
        graph = Graph(
            self._outputs(lines),
            self._find(self.spec["loss"]) if "loss" in self.spec else None,
            vertices=roots,
            dtype=dtype,
            settings={section: keys for section, keys in settings.items() if keys},
        )
        for path in reader.paths:
            sections.choice(path, path.text, "vertex", graph.vertices)
        known = graph.aliases
        if lost := [k for k, names in aliases.items() if any(known.get(x) != k for x in names)]:
            raise GraphadError(
                f"the alias of {listing(lost)} is for no path, or is a name that is taken",
                'Write each as `path: "other name"`, or remove it.',
                self.spec["aliases"].location,
            )
        values = files.values(graph, roots, self.spec.get("weights"))
        opened = Opened(graph, values, weight_files=files.weight_files)
        if files.weights is None:
            return opened
        with located(self.spec["weights"].location):
            return with_weights(opened, files.weights[0], is_whole=files.weights[1])

    def _custom_ops(self) -> Mapping[str, Op]:
        """The spec inside a saved file lists them all, so no op of the user's can change it."""
        if "custom_ops" in self.spec:
            return plugins.custom_ops(
                document.scalars(self.spec["custom_ops"], "the name of an op")
            )
        return CUSTOM_OPS if self.file else {}

    def _open(self, path: Path) -> Opened:
        self.opened.append(path)
        if len(self.opened) > limits.MODEL_FILES:
            hint = "A spec cannot be a model of its own, even by way of another."
            raise GraphadError(f"the spec opens more than {limits.MODEL_FILES} models", hint)
        return open_model(path, None, self.opened)

    def _aliases(self) -> dict[str, list[str]]:
        aliases = {}
        for path, (key, node) in document.entries(self.spec.get("aliases"), "aliases").items():
            items = node.items if isinstance(node, document.Sequence) else [node]
            names = [x.text for x in items if isinstance(x, Scalar) and not x.is_empty]
            if len(names) < len(items):
                raise GraphadError("expected a name here", location=node.location)
            aliases[declared_name(path, key)] = names
        return aliases

    def _declarations(self, section: str) -> dict[str, tuple[Scalar, Node]]:
        declared = {}
        for typed, (key, node) in document.entries(self.spec.get(section), section).items():
            names = (
                declared_names(typed, key) if section == "vertices" else [declared_name(typed, key)]
            )
            for name in names:
                if name in self.keys:
                    hint = "Inputs, params and vertices each need a name of their own."
                    raise document.defined_twice(f"'{name}'", self.keys[name], key, hint)
                if scopes.is_temporary(name) and section != "vertices":
                    message = f"'{name}' is the name of a temporary, which has no path"
                    raise GraphadError(message, "Choose another name.", key.location)
                self.keys[name] = key
            declared[", ".join(names)] = key, node
        return declared

    def _evaluate_vars(self, overrides: Mapping[str, Any]) -> None:
        entries = dict(document.entries(self.spec.get("vars"), "vars"))
        names = list(entries)
        for typed, value in overrides.items():
            name = unicodedata.normalize("NFKC", str(typed))
            if name not in names:
                hint = did_you_mean(name, names) or "It has no vars at all."
                location = self.spec.get("vars", self.root).location
                raise GraphadError(f"the spec has no var '{name}' to set", hint, location)
            key, _ = entries.pop(name)
            if isinstance(value, str):
                entries[name] = key, _as_quoted(value, Location(f"the var {name}", 1))
            else:
                with located(key.location):
                    self.variables.values[name] = _override(name, value)
        lines = {
            declared_name(name, key): Line(key, parse(node, or_text=True))
            for name, (key, node) in entries.items()
        }
        for name in topological_order(lines, self.variables, self.interpreter.lookup):
            try:
                value = self.interpreter.constant(lines[name].formula, self.variables, name)
            except GraphadError as error:
                if error.message.startswith("unknown name"):
                    error.remedy = f"{error.remedy} If the var is text, put it in quotes.".strip()
                raise
            self.variables.values[name] = _yaml_constant(value)

    def _constant(self, node: Node, name: str, scope: Scope | None = None) -> Any:
        return _yaml_constant(self.interpreter.constant(parse(node), scope or self.variables, name))

    def _dtype(self) -> str | None:
        if "dtype" not in self.spec:  # saved files of format 1 may leave out float32
            return None if self.file else "float32"
        node = self.spec["dtype"]
        name = str(self._constant(node, "dtype"))
        return sections.choice(node, name, "dtype", ("float32", "float64"))

    def _input(self, name: str, key: Scalar, node: Node, standardize: bool) -> Vertex:
        given = document.fields(node, f"the input '{name}'", ("shape", "dtype"), short="shape")
        if "shape" not in given or (isinstance(node, Scalar) and node.is_empty):
            hint = "Write one such as [batch, 64], or [] for a single number."
            raise GraphadError(f"the input '{name}' has no shape", hint, key.location)
        formula = parse(given["shape"])
        # A name that is no var is a size, and so is a var that holds such a name.
        for word in referenced_names(formula, self.interpreter.lookup):
            held = self.variables.find(word)
            if held is MISSING or isinstance(held, str):
                size = word if held is MISSING else held
                if size.isidentifier():
                    self.shared.values[word] = Size.named(str(size))
        shape = self.interpreter.constant(formula, self.shared, name)
        dtype = self._constant(given["dtype"], name) if "dtype" in given else "float"
        with located(key.location, name):
            shape, dtype = calls.resolve_words(shape), calls.resolve_words(dtype, None)
            vertex: Vertex = OPS["input"].public(name, shape, dtype, standardize=standardize)
        self._add_sizes(vertex)
        return vertex

    def _add_sizes(self, vertex: Vertex) -> None:
        named = (size for size in vertex.shape if isinstance(size, Size) and size.is_name)
        sizes = {size.text: size for size in named if size.text not in self.sizes}
        if not sizes:
            return
        self.sizes.update(sizes)
        for name, value in self.variables.values.items():
            if isinstance(value, str) and value in sizes:
                self.shared.values[name] = sizes[value]
        self.shared.values |= {k: v for k, v in sizes.items() if k not in self.variables.values}

    def _param(self, name: str, key: Scalar, node: Node) -> Vertex:
        given = document.fields(node, f"the parameter '{name}'", _PARAM_KEYS, short="value")
        arguments = {
            field: self._constant(value, name, self.shared if field == "shape" else None)
            for field, value in given.items()
            if field != "doubt"
        }
        doubt = document.scalar(given["doubt"], "a reason").text if "doubt" in given else None
        with located(key.location, name):
            op = OPS["param"]
            for field, value in arguments.items():
                arguments[field] = calls.resolve_words(
                    value, calls.words_of(op, op.parameters[field])
                )
            return op(name=name, doubt=doubt, **arguments)

    def _outputs(self, lines: Mapping[str, Line]) -> list[Vertex]:
        if "outputs" in self.spec:
            return list(map(self._find, document.scalars(self.spec["outputs"], "a vertex")))
        unused = (name for name in lines if name not in self.top.used)
        return [self.top.values[name] for name in unused if not scopes.is_temporary(name)]

    def _find(self, node: Node) -> Vertex:
        path = unicodedata.normalize("NFKC", document.scalar(node, "the name of one vertex").text)
        with located(node.location):
            vertex = None if path.endswith(".") else self.top.find(path)
            if not isinstance(vertex, Vertex) or scopes.is_temporary(path):
                hint = did_you_mean(path, self.keys)
                if not path.replace(".", "_").isidentifier():
                    hint = "Give an expression a line under `vertices`, and list names as [a, b]."
                raise GraphadError(f"unknown vertex '{abridge(path, 60)}'", hint)
        return vertex


def _parse_yaml(text: str, filename: str) -> Node:
    """The tree of a spec whose format is known. A later one may break any rule of this one."""
    hint = "Keep large arrays in a .safetensors file, and use repeat or scan."
    try:
        with collector.paused(), located(Location(filename, 1, 1)):
            capacity.require(limits.BYTES_PER_CHARACTER * len(text), "reading the spec", hint)
            root = document.compose(Source(text, filename))
    except GraphadError:
        if stated := _FORMAT_LINE.search(text):
            line = text.count("\n", 0, stated.start(1)) + 1
            SPEC.check(stated[1], "the spec", Location(filename, line))
        raise
    if isinstance(root, document.Mapping) and "graphad" in root.entries:
        number = document.scalar(root.entries["graphad"][1], "the number of the format")
        SPEC.check(number.text, "the spec", number.location)
    return root


def _yaml_constant(value: Any) -> Any:
    if type(value) is list:
        return [_yaml_constant(item) for item in value]
    return _YAML_WORDS.get(value.lower(), value) if isinstance(value, Word) else value


def _override(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_override(name, item) for item in value]
    if not isinstance(value, int | float | str | None):
        raise GraphadError(
            f"the var '{name}' cannot be set to a {type(value).__name__}",
            "Give a number, a word, true, false, none or a list.",
        )
    return value
