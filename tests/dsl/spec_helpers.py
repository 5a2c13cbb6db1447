import textwrap
from pathlib import Path

import pytest

import graphad as ga
from graphad.dsl.loader import parse_spec

SPECS = Path(__file__).parents[2] / "specs"
X = "inputs: {x: [batch, 4]}\n"


def load(text, **variables):
    return parse_spec(textwrap.dedent(text).lstrip("\n"), "model.yaml", variables)


def lines(*vertices, head=X):
    """A spec with these lines under `vertices`. With the default head, the first is line 3."""
    return head + "vertices:\n" + "".join(f"  {line}\n" for line in vertices)


def refusal(text, **variables):
    with pytest.raises(ga.GraphadError) as caught:
        load(text, **variables)
    assert caught.value.location is not None
    return caught.value


def underlined(error):
    place = error.location
    return place.text[place.column - 1 :][: place.width]


def value(expression, head="", **data):
    model = ga.Model(load(lines(f"v: {expression}", head=head)), backend="numpy")
    return model.run(data)["v"]


def round_trip(graph):
    text = graph.to_yaml()
    again = parse_spec(text, "written.yaml")
    assert again == graph, text
    assert again.settings == graph.settings
    assert list(again.inputs) == list(graph.inputs)
    return text
