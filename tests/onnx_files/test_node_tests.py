"""ONNX's own tests of its ops: each gives the right answer, or is refused by the op's name."""

import contextlib
import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto as T

import graphad as ga
from graphad.onnx.reading.context import RULES
from graphad.onnx.reading.interpreter import NEWEST, OLDEST
from tests.onnx_files.helpers import run

pytestmark = pytest.mark.models
FLOATS = {T.FLOAT, T.DOUBLE}
TYPES = FLOATS | {T.BOOL, T.INT8, T.INT16, T.INT32, T.INT64, T.UINT8, T.UINT16, T.UINT32, T.UINT64}
# Float inputs that decide a shape or a mode.
SHAPE_LIKE = {"Resize": (1, 2), "Range": (0, 1, 2), "OneHot": (1,), "Dropout": (1,)}


@functools.cache
def all_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def cases():
    for case in all_cases():
        graph = case.model.graph
        given, results = (
            {v.type.tensor_type.elem_type for v in each} for each in (graph.input, graph.output)
        )
        if "_expanded" not in case.name and given | results <= TYPES and results & FLOATS:
            yield case


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, T) else np.asarray(value)


def listed_ops():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    table = page.partition("| Kind | Read |")[2].partition("\n\n")[0]
    return {
        op for row in table.splitlines()[2:] for op in re.findall(r"[A-Z]\w+", row.split("|")[2])
    }


def prepared(case):
    """The model with constants for its integer and shape-like inputs, its data and its results."""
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
    names = [declared.name for declared in graph.output]
    return model, data, dict(zip(names, map(as_array, outputs), strict=True))


def outcome(case, model, data, outputs, path):
    """None if it passes, and else the error that refuses it. A wrong answer is an exception."""
    onnx.save(model, path)
    try:
        loaded = ga.load(path, backend="numpy")
    except ga.GraphadError as error:
        return str(error)
    results = loaded.run(data)
    for name, expected in outputs.items():
        found = results[name]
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
            refusal = outcome(case, *prepared(case), tmp_path / "case.onnx")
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
    assert set(passed.values()) <= listed_ops()


def version_of(op, opset):
    return onnx.defs.get_schema(op, opset).since_version if onnx.defs.has(op, opset) else None


@functools.cache
def versions_with_tests():
    stamps = ((c.model.graph.node[-1].op_type, c.model.opset_import[0].version) for c in cases())
    return {(op, version_of(op, opset)) for op, opset in stamps}


def restamped(model, opset):
    """The model in another opset, or None if it is not valid there."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.opset_import[0].version, copy.ir_version = opset, 10
    if not onnx.defs.has(op := copy.graph.node[-1].op_type, opset):
        return None
    node, schema = copy.graph.node[-1], onnx.defs.get_schema(op, opset)
    stored = {tensor.name: tensor for tensor in copy.graph.initializer}
    for key in {"axes", "split"} & set(schema.attributes):  # which later became inputs
        if len(node.input) > schema.max_input and node.input[-1] in stored:
            items = onnx.numpy_helper.to_array(stored[node.input.pop()]).tolist()
            node.attribute.extend([onnx.helper.make_attribute(key, items)] if items else [])
    try:
        onnx.checker.check_model(copy)
    except onnx.checker.ValidationError:
        return None
    return copy


def fault(*arguments):
    try:
        return outcome(*arguments)
    except AssertionError as error:
        return str(error)[:300]


def verdicts(case, model, data, outputs, opsets, path):
    """Each opset with its fault or None. onnxruntime judges where it has the op's version."""
    op = model.graph.node[-1].op_type
    own = version_of(op, model.opset_import[0].version)
    others = {n: other for n in sorted(opsets) if (other := restamped(model, n))}
    theirs = {}
    for opset, other in others.items():
        with contextlib.suppress(Exception):  # it lacks this version, or these types
            theirs[version_of(op, opset)] = run(other.SerializeToString(), data)
    nearest = theirs.get(own) or theirs.get(max(theirs, default=0))
    is_trusted = nearest and all(  # it fails a few of the node tests itself
        x.shape == nearest[name].shape and np.allclose(x, nearest[name], 1e-3, 1e-6, True)
        for name, x in outputs.items()
    )
    for opset, other in others.items():
        version = version_of(op, opset)
        if expected := theirs.get(version):
            found = fault(case, other, data, expected, path)
            yield opset, found if is_trusted else found and fault(case, other, data, outputs, path)
        elif version == own or (op not in RULES and (op, version) not in versions_with_tests()):
            yield opset, fault(case, other, data, outputs, path)


def test_each_listed_op_is_read_in_every_opset_by_the_rules_of_its_version(tmp_path):
    """Each node test in every version of its op, and each op in every opset."""
    path, wrong, every = tmp_path / "case.onnx", {}, range(OLDEST, NEWEST + 1)
    left = {op: {n for n in every if version_of(op, n)} for op in listed_ops()}
    for case in cases():
        model, data, outputs = prepared(case)
        op = model.graph.node[-1].op_type
        if op not in left or outcome(case, model, data, outputs, path):
            continue
        firsts = {version_of(op, n): n for n in reversed(every)}
        for opset, fault in verdicts(
            case, model, data, outputs, left[op] | {*firsts.values()}, path
        ):
            wrong |= {(case.name, opset): fault} if fault else {}
            left[op].discard(opset)
    assert wrong == {}
    assert {op: opsets for op, opsets in left.items() if opsets and op not in RULES} == {}
