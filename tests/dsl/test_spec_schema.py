"""The JSON Schema passes what loads, and refuses the usual slips."""

import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft7Validator

import graphad as ga
from graphad.cli import main
from graphad.dsl import document, sections
from graphad.dsl.loader import open_model

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads(CliRunner().invoke(main, ["schema"]).stdout)
SPECS = sorted([*ROOT.glob("specs/*.yaml"), *ROOT.glob("benchmarks/specs/*.yaml")])
BASE = {"inputs": "{x: [batch, 2]}", "vertices": "{h: sum(x)}"}


def complaints(text):
    tree = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    as_an_editor_has_it = json.loads(json.dumps(tree))  # with text for keys
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(as_an_editor_has_it)]


def spec_with(lines):
    absent = (f"{key}: {value}\n" for key, value in BASE.items() if f"{key}:" not in lines)
    return "".join(absent) + lines


def loads(text):
    try:
        ga.loads(text)
    except ga.GraphadError:
        return False
    return True


def test_it_is_a_schema_and_the_command_writes_it(tmp_path):
    Draft7Validator.check_schema(SCHEMA)
    assert CliRunner().invoke(main, ["schema", "--out", f"{tmp_path}/a/s.json"]).exit_code == 0
    assert json.loads((tmp_path / "a" / "s.json").read_text()) == SCHEMA


@pytest.mark.parametrize("file", SPECS, ids=lambda file: file.stem)
def test_bundled_specs_pass_as_typed_and_as_written(file):
    assert complaints(file.read_text()) == complaints(open_model(file).graph.to_yaml()) == []


@pytest.mark.parametrize(
    "lines",
    [
        "graphad: 1\nvars:\nparams:\ntrain:",
        "vars: {n: 3, p: float64, m: drop}\ndtype: p\ntrain: {epochs: n}\ndata: {missing: m}",
        "vars: {rule: adam, mixes: no}\ntrain: {optimizer: rule(lr=0.1), shuffle: mixes}",
        "dtype: float64 if 1 < 2 else float32\ntrain: {epochs: 2 * 5, validation: 1e-1}",
        "train: {optimizer: adam(lr=1e-3, eps=1e-8), metrics: h, shuffle: 'Off'}",
        "vertices: {h: where(x > 0, x, 1), k: [[1, 2], [3, 4]], n: 3}\noutputs: h",
        "params: {a: 1, b: [1, 2], c: {shape: 3, init: normal(std=2), bounds: [0, inf]}}",
        "params: {a: {value: pi, trainable: no}, b: {shape: [2, 2], init: he}}",
        "blocks: {f(a): sin(a), g(a): [f(a), cos(_)], k(a): {b: g(a), return: b}}",
        "data: {columns: {x: [1990, no]}, classes: {size: [1, 2]}, sheet: 2024, standardize: x}",
        "search: {mutations: [grow, lr], activations: relu}",
        "search: {mutations: {grow: 2, lr: 0}, protect: [h]}",
    ],
)
def test_what_loads_passes(lines):
    ga.loads(spec_with(lines))
    assert complaints(spec_with(lines)) == []


@pytest.mark.parametrize(
    "lines",
    [
        *("graphad: 2", "dtype: float16", "output: [h]", "loss: [h, h]", "vertices: [h]"),
        *("vertices: {h: {op: sum}}", "inputs: {x: {dtype: int}}", "inputs: {x: }"),
        *("inputs: {x: {shape: [2], dtype: integer}}", "inputs: {x: {shape: [2], type: int}}"),
        *("params: {w: {shape: [2], init: xavier}}", "params: {w: {value: 1, bounds: [0]}}"),
        *("params: {w: {value: 1, trainable: maybe}}", "blocks: {f(a): {b: sin(a)}}"),
        *("train: {epoch: 3}", "train: {epochs: many}", "train: {optimizer: adma(lr=1)}"),
        *("train: {optimizer: {name: adam}}", "train: {optimizer: cosine(1)}", "train: [1]"),
        *("data: {missing: skip}", "data: {columns: [x]}", "search: {mutations: [grwo]}"),
        *("weights: {strict: false}", "models: {m: {path: m.onnx}}"),
        *("vars: {n: 1}\ntrain: {epochs: 0}", "vars: {n: 1}\nfit: {levle: 0.9}"),
        *("vars: {lr: 1e-3}\ndtype: float16", "vars: {n: 1}\ntrain: {optimizer: adma}"),
    ],
)
def test_slips_are_refused_by_both(lines):
    assert complaints(spec_with(lines))
    assert not loads(spec_with(lines))


def test_both_have_the_same_ranges():
    for name, table in sections.SECTIONS.items():
        for key in (key for key, read in table.items() if isinstance(read, sections.Number)):
            for value in (-1, 0, 0.5, 1, 1.5, 2, 1000, "true"):
                text = spec_with(f"{name}: {{{key}: {value}}}")
                assert loads(text) != bool(complaints(text)), text


def test_both_have_the_same_keys_and_each_is_described(tmp_path, monkeypatch):
    asked, entries = set(), document.entries

    def spy(node, what, known=None):
        asked.add(frozenset(known or ()))
        return entries(node, what, known)

    monkeypatch.setattr(document, "entries", spy)
    (tmp_path / "m.yaml").write_text(spec_with("params: {w: {value: 1}}"))
    (tmp_path / "w.npz").touch()
    lines = "inputs: {x: {shape: []}}\nmodels: {m: {file: m.yaml}}\nweights: {file: w.npz}"
    (tmp_path / "spec.yaml").write_text(spec_with(lines))
    open_model(tmp_path / "spec.yaml")

    tops = SCHEMA["properties"].values()
    parts = [SCHEMA, *tops, *(top.get("additionalProperties") or {} for top in tops)]
    mappings = [part["properties"] for part in parts if "properties" in part]
    assert set(map(frozenset, mappings)) == asked - {frozenset()}
    assert all(each["description"] for mapping in mappings for each in mapping.values())
    mutations = SCHEMA["properties"]["search"]["properties"]["mutations"]["anyOf"][0]["enum"]
    assert loads(spec_with(f"search: {{mutations: {mutations}}}"))
