"""A file that cannot be right is refused in words, at once and without reaching elsewhere."""

import random
import sys

import numpy as np
import onnx
import pytest

import graphad as ga
from tests.onnx_files.helpers import floats, written
from tests.onnx_files.mutations import mutated, outcome
from tests.onnx_files.test_import import CASES
from tests.onnx_files.test_node_tests import cases, prepared

LINEAR = "g (float[n, 40] x) => (float[] y) { y = MatMul(x, w) }"


def refusal(path):
    with pytest.raises(ga.GraphadError) as caught:
        ga.load(path)
    return str(caught.value)


def test_everything_unsupported_is_reported_at_once(tmp_path):
    text = """g (float[n, 2, 3, 3, 3] x, float16[n] half, int64[2] s, uint8[n] bytes)
        => (float[] y) {
        [first] a = NonZero(x)  [second] b = Unique(a)  [third] c = Conv(x, k)
        [fourth] d = Reshape(x, s)  [fifth] e = com.example.Thing(d)  [sixth] f = Add(bytes, bytes)
        [unused] g = Det(x)  y = Sum(b, c, e, f) }"""
    message = refusal(written(tmp_path / "m.onnx", text, k=floats(1, 2, 1, 1, 1)))
    for part in (
        "input 'half': the tensor is float16",
        "NonZero 'first': is not supported",
        "Unique 'second': is not supported",
        "Conv 'third': slides over 3 axes",
        "Reshape 'fourth': needs to know 's' while loading",
        "com.example.Thing 'fifth': is not supported",
        "Add 'sixth': computes with integers narrower",
    ):
        assert part in message
    assert "unused" not in message


@pytest.mark.parametrize(
    ("body", "opset", "words"),
    [
        ("y = Softmax(x)", 9, "Softmax 'y': is of opset 9"),
        ("y = Relu(x)", 999, "has opset 999"),
        ("y = Relu<alpha = 1.0>(x)", 20, "attribute 'alpha'"),
        ("y = Squeeze(x)", 20, "would depend on the data"),
        ("y = Add(x, later)  later = Relu(y)", 20, "which no earlier node gives"),
        ("z = Relu(x)", 20, "is computed by no node"),
        ("y = Cast<to = 2>(x)", 20, "narrower than 32 bits"),
        (
            "c = Constant<value = bool {1}>()  b = Constant<value = uint8 {200}>() "
            "z = If<then_branch = t () => (uint8 o) { o = Identity(b) }, "
            "else_branch = e () => (uint8 p) { p = Identity(b) }>(c) "
            "s = Add(z, z)  y = Cast<to = 1>(s)",
            20,
            "narrower than 32 bits",
        ),
    ],
)
def test_refusals(body, opset, words, tmp_path):
    path = written(tmp_path / "m.onnx", f"g (float[n] x) => (float[] y) {{ {body} }}", opset)
    assert words in refusal(path)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"\x08" * 99, None])
def test_what_is_no_model(content, tmp_path):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    assert "m.onnx" in refusal(tmp_path / "m.onnx")


def test_a_missing_extra_names_its_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install onnx" in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize("calls", ["c = own.f0(a)", "b = own.f{0}(a)  c = own.f{0}(b)"])
def test_functions_that_never_end_or_double_at_each_level(calls, tmp_path):
    head = '<domain: "own", opset_import: ["": 20, "own": 1]>'
    text = '<opset_import: ["": 20, "own": 1]> g (float[n] x) => (float[n] y) { y = own.f0(x) }'
    text += "".join(f"{head} f{i}(a) => (c) {{ {calls.format(i + 1)} }}" for i in range(22))
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert "unfolds to more than" in refusal(tmp_path / "m.onnx")


@pytest.fixture
def external(tmp_path):
    """A model in `inside/`, and a function that changes what it says about its data."""
    path = tmp_path / "inside" / "m.onnx"
    path.parent.mkdir()
    model = onnx.load(written(path, LINEAR, w=floats(40, 10)))
    onnx.save(model, path, save_as_external_data=True, location="data.bin")
    (tmp_path / "outside.bin").write_bytes((path.parent / "data.bin").read_bytes())

    def changed(**fields):
        model = onnx.load(path, load_external_data=False)
        for entry in model.graph.initializer[0].external_data:
            entry.value = str(fields.get(entry.key, entry.value))
        path.write_bytes(model.SerializeToString())
        return path

    return changed


def test_external_data_loads_from_inside_the_folder_only(external, tmp_path):
    assert np.array_equal(ga.load(external()).params["w"], floats(40, 10))
    (tmp_path / "inside" / "link.bin").symlink_to(tmp_path / "outside.bin")
    for location in ("../outside.bin", tmp_path / "outside.bin", "link.bin"):
        assert "lies outside the folder" in refusal(external(location=location))
    assert "there is no file" in refusal(external(location="absent.bin"))
    assert "too short" in refusal(external(location="data.bin", offset=8))


def test_external_data_in_a_download_cache_of_links(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for file in external().parent.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert ga.load(tmp_path / "snapshot" / "m.onnx").params["w"].shape == (40, 10)


def test_stored_bytes_cannot_be_multiplied_without_end(external, monkeypatch):
    monkeypatch.setattr("graphad.onnx.reading.limits.REPEATED_BYTES", 2000)
    model = onnx.load(path := external(), load_external_data=False)
    for name in "ab":
        model.graph.initializer.append(model.graph.initializer[0])
        model.graph.initializer[-1].name = name
    path.write_bytes(model.SerializeToString())
    assert "many times over" in refusal(path)
    copies = "[Identity_0] a = Identity(w)  [Identity_1] b = Identity(w)  y ="
    written(path, LINEAR.replace("y =", copies), w=floats(40, 10))
    assert "copies its weights" in refusal(path)


def test_a_tensor_that_claims_more_than_it_holds(tmp_path):
    model = onnx.load(written(tmp_path / "m.onnx", LINEAR, w=floats(40, 10)))
    model.graph.initializer[0].dims[:] = [2**40, 2**20]
    onnx.save(model, tmp_path / "m.onnx")
    assert "initializer 'w': the tensor is damaged" in refusal(tmp_path / "m.onnx")


def chain(first, step, count, last):
    steps = " ".join(step.replace("OLD", f"v{i}").replace("NEW", f"v{i + 1}") for i in range(count))
    return f"v0 = {first} {steps} {last.replace('OLD', f'v{count}')}"


def ints(*values):
    return f"Constant<value_ints = {list(values)}>()"


TOO_MANY = "at most 100,000,000,000 elements"
HUGE = f"s = {ints(2**31, 2**31)}"
BOMBS = {
    "filled": (f"{HUGE} y = ConstantOfShape(s)", TOO_MANY),
    "expanded": (f"{HUGE} y = Expand(x, s)", TOO_MANY),
    "tiled": (f"{HUGE} k = {ints(2**50)} y = Tile(s, k)", TOO_MANY),
    "padded": (f"{HUGE} k = {ints(0, 2**50)} y = Pad(s, k)", TOO_MANY),
    "counted": (f"a = {ints(1)} b = {ints(2**62)} y = Range(a, b, a)", TOO_MANY),
    "doubled": (
        chain(ints(1), "NEW = Concat<axis = 0>(OLD, OLD)", 60, "y = Neg(OLD)"),
        TOO_MANY,
    ),
    "squared size": (chain("Shape(x)", "NEW = Mul(OLD, OLD)", 60, "y = Neg(OLD)"), "a formula"),
    "long sums": (
        f"a = {ints(1)} b = {ints(9_000_000)} r = Range(a, b, a) "
        + chain("Cast<to = 1>(r)", "NEW = Cos(OLD)", 999, "m = ArgMax(OLD) y = Tile(x, m)"),
        "small constants",
    ),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_few_nodes_that_ask_for_the_world(name, tmp_path):
    body, words = BOMBS[name]
    text = f"g (float[n] x) => (float[] y) {{ {body} }}"
    assert words in refusal(written(tmp_path / "m.onnx", text))


def test_the_work_on_constants_adds_up(tmp_path, monkeypatch):
    monkeypatch.setattr("graphad.onnx.reading.limits.CONSTANT_EFFORT", 10**6)
    start = f"g (float[n] x) => (float[] y) {{ a = {ints(0)} b = {ints(10**5)} c = {ints(1)}"
    start += " r = Range(a, b, c) m = ReduceMax(r) k = Div(m, m)"
    once, often = (chain("Neg(x)", "NEW = Tile(OLD, k)", n, "y = Neg(OLD)") for n in (1, 20))
    assert ga.load(written(tmp_path / "m.onnx", f"{start} {once} }}")).graph["y"].shape == ("n",)
    assert "work out its constants" in refusal(written(tmp_path / "m.onnx", f"{start} {often} }}"))


def test_a_window_on_constants_is_not_worked_out_while_loading(tmp_path):
    text = """g (float[n] x) => (float[] y) { a = Constant<value = float[1, 1, 1, 1] {1.0}>()
        y = Conv<strides = [90000, 90000], pads = [90000, 90000, 90000, 90000]>(a, a) }"""
    assert ga.load(written(tmp_path / "m.onnx", text)).graph["y"].shape == (1, 1, 3, 3)


def test_sizes_whose_product_has_too_many_terms(tmp_path):
    axes = ", ".join(f"n{i}" for i in range(30))
    text = (
        f"g (float[{axes}] x) => (float[] y) {{ k = {ints(*[1] * 60)} p = Pad(x, k) y = Size(p) }}"
    )
    assert "terms" in refusal(written(tmp_path / "m.onnx", text))


def test_bodies_nested_too_deep(tmp_path):
    body = "y = Neg(x)"
    for _ in range(26):
        other = "else_branch = no () => (float[] y) { y = Abs(x) }"
        body = f"y = If<then_branch = yes () => (float[] y) {{ {body} }}, {other}>(c)"
    text = f"g (float[n] x, bool c) => (float[] y) {{ {body} }}"
    assert "24 deep" in refusal(written(tmp_path / "m.onnx", text))


def test_names_that_are_not_utf8(tmp_path):
    path = written(tmp_path / "m.onnx", "g (float[n] x) => (float[] yyy) { yyy = Neg(x) }")
    path.write_bytes(path.read_bytes().replace(b"yyy", b"y\xff\xfe"))
    assert "is damaged" in refusal(path)


def fuzz(content, seed, rounds, backends, path):
    rng = random.Random(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHAD_MEMORY", "0.1")  # or a damaged file may take all that there is
        for _ in range(rounds):
            path.write_bytes(mutated(content, rng))
            assert "malformed" not in (outcome(path, backends) or "")  # which no check foresaw


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("rounds", "backends"),
    [(30, ["numpy"]), pytest.param(40, ["numpy", "native"], marks=pytest.mark.slow)],
    ids=["numpy", "both"],
)
def test_a_damaged_file_gives_a_model_or_an_error(name, rounds, backends, tmp_path):
    text, opset, weights = CASES[name]
    path = written(tmp_path / "m.onnx", f"g {text}", opset, **weights)
    fuzz(path.read_bytes(), f"{name}{rounds}", rounds, backends, path)


@pytest.mark.models
def test_damaged_node_tests_give_a_model_or_an_error(tmp_path):
    for case in cases():
        content = prepared(case)[0].SerializeToString()
        if len(content) < 2000:
            fuzz(content, case.name, 3, ["numpy"], tmp_path / "m.onnx")
