"""The loss and every gradient of each spec, against the same model written by hand in PyTorch."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import graphad as ga
from benchmarks import pytorch_models
from benchmarks.workloads import WORKLOADS, seeded_data, seeded_weights, spec_file

SPECS = sorted(pytorch_models.MODELS)
WITH_BATCHNORM = {"alphazero", "fork_cnn", "resnet18", "separable_cnn"}
LOSS = "the loss"
EPSILON = np.finfo("float32").eps
# How far float32 may move an activation, relative to its neighbours, after many layers.
TIE_WIDTH = 3e-5


class TiesDecidedOtherwise(torch.overrides.TorchFunctionMode):
    """Takes the other branch wherever rounding could: at a kink, or between equals in a pool."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (F.relu, F.selu, F.max_pool2d):
            x = args[0].detach()
            width = TIE_WIDTH * x.square().mean().sqrt()
            if function is F.max_pool2d:
                nudge = width * torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
            else:
                nudge = torch.where(x.abs() < width, -2 * x, 0)
            args = (args[0] + nudge, *args[1:])
        return function(*args, **(kwargs or {}))


def as_dtype(arrays, dtype):
    return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}


class Comparison:
    """One spec in one mode, on weights and data that float32 holds exactly."""

    def __init__(self, spec, training):
        model = ga.load(spec_file(spec), backend="numpy")
        self.spec, self.training, self.graph = spec, training, model.graph
        batch = 1 if spec == "resnet18" and not training else 3
        self.weights = as_dtype(seeded_weights(model), "float32")
        self.data = as_dtype(seeded_data(spec, model.graph, batch), "float32")
        self.exact = self.pytorch("float64")

    def graphad(self, backend, dtype):
        model = ga.Model(self.graph.replace(dtype=dtype), self.weights, backend=backend)
        loss, gradients = model.value_and_grad(self.data, training=self.training)
        found = {LOSS: loss, **gradients}
        assert {path: (x.shape, x.dtype) for path, x in found.items()} == {
            path: (x.shape, dtype) for path, x in self.exact.items()
        }
        return found

    def pytorch(self, dtype):
        module = pytorch_models.with_weights(self.spec, as_dtype(self.weights, dtype))
        data = {name: torch.from_numpy(x) for name, x in as_dtype(self.data, dtype).items()}
        loss = module.train(self.training)(**data)
        loss.backward()
        gradients = {path: param.grad.numpy() for path, param in module.named_parameters()}
        return {LOSS: loss.detach().numpy(), **gradients}

    def errors(self, found):
        return {path: np.linalg.norm(found[path] - x) for path, x in self.exact.items()}

    @functools.cached_property
    def float32_bounds(self):
        """A few times PyTorch's own error, and what ties can do.

        Measured errors also serve gradients that are mathematically zero, as that of a bias before
        batch normalisation. The last term is for where PyTorch is exact by luck.
        """
        rounding = self.errors(self.pytorch("float32"))
        with TiesDecidedOtherwise():
            ties = self.errors(self.pytorch("float64"))
        return {
            path: 8 * rounding[path] + ties[path] + 8 * EPSILON * np.linalg.norm(x)
            for path, x in self.exact.items()
        }


@pytest.fixture(
    scope="module",
    params=[*((s, "training") for s in SPECS), *((s, "inference") for s in sorted(WITH_BATCHNORM))],
    ids="-".join,
)
def comparison(request):
    spec, mode = request.param
    return Comparison(spec, training=mode == "training")


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_float64_matches_pytorch(comparison, backend):
    found = comparison.graphad(backend, "float64")
    # What is mathematically zero holds only the rounding of the larger terms that cancelled.
    floor = 1e-5 * max(np.abs(x).max() for path, x in comparison.exact.items() if path != LOSS)
    for path, exact in comparison.exact.items():
        scale = max(np.abs(exact).max(), floor)
        np.testing.assert_allclose(found[path], exact, rtol=0, atol=1e-8 * scale, err_msg=path)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.slow
def test_float32_is_about_as_accurate_as_pytorch(comparison, backend):
    errors, bounds = (
        comparison.errors(comparison.graphad(backend, "float32")),
        comparison.float32_bounds,
    )
    excess = {
        path: error / bounds[path] for path, error in errors.items() if not error <= bounds[path]
    }
    assert not excess


def test_every_benchmarked_spec_has_a_peer():
    assert {workload.spec for workload in WORKLOADS} == set(SPECS)


@pytest.mark.parametrize(("spec", "count"), [("resnet18", 11_689_512), ("alphazero", 1_672_328)])
def test_count_of_trainable_parameters(spec, count):
    model = ga.load(spec_file(spec))
    assert sum(model.params[path].size for path in model.graph.trainable) == count


def test_the_penalty_of_alphazero_covers_only_kernels():
    model = ga.load(spec_file("alphazero"), vars={"decay": 1}, backend="numpy")
    ones = {path: np.ones(values.shape) for path, values in model.params.items()}
    model = ga.Model(model.graph.replace(dtype="float64"), ones, backend="numpy")
    found = model.run(seeded_data("alphazero", model.graph, 3), ["total", "error"], training=True)
    assert found["total"] - found["error"] == pytest.approx(1_667_776, abs=1e-6)
