"""Specs with one thing wrong: an op's argument, a key's value, a token or a byte."""

import ast
import copy
import json
import re
from pathlib import Path

import yaml

from graphad.dsl.calls import op_named
from tests.ops.cases import CASES

SPECS = Path(__file__).parents[2] / "specs"
NUMBERS = ["0", "-1", "1", "7", "70", "0.5", "-0.5", "nan", "inf", "-inf", "1e-320", "1e308"]
NUMBERS += ["10**6", "-10**6", "2**31", "10**12", "-10**12", "2**63 - 1", "-2**63", "10**30"]
STRAYS = [*NUMBERS, *(f"[{n}]" for n in NUMBERS), *(f"[{n}, {n}]" for n in NUMBERS)]
STRAYS += ["none", "true", "''", "'word'", "same", "relu", "[]", "()", "[[]]", "[[], []]", "..."]
STRAYS += ["[none]", "[true]", "['a']", "[[1, 2], [3]]", "[[0, 10**12]]", "[1, [2]]", "(v, v)"]
STRAYS += ["batch", "-batch", "[batch, batch]", "batch * 10**30", "7 // (batch - 4)", "[v, ids]"]
STRAYS += ["v", "ids", "v > 0", "v[:0]", "v[0, 0]", "split(v, 3, 1)", "normal(1)", str([1] * 70)]
STRAYS += [f"ones({[1] * 32})", "[v, 1.5]", "[[0], ids]", "[batch, 0.5]"]
STRAYS += ["zeros([0, 10**12])", "ones([10**6, 10**6])", "ones([1, 1, 0, 0])", "zeros([0, 0])"]
_FORMS = [
    "repeat(f, v, times=2)",
    "scan(f, v, times=2)",
    "scan(g, v[0], over=v, axis=0)",
    "cond(v[0, 0] > 0, f, relu, v)",
    "checkpoint(f, v)",
    "fixed_point(f, v, tol=0.1, max_steps=9)",
    "grad(sum(v), v)",
    "jvp(exp(v), v, v)",
    "vjp(exp(v), v, v)",
    "l2_penalty(dense(v, 2))",
    "l1_penalty(dense(v, 2))",
    "param([2, 2], init=orthogonal)",
    "param(value=[1, 2])",
]
_TEMPLATES = [
    "v[{}]",
    "v[:, {}]",
    "v[{}:]",
    "v[::{}]",
    "v[:, :{}]",
    "({})[0]",
    "({})[ids]",
    "~({})",
]
_TEMPLATES += [f"v {sign} ({{}})" for sign in ["+", "//", "%", "**", "@", "<", "==", "&"]]
_TEMPLATES += [f"({{0}}) {sign} ({{0}})" for sign in ["*", "/", "%", "**", "@", "<", "==", "|"]]
_TEMPLATES += ["{}", "v if {} else v", "f({})", "param([2], normal({}))", "__empty({}, 'int64')"]
_TEMPLATES += ["param([2], uniform(-1e308, {}))", "__empty([0], {})", "param({}, orthogonal)"]


def spec_of(expression, inputs):
    inputs = {"v": ["batch", 3], "ids": {"shape": ["batch"], "dtype": "int"}, **inputs}
    blocks = {"f(z)": "tanh(z) / 2", "g(z, item)": "z * item"}
    return json.dumps({"inputs": inputs, "blocks": blocks, "vertices": {"y": expression}})


def _calls():
    """For each op and number of arguments, one right call with its inputs."""
    found = {}
    inputs = [{k: {"shape": v.shape, "dtype": v.dtype} for k, v in c.inputs.items()} for c in CASES]
    given = zip((case.expression for case in CASES), inputs, strict=True)
    for text, shapes in [*given, *((form, {}) for form in _FORMS)]:
        for call in ast.walk(ast.parse(text)):
            if isinstance(call, ast.Call) and op_named(getattr(call.func, "id", "")):
                key = call.func.id, *(each.arg for each in call.keywords)
                found.setdefault(key, (call, shapes))
    return found.values()


def slots():
    """Specs in which `STRAY` stands for an operand, or for an argument of an op, each in turn."""
    yield from (spec_of(template.format("STRAY"), {}) for template in _TEMPLATES)
    for call, inputs in _calls():
        given = {each.arg: ast.unparse(each.value) for each in call.keywords}
        for place, name in enumerate(op_named(call.func.id).parameters):
            args = [ast.unparse(each) for each in call.args]
            keywords = given if place < len(args) else given | {name: "STRAY"}
            args[place : place + 1] = ["STRAY"] * (place < len(args))
            listed = ", ".join([*args, *(f"{key}={value}" for key, value in keywords.items())])
            yield spec_of(f"{call.func.id}({listed})", inputs)


# Every section and key, with a value that is right.
WHOLE = yaml.safe_load("""
graphad: 1
dtype: float64
vars: {width: 2, rate: 0.1}
inputs: {x: [batch, 2], y: {shape: [batch], dtype: int}}
params:
  gain: 1.0
  offset: {shape: [width], init: zeros, trainable: true, bounds: [-9, 9]}
  scale: {value: [1, 2]}
models: {base: {file: base.safetensors, outputs: [h]}}
weights: {file: base.safetensors, rename: {h: logits}, strict: false}
blocks:
  "f(z, units=width)": {inner: "dense(z, units)", return: z + inner}
vertices:
  chain: [base(x) * gain, f(_) + offset]
  logits: dense(chain * scale, 2)
  error: cross_entropy(logits, y)
  score: accuracy(logits, y)
outputs: [logits]
loss: error
aliases: {logits: "out/put"}
data:
  file: rows.csv
  columns: {x: [a, b], y: label}
  standardize: [x]
  missing: mean
  classes: {label: [p, q]}
  infer_classes: true
  fill: {x: [0, 0]}
  decimal: point
  header: [a, b, label]
  sheet: one
train:
  optimizer: adam(lr=rate)
  epochs: 1
  batch: 4
  validation: 0.3
  shuffle: true
  metrics: [score]
  monitor: max(score)
  patience: 2
fit: {likelihood: mean, level: 0.9, evaluations: 3, dtype: float64}
search: {population: 2, mutations: {grow: 1}, activations: [relu], protect: [logits], test: 0.1}
""")
BASE = "inputs: {x: [batch, 2]}\nvertices: {h: dense(x, 2)}"
ROWS = "a,b,label\n1,2,p\n3,,q\n5,6,p\n7,8,q\n9,1,p\n2,3,q\n"
VALUES = ["null", "''", "true", "0", "-1", "0.5", ".nan", ".inf", "1e400", "1e30", "9" * 400]
VALUES += ["word", "x", "error", "batch", '"\\0"', '"\\ud800"', '"a\\nb"', "é" * 300, "'*'", "'['"]
VALUES += ["2001-01-01", "[]", "{}", "[[]]", "[null]", "[0]", "[-1, x]", "[[1], [2, 3]]", "[{}]"]
VALUES += ["{a: b}", "{x: []}", "{x: {}}", "{null: null}", "{[a]: b}", "!!binary aGk=", "&a [*a]"]
VALUES += ["!!set {a}", "'1:2'", "'x[0]'", "'sin(1)'", "'normal(1)'", "'adam()'", "'(1, 2)'", "..."]
VALUES += ["'..'", "/", "'~nobody/x'", "'.'", "__1", "__metadata__", "'__.'", "a.b", "<<", "_"]
_OPTIMIZERS = ["sgd(STRAY)", "adam(betas=STRAY)", "adam(accumulate=STRAY)", "adam(freeze=STRAY)"]
_OPTIMIZERS += ["adam(cosine(0.1, STRAY))", "adam(warmup(0.1, STRAY))", "adam(groups=STRAY)"]
_OPTIMIZERS += ["adam(clip_norm=STRAY)", "adam(groups=group(STRAY, lr=0.1))", "STRAY"]


def _places(tree, path=()):
    children = tree.items() if isinstance(tree, dict) else enumerate(tree)
    for key, child in children:
        yield (*path, key)
        yield from _places(child, (*path, key)) if isinstance(child, dict | list) else ()


def _changed(path, *, value="STRAY", as_key=False):
    whole = parent = copy.deepcopy(WHOLE)
    for key in path[:-1]:
        parent = parent[key]
    if as_key:
        parent[value] = parent.pop(path[-1])
    else:
        parent[path[-1]] = value
    return json.dumps(whole)


def wrong_keys():
    """Each key and each value of a whole spec, as each kind of YAML."""
    for path in _places(WHOLE):
        for as_key in (False, True)[: 1 + isinstance(path[-1], str)]:
            text = _changed(path, as_key=as_key)
            yield from (text.replace('"STRAY"', value) for value in VALUES)
    for call in _OPTIMIZERS:
        text = _changed(("train", "optimizer"), value=call)
        yield from (text.replace("STRAY", stray) for stray in STRAYS)


_PIECES = [
    *"[](){}:,-*&!|>'\"#=.@%~_\n\t ",
    *("none", "true", "-1", "0", "1e400", "nan", "[]", "()", "x", "batch", "...", "'s'", "<<: "),
    *("scan", "repeat", "param", "dense", "return", "__1", " if ", " else ", "normal(1)", "- "),
]


def retyped(text, rng):
    tokens = re.findall(r"\w+|\W", re.sub(r"#.*\n", "", text))
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(tokens))
        if rng.random() < 0.6:  # a word for a word gets past the parsers
            at = rng.choice([i for i, token in enumerate(tokens) if token.isalnum()])
        tokens[at] = rng.choice(["", rng.choice(tokens), rng.choice(_PIECES), rng.choice(_PIECES)])
    return "".join(tokens)
