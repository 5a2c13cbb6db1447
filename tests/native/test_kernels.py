"""Generated code against NumPy in float64, at odd shapes, every vector width and any threads."""

import llvmlite.binding as llvm
import numpy as np
import pytest

import graphad as ga
from benchmarks.workloads import seeded_data, spec_file
from graphad.backends.native import (
    assembly,
    driver,
    jit,
    loop_nests,
    plans,
    pool,
    reuse,
    transforms,
)
from graphad.backends.planning import fusion, winograd
from graphad.ir.node import Masking
from graphad.model import computations
from graphad.model.jit import Jitted
from graphad.system.caches import Cache
from tests.native.guards import guarded
from tests.native.plans import program_of

BOUND = {"float32": 3e-5, "float64": 1e-12}  # relative to the largest value

# (image, filters, options). The first six are large enough for Winograd's method.
CONVOLUTIONS = [
    ((7, 35, 13, 12), 41, {"padding": 1}),
    ((64, 128, 6, 7), 128, {"padding": 1}),
    ((1, 200, 14, 14), 190, {}),
    ((3, 48, 20, 19), 50, {"kernel": [5, 3], "padding": [2, 0]}),
    ((3, 64, 21, 8), 64, {"kernel": [5, 1], "padding": [3, 0]}),
    ((2, 64, 17, 16), 64, {"kernel": 2, "padding": 2}),
    ((2, 3, 23, 19), 17, {"kernel": 7, "stride": 2, "padding": 3}),
    ((2, 70, 5, 5), 90, {"stride": 2, "padding": 1}),
    ((3, 19, 11, 12), 19, {"groups": 19, "dilation": 2, "padding": 2}),
    ((2, 12, 9, 8), 18, {"groups": 3, "stride": [1, 2]}),
    ((5, 33, 4, 3), 7, {"kernel": 1}),
]
PRODUCTS = [(1, 37, 53), (7, 1, 9), (6, 16, 16), (50, 801, 67), (389, 13, 410), (9, 5000, 11)]


@pytest.fixture(autouse=True)
def _nothing_is_reused(monkeypatch):
    """Tests patch the planner's constants, which no key holds."""
    monkeypatch.setattr(reuse, "_templates", Cache(4096))


def derivatives(y, variables, dtype, backend, data):
    model = ga.Model(ga.Graph([y.named("y")], dtype=dtype), backend=backend)
    cotangent = np.random.default_rng(1).normal(size=y.shape).astype("float32")
    value, gradients = model.vjp(data, cotangent, variables)
    return {"y": value, **gradients}


def check(function, shapes, dtype="float32"):
    random = np.random.default_rng(0)
    data = {name: random.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    y = function(*(ga.input(name, shape) for name, shape in shapes.items()))
    exact = derivatives(y, list(data), "float64", "numpy", data)
    found = derivatives(y, list(data), dtype, "native", data)
    for name, x in exact.items():
        bound = BOUND[dtype] * np.abs(x).max()
        np.testing.assert_allclose(found[name], x, rtol=0, atol=bound, err_msg=name)
    return found


def check_convolution(image, filters, options, dtype="float32"):
    kernel = np.broadcast_to(options.get("kernel", 3), 2).tolist()
    shapes = {"x": image, "w": (filters, image[1] // options.get("groups", 1), *kernel)}
    return check(lambda x, w: ga.conv2d(x, filters, bias=False, weight=w, **options), shapes, dtype)


@pytest.mark.parametrize("dtype", BOUND)
@pytest.mark.parametrize(
    "shape", [(256, 259), (35, 2001), (9, 7301), (3325, 21), (16, 16384), (10, 60001)], ids=str
)
def test_a_matrix_from_far_memory_is_read_in_several_streams(shape, dtype, monkeypatch):
    ways, interleaved = [], fusion.interleaved
    monkeypatch.setattr(assembly, "_LAST_CACHE_BYTES", 0)
    monkeypatch.setattr(fusion, "interleaved", lambda x, n: ways.append(n) or interleaved(x, n))
    random = np.random.default_rng(0)
    w = random.normal(size=shape).astype(dtype)
    for side, product in (1, lambda w, x: w @ x), (0, lambda w, x: x @ w):
        x = random.normal(size=shape[side]).astype(dtype)
        y = product(ga.input("w", shape), ga.input("x", x.shape)).named("y")
        with guarded():
            found = ga.Model(ga.Graph([y], dtype=dtype), backend="native").run({"w": w, "x": x})
        exact = product(w.astype("float64"), x)
        np.testing.assert_allclose(found["y"], exact, 0, BOUND[dtype] * np.abs(exact).max())
        assert bool(ways) == (shape[0] != 9)  # which has no even cut
        ways.clear()


@pytest.mark.parametrize("shape", [(16, 600000), (10, 1000003), (49, 200000)], ids=str)
@pytest.mark.parametrize("kind", ["sum", "max"])
def test_few_long_rows_that_no_cache_holds(kind, shape):
    w = np.random.default_rng(0).random(shape, "float32") * np.arange(shape[0], dtype="f")[:, None]
    y = getattr(ga, kind)(ga.input("w", shape), axis=1).named("y")
    found = ga.Model(ga.Graph([y], dtype="float32"), backend="native").run({"w": w})["y"]
    np.testing.assert_allclose(found, getattr(w.astype("float64"), kind)(1), rtol=1e-6)


def test_an_array_that_becomes_an_output_needs_no_room_of_its_own():
    x = ga.param("x", np.linspace(0, 1, 100000))
    graph = ga.Graph([], ga.log(ga.sum(ga.exp(x))))
    assert assembly.Assembly(program_of(graph), 1).blueprint.placement.size < 100000
    powers = np.exp(np.linspace(0, 1, 100000))
    found = ga.Model(graph, backend="native").value_and_grad()[1]["x"]
    np.testing.assert_allclose(found, powers / powers.sum(), rtol=1e-12)


def test_the_windows_of_a_long_kernel_are_not_stored():
    x = ga.param("x", np.zeros((4, 1, 32000), "float32"))
    graph = ga.Graph([], ga.sum(ga.tanh(ga.conv1d(x, 16, kernel=512).named("y"))))
    arena = assembly.Assembly(program_of(graph), 1).blueprint.placement.size
    assert arena < 5 * (4 * 16 * 32000 * 4)  # times the output


def test_an_edit_works_out_only_the_loop_nests_that_it_changed(monkeypatch):
    model = ga.load(spec_file("fork_cnn"), backend="native")
    data = {"image": np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype("float32")}
    counts, launches = [], loop_nests.launches
    monkeypatch.setattr(plans, "name_of", lambda program: "")
    monkeypatch.setattr(
        loop_nests, "launches", lambda *a, **k: counts.append(1) or launches(*a, **k)
    )
    before, first = model.value_and_grad(data)[0], len(counts)
    after = ga.edit.resize(model, "v4b3", 264).value_and_grad(data)[0]
    assert after == pytest.approx(before, rel=1e-4)
    assert 0 < len(counts) - first < first / 3


def test_like_convolutions_share_their_launches_but_no_memory(transform_count):
    def twice(x, v, w):
        h = ga.relu(ga.conv2d(x, 48, padding=1, bias=False, weight=v))
        return ga.conv2d(h, 48, padding=1, bias=False, weight=w)

    shapes = {"x": (8, 48, 16, 16), "v": (48, 48, 3, 3), "w": (48, 48, 3, 3)}
    check(twice, shapes)
    first = transform_count()
    check(lambda x, v, w: twice(ga.tanh(twice(x, v, w) / 300), w, v), shapes)
    assert first and transform_count() < 2 * first


def test_an_embeddings_gradient_that_overflows_only_in_its_sum_is_reported():
    rows = ga.embedding(ga.input("i", [2], "int"), 20000, 16).named("rows")
    model = ga.Model(ga.Graph([rows], ga.sum(rows[:, 3] * 3e38), dtype="float32"), backend="native")
    model.params["rows.weight"] = np.zeros((20000, 16))
    gradient = model.value_and_grad({"i": np.array([7, 19999])})[1]["rows.weight"]
    assert np.argwhere(gradient).tolist() == [[7, 3], [19999, 3]]
    with pytest.warns(ga.GraphadWarning, match="rows"):
        model.value_and_grad({"i": np.array([7, 7])})


@pytest.fixture
def transform_count(monkeypatch):
    calls, launch = [], transforms.launch
    monkeypatch.setattr(transforms, "launch", lambda *args: calls.append(1) or launch(*args))
    return calls.__len__


@pytest.mark.parametrize("dtype", BOUND)
@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_convolutions(case, dtype, transform_count):
    check_convolution(*case, dtype)
    assert bool(transform_count()) == (CONVOLUTIONS.index(case) < 6)


@pytest.mark.parametrize("case", CONVOLUTIONS[:3], ids=str)
def test_convolutions_in_many_blocks_with_a_remainder(case, monkeypatch):
    for name in ("_BLOCK_BYTES", "_LEAST_TILES", "_LEAST_FILTERS"):
        monkeypatch.setattr(winograd, name, 20)
    check_convolution(*case)


@pytest.mark.parametrize("products", [(4, 4), (6, 6), (8, 6), (6, 8)])
@pytest.mark.parametrize("kernel", [2, 3, 5])
def test_every_tile_keeps_the_bound_on_positive_data(products, kernel, monkeypatch):
    """Activations after `relu` have a large mean, which the transforms must cancel."""
    products = tuple(max(each, 6) if kernel == 5 else each for each in products)
    geometry = winograd.geometry
    monkeypatch.setattr(
        winograd, "geometry", lambda form: geometry(form)._replace(products=products)
    )
    shapes = {"x": (4, 256, 14, 14), "w": (64, 256, kernel, kernel)}
    check(lambda x, w: ga.conv2d(ga.relu(x), 64, kernel, padding=1, bias=False, weight=w), shapes)


@pytest.mark.parametrize("special", [np.inf, np.nan, 3e38])
def test_an_infinity_reaches_only_the_outputs_that_it_should(special, transform_count):
    x = np.random.default_rng(0).normal(size=(4, 64, 12, 12))
    x[1, 5, 6, 6] = special
    graph = ga.Graph([ga.conv2d(ga.input("x", x.shape), 64, name="y")])
    native, plain = (
        ga.Model(graph, backend=name).run({"x": x})["y"] for name in ("native", "numpy")
    )
    assert transform_count()
    assert (~np.isfinite(plain)).sum() == (0 if np.isfinite(special) else 9 * 64)
    largest = np.abs(plain[np.isfinite(plain)]).max()
    np.testing.assert_allclose(native, plain, rtol=0, atol=BOUND["float32"] * largest)


@pytest.mark.parametrize("dtype", BOUND)
@pytest.mark.parametrize(("rows", "depth", "columns"), PRODUCTS)
def test_products(rows, depth, columns, dtype):
    check(ga.matmul, {"a": (rows, depth), "b": (depth, columns)}, dtype)
    check(lambda a, b: a @ ga.transpose(b), {"a": (rows, depth), "b": (columns, depth)}, dtype)


def a_bit_of_everything():
    def net(x, w):
        h = ga.max_pool2d(ga.batchnorm(ga.gelu(x)), 3, 2, 1)
        return ga.softmax(ga.layernorm(ga.flatten(h)) @ w / 9, axis=0)

    found = [check_convolution(*CONVOLUTIONS[i]) for i in (0, 2, 6, 8)]
    found += [check(ga.matmul, {"a": (m, k), "b": (k, n)}) for m, k, n in PRODUCTS[3:]]
    return [*found, check(net, {"x": (37, 19, 21, 13), "w": (19 * 11 * 7, 23)})]


@pytest.mark.parametrize(("width", "registers"), [(16, 16), (16, 32), (32, 16), (64, 32)])
def test_every_vector_width(width, registers, monkeypatch):
    """LLVM splits vectors that are wider than this processor's."""
    target = jit.host()._replace(vector_bytes=width, registers=registers)
    monkeypatch.setattr(jit, "host", lambda: target)
    a_bit_of_everything()


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    runs = []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("GRAPHAD_THREADS", threads)
        runs.append([x.tobytes() for found in a_bit_of_everything() for x in found.values()])
    assert runs[0] == runs[1] == runs[2]


@pytest.mark.parametrize(
    "target",
    [
        jit.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32),
        jit.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 16, 32),
        jit.Target("arm64-apple-darwin", "apple-m1", "", 16, 32),
        jit.Target("x86_64-pc-windows-msvc-elf", "haswell", "", 32, 16),
    ],
    ids=lambda target: target.cpu,
)
@pytest.mark.slow
def test_the_kernels_compile_for_other_machines(target, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    sizes = []

    def compiled(write, recipe):
        sizes.append(len(jit.object_code(write(), target)))
        return 1

    monkeypatch.setattr(jit, "host", lambda: target)
    monkeypatch.setattr(jit, "address_of", compiled)
    monkeypatch.setattr(jit, "_addresses", {})
    for spec in ("alphazero", "transformer", "predator_prey"):
        model = ga.load(spec_file(spec))
        computation = computations.value_and_gradients(model.graph, None, None, ())
        jitted = Jitted(model.graph, computation, model.params, training=True, backend="numpy")
        source, _ = jitted.prepared(seeded_data(spec, model.graph, 8), 0, 0, Masking.PLAIN)
        assembly.Assembly(source.program, pool.thread_count())
    jit.kernel(driver.caller), jit.kernel(driver.worker)
    assert len(sizes) > 40
    assert min(sizes) > 0
