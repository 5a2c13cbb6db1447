"""The sections that say how to use a graph. They become plain data in `Graph.settings`."""

from __future__ import annotations

import ast
import math
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from graphad.data import tokens
from graphad.dsl import document
from graphad.dsl.calls import resolve_words
from graphad.dsl.document import Node, Scalar
from graphad.dsl.expressions import parse, parse_expression
from graphad.dsl.interpreter import Interpreter
from graphad.dsl.locating import located
from graphad.dsl.names import Scope
from graphad.errors import GraphadError, abridge, did_you_mean
from graphad.io import archives
from graphad.io.references import FileReference, beside
from graphad.optim.config import FACTORIES, bind, from_config
from graphad.optim.optimizer import Optimizer
from graphad.system.constraints import UnknownArgumentError


@dataclass
class Reader:
    interpreter: Interpreter
    variables: Scope
    inputs: Collection[str]
    holder: Path | None  # the file that the spec came from
    set_vars: Collection[str]
    paths: list[Scalar] = field(default_factory=list)  # to be checked once the graph is whole

    def constant(self, node: Node) -> Any:
        return self.interpreter.constant(parse(node), self.variables)

    def is_set(self, node: Node) -> bool:
        """Whether it names a var that the user has set, and so is their own choice."""
        return isinstance(node, Scalar) and not node.style and node.text in self.set_vars

    def text(self, node: Node, what: str) -> str:
        """As typed, unless it is the name of a var that holds text."""
        scalar = document.scalar(node, what)
        held = None if scalar.style else self.variables.values.get(scalar.text)
        return str(held) if isinstance(held, str) else scalar.text


Read = Callable[[Reader, Node, str], Any]


def choice(node: Node, text: str, what: str, choices: Collection[str]) -> str:
    name = unicodedata.normalize("NFKC", text)
    if name not in choices:
        message = f"unknown {what} '{abridge(name, 60)}'"
        raise GraphadError(message, did_you_mean(name, choices), node.location)
    return name


def _file(reader: Reader, node: Node, key: str) -> str:
    name = reader.text(node, "a file name")
    if reader.holder is None or reader.is_set(node):
        return name
    held = FileReference(name.replace("\\", "/"))
    held.holder = reader.holder
    return held


def _columns(reader: Reader, node: Node, key: str) -> dict[str, str | list[str]]:
    def names(value: Node) -> str | list[str]:
        texts = [reader.text(item, "a column") for item in document.scalars(value, "a column")]
        return texts if isinstance(value, document.Sequence) else texts[0]

    entries = document.entries(node, key).items()
    return {choice(at, name, "input", reader.inputs): names(value) for name, (at, value) in entries}


def _names(reader: Reader, node: Node, key: str) -> list[str]:
    items = document.scalars(node, "a name")
    names = [item.text for item in items]
    if len(set(names)) < len(names):
        again = next(item for index, item in enumerate(items) if item.text in names[:index])
        raise GraphadError(f"'{abridge(again.text, 60)}' is listed twice", "", again.location)
    return names


def _classes(reader: Reader, node: Node, key: str) -> dict[str, list[str]]:
    entries = document.entries(node, key).values()
    return {column.text: _names(reader, value, key) for column, value in entries}


def _fill(reader: Reader, node: Node, key: str) -> dict[str, list[float]]:
    number = Number("a finite number", float, math.isfinite)
    return {
        choice(at, name, "input", reader.inputs): [
            number(reader, item, key) for item in document.scalars(value, "a number")
        ]
        for name, (at, value) in document.entries(node, key).items()
    }


def _predicts(reader: Reader, node: Node, key: str) -> dict[str, str]:
    entries = document.entries(node, key).values()
    return {column.text: reader.text(value, "the path of a vertex") for column, value in entries}


def _inputs(reader: Reader, node: Node, key: str) -> list[str]:
    items = document.scalars(node, "the name of an input")
    return [choice(item, item.text, "input", reader.inputs) for item in items]


def _paths(reader: Reader, node: Node, key: str) -> list[str]:
    items = document.scalars(node, "the path of a vertex")
    reader.paths += items
    return [unicodedata.normalize("NFKC", item.text) for item in items]


@dataclass(frozen=True)
class OneOf:
    choices: tuple[str, ...]

    def __call__(self, reader: Reader, node: Node, key: str) -> str:
        return choice(node, reader.text(node, "a word"), f"value for '{key}':", self.choices)


@dataclass(frozen=True)
class Number:
    noun: str
    kind: type
    fits: Callable[[float], bool]

    def __call__(self, reader: Reader, node: Node, key: str) -> Any:
        value = resolve_words(reader.constant(node))
        if type(value) not in (int, float) or not self.fits(value):
            message = f"'{key}' must be {self.noun}, not {abridge(repr(value), 40)}"
            raise GraphadError(message, location=node.location)
        return self.kind(value)


def flag(reader: Reader, node: Node, key: str) -> bool:
    value = reader.constant(node)
    words = ("true", "yes", "on", "false", "no", "off")
    return choice(node, str(value).lower(), f"value for '{key}':", words) in words[:3]


def _optimizer(reader: Reader, node: Node, key: str) -> dict[str, Any]:
    """A call of `ga.optim`, with calls among its arguments, as nested names and arguments."""
    expression = parse_expression(document.scalar(node, "a call such as adam(lr=1e-3)"))

    def constant(tree: ast.expr) -> Any:
        return reader.interpreter.constant(replace(expression, tree=tree), reader.variables)

    def chosen(tree: ast.expr) -> ast.expr:
        while isinstance(tree, ast.IfExp):
            tree = tree.body if resolve_words(constant(tree.test)) else tree.orelse
        return tree

    def argument(tree: ast.expr) -> Any:
        match tree := chosen(tree):
            case ast.List(items) | ast.Tuple(items):
                return list(map(argument, items))
            case ast.Call(ast.Name() as function):
                name = expression.name(function)
                if name in FACTORIES or not reader.interpreter.lookup(name):
                    return call(tree)
        return _plain(resolve_words(constant(tree)))

    def call(tree: ast.expr) -> dict[str, Any]:
        made = tree if isinstance(tree, ast.Call) else ast.Call(tree, [], [])
        typed = expression.name(made.func) if isinstance(made.func, ast.Name) else expression.text
        held = reader.variables.values.get(typed)
        name = choice(node, held if isinstance(held, str) else typed, "optimizer", FACTORIES)
        keywords = {expression.name(each): each for each in made.keywords}
        with located(expression.locate(tree)):
            given = {keyword: argument(each.value) for keyword, each in keywords.items()}
            config = {"name": name, "arguments": bind(name, list(map(argument, made.args)), given)}
            try:
                from_config(config)
            except UnknownArgumentError as error:
                error.location = expression.locate(keywords.get(error.key, tree))
                raise
        return config

    config = call(chosen(expression.tree))
    if not isinstance(from_config(config), Optimizer):
        hint = "A schedule or a group goes inside one, as in adam(lr=cosine(1e-3))."
        raise GraphadError(f"{config['name']} is no optimiser", hint)
    return config


def _mutations(reader: Reader, node: Node, key: str) -> dict[str, float]:
    """Weights by name, or a list of those that are to be equally likely."""
    known: tuple[str, ...] = ("grow", "shrink", "insert", "remove", "connect", "disconnect")
    known += ("kernel", "activation", "lr")
    if not isinstance(node, document.Mapping):
        items = document.scalars(node, "a mutation")
        return {choice(item, item.text, "mutation", known): 1.0 for item in items}
    weight = Number("a weight, 0 or more", float, lambda n: 0 <= n < math.inf)
    entries = document.entries(node, key).items()
    return {
        choice(at, k, "mutation", known): weight(reader, value, k) for k, (at, value) in entries
    }


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return [_plain(item) for item in value]
    if not isinstance(value, int | float | str | None):
        raise GraphadError("a setting must be a number, a word or a list")
    return str(value) if isinstance(value, str) else value


_COUNT = Number("a whole number, 1 or more", int, lambda n: n >= 1 and n % 1 == 0)
_WHOLE = Number("a whole number, 0 or more", int, lambda n: n >= 0 and n % 1 == 0)
_SHARE = Number("a share of the rows, from 0 to below 1", float, lambda n: 0 <= n < 1)


@dataclass(frozen=True)
class ByInput:
    """Some options for each of some inputs."""

    options: Mapping[str, Read]
    required: str = ""

    def __call__(self, reader: Reader, node: Node, key: str) -> dict[str, dict[str, Any]]:
        found = {}
        for name, (at, value) in document.entries(node, key).items():
            given = document.entries(value, f"'{name}' under `{key}`", self.options)
            if self.required and self.required not in given:
                raise GraphadError(f"'{name}' has no `{self.required}`", "", at.location)
            options = {k: self.options[k](reader, each, k) for k, (_, each) in given.items()}
            found[choice(at, name, "input", reader.inputs)] = options
        return found


def _numbers(number: Number) -> Read:
    return lambda reader, node, key: [
        number(reader, x, key) for x in document.scalars(node, "a number")
    ]


def _input(reader: Reader, node: Node, key: str) -> str:
    return choice(node, reader.text(node, "the name of an input"), "input", reader.inputs)


def _tokenizer(reader: Reader, node: Node, key: str) -> str:
    """The file's content goes into the settings, so that every copy of the model has it."""
    name = reader.text(node, "the name of a tokenizer.json")
    if name.startswith(tokens.PACKED):
        return name
    hint = "Put it in the spec's folder, or make its name a var and give that with --set."
    file = Path(name) if reader.is_set(node) else beside(reader.holder or Path("spec"), name, hint)
    return tokens.packed(archives.content_of(file))


_IMAGES: dict[str, Read] = {
    "resize": _COUNT,
    "mean": _numbers(Number("a finite number", float, math.isfinite)),
    "std": _numbers(Number("a number above 0", float, lambda n: 0 < n < math.inf)),
    "augment": lambda reader, node, key: [
        choice(item, item.text, "augmentation", ("crop", "flip"))
        for item in document.scalars(node, "a word")
    ],
}
_TEXT: dict[str, Read] = {
    "tokenizer": _tokenizer,
    "mask": _input,
    "types": _input,
    "max_length": _COUNT,
}
_TRAINED_ON: dict[str, Read] = {
    "checksum": lambda reader, node, key: reader.text(node, "a checksum"),
    "seed": Number("a whole number", int, lambda n: n % 1 == 0),
    "held_out": _SHARE,
}


def _trained_on(reader: Reader, node: Node, key: str) -> dict[str, Any]:
    fields = document.fields(node, key, _TRAINED_ON).items()
    return {name: _TRAINED_ON[name](reader, value, name) for name, value in fields}


def _monitor(reader: Reader, node: Node, key: str) -> str:
    return reader.text(node, "a vertex, as in max(accuracy)")


# How to read each key of each section. `make reference` writes schema.json from this.
SECTIONS: dict[str, dict[str, Read]] = {
    "data": {
        "file": _file,
        "validation": _file,
        "columns": _columns,
        "images": ByInput(_IMAGES),
        "text": ByInput(_TEXT, required="tokenizer"),
        "standardize": _inputs,
        "missing": OneOf(("error", "drop", "mean", "keep")),
        "missing_values": _names,
        "all_rows": flag,
        "classes": _classes,
        "infer_classes": flag,
        "fill": _fill,
        "predicts": _predicts,
        "trained_on": _trained_on,
        "decimal": OneOf(("point", "comma")),
        "header": _names,
        "sheet": lambda reader, node, key: reader.text(node, "the name of a sheet"),
    },
    "train": {
        "optimizer": _optimizer,
        "epochs": _COUNT,
        "batch": _COUNT,
        "validation": _SHARE,
        "shuffle": flag,
        "metrics": _paths,
        "monitor": _monitor,
        "patience": _COUNT,
    },
    "fit": {
        "likelihood": OneOf(("sum", "mean")),
        "level": Number("a number between 0 and 1", float, lambda n: 0 < n < 1),
        **dict.fromkeys(["evaluations", "starts"], _COUNT),
        "intervals": OneOf(("auto", "profile")),
        "derived": _paths,
        "fix": _names,
        "dtype": OneOf(("float32", "float64")),
    },
    "sample": {
        **dict.fromkeys(["draws", "tune", "chains", "max_depth"], _COUNT),
        "seed": _WHOLE,
        "target_accept": Number("a number between 0 and 1", float, lambda n: 0 < n < 1),
        "derived": _paths,
    },
    "search": {
        **dict.fromkeys(
            ["population", "generations", "tournament", "epochs", "max_params"], _COUNT
        ),
        **dict.fromkeys(["elites", "changes"], _WHOLE),
        **dict.fromkeys(["validation", "test"], _SHARE),
        **dict.fromkeys(["activations", "protect"], _names),
        "crossover": Number("a chance from 0 to 1", float, lambda n: 0 <= n <= 1),
        "mutations": _mutations,
        "width_step": Number("a number above 0", float, lambda n: 0 < n < math.inf),
        "monitor": _monitor,
    },
}


def _refuse_misplaced_arguments(train: Node | None) -> None:
    """An optimiser's arguments are often written beside it, as other tools have them."""
    for name, (key, value) in document.entries(train, "train").items():
        argument = "lr" if name in ("learning_rate", "learning-rate", "rate") else name
        if argument in ("lr", "weight_decay", "momentum", "betas", "eps"):
            text = abridge(value.text, 40) if isinstance(value, Scalar) else "..."
            call = f"{'sgd' if argument == 'momentum' else 'adam'}({argument}={text})"
            hint = f"It is an argument of the optimiser, as in `optimizer: {call}`."
            raise GraphadError(f"train has the unknown key '{name}'", hint, key.location)


def read_settings(spec: Mapping[str, Node], reader: Reader) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    _refuse_misplaced_arguments(spec.get("train"))
    for section, table in SECTIONS.items():
        for key, (_, node) in document.entries(spec.get(section), section, table).items():
            with located(node.location):
                settings.setdefault(section, {})[key] = table[key](reader, node, key)
    return settings
