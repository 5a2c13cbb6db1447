"""ONNX's own tests of its ops: each gives the right answer, or is refused by the op's name."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto as T

import graphad as ga

pytestmark = pytest.mark.models
FLOATS = {T.FLOAT, T.DOUBLE}
TYPES = FLOATS | {T.BOOL, T.INT8, T.INT16, T.INT32, T.INT64, T.UINT8, T.UINT16, T.UINT32, T.UINT64}
# Float inputs that decide a shape or a mode.
SHAPE_LIKE = {"Resize": (1, 2), "Range": (0, 1, 2), "OneHot": (1,), "Dropout": (1,)}


def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    for case in found:
        graph = case.model.graph
        given, results = (
            {v.type.tensor_type.elem_type for v in each} for each in (graph.input, graph.output)
        )
        if "_expanded" not in case.name and given | results <= TYPES and results & FLOATS:
            yield case


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, T) else np.asarray(value)


def outcome(case, path):
    """None if it passes, and else the error that refuses it. A wrong answer is an exception."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, (inputs, outputs) = model.graph, case.data_sets[0]
    last = graph.node[-1]
    fixed = {name for i, name in enumerate(last.input) if i in SHAPE_LIKE.get(last.op_type, ())}
    data = {}
    for declared, array in zip(graph.input, map(as_array, inputs), strict=True):
        if array.dtype.kind == "f" and declared.name not in fixed:
            data[declared.name] = array
        else:
            graph.initializer.append(onnx.numpy_helper.from_array(array, declared.name))
    onnx.save(model, path)
    try:
        loaded = ga.load(path, backend="numpy")
    except ga.GraphadError as error:
        return str(error)
    results = loaded.run(data)
    for declared, expected in zip(graph.output, map(as_array, outputs), strict=True):
        found = results[declared.name]
        assert found.shape == expected.shape
        assert (found.dtype.kind == "f") == (expected.dtype.kind == "f")
        np.testing.assert_allclose(found, expected, case.rtol, max(case.atol, 1e-6))
    return None


def test_most_pass_and_the_rest_are_refused_by_name(tmp_path):
    passed, refused, wrong = {}, {}, {}
    for case in cases():
        ops = [node.op_type for node in case.model.graph.node]
        inner = [
            n.op_type for node in case.model.graph.node for a in node.attribute for n in a.g.node
        ]
        try:
            refusal = outcome(case, tmp_path / "case.onnx")
        except Exception as error:
            wrong[case.name] = repr(error)[:300]
            continue
        if refusal is None:
            passed[case.name] = ops[-1]
        elif any(op in refusal for op in ops + inner) and "malformed" not in refusal:
            refused[case.name] = refusal
        else:
            wrong[case.name] = refusal
    print(f"{len(passed)} pass, {len(refused)} are refused")
    assert wrong == {}
    assert len(passed) >= 851
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    assert set(passed.values()) <= set(re.findall(r"\w+", page.partition("## Ops")[2]))
