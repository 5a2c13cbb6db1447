"""Seeded damage to an ONNX model, and the use of whatever still loads."""

import contextlib
import warnings

import numpy as np
import onnx
from onnx import AttributeProto as A
from onnx import helper, numpy_helper

import graphad as ga
from graphad.onnx.reading import files

INTS = [0, 1, -1, 2, 3, -2, 7, -7, 33, 10**5, 10**9, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 2.0, 1e-30, 1e9, 1e38, np.inf, -np.inf, np.nan]
TEXTS = [b"", b"\xff\xfe", b"SAME_UPPER", b"reflect", b"linear", b"ij,jk", b"...->", b"a" * 999]


def _graphs(model):
    nodes = list(files.all_nodes(model))
    return [model.graph, *(graph for node in nodes for graph in files.subgraphs(node))]


def _node(model, rng):
    return rng.choice(list(files.all_nodes(model)))


def _tensors(model):
    held = [a.t for node in files.all_nodes(model) for a in node.attribute if a.HasField("t")]
    return [*held, *(tensor for graph in _graphs(model) for tensor in graph.initializer)]


def _array(rng):
    shape = rng.choice([(), (0,), (1,), (2,), (3,), (4,), (8,), (1, 1), (2, 2), (1, 0, 2), (40,)])
    dtype, pool = rng.choice([("int64", INTS), ("int64", INTS[:6]), ("float32", FLOATS)])
    array = np.array(rng.choices(pool, k=int(np.prod(shape))), dtype).reshape(shape)
    return array > 0 if rng.random() < 0.1 else array


def _attribute(name, kind, rng, length):
    values = {
        A.INT: rng.choice(INTS),
        A.FLOAT: rng.choice(FLOATS),
        A.STRING: rng.choice(TEXTS),
        A.INTS: rng.choices(rng.choice([INTS, INTS[:5]]), k=length),
        A.FLOATS: rng.choices(FLOATS, k=length),
        A.STRINGS: rng.choices([*TEXTS, b"Relu", b"Elu"], k=length),
        A.TENSOR: numpy_helper.from_array(_array(rng)),
        A.GRAPH: onnx.GraphProto(),
    }
    kind = kind if kind in values else rng.choice(list(values))
    return helper.make_attribute(name, values[kind], attr_type=kind)


def set_attribute(model, rng):
    node = _node(model, rng)
    declared = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    name = rng.choice(sorted(declared) or ["axis"])
    kind = int(declared[name].type) if declared and rng.random() < 0.9 else None
    length = rng.choice([0, 1, 2, 2, 4])
    for old in [each for each in node.attribute if each.name == name]:
        length = len(old.ints) or length
        node.attribute.remove(old)
    if rng.random() < 0.9:
        node.attribute.append(_attribute(name, kind, rng, length))


def change_a_number(model, rng):
    lists = [a.ints for node in files.all_nodes(model) for a in node.attribute if a.ints]
    place = rng.choice([*lists, *_tensors(model)] or [[0]])
    if not isinstance(place, onnx.TensorProto):
        place[rng.randrange(len(place))] = rng.choice(INTS)
        return
    with contextlib.suppress(Exception):  # an earlier mutation may have spoilt it
        array = numpy_helper.to_array(place).copy()
        array.flat[rng.randrange(array.size)] = rng.choice(FLOATS if array.dtype == "f" else INTS)
        place.CopyFrom(numpy_helper.from_array(array, place.name))


def rewire(model, rng):
    """Also makes cycles, and names that are given twice."""
    node, graph = _node(model, rng), rng.choice(_graphs(model))
    names = [each.name for each in (*graph.input, *graph.initializer)]
    names += ["", "absent", *(name for each in graph.node for name in each.output)]
    side = rng.choice([node.input, node.input, node.output])
    slot = rng.randrange(len(side) + 1)
    side[slot : slot + 1] = rng.choices(names, k=rng.choice([0, 1, 1, 1, 2]))


def feed_a_constant(model, rng):
    node, name = _node(model, rng), f"given{rng.randrange(99)}"
    model.graph.initializer.append(numpy_helper.from_array(_array(rng), name))
    slot = rng.randrange(len(node.input) + 1)
    node.input[slot : slot + 1] = [name]


def change_the_op(model, rng):
    node = _node(model, rng)
    node.op_type = rng.choice(sorted({each.name for each in onnx.defs.get_all_schemas()}))
    del node.attribute[:]


def misdeclare_a_tensor(model, rng):
    tensor = rng.choice(_tensors(model) or [onnx.TensorProto()])
    kind = rng.randrange(4)
    if kind == 0:
        tensor.data_type = rng.randrange(30)
    elif kind == 1:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        fields = {"location": rng.choice(["m.onnx", "m.onnx", "", ".", "../m.onnx", "a\0"])}
        fields[rng.choice(["offset", "length"])] = rng.choice([*map(str, INTS), "x"])
        for key, value in fields.items():
            tensor.external_data.add(key=key, value=value)
    else:
        tensor.dims[:] = rng.choices(INTS, k=rng.randrange(4))
        tensor.raw_data = b"" if kind == 2 else tensor.raw_data


def misdeclare_an_input(model, rng):
    declared = rng.choice(model.graph.input or [onnx.ValueInfoProto()]).type.tensor_type
    dims, kind = declared.shape.dim, rng.randrange(6)
    if kind == 0:
        declared.elem_type = rng.choice([0, 1, 6, 7, 9, 11, 99])
    elif kind == 1 or not dims:
        dims.add(dim_value=rng.choice([0, 1, 2]))
    elif kind == 2:
        del dims[rng.randrange(len(dims))]
    elif kind == 3:
        rng.choice(dims).dim_param = rng.choice(["n", "t", "", "2 * n", "9**9**9"])
    else:
        rng.choice(dims).dim_value = rng.choice(INTS)


def change_the_frame(model, rng):
    graph = rng.choice(_graphs(model))
    part = rng.choice([graph.input, graph.output, graph.initializer, model.opset_import])
    if rng.random() < 0.4 and model.opset_import:
        model.opset_import[0].version = rng.choice([*range(30), *INTS])
    elif part and rng.random() < 0.5:
        part.append(rng.choice(part))
    elif part:
        del part[rng.randrange(len(part))]


_MUTATIONS = [set_attribute, change_a_number, rewire, feed_a_constant, misdeclare_an_input] * 2
_MUTATIONS += [set_attribute, change_the_op, misdeclare_a_tensor, change_the_frame]


def mutated(content, rng):
    """Mostly a well-formed message that says something absurd, and else changed bytes."""
    if rng.random() < 0.15:
        damaged = bytearray(content)
        for _ in range(rng.choice([1, 1, 2])):
            damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 7, 255, rng.randrange(256)])
        return bytes(damaged)
    model = onnx.ModelProto.FromString(content)
    for mutation in rng.choices(_MUTATIONS, k=rng.choice([1, 1, 2, 3])):
        mutation(model, rng)
    return model.SerializeToString()


def outcome(path, backends, most=10**5):
    """The error in loading, running or differentiating the file, or None."""
    with warnings.catch_warnings(action="ignore", category=ga.GraphadWarning):
        try:
            for backend in backends:
                _use(ga.load(path, backend=backend), most)
        except ga.GraphadError as error:
            return str(error)
    return None


def _use(model, most):
    inputs = model.graph.inputs
    shapes = {k: [n if type(n) is int else 4 for n in v.shape] for k, v in inputs.items()}
    if any(np.prod([max(n, 1) for n in shape], dtype=float) > most for shape in shapes.values()):
        return  # the data would be the user's to make
    data = {k: np.ones(shape, inputs[k].dtype) for k, shape in shapes.items()}
    first = model.graph.outputs[0]
    y = model.run(data)[first]
    wrt = [*model.graph.trainable, *(k for k, x in data.items() if x.dtype.kind == "f")]
    if wrt and y.dtype.kind == "f":
        model.vjp(data, np.ones_like(y), of=first, wrt=wrt)
