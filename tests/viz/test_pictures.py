"""Pictures say what the graph and its reverse pass really are."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest

import graphad as ga
from graphad.dsl.loader import read_spec
from graphad.viz import dot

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
    return {tuple(edge) for edge in picture.edges() if edge.attr["color"] == dot._GRADIENT}


def test_forward_has_the_vertices_and_edges_of_the_graph():
    model = ga.loads(FORK)
    picture = drawn(model)
    assert set(map(tuple, picture.edges())) == set(model.graph.to_networkx().edges)
    label = words(picture.get_node("stem"))
    assert label == "stem dense, relu (batch, 3) weight 3\N{MULTIPLICATION SIGN}3, bias 3"


def test_visits_are_numbered_in_the_order_of_backward_hooks():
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
    picture = drawn(read_spec(SPECS / "predator_prey.yaml"), passes="backward", depth=2)
    assert "of 5 gradients" in words(picture.get_node("path.(carry)"))
    assert ("path.(carry)", "start") not in carrying(picture)


def test_resnet_folds_to_a_page_and_opens_on_request():
    graph = read_spec(SPECS / "resnet18.yaml")
    picture = drawn(graph)
    assert len(picture) == 15
    assert picture.get_subgraph("cluster_layer2").nodes() == ["layer2.0", "layer2.1"]
    assert "230,144 parameters" in words(picture.get_node("layer2.0"))
    assert len(drawn(graph, depth=1)) == 11
    assert drawn(graph, depth=9).has_edge("layer2.0.downsample.1", "layer2.0")


def test_a_tied_weight_is_an_edge():
    picture = drawn(read_spec(SPECS / "transformer.yaml"), passes="backward")
    assert ("logits", "embed") in carrying(picture)
    assert words(picture.get_edge("logits", "embed")) == "embed.weight"


@pytest.mark.parametrize("spec", sorted(SPECS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_bundled_spec_draws(spec):
    graph = read_spec(spec)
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


def test_text_stays_text():
    text = '<B>"a" & \\N</B>'
    label = dot.Html(dot._text(text, "black", 9))
    source = f"digraph {{ {dot._quoted(text)} {dot._attributes(label=label)} }}"
    svg = pygraphviz.AGraph(string=source).draw(format="svg", prog="dot")
    assert text in [each.text for each in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_refusals(tmp_path):
    x = ga.input("x", [2])
    with pytest.raises(ga.GraphadError, match="no loss"):
        ga.draw(ga.Graph(x), passes="backward")
    with pytest.raises(ga.GraphadError, match="Did you mean 'backward'"):
        ga.draw(ga.Graph(x), passes="backwards")
    for index in range(2000):
        x = ga.sin(x, name=f"v{index}")
    with pytest.raises(ga.GraphadError, match="2,001 boxes"):
        ga.draw(ga.Graph(x), tmp_path / "chain.svg")
