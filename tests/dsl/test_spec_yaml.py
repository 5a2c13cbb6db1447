"""YAML as people type and save it."""

import math

import pytest
import yaml
from spec_helpers import X, lines, load, refusal, underlined, value

from graphad.dsl import document
from graphad.dsl.loader import open_model

PLAIN = "# é\ninputs:\n  été: [batch, 4]\nvertices:\n  h: relu(dense(été, 8))\n"


@pytest.mark.parametrize(
    ("typed", "number"),
    [("1e-3", 0.001), ("1.0e3", 1000), ("-inf", -math.inf), ("010", 10), ("-.inf", -math.inf)],
)
def test_numbers(typed, number):
    assert value(typed) == pytest.approx(number)
    assert value("n", f"vars: {{n: {typed}}}\n") == pytest.approx(number)


def test_keys_are_names():
    graph = load(lines("on: x", "no: on", "y: no", "null: y", "true: null"))
    assert list(graph.vertices) == ["x", "on", "no", "y", "null", "true"]


def test_names_compare_after_nfkc():
    assert load(lines("\ufb01t: x", "e\u0301: fit", "v: \xe9")).outputs == ("v",)
    assert "lines 3 and 4" in str(refusal(lines("\ufb01t: x", "fit: x")))


def test_a_repeated_key_gives_both_lines():
    error = refusal(lines("h: x", "g: x", "h: g"))
    assert "'h' is defined twice, on lines 3 and 5" in error.message


@pytest.mark.parametrize(
    "flow",
    [
        "{h: add(x, x), g: sum(dense(h, 3), axis=1)}",
        "{h: add(x,x),\n  g: sum(dense(h,\n 3), axis=1)}",
    ],
)
def test_commas_in_calls_survive_flow_style(flow):
    assert load(f"{X}vertices: {flow}") == load(lines("h: x + x", "g: sum(dense(h, 3), axis=1)"))


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        (lines("h: dense(x, units: 64)"), "h: dense(x, units=64)"),
        (lines("h:", "  - dense(x, units: 64)"), "- dense(x, units=64)"),
        (lines('h: "dense(x, units: 64)"'), "dense(x, units=64)"),
        (lines("h: [1, 2] * x"), 'h: "[1, 2] * x"'),
        (lines("h: x[1: 3]"), "h: x[1:3]"),
        (lines("h: x[:, 1: 3]"), "h: x[:, 1:3]"),
        (lines("h: - x"), 'h: "- x"'),
        (lines("g: x", "h:relu(x)", "k: x"), "h: relu(x)"),
        (lines("h = relu(x)"), "name: value"),
        (lines("h: x") + "data:\n  columns: {x: *}", '{x: "*"}'),
        (lines("h: x") + "data:\n  columns:\n    x: *_mm", '"*_mm"'),
        (X + "vertices:\n\th: x", "Indent with spaces"),
        (X + "vertices:\n  g: x\n\th: x", "Indent with spaces"),
        (X + "vertices: {h: x[0]}", "quotes"),
        (X + "vertices: {h: concat([x, x])}", "quotes"),
        (X + "vertices: {h: relu(x}", "parentheses"),
    ],
)
def test_the_right_spelling_is_shown(text, spelling):
    assert spelling in refusal(text).remedy


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace("  ", "\xa0\xa0").encode(),
        f"---\n{PLAIN}...\n".encode(),
        *(PLAIN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
    ],
    ids=range(10),
)
def test_ways_to_save(content, tmp_path):
    (tmp_path / "model.yaml").write_bytes(content)
    assert open_model(tmp_path / "model.yaml").graph == load(PLAIN)


def test_anchors_and_merges():
    graph = load("""
        params:
          a: &base {shape: [2], init: ones}
          b: {init: zeros, <<: *base}
        vertices:
          u: &line dense(a + b, 3)
          v: *line
    """)
    assert graph["b"].arguments == {"shape": (2,), "init": 0.0, "trainable": True}
    assert {"u.weight", "v.weight"} <= set(graph.params)


@pytest.mark.parametrize(
    ("typed", "line"),
    [
        ("h: é + wrong", 4),
        ('h: "é + \\x20 wrong"', 4),
        ("h: ' é + wrong'", 4),
        ("h: é +\n    é * wrong", 5),
        ("h: >\n    é +\n    é * wrong", 6),
        ("h: |  # wrong\n    é +  # more\n    wrong", 6),
        ("h: [é, add(_, wrong)]", 4),
    ],
)
def test_carets_find_the_place_in_every_style(typed, line):
    error = refusal(lines("é: x", typed))
    assert (error.location.line, underlined(error)) == (line, "wrong")


def test_without_the_c_parser(monkeypatch):
    expected = load(PLAIN)
    monkeypatch.setattr(document, "_PARSER", yaml.SafeLoader)
    assert load(PLAIN) == expected
    assert "spaces" in refusal(X + "vertices:\n\th: x").remedy
