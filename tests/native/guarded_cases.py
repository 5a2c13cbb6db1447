"""What runs between guard pages, in a process of its own: `python -m tests.native.guarded_cases`.

It prints each case before it runs, so the last line of a crash is the culprit.
"""

import contextlib
import itertools
import os
import random
import resource
import signal
import sys
import warnings
from unittest import mock

import numpy as np
import pytest

import graphad as ga
from graphad.backends.native import (
    assembly,
    jit,
    loop_nests,
    product_kernel,
    products,
    reuse,
    transforms,
)
from graphad.backends.native.code import Code, Type, step_function
from graphad.backends.native.launch import Launch
from graphad.backends.planning import epilogues, winograd
from graphad.backends.planning import products as planned_products
from graphad.ir.sizes import Size
from graphad.optim.config import FACTORIES
from graphad.optim.optimizer import Optimizer
from graphad.system.caches import Cache
from tests.native.guards import Guarded, guarded
from tests.ops.case import BATCH, case, given, ints
from tests.ops.cases import CASES

NAMES = {name: getattr(ga, name) for name in ga.__all__} | {"inf": np.inf, BATCH: Size.named(BATCH)}
BOUND = {"float32": 3e-4, "float64": 1e-10}  # the tests of values are elsewhere, and tighter
PRIMES = (2, 3, 5, 7, 11, 13, 17, 31, 37, 67, 131)
BRANCH = "cond(all((i < 5) & (i > -5)), lambda: sum(sin(x[i])), lambda: sum(x))"

NESTS = [
    "tanh(x) * x[::-1, ::-1] + arange(x.shape[1])",
    "softmax(x, 0) + log_softmax(x, 1) + sum(x * x)",
    "where(transpose(x) > 0, transpose(x), 1)[::2] - sum(x > 0)",
    "concat([pad(x, [[1, 0], [2, 1]])[1:, ::3], cast(x < 0, 'float')], axis=1)",
    "cumsum(x, axis=1) + sort(x, axis=1)",
    "cumprod(tanh(x), axis=0) + diff(pad(x, [[1, 0], [0, 0]]), axis=0)",
]
LOOPS = [
    "scan(lambda c, item: sin(c) * item, ones([x.shape[1]]), over=x)",
    "scan(lambda c, item: c / 2 + item, zeros([x.shape[0]]), over=x[::-1, ::-1], axis=1)",
    "fixed_point(lambda z: tanh(z / 4 + x), x)",
    "cond(sum(x) > 0, sin, cos, x) + cond(sum(x) <= 0, exp, tanh, x) + checkpoint(erf, x)",
    "while_loop(lambda c: c[1] < 3, lambda c: (sin(c[0]), c[1] + 1), (x, 0))[0]",
    "scan(lambda c, t: tanh(c + x[t] * x[0]), x[0], over=arange(x.shape[0]))",
]


def model_of(each, dtype, backend):
    """Its outputs are the result and its gradients."""
    inputs = {name: ga.input(name, x.shape, x.dtype) for name, x in each.inputs.items()}
    y = eval(each.expression, NAMES | inputs).named("result")
    variables = [x for x in inputs.values() if x.dtype.kind == "f"]
    variables += [y.member(path.removeprefix("result.")) for path in ga.Graph([y]).trainable]
    outputs = [y]
    if y.dtype.kind == "f":
        outputs += [ga.vjp(y, x, ga.tanh(y) + 2, name=f"g{i}") for i, x in enumerate(variables)]
    return ga.Model(ga.Graph(outputs, dtype=dtype), backend=backend)


def run(each, dtype, backend, batch=0):
    generator, sizes = np.random.default_rng(0), {BATCH: batch}
    data = {
        name: x.draw(generator, tuple(sizes.get(size, size) for size in x.shape))
        for name, x in each.inputs.items()
    }
    return model_of(each, dtype, backend).run(data, training=each.training)


def check(each, dtype, batch=0, *, may_alarm=False):
    print(each, dtype, f"batch={batch}", flush=True)
    found, expected = (run(each, dtype, backend, batch) for backend in ("native", "numpy"))
    assert may_alarm or not Guarded.alarms, "something that is not finite came from nowhere"
    for name, array in expected.items():
        largest = np.abs(array, dtype=float).max(initial=1, where=np.isfinite(array))
        bound = BOUND["float32" if array.dtype == "float32" else dtype] * largest
        np.testing.assert_allclose(found[name], array, rtol=0, atol=bound, err_msg=name)


def nests_and_loops(rng, dtype):
    for expression in NESTS + LOOPS:
        shape = [rng.choice([1, *PRIMES]), rng.choice([1, *PRIMES])]
        check(case(expression, x=shape), dtype)
    check(case(LOOPS[0], x=[rng.choice(PRIMES), rng.choice([1, 2, 3])]), dtype)  # in registers
    for expression in (NESTS[0], *NESTS[2:], LOOPS[0], "dense(x, 19)", "transpose(x) @ x"):
        check(case(expression, x=[BATCH, rng.choice(PRIMES)]), dtype, batch=0)


def matrices(rng, dtype):
    for n in rng.choice([1, 2, 3, 4]), rng.choice([5, 7, 13]):
        a = f"(x @ swapaxes(x, 1, 2) + {n} * diag(1 + arange({n})))"
        for expression in (
            f"solve({a}, x) + solve_triangular(cholesky({a}), x, lower=True)",
            f"det({a} / {n * n}) + slogdet({a})[1] + eigvalsh({a})[:, 0]",
        ):
            check(case(expression, x=[rng.choice([1, 3, 37]), n, n]), dtype)


def matrix_products(rng, dtype):
    for expression in (
        "a @ b",
        "einsum('mk,kn->nm', a, b[::-1, ::-1])",
        "tanh(a @ b + b[0]) * a[:, :1]",
    ):
        m, k, n = (rng.choice([1, *PRIMES]) for _ in range(3))
        check(case(expression, a=[m, k], b=[k, n]), dtype)
    check(case("einsum('bmk,bnk->bmn', a, b)", a=[3, m + 1, k + 1], b=[3, n + 1, k + 1]), dtype)
    check(case("transpose(a) @ b", a=[k + 1, 211], b=[k + 1, 199]), dtype)  # both are packed


def every_edge_of_a_tile(dtype):
    """Each width up to beyond the widest tile, with the heights of a tile in turn."""
    lanes = jit.host().lanes(np.dtype(dtype).itemsize)
    widths = range(2, (product_kernel.tile_panels(jit.host())[0] + 1) * lanes + 2)
    for width, height in zip(widths, itertools.cycle(range(2, 2 + product_kernel.ROWS))):
        check(case("a @ b", a=[height, 17 + width % lanes], b=[17 + width % lanes, width]), dtype)


def convolutions(rng, dtype):
    def pair(*choices):
        return [rng.choice(choices), rng.choice(choices)]

    groups = rng.choice([1, 2, 3])
    image = [rng.choice([0, 1, 2, 3]), groups * rng.choice([1, 3, 7]), *pair(5, 7, 11, 13)]
    options = f"{pair(1, 2, 3)}, {pair(1, 2, 3)}, {pair(0, 1, 2)}, {pair(1, 2)}, {groups}"
    for op in ("conv2d", "conv_transpose2d"):
        check(case(f"{op}(x, {groups * rng.choice([1, 5, 19])}, {options})", x=image), dtype)
    check(
        case(f"max_pool2d(x, 3, {pair(1, 2)}, 1) + avg_pool2d(x, 5)[:, :, :1, :1]", x=image), dtype
    )
    free = {"_STEP_COST": 0, "_TRANSFORM_COST": 0, "_WEIGHT_COST": 0}  # so that it always pays
    blocks = dict.fromkeys(["_BLOCK_BYTES", "_LEAST_TILES", "_LEAST_FILTERS"], 4)
    with mock.patch.multiple(winograd, **free, **blocks):
        for images, channels, filters in ((7, 3, 19), (1, 131, 37)):
            winograd.geometry.cache_clear()
            kernel = rng.choice([[3, 3], [3, 3], [2, 5], [5, 1]])
            expression = f"conv2d(x, {filters}, {kernel}, padding={pair(0, 1, 2)})"
            check(case(expression, x=[images, channels, *pair(7, 11, 13)]), dtype)
    winograd.geometry.cache_clear()


def indices(rng, dtype):
    width = rng.choice([0, 1, *PRIMES])
    picks = ints([rng.choice([0, 1, 13])], -5, 5)
    check(case("x[i] + x[j]", x=[5, width], i=picks, j=given([-5])), dtype)
    check(case("scatter_add(x, i, x[i])", x=[5, width + 1], i=given([4, 0, -1, 4])), dtype)
    check(case("x[i]", x=[301, width + 1], i=ints([rng.choice([257, 900])], -301, 301)), dtype)
    check(case("embedding(i, 5, 19)", i=given([0, 4, 4])), dtype)
    check(case("embedding(i, 14001, 19)", i=given([0, 14000, 14000])), dtype)


def indices_out_of_range(dtype):
    """Each is refused before it is used, unless the branch that would use it does not run."""
    users = ["x[i]", "x[i, i]", "scatter_add(x, i, 1.0)", "take_along_axis(x, i[None], 1)"]
    users += ["scan(lambda c, j: c + x[j], x[0], over=i)", "vjp(x[i], x, x[:2])"]
    users += ["scan(lambda c, j: c + x[j, 0], x[0, 0], over=i)"]
    labels = ["embedding(i, 5, 3)", "cross_entropy(x[:2], i)"]
    for index in (5, -6, 2**61, -(2**63), 2**63 - 1):  # 2**61 rows of these are 0 bytes, wrapped
        check(case(BRANCH, x=[5, 8], i=given([0, index])), dtype)
        for expression in users + labels:
            refused(case(expression, x=[5, 5], i=given([0, index])), dtype)
    for expression in labels:
        refused(case(expression, x=[5, 5], i=given([0, -1])), dtype)
    refused(case("x[i]", x=[BATCH, 5], i=given([0])), dtype)
    for number in (np.nan, np.inf, 1e30):
        refused(case("x[cast(i, 'int')]", x=[5, 3], i=given([0, number])), dtype, "no integer")


def refused(each, dtype, cause="out of range"):
    print(each, dtype, flush=True)
    with pytest.raises(ga.GraphadError, match=cause):
        run(each, dtype, "native")


def updates(rng, dtype, names=()):
    """Optimisers and running statistics write into their inputs."""
    x = ga.input("x", [rng.choice(PRIMES), rng.choice([1, *PRIMES])])
    h = ga.dense(x, rng.choice([1, *PRIMES]), bias=False, name="h")
    y = ga.dropout(h + ga.batchnorm(ga.sin(x[:, :1] + h), name="norm"), 0.25, name="y")
    graph = ga.Graph(loss=ga.mean(ga.cos(y), name="loss"), dtype=dtype)
    data = {"x": np.random.default_rng(0).normal(size=x.shape)}
    for name in names or ["adam"]:
        print(name, x.shape, h.shape, dtype, flush=True)
        losses = []
        for backend in ("native", "numpy"):
            optimizer = FACTORIES[name](lr=0.01, clip_norm=1)
            trainer = ga.Trainer(ga.Model(graph, backend=backend), optimizer)
            losses.append([trainer.step(data) for _ in range(2)])
        np.testing.assert_allclose(*losses, rtol=0, atol=BOUND[dtype])


@contextlib.contextmanager
def machine(width, registers, threads):
    """With several threads, all that can be is cut into chunks, blocks and parts."""
    print(f"{width} bytes, {registers} registers, {threads} threads", flush=True)
    target = jit.host()._replace(vector_bytes=width, registers=registers)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "host", lambda: target)
        patch.setattr(reuse, "_templates", Cache(4096))
        patch.setenv("GRAPHAD_THREADS", str(threads))
        if threads > 1:
            for module in (loop_nests, products, transforms):
                patch.setattr(module, "CHUNK_CYCLES", 20)
            patch.setattr(loop_nests, "_MOST_TERMS", 8)
            patch.setattr(loop_nests, "_STREAMED", 16)
            patch.setattr(assembly, "_LAST_CACHE_BYTES", 0)
            patch.setattr(products, "_MOST_DEPTH", 16)
            patch.setattr(products, "_BLOCK_BYTES", 1)
            patch.setattr(products, "_LEAST_TILES", 1)
            patch.setattr(products, "_CACHED_BYTES", 0)
            patch.setattr(products, "_LEAST_PREFETCHING", 0)
            patch.setattr(epilogues, "_LEAST_SIZE", 0)
            patch.setattr(epilogues, "_LEAST_COLUMNS", 0)
            patch.setattr(planned_products, "_LEAST_STRETCH", 16)
        yield


def one_round(seed, dtype):
    rng = random.Random(seed)
    for family in (nests_and_loops, matrices, matrix_products, convolutions, indices, updates):
        family(rng, dtype)


def every_kernel():
    with (
        mock.patch.object(jit, "address_of", wraps=jit.address_of) as made,
        machine(*jit.host()[3:], threads=3),
    ):
        one_round(0, "float32")
        check(case("x + det(zeros([0, 0]) + x[0])", x=[3]), "float32")  # leaves native code
        check(case("attention(x, x, x, heads=2, causal=True)", x=[2, 9, 6]), "float32")
        depthwise = "conv2d(x, 11, 3, padding=1, groups=11, weight=w, bias=False)"
        check(case(depthwise, x=[3, 11, 9, 10], w=[11, 1, 3, 3], pytorch=None), "float32")
    with machine(64, 32, threads=1):  # the tile is four vectors wide, and the last is never packed
        check(case("a @ b", a=[3, 18], b=[18, 33]), "float32")
    recipes = [call.args[1] for call in made.call_args_list]
    print(*{"tiny_loops" if "define" in each else each.split()[0] for each in recipes})


def other_machines(first="1", count="4"):
    machines = [(16, 16, 1), (32, 16, 3), (64, 32, 1), (16, 32, 2), (64, 32, 5), (32, 16, 1)]
    for seed in range(int(first), int(first) + int(count)):
        with machine(*machines[seed // 2 % len(machines)]):
            one_round(seed, list(BOUND)[seed % 2])


def edges():
    for (width, registers), dtype in itertools.product([(16, 16), (32, 16), (64, 32)], BOUND):
        with machine(width, registers, threads=1):
            every_edge_of_a_tile(dtype)


def bad_indices():
    indices_out_of_range("float32")


def optimizers():
    makers = FACTORIES.items()
    names = [name for name, f in makers if f.__annotations__["return"] == Optimizer.__name__]
    assert len(names) > 10
    updates(random.Random(0), "float64", names)


def catalogue(first="0", step="1"):
    for number, each in list(enumerate(CASES))[int(first) :: int(step)]:
        for batch in (7, *each.edge_batches) if each.has_batch else (7,):
            check(each, list(BOUND)[number % 2], batch, may_alarm=True)


def _trespass(target, is_array, writes):
    """Touches one byte of an array, or else of the table or scratch area that its words give."""
    code = Code()
    with step_function(code) as (args, _, scratch):
        start = args.array() if is_array else args.table()
        is_scratch = start.converted("ptrtoint", "i64").equals(0)
        place = is_scratch.select(scratch, start).plus(args.word())
        byte = code.emit(Type("i8"), f"load volatile i8, {place}")
        if writes:
            code.line(f"store volatile {byte}, {place}")
    return code.text()


def _fate(kind, where, writes):
    """How a process ends in which a kernel touches a byte of such a block: before, in or after."""
    launches = reuse.launches

    def with_trespass(nest, **options):
        blocks = {"scratch": (0, 100), "table": (np.zeros(3, "int64"), 24)}
        for ref in (*nest.sources(), *nest.targets()):
            if ref.buffer.size > 1:
                blocks[ref.buffer.owner.kind] = ref, ref.buffer.size * ref.buffer.itemsize
        if kind not in blocks:
            return launches(nest, **options)
        block, size = blocks[kind]
        kernel = jit.kernel(_trespass, kind not in ("scratch", "table"), writes)
        words = [block, {"before": -1, "in": size - 1, "after": size}[where]]
        return [*launches(nest, **options), Launch(None, kernel, words, scratch=100)]

    if not (child := os.fork()):
        with mock.patch.object(reuse, "launches", with_trespass):
            run(TRESPASSED, "float32", "native")
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {0: "fine", -signal.SIGSEGV: "fault", -signal.SIGBUS: "fault"}.get(status, status)


TRESPASSED = case("softmax(x * [1.0, 2.0, 3.0], 0)", x=[5, 3])


def trespassers():
    os.environ["GRAPHAD_THREADS"] = "1"
    run(TRESPASSED, "float32", "native")  # so that the children have little to do
    kinds = ["arena", "output", "scratch", "input", "constant", "table"]
    for kind, where, writes in itertools.product(kinds, ["before", "in", "after"], [False, True]):
        print(kind, where, "write" if writes else "read", _fate(kind, where, writes), flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    with guarded():
        globals()[sys.argv[1]](*sys.argv[2:])
