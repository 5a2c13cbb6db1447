"""Files as other programs write them, judged by onnxruntime."""

import pickle

import numpy as np
import onnx
import pytest
import yaml

import graphad as ga
from tests.onnx_files.helpers import assert_same, floats, round_trip, run, session, written


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


SHAPES = f"""(float[n, t, 6] x) => (float[] y) {{
    s = Shape(x)  {ints("i", 1)}  {ints("j", 0)}  {ints("tail", 2, -1)}
    t = Gather(s, i)  n = Gather(s, j)  rows = Mul(n, t)  target = Concat<axis = 0>(rows, tail)
    r = Reshape(x, target)  count = Cast<to = 1>(rows)  y = Div(r, count) }}"""
IMAGE = "(float[n, 2, h, w] x) => (float[] y)"
CASES = {
    "sizes": (SHAPES, 20, {}),
    "old softmax": ("(float[n, t, 6] x) => (float[] y) { y = Softmax(x) }", 11, {}),
    "new softmax": ("(float[n, t, 6] x) => (float[] y) { y = Softmax<axis = 1>(x) }", 13, {}),
    "old attributes": (
        """(float[n, t, 6] x) => (float[] y) { a, b = Split<axis = 2, split = [1, 5]>(x)
        c = Squeeze<axes = [2]>(a)  d = ReduceSum<axes = [2], keepdims = 0>(b)  e = Mul(c, d)
        y = Unsqueeze<axes = [0]>(e) }""",
        11,
        {},
    ),
    "column and row": ("(float[n, 1] x, float[n] z) => (float[] y) { y = Add(x, z) }", 20, {}),
    "two names for one size": (
        "(float[n, t] x, float[rows, ?] z) => (float[] y) { y = Mul(x, z) }",
        20,
        {},
    ),
    "backwards": (
        f"""(float[n, t, 6] x) => (float[] y) {{ {ints("a", -1)} {ints("b", -(2**62))}
        {ints("axis", 1)} {ints("step", -2)}  y = Slice(x, a, b, axis, step) }}""",
        20,
        {},
    ),
    "same padding": (
        IMAGE + '{ y = Conv<auto_pad = "SAME_LOWER", strides = [2, 1]>(x, k) }',
        20,
        {"k": floats(3, 2, 3, 2)},
    ),
    "uneven pool": (
        IMAGE + "{ y = AveragePool<kernel_shape = [3, 2], pads = [1, 0, 2, 1]>(x) }",
        20,
        {},
    ),
    "ceiling": (
        IMAGE + "{ y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x) }",
        20,
        {},
    ),
    "blocks": (
        IMAGE
        + """{ k = Constant<value_floats = [1.0, 1.0, 2.0, 4.0]>()
        a = Resize<mode = "cubic">(x, , k)  b = SpaceToDepth<blocksize = 2>(a)
        y = DepthToSpace<blocksize = 2, mode = "CRD">(b) }""",
        13,
        {},
    ),
    "resize to another's size": (
        """(float[n, 2, h, w] x, float[n, 2, t, 3] z) => (float[] y) { s = Shape(z)
        none = Constant<value = float[0] {}>()  y = Resize<mode = "linear",
        coordinate_transformation_mode = "align_corners">(x, none, none, s) }""",
        11,
        {},
    ),
    "sizes through floats": (
        """(float[n, t] x) => (float[] y) { s = Shape(x)  f = Cast<to = 1>(s)
        val_1 = Constant<value_floats = [2.0, 3.0]>()  q = Div(f, val_1)  c = Ceil(q)
        k = Constant<value_float = 1.5>()  m = Mul(c, k)  reps = Cast<to = 7>(m)
        y = Tile(x, reps) }""",
        20,
        {},
    ),
    "sequence lengths": (
        """(float[t, n, 6] x) => (float[] y, float[] last) { s = Shape<start = 1, end = 2>(x)
        lengths = ConstantOfShape<value = int32[1] {2}>(s)
        y, last = GRU<hidden_size = 2, direction = "bidirectional">(x, a, b, , lengths) }""",
        20,
        {"a": floats(2, 6, 6), "b": floats(2, 6, 2)},
    ),
    "repeated updates": (
        f"""(float[n, t] x) => (float[] y) {{ {ints("rows", 0, -1, 0)} {ints("picks", 0, 1, -1)}
        {ints("axis", 1)}  places = Unsqueeze(rows, axis)  u = Transpose(x)
        updates = Gather(u, picks)  y = ScatterND(u, places, updates) }}""",
        20,
        {},
    ),
    "parts of a sequence": (
        """(float[n, t, 5] x) => (float[] y) { two = Constant<value_int = 2>()
        last = Constant<value_int = -1>()  s = SplitToSequence<axis = 2>(x, two)
        a = SequenceAt(s, last)  columns = SplitToSequence<axis = -1, keepdims = 0>(x)
        b = SequenceAt(columns, two)  sizes = Constant<value_ints = [1, 4]>()
        listed = SplitToSequence<axis = 2>(x, sizes)  c = SequenceAt(listed, last)
        d = Mul(a, c)  e = Transpose<perm = [2, 0, 1]>(d)  y = Add(e, b) }""",
        20,
        {},
    ),
    "branch": (
        """(float[n, t] x) => (float[] y) { s = ReduceSum<keepdims = 0>(x)
        zero = Constant<value_float = 0.0>()  c = Less(s, zero)
        y = If<then_branch = yes () => (float[] a) { a = Mul(x, gain) },
               else_branch = no () => (float[] b) { b = Neg(x) }>(c) }""",
        20,
        {"gain": np.float32(3)},
    ),
    "loop": (
        """(float[n, t] x) => (float[] y) { count = Constant<value_int = 3>()
        y = Loop<body = step (int64 i, bool go, float[] z) => (bool on, float[] next) {
            on = Identity(go)  u = Mul(z, gain)  next = Tanh(u) }>(count, , x) }""",
        20,
        {"gain": np.float32(3)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime_at_several_sizes_and_survives_every_format(name, tmp_path):
    text, opset, weights = CASES[name]
    path = written(tmp_path / "m.onnx", f"g {text}", opset, **weights)
    model = ga.load(path, backend="numpy")
    assert set(model.graph.trainable) == set(weights)
    model.save(tmp_path / "m.safetensors")
    saved = ga.load(tmp_path / "m.safetensors", backend="numpy")
    assert saved.graph == model.graph
    datasets = []
    for sizes in ({"n": 1, "t": 2, "h": 5, "w": 6}, {"n": 3, "t": 5, "h": 8, "w": 7}):
        shapes = {k: [sizes.get(n, n) for n in v.shape] for k, v in model.graph.inputs.items()}
        datasets.append({key: floats(*shape, seed=ord(key)) for key, shape in shapes.items()})
        assert_same(saved.run(datasets[-1]), run(path, datasets[-1]))
    round_trip(model, tmp_path / "again.onnx", *datasets)


def test_arithmetic_on_shapes_leaves_no_vertices(tmp_path):
    graph = ga.load(written(tmp_path / "m.onnx", f"g {SHAPES}")).graph
    assert graph["r"].shape == ("n * t", 2, 3)
    assert list(graph.vertices) == ["x", "r", "count", "y"]


def test_an_axis_too_short_for_a_slice_never_gives_a_wrong_size(tmp_path):
    text = f"""g (float[n] x) => (float[] y) {{ {ints("a", 0)} {ints("b", 4)}
        part = Slice(x, a, b)  s = Shape(part)  count = Cast<to = 1>(s)  y = Div(part, count) }}"""
    model = ga.load(written(tmp_path / "m.onnx", text))
    assert model.run({"x": np.ones(6)})["y"].tolist() == [0.25] * 4
    with pytest.raises(ga.GraphadError, match=r"'part' needs the size 4 on axis 0.*\(2,\)"):
        model.run({"x": np.ones(2)})


CUT = "part = Slice(x, a, b)"
COUNTED = "s = Shape(part)  count = Cast<to = 1>(s)"


@pytest.mark.parametrize(
    "nodes",
    [
        f"{CUT} {COUNTED}  y = Div(x, count)",
        f"{CUT} s = Shape(part)  y = Cast<to = 1>(s)",
        f"{CUT} s = Shape(part)  y = ConstantOfShape(s)",
        "s = Shape(x)  part = Slice(x, b, s)  k = Shape(part)  y = Cast<to = 1>(k)",
        f"""total = ReduceSum<keepdims = 0>(x)  c = Equal(total, total)
        y = If<then_branch = yes () => (float[] u) {{ {CUT} {COUNTED}  u = Div(x, count) }},
               else_branch = no () => (float[] v) {{ v = Neg(x) }}>(c)""",
        f"""total = ReduceSum<keepdims = 0>(x)  c = Equal(total, total)
        part = If<then_branch = yes () => (float[] u) {{ u = Slice(x, a, b) }},
            else_branch = no () => (float[] v) {{ v = ConstantOfShape(b) }}>(c)
        {COUNTED}  y = Div(x, count)""",
    ],
    ids=["factor", "known", "array", "formula", "in a branch", "after a branch"],
)
def test_a_slice_of_which_only_the_shape_is_used_is_checked_too(nodes, tmp_path):
    text = f"g (float[n] x) => (float[] y) {{ {ints('a', 0)} {ints('b', 4)} {nodes} }}"
    model = ga.load(path := written(tmp_path / "m.onnx", text), backend="numpy")
    assert_same(model.run(data := {"x": floats(6)}), run(path, data))
    round_trip(model, tmp_path / "again.onnx", data)
    for each in (model, ga.loads(model.graph.to_yaml(), backend="numpy")):
        with pytest.raises(ga.GraphadError, match="needs the size"):
            each.run({"x": floats(3)})


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = SplitToSequence(x)", "'y': is a sequence"),
        ("s = SplitToSequence(x)  y = Identity(s)", "reads a sequence"),
        ("i = Constant<value_int = 0>()  y = SequenceAt(x, i)", "no result of SplitToSequence"),
        ("i = Constant<value_int = 6>()  s = SplitToSequence(x)  y = SequenceAt(s, i)", "outside"),
    ],
)
def test_a_sequence_never_passes_for_an_array(nodes, words, tmp_path):
    with pytest.raises(ga.GraphadError, match=words):
        ga.load(written(tmp_path / "m.onnx", f"g (float[6] x) => (float[] y) {{ {nodes} }}"))


@pytest.mark.parametrize("length", [4, 5, 6, "n"])
def test_pooling_with_a_negative_padding_is_refused_where_runtimes_differ(length, tmp_path):
    text = f"""g (float[1, 1, {length}] x) => (float[] y) {{
        y = AveragePool<kernel_shape = [1], strides = [3], auto_pad = "SAME_UPPER">(x) }}"""
    path = written(tmp_path / "m.onnx", text)
    if length in (4, 5):
        assert_same(ga.load(path).run(data := {"x": floats(1, 1, length)}), run(path, data))
    else:
        with pytest.raises(ga.GraphadError, match="Give its pads as numbers"):
            ga.load(path)


@pytest.mark.models
@pytest.mark.parametrize(
    "mode", ["floor", "ceil", "round_prefer_ceil", "round_prefer_floor", "linear", "cubic"]
)
@pytest.mark.parametrize(
    "mapping",
    ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"],
)
@pytest.mark.parametrize("target", ["scales", ", sizes"])
def test_every_resizing_of_a_dynamic_axis(mode, mapping, target, tmp_path):
    kind = "mode" if mode in ("linear", "cubic") else "nearest_mode"
    text = f"""g (float[2, n] x, float[2, m] z) => (float[] y) {{ sizes = Shape(z)
        scales = Constant<value_floats = [1.0, 1.75]>()
        y = Resize<{kind} = "{mode}", coordinate_transformation_mode = "{mapping}">(x, , {target})
        }}"""
    model = ga.load(path := written(tmp_path / "m.onnx", text), backend="numpy")
    for n, m in [(1, 3), (4, 1), (2, 7), (8, 13), (16, 6), (4, 4)]:
        data = {"x": floats(2, n), "z": floats(2, m)}
        assert_same(model.run(data), run(path, data))


@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1,"])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 1), (1, 3, 0), (3, 4, 1), (4, 3, 2)])
def test_a_last_window_that_may_start_in_the_padding(op, kernel, stride, pad, tmp_path):
    text = f"""g (float[1, 1, n] x) => (float[] y) {{ y = {op} kernel_shape = [{kernel}],
        strides = [{stride}], pads = [{pad}, {pad}], ceil_mode = 1>(x) }}"""
    model = ga.load(path := written(tmp_path / "m.onnx", text, 22), backend="numpy")
    runtime = session(path)
    for data in ({"x": floats(1, 1, n)} for n in range(3, 8)):
        assert_same(model.run(data), run(runtime, data))


def test_a_function_of_the_file(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 20, "own": 1]>
        g (float[n] x) => (float[n] y) { h = own.Leaky<slope = 0.5>(x, w)
            y = own.Leaky<slope = 2.0>(h, w) }
        <domain: "own", opset_import: ["": 20]>
        Leaky<slope>(a, b) => (c) { d = Mul(a, b)  c = LeakyRelu<alpha: float = @slope>(d) }"""
    model = onnx.parser.parse_model(text)
    model.producer_name = "pytorch"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3]), "w"))
    onnx.save(model, tmp_path / "m.onnx")
    value, grads = ga.load(tmp_path / "m.onnx").vjp({"x": [-1, 2]}, [1, 1])
    assert (value.tolist(), grads["w"].tolist()) == ([-9, 18], [6])


def test_weights_in_constant_nodes_train_and_settings_do_not(tmp_path):
    text = """g (float[n, 2] x) => (float[] y) {
        w = Constant<value = float[2, 1] {1.0, 2.0}>()  h = MatMul(x, w)  p = Pow(h, two)
        q = Mul(p, val_7)  y = Add(q, mask) }"""
    stored = {"two": np.float32(2), "val_7": np.float32(0.5), "mask": np.float32([0, -np.inf])}
    assert list(ga.load(written(tmp_path / "m.onnx", text, producer="", **stored)).params) == ["w"]


NAMES = ["input:0", "/a/b.0/Conv_output_0", "1e3", "007", "null", "on", "<<", "a[0]", "x y", "0"]
NAMES += ["ﬁ", "__1", "none", "return", "größe", "a: #b", "'\"\\\n", "inf", "_", "a..b", "²", " "]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("role", range(3), ids=["input", "weight", "output"])
def test_any_name_works_in_data_and_results_in_every_format(name, role, tmp_path):
    x, w, y = (name if i == role else usual for i, usual in enumerate(["fi", "input_0", "y"]))
    h = onnx.helper
    graph = h.make_graph(
        [h.make_node("Mul", [x, w], ["product"]), h.make_node("Neg", ["product"], [y])],
        "g",
        [h.make_tensor_value_info(x, 1, [name])],
        [h.make_tensor_value_info(y, 1, None)],
        [onnx.numpy_helper.from_array(np.float32([[2], [3]]), w)],
    )
    onnx.save(h.make_model(graph), tmp_path / "m.onnx")
    first = ga.load(tmp_path / "m.onnx", backend="numpy")
    for suffix in ("safetensors", "onnx"):
        first.save(tmp_path / f"again.{suffix}")
    text = first.graph.to_yaml()
    assert all(type(each) is str for each in yaml.safe_load(text).get("aliases", {}).values())
    others = [ga.load(file, backend="numpy") for file in tmp_path.glob("again.*")]
    others += [ga.loads(text, params={w: first.params[w]}), pickle.loads(pickle.dumps(first))]
    for model in (first, *others):
        assert model.run({x: [5]})[y].tolist() == [[-10], [-15]]
        assert y in model.run({x: [5]}, [y])
        grads = model.vjp({x: [5]}, np.ones((2, 1)), wrt=[x, w])[1]
        assert (grads[x].tolist(), grads[w].tolist()) == ([-5], [[-5], [-5]])
        assert model.jvp({x: [5]}, {x: [1]})[1].tolist() == [[-2], [-3]]
    assert list(run(tmp_path / "again.onnx", {x: np.float32([5])})) == [y]
    assert ga.predict(first, {x: [5]})[y].tolist() == [[-10], [-15]]
