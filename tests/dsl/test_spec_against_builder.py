"""Random DAGs, made at once as a spec and with the builder, are equal and survive the writer."""

import random

import pytest
from spec_helpers import lines, load, round_trip

import graphad as ga

HEAD = """
inputs: {x: [batch, 3]}
params: {gain: 1.5}
blocks:
  square(a): a * a
  residual(a, units=5):
    inner: relu(dense(a, units))
    return: a + dense(inner, 3) * gain
  steps(a):
    - layernorm(a)
    - residual(_, units=2)
  cell(c, other):
    mixed: dropout(dense(c[0] + other, 3), 0.2)
    return: (tanh(mixed), square(c[1] + mixed))
"""


class Pair:
    """Each method gives the text of an expression, and a function that builds the same."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.built = {"x": ga.input("x", ["batch", 3]), "gain": ga.param("gain", 1.5)}
        self.names, self.layers = ["x"], []

        @ga.block
        def residual(a, units=5):
            inner = ga.relu(ga.dense(a, units), name="inner")
            return a + ga.dense(inner, 3) * self.built["gain"]

        @ga.block
        def steps(a):
            return residual(ga.layernorm(a, name="0"), units=2, name="1")

        self.blocks = {"residual": residual, "steps": steps, "square": lambda a: a * a}

    def cell(self, c, other):
        mixed = ga.dropout(ga.dense(c[0] + other, 3), 0.2, name="mixed")
        return ga.tanh(mixed), self.blocks["square"](c[1] + mixed)

    def expression(self, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.15:
            name = rng.choice(self.names)
            return name, lambda: self.built[name]
        (s, a), (t, b) = self.expression(depth - 1), self.expression(depth - 1)
        block, times = rng.choice(list(self.blocks)), rng.randint(0, 2)
        f = self.blocks[block]
        choices = [
            (f"({s} + {t})", lambda: a() + b()),
            (f"where(0 < {s}, {t}, -0.5)", lambda: ga.where(0 < a(), b(), -0.5)),  # noqa: SIM300
            (f"dense({s}, 3)", lambda: ga.dense(a(), 3)),
            (f"batchnorm({s})", lambda: ga.batchnorm(a())),
            (f"dropout({s}, 0.1)", lambda: ga.dropout(a(), 0.1)),
            (f"{block}({s})", lambda: f(a())),
            (f"repeat({block}, {s}, times={times})", lambda: ga.repeat(f, a(), times=times)),
            (f"scan({block}, {s}, times=2)[-1]", lambda: ga.scan(f, a(), times=2)[-1]),
            (
                f"scan(cell, ({s}, x), times=2, other={t})[1][0]",
                lambda: ga.scan(self.cell, (a(), self.built["x"]), times=2, other=b())[1][0],
            ),
        ]
        if self.layers:
            layer = rng.choice(self.layers)
            tied = f"dense({s}, 3, weight={layer}.weight)"
            choices.append((tied, lambda: ga.dense(a(), 3, weight=self.built[layer].weight)))
        return rng.choice(choices)

    def line(self, name):
        text, build = self.expression(self.rng.randint(0, 3))
        kind = self.rng.choice(["plain", "plain", "layer", "chain"])
        if kind == "chain":
            chain = ga.block(lambda: ga.rmsnorm(build().named("0"), name="1"))
            text, vertex = f"\n    - {text}\n    - rmsnorm(_)", chain(name=name)
        elif kind == "layer":
            source = self.rng.choice(self.names)
            text, vertex = f"dense({source}, 3)", ga.dense(self.built[source], 3, name=name)
            self.layers.append(name)
        else:
            vertex = build().named(name)
        self.built[name] = vertex
        self.names.append(name)
        return f"{name}: {text}"


@pytest.mark.parametrize("seed", range(60))
def test_both_front_ends_make_the_same_graph(seed):
    pair = Pair(seed)
    typed = [pair.line(f"v{i}") for i in range(6)]
    pair.rng.shuffle(typed)
    built = ga.Graph(pair.built["v5"], vertices=pair.built.values())
    assert load(lines(*typed, head=HEAD) + "outputs: [v5]") == built
    round_trip(built)
