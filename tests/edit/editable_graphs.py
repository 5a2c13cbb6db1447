"""Seeded random models whose widths are tied in many ways, and checks that know nothing of how."""

import ast
import re
import warnings

import numpy as np

import graphad as ga

IMAGE, SEQUENCE = "[batch, 2, 4, 4]", "[batch, 5, 3]"
_BLOCKS = """
blocks:
  residual(x, n):
    inner: tanh(dense(x, 3))
    return: x + dense(inner, n)
  cell(h, item, n):
    next: tanh(dense(concat([h, item], axis=1), n))
    return: next
  settle(z, drive, n): tanh(0.05 * dense(z, n) + drive)
  one(x, n): tanh(dense(x, n))
  other(x, n): sin(dense(x, n))
"""
# Each gives an expression and its width. `a` and `b` have the width `n`, `c` has `k`; `m` is new.
_IMAGE = [
    ("tanh(conv2d({a}, {m}, padding=same))", "m"),
    ("gelu(batchnorm(conv2d({a}, {m}, kernel=1)))", "m"),
    ("conv2d({a}, 2 * {n}, padding=1, groups={n})", "2 * n"),
    ("conv2d(tanh(conv2d({a}, 4, kernel=1)), 2 * {m}, padding=1, groups=2)", "2 * m"),
    ("conv_transpose2d({a}, {m}, padding=1)", "m"),
    ("groupnorm(conv2d({a}, 6, kernel=1), 3)", "6"),
    ("upsample(max_pool2d({a}, 2))", "n"),
    ("{a} * sigmoid(dense(mean({b}, axis=[2, 3]), {n}))[:, :, none, none]", "n"),
    ("reshape(dense(flatten({a}), {m} * 16), [batch, {m}, 4, 4])", "m"),
    ("{a} + conv2d({c}, {n}, kernel=1)", "n"),
    ("concat([{a}, {c}], axis=1)", "n + k"),
    ("sigmoid(concat([{c}, {a}], axis=1))", "n + k"),
    ("upsample(conv2d({a}, {m}, stride=2, padding=same))", "m"),
    ("conv2d({a}, {m}, kernel=2, dilation=2, padding=1)", "m"),
]
_SEQUENCE = [
    ("lstm({a}, {m})", "m"),
    ("gru({a}, {m})", "m"),
    ("attention(dense({a}, 6), dense({c}, 6), dense({b}, 9), heads=3, causal=true)", "9"),
    ("{a} + embedding(ids, 5, {n})", "n"),
    ("scan(cell, zeros([batch, {m}]), over={a}, axis=1, n={m})", "m"),
    ("concat([{a}, {c}], axis=-1)", "n + k"),
    ("cos(concat([{a}, {c}], axis=-1))", "n + k"),
    ("layernorm(dense({a}, {m} + 2))", "m + 2"),
]
_FLAT = [
    ("tanh(dense({a}, {m}))", "m"),
    ("softplus(batchnorm(dense(dropout({a}), {m})))", "m"),
    ("{a} * cos({b})", "n"),
    ("{a} + dense({c}, {n})", "n"),
    ("concat([{a}, {c}], axis=1)", "n + k"),
    ("concat([{a}, {a}, {c}], axis=1)", "2 * n + k"),
    ("batchnorm(concat([{c}, {a}], axis=1))", "n + k"),
    ("{a} - {b} + dense({c}, {n})", "n"),
    ("softmax(dense({a}, {m} + 1))", "m + 1"),
    ("glu(dense({a}, 2 * {m}))", "m"),
    ("split(concat([{c}, {a}], axis=1), [{k}], axis=1)[1]", "n"),
    ("dense({a}, {m} + 2)[:, 1:-1]", "m"),
    ("tied({a}, {m})", "n"),
    ("einsum('bi,oi->bo', {a}, param([{m}, {n}]))", "m"),
    ("residual({a}, {n})", "n"),
    ("checkpoint(residual, {a}, n={n})", "n"),
    ("cond(sum(x) > 0, one, other, {a}, n={m})", "m"),
    ("fixed_point(settle, zeros_like({a}), drive={a}, n={n})", "n"),
    ("dense(grad(sum(dense(tanh(dense(x, {m})), 1)), x), {m})", "m"),
]
_BLOCKS += """\
  glu(x):
    halves: split(x, 2, axis=1)
    return: halves[0] * sigmoid(halves[1])
  tied(x, n):
    code: tanh(dense(x, n))
    return: code @ code.weight
"""
_STAGES = [
    ("conv2d(image, 3, padding=same)", _IMAGE),
    ("dense(transpose(reshape(avg_pool2d({}, 2), [batch, -1, 4]), [0, 2, 1]), 3)", _SEQUENCE),
    ("dense(concat([flatten({}), x], axis=1), 3)", _FLAT),
]


def random_model(seed):
    random, lines = np.random.default_rng(seed), {}

    def pick(choices):
        return choices[random.integers(len(choices))]

    for (first, forms), count in zip(_STAGES, (3, 2, 4), strict=True):
        widths = {f"v{len(lines)}": 3}
        lines[f"v{len(lines)}"] = first.format(f"v{len(lines) - 1}")
        for _ in range(count):
            a, c, (form, width) = list(widths)[-1], pick(list(widths)), pick(forms)
            b = pick([name for name in widths if widths[name] == widths[a]])
            sizes = {"n": widths[a], "k": widths[c], "m": int(random.integers(1, 5))}
            widths[f"v{len(lines)}"] = eval(width, sizes.copy())
            lines[f"v{len(lines)}"] = form.format(a=a, b=b, c=c, **sizes)
    spec = [
        "dtype: float64",
        "inputs: {image: [batch, 2, 4, 4], x: [batch, 3], ids: {shape: [batch, 4], dtype: int}}",
        _BLOCKS,
        "vertices:",
        *(f'  {name}: "{line}"' for name, line in lines.items()),
        f"  out: dense(v{len(lines) - 1}, 2)",
        "  error: mean(out ** 2) + 1e-3 * l2_penalty(out)",
        "outputs: [out]\nloss: error\ndata: {standardize: [x]}",
    ]
    return ga.loads("\n".join(spec), seed=seed, backend="numpy")


def net(*lines, x="[batch, 3]", more=""):
    """The last line feeds a dense layer, which is the output."""
    last = lines[-1].partition(":")[0]
    lines = (*lines, f"out: dense(flatten({last}), 2)", "error: mean((out - 1) ** 2)")
    body = "".join(f"  {line}\n" for line in lines)
    text = f"dtype: float64\ninputs: {{x: {x}}}\nvertices:\n{body}outputs: [out]\nloss: error\n"
    return shaken(ga.loads(text + more, backend="numpy"), np.random.default_rng(0))


def shaken(model, random):
    """Leaves no zeros and no equal numbers, so that a value says where it came from."""
    for path, value in model.params.items():
        scale = 0.1 / np.sqrt(value[0].size if value.ndim > 1 else 1)
        value += scale * random.uniform(
            0 if path.endswith(("_var", ".scale")) else -1, 1, value.shape
        )
    return model


def outputs(model, data):
    return np.concatenate([each.ravel() for each in model.run(data).values()])


def masked(model, smaller):
    """The model with a zero for every weight that the smaller one lacks."""
    copy = ga.Model(model.graph, model.params, backend="numpy")
    for path, value in copy.params.items():
        if value.ndim > 1:
            value *= np.isin(value, smaller.params[path]) if path in smaller.params else 0
    return copy


def zeroed(model, source, target):
    """The model with zeros for the smallest terms that read the source, by way of its spec."""

    def reads(tree):
        return source in (ast.unparse(each) for each in ast.walk(tree))

    def cut(tree):
        for child in ast.iter_child_nodes(tree):
            cut(child)
        is_sum = isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub)
        terms = [tree.left, tree.right] if is_sum else getattr(tree, "elts", [])
        if not all(map(reads, terms)) and not any(isinstance(t, ast.Constant) for t in terms):
            for term in filter(reads, terms):
                hidden = re.sub(rf"\b{source}\b(?!\.)", "SOURCE", ast.unparse(term))
                term.__class__, term.id = ast.Name, f"zeros_like({hidden})"

    text = model.graph.to_yaml()
    line = re.search(rf"\nvertices:\n(?:  .*\n)*?  {target}: \"?(.*?)\"?\n", text)
    if not (line and source.isidentifier()) or re.search(r"[a-z_]\w*\.\d", line[1]):
        return None  # in a block, or not Python
    cut(tree := ast.parse(line[1]))
    changed = ast.unparse(tree).replace("SOURCE", source)
    graph = ga.loads(text[: line.start(1)] + changed + text[line.end(1) :]).graph
    return ga.Model(graph, model.params, backend="numpy")


def noting(edit, *args, **kwargs):
    """The result of an edit, and whether it claims to keep the function."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ga.GraphadWarning)
        edited = edit(*args, **kwargs)
    return edited, not any(each.category is ga.edit.FunctionChangedWarning for each in caught)
