"""Every bad spec gives one located error, and soon."""

import time

import pytest
from spec_helpers import X, lines, load, refusal, round_trip, underlined

import graphad as ga
from graphad.dsl.loader import open_model

BLOCK = X + "blocks:\n  f(a, units=3): dense(a, units)\n"
H = lines("h: sum(x)")


def test_the_whole_message():
    text = lines("left: dense(x, 64)", "right: dense(x, 32)", "merge: relu(left + right)")
    assert str(refusal(text)).splitlines()[:3] == [
        "model.yaml:5:15: vertex 'merge' adds (batch, 64) to (batch, 32)",
        "    merge: relu(left + right)",
        "                ^^^^^^^^^^^^",
    ]
    assert refusal(text).remedy.startswith("'left' is defined on line 3 and 'right' on line 4.")


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        (H + "ouputs: [h]", "ouputs", "Did you mean 'outputs'?"),
        (H + "loss: hh", "hh", "Did you mean 'h'?"),
        (H + "loss: h.", "h.", "Did you mean 'h'?"),
        (H + "vars: {file: data/rows.csv}", "data", "quotes"),
        (H + "loss: sum(h)", "sum(h)", "a line under `vertices`"),
        (lines("h: x") + "loss: h", "x", "must be one number"),
        (H + "dtype: float46", "float46", "Did you mean 'float64'?"),
        (H + "graphad: 2\nnew_key: 1", "2", "format 2"),
        (X, "i", "no vertices"),
        (lines("h: rleu(x)"), "rleu", "Did you mean 'relu'?"),
        (lines("h: np.tanh(x)"), "np.tanh", "Did you mean 'tanh'?"),
        (lines("h: getitem(x, 0)"), "getitem", "unknown op"),
        (lines("h: input(x)"), "input", "under `inputs`"),
        (lines("h: dense(x, unit=3)"), "dense(x, unit=3)", "Did you mean 'units'?"),
        (lines("h: dense(x, 3, name='g')"), "dense(x, 3, name='g')", "from its line"),
        (lines("h: dense(x, units=3, units=4)"), "4", "twice"),
        (lines("h: relu(hiden)", "hidden: x"), "hiden", "Did you mean 'hidden'?"),
        (lines("h: reshape(x, [bacth, -1])"), "bacth", "Did you mean 'batch'?"),
        (lines("h: pad(x, 1, mode=egde)"), "egde", "Did you mean 'edge'?"),
        (lines("h: dense(x, 2)", "g: h.wieght"), "h.wieght", "Did you mean 'weight'?"),
        (lines("h: dense(x, 2)", "h.bias: x"), "x", "'h.bias' is already taken"),
        (lines("x: 1"), "x", "lines 1 and 3"),
        (lines("my-name: x"), "my-name", "cannot be a name"),
        (lines("h:"), "", "missing"),
        (lines("h: x ^ 2"), "x ^ 2", "**"),
        (lines("h: x \u2212 2"), "\u2212", "U+2212"),
        (lines("h: x if x > 0 else 0"), "x > 0", "where"),
        (lines("h: x[:, :1] - x[:, 0]"), "x[:, :1] - x[:, 0]", "[:, none]"),
        (lines("h: [relu(_)]"), "_", "second step"),
        (lines("h: [x, x]"), "[", "stack"),
        (lines("h: 1 / 0"), "1 / 0", "zero"),
        (lines("h: f(x, unit=1)", head=BLOCK), "f(x, unit=1)", "Did you mean 'units'?"),
        (lines("h: f()", head=BLOCK), "f()", "without its argument 'a'"),
        (lines("h: f(x, 1, 2)", head=BLOCK), "f(x, 1, 2)", "f(a, units=3)"),
        (lines("h: f(x, wdth)", head=BLOCK + "vars: {width: 1}\n"), "wdth", "'width'"),
        (lines("h: repeat(f, x, 2, units=0)", head=BLOCK), "dense(a, units)", "vertex 'h.0'"),
        (lines("h: g(1)", head=X + "blocks:\n  g(a): a + x\n"), "x", "Pass it as an argument"),
        (H + "blocks:\n  g(a): {b: a}", "g(a)", "no return"),
        (H + "blocks:\n  g: x", "g", "signature"),
        (H + "params:\n  w: {shape: [batch]}", "w", "cannot depend on the data"),
        (H + "params:\n  w: {shape: [2], init: glorto}", "glorto", "Did you mean 'glorot'?"),
        (H + "params:\n  w: {shap: [2]}", "shap", "Did you mean 'shape'?"),
        (H + "data: {colums: {}}", "colums", "Did you mean 'columns'?"),
        (H + "data: {standardize: [xx]}", "xx", "Did you mean 'x'?"),
        (H + "data: {missing: dorp}", "dorp", "Did you mean 'drop'?"),
        (H + "train: {optimizer: adma}", "adma", "Did you mean 'adam'?"),
        (H + "train: {optimizer: adam(lrr=1)}", "lrr=1", "Did you mean 'lr'?"),
        (H + "train: {optimizer: adam(lr=-1)}", "adam(lr=-1)", "lr"),
        (H + "train: {epochs: 2.5}", "2.5", "whole number"),
        (H + "train: {validation: 20}", "20", "share"),
        (H + "train: {metrics: [hh]}", "hh", "Did you mean 'h'?"),
    ],
    ids=lambda each: each[-30:],
)
def test_errors_point_and_advise(text, place, words):
    error = refusal(text)
    assert words in str(error)
    assert underlined(error) == place


def test_a_cycle_shows_its_loop():
    error = refusal(lines("start: a", "a: b + x", "b: relu(c)", "c: a"))
    assert "a -> b -> c -> a" in error.message
    assert "scan" in error.remedy and "fixed_point" in error.remedy
    assert "a -> b -> a" in refusal("vars: {a: b, b: a}\n" + H).message


@pytest.mark.parametrize(
    "typed",
    [
        "!!python/object/apply:os.getcwd []",
        "__import__('os')",
        "import os",
        "x.__class__",
        "relu(x).__class__",
        "(1).real",
        '"(lambda: 1)()"',
        "sum([i for i in x])",
        "relu(*x)",
        "f'{x}'",
    ],
)
def test_a_spec_cannot_run_code(typed):
    assert refusal(lines(f"h: {typed}")).location.line == 3


def doubling(template, first):
    return "\n".join([first, *(template.format(a=i + 1, b=i) for i in range(60))]) + "\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lines("h: 9 ** 9 ** 9"), "too large"),
        (H + doubling("  a{a}: a{b} * a{b}", "vars:\n  a0: 9"), "too large"),
        (H + doubling("  a{a}: (a{b}, a{b})", "vars:\n  a0: 9"), "lists unfold"),
        (H + doubling("  a{a}: &a{a} [*a{b}, *a{b}]", "vars:\n  a0: &a0 9"), "aliases"),
        (lines("h: " + "[" * 100_000), "nest"),
        (lines("h: " + "-" * 100_000 + "x"), "nested"),
        (lines("h: " + "relu(" * 150 + "x" + ")" * 150), "nested"),
        (lines("h: f(x)", head=X + "blocks:\n  f(x): g(x)\n  g(x): f(x)\n"), "f -> g -> f"),
        (lines("h: repeat(relu, x, times=10 ** 9)"), "2,000,000"),
        (
            lines("h: f40(x)") + doubling("  f{a}(x): f{b}(f{b}(x))", "blocks:\n  f0(x): -x"),
            "2,000,000",
        ),
        (
            lines("h: repeat(f, x, 9999)", head=X + "blocks:\n  f(x): repeat(relu, x, 9999)\n"),
            "2,000,000",
        ),
        (lines("h: f(batch)", head=X + "blocks:\n  f(n): f(n * n + n)\n"), "too large"),
        (lines("h: x if sum(arange(10 ** 10)) else x"), "constant"),
    ],
    ids=lambda each: each[-20:],
)
def test_limits(text, words):
    start = time.process_time()
    assert words in refusal(text).message
    assert time.process_time() - start < 5


def test_a_missing_file(tmp_path):
    with pytest.raises(ga.GraphadError, match="cannot read the spec"):
        open_model(tmp_path / "absent.yaml")


def test_long_chains_and_ladders_need_no_recursion():
    backwards = [f"v{i}: tanh(v{i - 1})" for i in range(5000, 0, -1)]
    round_trip(load(lines(*backwards, "v0: x")))
    rungs = (f"a{i}: sin(v{i})\n  b{i}: cos(v{i})\n  v{i + 1}: a{i} * b{i}" for i in range(300))
    assert load(lines("v0: x", *rungs)).outputs == ("v300",)
