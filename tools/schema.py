"""Writes the JSON Schema of specs from the loader's tables: `make reference`.

The tables give the keys, choices, ranges and defaults. This file adds the wording, and a key
without any stops it. The schema must pass all that loads, so it leaves expressions to the loader.
"""

import inspect
import json

from graphad.dsl import loader, sections
from graphad.edit.layers import ACTIVATIONS
from graphad.graph import initial
from graphad.graph.vertex import OPS
from graphad.io.formats import SPEC
from graphad.ops import declarations
from graphad.optim.config import FACTORIES
from graphad.searching import settings as search
from graphad.training import settings as train

DESCRIPTIONS = {
    "graphad": "The version of the format.",
    "dtype": "The precision of floats: float32 unless stated.",
    "vars": "Constants by name. `--set NAME=VALUE` replaces one.",
    "inputs": "The shape of each input, such as [batch, 64]. The data decides any named size.",
    "inputs.shape": "Whole numbers, vars and names of sizes; [] for a single number.",
    "inputs.dtype": "The kind of its elements: float unless stated.",
    "params": "Parameters by name, each with its starting value or with a mapping.",
    "params.shape": "Whole numbers and vars. It cannot depend on the data.",
    "params.init": "A number, or how the starting value is drawn.",
    "params.value": "The starting value: a number, or lists of numbers.",
    "params.trainable": "Whether training and fitting change it.",
    "params.dtype": "complex, for a parameter with a real and an imaginary part.",
    "params.doubt": "Why an imported weight may not be what it seems. It then cannot train.",
    "params.constraint": "Along the last axis, it rises or is shares that sum to 1.",
    "params.bounds": "Its range in a fit, such as [0, inf].",
    "blocks": "Functions by signature, such as `skip(h, units=8)`. "
    "A body is an expression, a chain, or lines with a `return`.",
    "vertices": "`name: expression`, in any order. A list is a chain: `_` is the step before.",
    "outputs": "The vertices that a run gives. By default, those that no other line reads.",
    "loss": "The scalar vertex to differentiate.",
    "models": "Other model files by name, which are called like blocks.",
    "models.file": "A spec, a saved model or an ONNX file, in the spec's folder.",
    "models.outputs": "The vertices that a call gives, in place of that model's outputs.",
    "weights": "A .safetensors or .npz file of starting values.",
    "weights.file": "A .safetensors or .npz file in the spec's folder.",
    "weights.rename": "For the start of a name in the file, that of a path; none leaves it out.",
    "weights.strict": "Whether the file and the graph must have the same parameters.",
    "aliases": "For a path, another name, or a list of them, that data and results use.",
    "custom_ops": "The only ops that are the user's own. Each must be defined.",
    "data": "The data file, its columns and their encodings.",
    "data.file": "A table or a file of arrays, relative to the spec. `--data` replaces it.",
    "data.columns": "For each input a column, a glob or a list. By default, the input's name.",
    "data.standardize": "The inputs that are shifted and scaled to mean 0 and deviation 1.",
    "data.missing": "What becomes of a row with an empty cell: an error unless stated.",
    "data.missing_values": "More cells that count as missing, such as MM or -999.",
    "data.all_rows": "Takes as data the rows that look like summaries, or start with #, and fit.",
    "data.classes": "For a column, its classes in order.",
    "data.infer_classes": "Whether a column of text that `classes` lacks gets classes of its own.",
    "data.fill": "For each input, the means that fill its empty cells. Training writes these.",
    "data.predicts": "For a column that no input reads, the vertex that scores its classes.",
    "data.trained_on": "The checksum, seed and held-out share of the training rows.",
    "data.validation": "Separate rows to validate on, in place of a share of the file's.",
    "data.images": "The inputs that are images, each with how to resize, scale and augment them.",
    "data.text": "The inputs that are token ids, each with its tokenizer and its mask.",
    "data.decimal": "The decimal mark, for a file whose cells do not tell.",
    "data.header": "The names of the columns, for a file that has none.",
    "data.sheet": "The sheet of a workbook.",
    "train": "The optimiser and the settings of `graphad train`.",
    "train.optimizer": "A call such as adam(lr=1e-3). The rate may be a schedule: cosine(1e-3).",
    "train.epochs": "Passes through the training rows.",
    "train.batch": "Rows in a step.",
    "train.validation": "The share of the rows to hold out.",
    "train.shuffle": "Whether each epoch has a new order.",
    "train.metrics": "Scalar vertices to report after each epoch.",
    "train.monitor": "What chooses the best epoch: min(vertex) or max(vertex).",
    "train.patience": "Stops after this many epochs without a new best.",
    "fit": "The settings of `graphad fit`.",
    "fit.likelihood": "Says that the loss is a negative log-likelihood, summed or averaged.",
    "fit.level": "The coverage of the intervals.",
    "fit.evaluations": "Roughly how many evaluations to give up after.",
    "fit.starts": "From how many starting points to search.",
    "fit.intervals": "Which intervals follow the loss: all with `profile`, else those that must.",
    "fit.derived": "Vertices that get estimates and intervals too.",
    "fit.fix": "Parameters to hold: globs, or elements such as `w[2]`.",
    "fit.dtype": "The precision of the fit: by default float64.",
    "sample": "The settings of `graphad sample`.",
    "sample.draws": "How many draws each chain keeps.",
    "sample.tune": "Draws before those, in which the sampler adapts.",
    "sample.chains": "The number of chains.",
    "sample.seed": "Decides all that is random. By default, the model's.",
    "sample.target_accept": "Nearer to 1, steps are shorter, and diverge less often.",
    "sample.max_depth": "A draw takes at most 2 ** max_depth gradients.",
    "sample.derived": "Vertices to compute for each draw.",
    "search": "The settings of `graphad search`.",
    "search.population": "Candidates in a generation.",
    "search.generations": "How many generations there are.",
    "search.tournament": "A parent is the best of this many, drawn at random.",
    "search.epochs": "How long each child trains.",
    "search.max_params": "No candidate has more parameters.",
    "search.elites": "How many of the best pass unchanged to the next generation.",
    "search.changes": "The most mutations that a child gets.",
    "search.validation": "The share of the rows that gives the scores.",
    "search.test": "A share of the rows on which only the winner is scored.",
    "search.activations": "The activations that mutations may use.",
    "search.protect": "Globs of vertices whose ops and shapes must stay.",
    "search.crossover": "The chance that a child takes a segment from a second parent.",
    "search.mutations": "The mutations that are on: a list, or weights by name.",
    "search.width_step": "A width is multiplied or divided by up to 1 plus this.",
    "search.monitor": "The score: min(vertex) or max(vertex).",
}

_DEFAULTS = {"train": train._DEFAULTS, "search": search._DEFAULTS}
_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_SCALAR = {"type": ["string", "number", "boolean", "null"]}  # `no` and `null` can be names
_TEXT = {"type": ["string", "number", "boolean"]}
_VALUE = {"type": [*_SCALAR["type"], "array"]}
_SHAPE = {"type": ["array", "string", "integer"]}
_LIST = {"type": [*_TEXT["type"], "array"], "items": _SCALAR}
_LINE = {"$ref": "#/definitions/line"}
# Between braces, YAML cuts `adam(lr=1, eps=2)` at the comma, and the loader joins the pieces.
_PIECES = {"[=)]": {"type": "null"}}


def _named(each):
    return {"type": ["object", "null"], "additionalProperties": each}


def _closed(properties, **more):
    return _named(False) | {"properties": properties, "patternProperties": _PIECES} | more


def _described(section, schemas, keys=None):
    return {
        key: {"description": DESCRIPTIONS[f"{section}.{key}".lstrip(".")]} | schemas[key]
        for key in keys or schemas
    }


def _short_or(short, mapping):
    """Either form. A mapping's own keywords say nothing of other types."""
    return mapping | {"type": [*short["type"], "object"]}


def _listed(words):
    return {"anyOf": [{"enum": list(words)}, {"type": "array", "items": {"enum": list(words)}}]}


def _usage(name, function):
    """A call with the arguments that it cannot do without."""
    given = inspect.signature(function).parameters.values()
    needed = [p.name for p in given if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD]
    return f"{name}({', '.join(needed)})"


def _range(number):
    """A range ends at 0 or at 1, so its test tells where."""
    assert not number.fits(-0.5)
    low = 0 if number.fits(0) or number.fits(0.5) else 1
    found = {"minimum" if number.fits(low) else "exclusiveMinimum": low}
    if not number.fits(2):
        found["maximum" if number.fits(1) else "exclusiveMaximum"] = 1
    return found | {"type": ["integer" if number.kind is int else "number", "string"]}


class _Schema:
    """A word may be the name of a var, so it is checked only in a spec where no var can fit."""

    def __init__(self, *, has_vars, has_text_vars):
        self.has_vars, self.has_text_vars = has_vars, has_text_vars

    def computed(self, *words):
        """Text that the loader evaluates."""
        if self.has_vars:
            return {}
        pattern = "|".join([f"^(?!{_NAME}$)", *(f"^{word}$" for word in words)])
        return {"pattern": pattern, "patternErrorMessage": "This is neither a value nor a var."}

    def one_of(self, words):
        other = {"type": "string", **({} if self.has_text_vars else {"pattern": " if "})}
        return {"anyOf": [{"enum": list(words)}, other]}

    def flag(self):
        typed = ("yes", "no", "on", "off")
        words = [word for each in typed for word in (each, each.title(), each.upper())]
        return {"type": ["boolean", "string"]} | self.computed("true", "false", *words)

    def optimizer(self):
        makers = FACTORIES.items()
        names = [name for name, f in makers if f.__annotations__["return"] == "Optimizer"]
        if self.has_text_vars:
            return {"type": "string", "examples": [f"{name}(lr=1e-3)" for name in names]}
        message = f"The optimisers are {', '.join(names)}."
        return {"pattern": rf"^\(?({'|'.join(names)})\b| if ", "patternErrorMessage": message}

    def setting(self, read):
        if isinstance(read, sections.Number):
            return _range(read) | self.computed()
        if isinstance(read, sections.OneOf):
            return self.one_of(read.choices)
        if isinstance(read, sections.ByInput):
            return _named(_closed({key: {} for key in read.options}))
        weights = {key: {"type": ["number", "string"], "minimum": 0} for key in search.MUTATIONS}
        return {
            sections.flag: self.flag(),
            sections._predicts: _named(_TEXT),
            sections._trained_on: _closed(dict.fromkeys(sections._TRAINED_ON, _SCALAR)),
            sections._optimizer: self.optimizer(),
            sections._mutations: {"anyOf": [*_listed(weights)["anyOf"], _closed(weights)]},
            **dict.fromkeys([sections._names, sections._inputs, sections._paths], _LIST),
            **dict.fromkeys([sections._columns, sections._classes, sections._fill], _named(_LIST)),
        }.get(read, _TEXT)

    def section(self, name):
        settings = {key: self.setting(read) for key, read in sections.SECTIONS[name].items()}
        if name == "search":
            settings["activations"] = _listed(ACTIVATIONS)
        for key, default in _DEFAULTS.get(name, {}).items():
            if isinstance(default, int | float):
                settings[key] = settings[key] | {"default": default}
        return _closed(_described(name, settings))

    def spec(self):
        schemes = [str(initial.scheme(name)) for name in initial.SCHEMES]
        init = {"type": ["string", "number", "array"], "examples": [*initial.NUMBERS, *schemes]}
        param = {"shape": _SHAPE, "value": _VALUE, "trainable": self.flag()}
        param["init"] = init | self.computed(*initial.NUMBERS, *initial.SCHEMES, "pi", "inf", "nan")
        param["dtype"] = self.one_of(["float", "complex"])
        param["constraint"] = self.one_of(["ordered", "simplex"])
        param["doubt"] = _TEXT
        param["bounds"] = {"type": ["array", "string"], "minItems": 2, "maxItems": 2}
        input_ = {"shape": _SHAPE, "dtype": self.one_of(declarations._KINDS)}
        model = {"file": _TEXT, "outputs": _LIST}
        weights = {"file": _TEXT, "rename": _named(_SCALAR), "strict": self.flag()}

        def entry(section, short, schemas, keys=None, **more):
            return _short_or(short, _closed(_described(section, schemas, keys), **more))

        body = _short_or(_VALUE, _named(_LINE) | {"required": ["return"]})
        versions = range(1, SPEC.number + 1)
        top = {
            "graphad": {"enum": [*versions, *map(str, versions)]},
            "dtype": self.one_of(["float32", "float64"]),
            "vars": _named(_VALUE),
            "inputs": _named(entry("inputs", _SHAPE, input_, required=["shape"])),
            "params": _named(entry("params", _VALUE, param, loader._PARAM_KEYS)),
            "blocks": _named(body | {"anyOf": [_LINE, {"type": "object"}]}),
            "vertices": _named(_LINE),
            "outputs": _LIST,
            "loss": _TEXT,
            "models": _named(entry("models", _TEXT, model, required=["file"])),
            "weights": entry("weights", _TEXT, weights, required=["file"]),
            "aliases": _named(_LIST),
            "custom_ops": _LIST,
            **{name: self.section(name) for name in sections.SECTIONS},
        }
        return _closed(_described("", top, [*loader._KEYS, *sections.SECTIONS]))


def _beyond(strict, lenient):
    """What one schema demands beyond another of the same structure."""
    if not (isinstance(strict, dict) and isinstance(lenient, dict)):
        return strict
    return {k: _beyond(v, lenient.get(k)) for k, v in strict.items() if v != lenient.get(k)}


def schema():
    lenient = _Schema(has_vars=True, has_text_vars=True).spec()
    numeric = _Schema(has_vars=True, has_text_vars=False).spec()
    strict = _Schema(has_vars=False, has_text_vars=False).spec()
    no_text = {"additionalProperties": {"pattern": "^[-+0-9.eE]+$"}}  # YAML 1.1 has 1e-3 as text
    ops = [op for op in OPS.values() if op.is_public and op.name != "input"]
    usages = sorted(_usage(op.name, op.public) for op in ops)
    whole = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "`make reference` writes this file.",
        "title": "A graphad spec",
        **lenient,
        "type": "object",
        "required": ["vertices"],
        "allOf": [
            {"if": {"properties": {"vars": no_text}}, "then": _beyond(numeric, lenient)},
            {"if": {"required": ["vars"]}, "else": _beyond(strict, numeric)},
        ],
        "definitions": {"line": _VALUE | {"items": _LINE, "examples": usages}},
    }
    return json.dumps(whole, indent=1) + "\n"
