"""Pictures say what the graph and its reverse pass really are."""

import re
from pathlib import Path
from xml.etree import ElementTree

import networkx
import numpy as np
import pygraphviz
import pytest

import graphad as ga
from graphad.dsl.loader import open_model
from graphad.ir.dtypes import FLOAT32
from graphad.viz import backward, markup

SPECS = Path(__file__).parents[2] / "specs"
FORK = """
inputs: {x: [batch, 3], label: {shape: [batch], dtype: int}}
vertices:
  stem: relu(dense(x, 3))
  left: tanh(stem)
  right: dense(stem, 3, weight=stem.weight)
  teacher: dense(x, 3)
  blank: exp(stem)
  merged: left + right + 2 * stop_gradient(teacher + 1) + zeros_like(blank)
  error: cross_entropy(merged, label)
  correct: accuracy(merged, label)
loss: error
"""


def drawn(model, **options):
    return pygraphviz.AGraph(string=ga.draw(model, **options).dot)


def words(item):
    return " ".join(re.sub("<[^<>]*>", " ", item.attr["label"] or "").strip("<> ").split())


def carrying(picture):
    return {tuple(edge) for edge in picture.edges() if edge.attr["color"] == markup.GRADIENT}


def test_forward_has_the_vertices_and_edges_of_the_graph():
    model = ga.loads(FORK)
    picture = drawn(model)
    assert set(map(tuple, picture.edges())) == set(model.graph.to_networkx().edges)
    label = words(picture.get_node("stem"))
    assert label == "stem dense, relu (batch, 3) weight 3\N{MULTIPLICATION SIGN}3, bias 3"


@pytest.mark.parametrize("most", [100, 0], ids=["traced", "too large to trace"])
def test_visits_are_numbered_in_the_order_of_backward_hooks(monkeypatch, most):
    monkeypatch.setattr(backward, "_MOST_TRACED", most)
    model, seen = ga.loads(FORK, backend="numpy"), []
    hook = ga.Hook(backward=lambda vertex, _: seen.append(vertex.name))
    with pytest.warns(ga.GraphadWarning):
        model.value_and_grad({"x": np.ones((1, 3)), "label": [0]}, hooks=[hook])
    firsts = {node: words(node).split()[0] for node in drawn(model, passes="backward")}
    order = sorted((int(first), node) for node, first in firsts.items() if first.isdigit())
    assert [node for _, node in order] == [name for name in seen if name != "x"]


def test_backward_shows_where_gradients_flow_add_up_and_stop():
    picture = drawn(ga.loads(FORK), passes="backward")
    flows = "error merged, merged left, merged right, left stem, right stem"
    assert carrying(picture) == {tuple(pair.split()) for pair in flows.split(", ")}
    assert [node for node in picture if "of 2 gradients" in words(node)] == ["stem"]
    assert {tuple(edge): words(edge) for edge in picture.edges() if words(edge)} == {
        ("merged", "teacher"): "stop_gradient",
        ("merged", "blank"): "zeros_like",
    }
    assert words(picture.get_node("label")).endswith("int has no gradient")
    assert words(picture.get_node("x")).endswith("needs no gradient")


def test_gradients_meet_at_a_carry_even_if_its_start_is_fixed():
    picture = drawn(open_model(SPECS / "predator_prey.yaml").graph, passes="backward", depth=2)
    assert "of 5 gradients" in words(picture.get_node("path.(carry)"))
    assert ("path.(carry)", "start") not in carrying(picture)


def test_resnet_folds_to_a_page_and_opens_on_request():
    graph = open_model(SPECS / "resnet18.yaml").graph
    picture = drawn(graph)
    assert len(picture) == 14
    assert words(picture.get_node("layer1")).startswith(
        "layer1 \N{MULTIPLICATION SIGN} 2 each: 2 conv2d"
    )
    assert picture.get_subgraph("cluster_layer2").nodes() == ["layer2.0", "layer2.1"]
    assert "230,144 parameters" in words(picture.get_node("layer2.0"))
    assert len(drawn(graph, depth=1)) == 11
    assert drawn(graph, depth=9).has_edge("layer2.0.downsample.1", "layer2.0")


def test_a_tied_weight_is_an_edge():
    picture = drawn(open_model(SPECS / "transformer.yaml").graph, passes="backward")
    assert ("logits", "embed") in carrying(picture)
    assert words(picture.get_edge("logits", "embed")) == "embed.weight"


@pytest.mark.parametrize("spec", sorted(SPECS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_bundled_spec_draws(spec):
    graph = open_model(spec).graph
    svg = ElementTree.fromstring(ga.draw(graph, passes="both")._repr_svg_())
    assert {*graph.inputs, graph.loss} <= {text.strip() for text in svg.itertext()}


@pytest.mark.parametrize(
    ("suffix", "start"),
    [("dot", b"digraph"), ("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF")],
)
def test_formats(tmp_path, suffix, start):
    ga.draw(ga.loads(FORK), tmp_path / f"net.{suffix}")
    assert (tmp_path / f"net.{suffix}").read_bytes().startswith(start)


def test_names_that_graphviz_reserves_are_only_names():
    picture = drawn(ga.Graph(ga.exp(ga.input("node", [2]), name="größe").named("edge")))
    assert set(map(tuple, picture.edges())) == {("node", "größe"), ("größe", "edge")}


def texts(picture):
    return [
        each.text for each in ElementTree.fromstring(picture._repr_svg_()).findall(".//{*}text")
    ]


@pytest.mark.parametrize("level", ["vertices", "primitives", "kernels"])
def test_text_stays_text(level):
    names = ['<B>"a" & \\N</B>', "</script>'-->", "back\\", "bell\a"]
    graph = ga.Graph(loss=ga.sum(ga.sin(ga.param("w", [1.0, 2.0]), name="a"), name="b"))
    # The builder takes only identifiers, but imported graphs bring any names.
    for vertex, name in zip(graph.expressions, names, strict=False):
        vertex.name = name
    graph._assemble(graph.expressions, [names[2]], names[2], FLOAT32, {})
    shown = texts(ga.draw(graph, passes="both", level=level))
    assert {names[0], names[2]} <= set(shown)
    assert level == "kernels" or names[1] in shown
    assert markup.text(names[3], "black").count("bell?") == 1


def test_only_equal_steps_fold_to_a_count():
    text = """
        inputs: {x: [batch, 4]}
        vertices:
          same: repeat(dense, x + 1, times=3, units=4)
          other: ["relu(dense(same, 4))", "tanh(dense(_, 4))"]
    """
    assert list(drawn(ga.loads(text))) == ["x", "same", "other.0", "other.1"]
    assert "3 each: dense (batch, 4) 60 parameters" in words(drawn(ga.loads(text)).get_node("same"))
    assert "same.2" in drawn(ga.loads(text), depth=2)


@pytest.mark.parametrize("radius", [0, 1, 2])
def test_focus_is_a_neighbourhood(radius):
    graph = open_model(SPECS / "fork_cnn.yaml").graph
    near = networkx.ego_graph(graph.to_networkx(), "v4b2", radius, undirected=True)
    boxes = [node for node in drawn(graph, focus="v4b2", radius=radius) if node[0] != "("]
    assert set(boxes) == set(near)


def test_focus_opens_its_block_and_no_other():
    picture = drawn(open_model(SPECS / "resnet18.yaml").graph, focus="layer3.0")
    inside = ["conv1", "bn1", "conv2", "bn2", "downsample.0", "downsample.1"]
    expected = {"layer2", "layer3.0", "layer3.1", *(f"layer3.0.{name}" for name in inside)}
    assert {node for node in picture if node[0] != "("} == expected


def test_a_crowd_is_abridged_without_losing_a_vertex():
    values = [ga.param("w", 0.5)]
    for index, back in enumerate(np.random.default_rng(0).integers(1, 200, 3000)):
        values.append((values[-1] + values[-min(back, len(values))]).named(f"v{index}"))
    graph = ga.Graph(loss=values[-1])
    picture = drawn(graph, passes="both")
    counts = [re.search(r"([\d,]+) vertices", words(node)) for node in picture if node != "w"]
    assert sum(int(count[1]) if count else 1 for count in counts) == 3000
    assert len(picture) < 30
    assert networkx.is_directed_acyclic_graph(networkx.DiGraph(map(tuple, picture.edges())))
    assert "v1500" in texts(ga.draw(graph, focus="v1500"))


DEEP = """
inputs: {x: [batch, 8]}
blocks: {layer(h): "sigmoid(dense(h, 8))"}
vertices: {net: "repeat(layer, x, times=6)", root: sqrt(net + x), error: sum(root)}
loss: error
"""


def test_data_colours_larger_gradients_darker():
    model, data = ga.loads(DEEP, backend="numpy"), {"x": np.ones((2, 8))}
    picture = drawn(model, data=data)
    gradients = model.value_and_grad(data, [f"net.{step}" for step in range(6)])[1]
    norms = {path: np.linalg.norm(each) for path, each in gradients.items()}
    for path, norm in norms.items():
        assert f"gradient norm {norm:.2g}" in words(picture.get_node(path))
    fills = [picture.get_node(path).attr["fillcolor"] for path in sorted(norms, key=norms.get)]
    lightness = [sum(bytes.fromhex(fill[1:])) for fill in fills]
    assert lightness == sorted(set(lightness), reverse=True)
    assert "1e-3" in picture.graph_attr["label"]


def test_the_origin_of_a_nan_is_marked_apart_from_its_spread():
    picture = drawn(ga.loads(DEEP, backend="numpy"), data={"x": np.full((2, 8), -9)})
    assert [node for node in picture if "stops being finite" in words(node)] == ["root"]
    spread = {node for node in picture if "in consequence" in words(node)}
    assert spread == set(picture) - {"root", "x"}


def test_primitives_and_kernels():
    x, w = ga.input("x", ["batch"]), ga.param("w", 1.0)
    graph = ga.Graph(loss=ga.sum(ga.sin(w * x), name="total"))

    def titles(**options):
        return [words(node).split()[0] for node in drawn(graph, **options)]

    assert titles(level="primitives") == ["x", "w", "view", "multiply", "sin", "sum"]
    backward = titles(level="primitives", passes="backward")
    assert ("cos" in backward, "sin" in backward) == (True, False)
    kernels = drawn(graph, level="kernels")
    (fused,) = (node for node in kernels if kernels.in_degree(node))
    assert "multiply, sin, sum" in words(fused)
    assert kernels.in_degree(fused) == 2


def test_refusals(tmp_path):
    graph = ga.Graph(ga.input("x", [2]))
    (tmp_path / "metrics.jsonl").write_text("[1]\n")
    for options, message in [
        ({"passes": "backward"}, "no loss"),
        ({"passes": "backwards"}, "Did you mean 'backward'"),
        ({"focus": "xx"}, "Did you mean 'x'"),
        ({"radius": -1}, "0 or more"),
        ({"depth": 0}, "1 or more"),
        ({"data": {"x": [1, 2]}}, "Draw a Model"),
        ({"level": "primitives", "out": tmp_path / "a.html"}, "shows vertices"),
        ({"run": tmp_path, "out": tmp_path / "a.svg"}, "only the HTML report"),
        ({"run": tmp_path / "none"}, "holds no training run"),
        ({"run": tmp_path}, "metrics.jsonl:1: this is not an epoch"),
    ]:
        with pytest.raises(ga.GraphadError, match=message):
            ga.draw(graph, **options)
    with pytest.raises(ga.GraphadError, match="--focus"):
        ga.draw(
            open_model(SPECS / "resnet18.yaml").graph,
            tmp_path / "a.svg",
            passes="both",
            level="primitives",
            training=True,
        )


def test_branches_checkpoints_and_fixed_points():
    model = ga.loads("""
        inputs: {x: [batch, 4]}
        blocks:
          wide(h): {up: "relu(dense(h, 8))", return: "dense(up, 4)"}
          settle(z, drive): tanh(0.5 * z + drive)
        vertices:
          routed: cond(x[0, 0] > 0, wide, sin, x)
          saved: checkpoint(wide, routed)
          state: fixed_point(settle, zeros_like(saved), drive=saved)
          error: sum(state)
        loss: error
    """)
    flows = "error state, state state.(carry), state saved, saved saved.up, saved.up routed"
    expected = {tuple(pair.split()) for pair in f"{flows}, routed routed.up".split(", ")}
    assert carrying(drawn(model, passes="backward")) == expected
    assert "fused" in ga.draw(model, passes="both", level="kernels")._repr_svg_()


def test_a_report_names_no_folder(tmp_path):
    spec, report = tmp_path / "private" / "net.yaml", tmp_path / "report.html"
    spec.parent.mkdir()
    spec.write_text("inputs: {x: [2]}\nvertices: {error: sum(log(x))}\nloss: error")
    ga.draw(ga.load(spec, backend="numpy"), report, data={"x": [-1, 1]})
    assert "log gives nan" in report.read_text()
    assert "private" not in report.read_text()


def test_an_epoch_that_is_no_number_is_refused(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"epoch": NaN, "loss": 1}\n')
    with pytest.raises(ga.GraphadError, match="not an epoch"):
        ga.draw(ga.Graph(ga.sin(ga.input("x", [2]))), tmp_path / "report.html", run=tmp_path)


def test_the_run_of_another_model_is_refused(tmp_path):
    spec = "inputs: {x: [batch, 2]}\nvertices: {h: 'dense(x, 3)', error: mean(h ** 2)}\nloss: error"
    model, options = ga.loads(spec, backend="numpy"), {"progress": False, "plot": False}
    run = ga.train(model, {"x": [[1, 2], [3, 4]]}, out=tmp_path, epochs=1, **options)
    ga.draw(ga.loads(spec), tmp_path / "own.html", run=tmp_path)
    for given in (run, tmp_path):
        with pytest.raises(ga.GraphadError, match="run of another model"):
            ga.draw(ga.loads(spec.replace("3", "4")), tmp_path / "other.html", run=given)


def test_the_report_of_a_fit_is_of_that_moment_and_may_be_complex(tmp_path):
    spec = "inputs: {y: [3]}\nparams: {z: 1j}\nloss: error\nvertices:\n  error: "
    y = np.array([1.0, 2, 4])
    found = ga.fit(ga.loads(spec + "mse(imag(z) + real(z) * [0, 1, 2], y)"), {"y": y})
    assert "z.real = 1.5" in repr(found)
    ga.draw(found.model, tmp_path / "a.html", run=found)
    y += 50
    ga.draw(found.model, tmp_path / "b.html", run=found)
    assert "image/png" in (tmp_path / "a.html").read_text() == (tmp_path / "b.html").read_text()
