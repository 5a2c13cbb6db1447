"""A wrong call of an op is a `GraphadError` that says what is wrong, never a crash or a result."""

import inspect
import itertools
import re

import numpy as np
import pytest

import graphad as ga
from graphad.ir.sizes import evaluate
from tests.ops import trial
from tests.ops.case import BATCH
from tests.ops.cases import CASES
from tests.ops.trial import GRAPHAD


def operands():
    return {
        "scalar": ga.input("scalar", []),
        "vector": ga.input("vector", [4]),
        "column": ga.input("column", [4, 1]),
        "empty": ga.input("empty", [0, 3]),
        "x": ga.input("x", ["batch", 6]),
        "tokens": ga.input("tokens", ["batch", 5, 6]),
        "image": ga.input("image", ["batch", 4, 5, 5]),
        "labels": ga.input("labels", ["batch"], "int"),
        "mask": ga.input("mask", ["batch", 6], "bool"),
    }


# Each expression, and a part of its message.
WHILE_BUILDING = {
    "x + vector": "adds (batch, 6) to (4,)",
    "column - vector": "would broadcast to (4, 4)",
    "x & mask": "not to booleans",
    "exp('x')": "needs an array",
    "exp(x, x)": "calls exp wrongly",
    "exp([[1, 2], [3]])": "rows differ in length",
    "cast(x, 'half')": "for 'dtype'",
    "where(mask, x)": "calls where wrongly",
    "sum(x, axis=2)": "axis 2",
    "sum(x, axis=[1, -1])": "axis twice",
    "sum(x, axes=1)": "Did you mean 'axis'",
    "sum(x, axis=1.0)": "without a point",
    "sum(x, axis=labels)": "needs a constant",
    "max(empty, axis=0)": "no elements",
    "argmin(empty)": "no elements",
    "norm(x, ord=1)": "only vector norms",
    "norm(vector, ord=float('nan'))": "ord=nan",
    "softmax(scalar)": "axis -1",
    "reshape(vector, [3, -1])": "cannot reshape",
    "reshape(vector, [-1, -1])": "cannot reshape",
    "reshape(x, [6])": "cannot reshape",
    "flatten(scalar)": "flatten takes",
    "transpose(x, [0])": "List them all",
    "transpose(x, [0, 0])": "axis twice",
    "squeeze(x, 1)": "size is not 1",
    "expand_dims(x, 3)": "axis 3",
    "broadcast_to(vector, [4, 1])": "cannot broadcast",
    "concat([x, column])": "other sizes must be equal",
    "concat([x, labels], axis=1)": "other sizes must be equal",
    "concat([])": "needs a list",
    "concat(x)": "needs a list",
    "stack([x, vector])": "same shape",
    "split(vector, 3)": "3 equal parts",
    "split(vector, 0)": "at least 1",
    "split(vector, 2)[2]": "tuple of 2 parts",
    "exp(split(vector, 2))": "Pick a part",
    "tile(x, -1)": "negative size",
    "repeat_elements(x, -1)": "at least 0",
    "pad(x, -1)": "negative size",
    "pad(x, [1, 2, 3])": "a pair",
    "pad(x, [[1, 2]] * 3)": "a pair",
    "pad(x, 1, mode='mirror')": "for 'mode'",
    "pad(empty, 1, mode='edge')": "empty axis",
    "pad(labels, 1, constant_values=float('nan'))": "nan",
    "diff(x, n=-1)": "at least 0",
    "vector[4]": "out of range",
    "vector[[0, -5]]": "out of range",
    "vector[[4]]": "out of range",
    "vector[0, 0]": "too many indices",
    "vector[::0]": "step other than 0",
    "vector[0.5]": "has the index 0.5",
    "vector[x]": "needs integers",
    "vector[[True, False]]": "mask of length 2",
    "x[mask]": "Use where",
    "x[labels, [0, 1]]": "do not broadcast",
    "take(x, x)": "needs integers",
    "take(vector, 4)": "out of range",
    "take_along_axis(x, labels)": "every axis",
    "scatter_add(x, labels, vector)": "values of shape (4,)",
    "one_hot(x, 3)": "needs integers",
    "one_hot(labels, 0)": "at least 1",
    "zeros([-1])": "negative size",
    "full([3], vector)": "cannot broadcast",
    "arange(0, 5, 0)": "step of 0",
    "arange(inf)": "without an end",
    "linspace(0, 1, -1)": "at least 0",
    "eye(-1)": "negative size",
    "tril(vector)": "tril takes",
    "diag(tokens)": "diag takes",
    "diagonal(x, 0, 1, 1)": "axis twice",
    "x @ x": "inner sizes differ",
    "x @ scalar": "Scale with *",
    "tokens @ zeros([2, 6, 1])": "do not broadcast",
    "einsum('ij,jk', x)": "does not fit",
    "einsum('i', x)": "does not fit",
    "einsum('ij->k', x)": "does not fit",
    "einsum('ij->ii', x)": "does not fit",
    "einsum('ij,j', x, vector)": "two sizes",
    "einsum('ii', column)": "two sizes",
    "dense(scalar, 3)": "dense takes",
    "dense(x, 0)": "at least 1",
    "dense(transpose(x), 3)": "cannot depend on the data",
    "dense(x, 3, weight=column)": "needs a weight of shape (3, 6)",
    "embedding(x, 5, 3)": "needs integers",
    "attention(x, x, x)": "attention takes",
    "attention(tokens, tokens, tokens, heads=4)": "among 4 heads",
    "attention(tokens, tokens[:, 1:], tokens)": "the same time",
    "attention(tokens, tokens, tokens, mask=mask)": "mask of shape",
    "dropout(x, 1.5)": "from 0 to 1",
    "conv2d(tokens, 3)": "conv2d takes",
    "conv2d(image, 3, kernel=6)": "too small",
    "conv2d(image, 3, kernel=[1, 2, 3])": "list of 2",
    "conv2d(image, 3, stride=0)": "at least 1",
    "conv2d(image, 3, padding=-1)": "at least 0",
    "conv2d(image, 3, padding='full')": "for 'padding'",
    "conv2d(image, 3, groups=2)": "3 filters among 2 groups",
    "conv2d(image, 3, groups=3)": "4 channels among 3 groups",
    "conv_transpose2d(image, 3, output_padding=1)": "less than the stride",
    "conv_transpose2d(image, 3, padding=4)": "nothing is left",
    "max_pool2d(image, 2, padding=2)": "more than half",
    "avg_pool1d(image, 2)": "avg_pool1d takes",
    "upsample(x)": "upsample takes",
    "upsample(image, 0)": "at least 1",
    "batchnorm(vector)": "batchnorm takes",
    "batchnorm(x, momentum=2)": "from 0 to 1",
    "batchnorm(x, eps=-1)": "eps=-1",
    "layernorm(x, eps=-1)": "eps=-1",
    "groupnorm(image, 3)": "among 3 groups",
    "groupnorm(image, 2, eps=-1)": "eps=-1",
    "rmsnorm(x, eps=-1)": "eps=-1",
    "mse(column, vector)": "never broadcasts",
    "huber(x, x, delta=0)": "must be positive",
    "cross_entropy(tokens, labels)": "labels need the shape (batch, 5)",
    "cross_entropy(x, x[:, 0])": "needs integers",
    "accuracy(x, x)": "labels need the shape",
}

# With the labels [0, label, 1], and so a batch of 3.
WHILE_RUNNING = [
    ("vector[labels]", 4, "index 4 in row 1"),
    ("vector[labels]", -5, "index -5 in row 1"),
    ("take_along_axis(x, labels[:, None])", 6, "index 6 in row 1"),
    ("scatter_add(vector, labels, 1.0)", 2**40, f"index {2**40} in row 1"),
    ("embedding(labels, 5, 3)", -1, "id -1 in row 1"),
    ("one_hot(labels, 2)", 2, "label 2 in row 1"),
    ("cross_entropy(x, labels)", -1, "label -1 in row 1"),
    ("accuracy(x, labels)", 6, "label 6 in row 1"),
    ("x[3]", 0, "out of range"),
    ("x[[0, 3]]", 0, "out of range"),
    ("split(x, 2)[0]", 0, "2 equal parts"),
    ("reshape(x, [4, -1])", 0, "cannot reshape"),
    ("max(x[3:], axis=0)", 0, "no elements"),
    ("batchnorm(x[2:])", 0, "single value"),
]


@pytest.mark.parametrize(("expression", "message"), WHILE_BUILDING.items())
def test_refused_while_building(expression, message):
    with pytest.raises(ga.GraphadError, match=re.escape(message)):
        eval(expression, GRAPHAD | operands())


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(("expression", "label", "message"), WHILE_RUNNING)
def test_refused_while_running(expression, label, message, backend):
    model = ga.Model(ga.Graph([eval(expression, GRAPHAD | operands()).named("y")]), backend=backend)
    data = {"x": np.ones((3, 6)), "vector": np.ones(4), "labels": [0, label, 1]}
    with pytest.raises(ga.GraphadError, match=f"'y'.*{re.escape(message)}"):
        model.run(data, training=True)


def valid_calls():
    """For each op that takes only keywords, the arguments of its first call in the catalogue."""

    def fresh(value):
        if isinstance(value, ga.Vertex):
            kind = "complex" if value.dtype.kind == "c" else value.dtype.name
            return ga.zeros([evaluate(size, {BATCH: 3}) for size in value.shape], kind)
        if isinstance(value, tuple):
            return [fresh(item) for item in value]
        return 3 if value == BATCH else value

    calls = {}
    for case in CASES:
        for vertex in ga.Graph([trial.build(case)[1]]).expressions:
            if vertex.op in GRAPHAD.keys() - {"input", "param", "einsum"} - calls.keys():
                calls[vertex.op] = {key: fresh(value) for key, value in vertex.arguments.items()}
    return calls


def test_no_argument_makes_an_op_crash():
    strays = [None, True, -1, 0, 7, 0.5, np.nan, np.inf, "word", [], [0], [[1, 2]], [[], []], {}]
    strays += operands().values()
    crashes = []
    for name, arguments in valid_calls().items():
        function = GRAPHAD[name]
        function(**arguments)
        for key, stray in itertools.product(inspect.signature(function).parameters, strays):
            try:
                function(**arguments | {key: stray})
            except ga.GraphadError:
                pass
            except Exception as error:
                crashes.append(f"{name}({key}={stray!r}): {error!r}")
    assert not crashes, "\n".join(crashes)


@pytest.mark.parametrize(
    "use",
    [
        np.asarray,
        lambda x: float(x[0]),
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.arange(4.0)[ga.argmax(x)],
    ],
)
def test_numpy_does_not_take_a_vertex_for_one_number(use):
    with pytest.raises(ga.GraphadError, match=r"(?s)cannot become a number.*ga\.external"):
        use(ga.input("x", [4]))


def test_a_vertex_given_as_data_names_the_input():
    x = ga.input("x", [4])
    with pytest.raises(ga.GraphadError, match="the input 'x' is not an array"):
        ga.Model(ga.Graph([-x])).run({"x": x})
