"""Small ONNX files from text, and onnxruntime as the judge of what a file computes."""

import numpy as np
import onnx
import onnxruntime

import graphad as ga
import graphad.onnx


def written(path, text, opset=20, producer="pytorch", **weights):
    """A file from ONNX's own text format, with the arrays as its initialisers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    model.producer_name = producer
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path)
    return path


def with_doubts(path):
    """The model, and why each of some weights may not train as it did."""
    model = ga.load(path, backend="numpy")
    params = model.graph.params.items()
    return model, {k: x.arguments["doubt"] for k, x in params if "doubt" in x.arguments}


def session(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(path, options)


def run(runtime, data):
    """The outputs by name, for those of the arrays that are inputs."""
    runtime = runtime if hasattr(runtime, "run") else session(runtime)
    feed = {each.name: np.asarray(data[each.name]) for each in runtime.get_inputs()}
    names = [each.name for each in runtime.get_outputs()]
    return dict(zip(names, runtime.run(None, feed), strict=True))


def assert_same(found, expected, tolerance=2e-5):
    """Each of the expected arrays, to a share of the largest of its finite elements."""
    assert expected
    for name, array in expected.items():
        assert found[name].shape == array.shape, name
        scale = np.abs(array[np.isfinite(array)].astype(float)).max(initial=1e-2)
        np.testing.assert_allclose(found[name], array, 0, tolerance * scale, err_msg=name)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def round_trip(model, path, *datasets, tolerance=2e-5):
    """Exports, checks the file, and compares onnxruntime and the re-import with the model."""
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    runtime, again = session(path), ga.load(path, backend="numpy")
    for data in datasets:
        outputs = run(runtime, data)
        assert len(outputs) == len(model.graph.outputs)
        assert_same(model.run(data), outputs, tolerance)
        assert_same(again.run(data), outputs, tolerance)
    return again
