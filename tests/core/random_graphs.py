"""Seeded random DAGs with odd sizes, as lines that both front ends can read."""

import numpy as np

import graphad as ga

BATCH = 3
_SIZES = (1, 2, 3, 5, 7, 9, 17, 33)
_UNARY = (
    *("tanh({a})", "sigmoid({a})", "sin({a})", "softplus({a})", "gelu({a})", "relu({a})", "-{a}"),
    *("exp(tanh({a}))", "log(1 + {a} ** 2)", "sqrt(abs({a}) + 1)", "softmax({a})", "{a} / 3"),
    *("{a} - mean({a}, axis=0)", "{a} * max({a}, axis=1, keepdims=True)", "flip({a}, 1)"),
    *("layernorm({a} + arange({n}))", "where({a} > 0.1, {a}, sin({a}))", "log_softmax({a}, 0)"),
)
_BINARY = (
    *("{a} + {b}", "tanh({a} * {b})", "{a} - {b}[::-1]", "{a} / (2 + cos({b}))"),
    *("maximum({a}, {b} + 0.3)", "attention({a}[None], {b}[None], {a}[None])[0]"),
    "tanh({a} @ transpose({b})) @ {a}",
    "grad(sum(sin({a}) * {b}), {a})",
)


def random_lines(seed, count=12):
    """The widths of the inputs, and an expression for each vertex. All are `[batch, width]`."""
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    inputs = {"x": pick(_SIZES), "y": pick(_SIZES)}
    widths, lines = dict(inputs), {}
    for index in range(count):
        a = pick(list(widths)[-4:])
        n, other, m = widths[a], pick(list(widths)), pick(_SIZES)
        b = pick([name for name, width in widths.items() if width == n])
        taken = random.integers(-n, n, m).tolist()
        lines[f"v{index}"], widths[f"v{index}"] = pick(
            [
                *[(pick(_UNARY).format(a=a, n=n), n)] * 3,
                *[(pick(_BINARY).format(a=a, b=b), n)] * 3,
                *[(f"dense({a}, {m})", m)] * 2,
                (f"concat([{a}, {other}], axis=1)", n + widths[other]),
                (f"{a}[:, ::2]", (n + 1) // 2),
                (f"{a}[:, {taken}]", m),
                (f"flatten(conv1d({a}[:, None], 3, stride=2, padding=1))", 3 * ((n + 1) // 2)),
            ]
        )
    lines["last"] = f"dense(v{count - 1}, 2)"
    lines["total"] = " + ".join(f"mean(sin({name}))" for name in [*inputs, *lines][::-2])
    return inputs, lines


def as_spec(inputs, lines, dtype):
    return "\n".join(
        [
            f"dtype: {dtype}",
            "inputs:",
            *(f"  {name}: [batch, {width}]" for name, width in inputs.items()),
            "vertices:",
            *(f'  {name}: "{line}"' for name, line in lines.items()),
            "outputs: [last]",
            "loss: total",
        ]
    )


def as_graph(inputs, lines, dtype):
    known = {name: ga.input(name, ["batch", width]) for name, width in inputs.items()}
    for name, line in lines.items():
        known[name] = eval(line, {op: getattr(ga, op) for op in ga.__all__} | known).named(name)
    return ga.Graph([known["last"]], known["total"], vertices=known.values(), dtype=dtype)


def random_data(inputs, seed):
    random = np.random.default_rng(seed)
    return {name: random.normal(size=(BATCH, width)) for name, width in inputs.items()}
