"""With `--cuda`, only the GPU's tests run: its own, and each that takes a back end, on "cuda"."""

import gc
import shutil
import signal

import pytest


def pytest_addoption(parser):
    help = "test the GPU back end, on the CPU through g++ or on a real GPU"
    parser.addoption("--cuda", choices=["simulated", "gpu"], help=help)


def pytest_configure(config):
    """A run on a GPU that is not there must not pass."""
    if config.getoption("cuda") == "gpu":
        from graphad.backends.cuda import device
        from graphad.errors import GraphadError

        try:
            device.current()
        except GraphadError as error:
            raise pytest.UsageError(f"--cuda=gpu: {error}") from None


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    for mark in metafunc.definition.iter_markers("parametrize"):
        names, values = mark.args[:2]
        if metafunc.config.getoption("cuda") and names == "backend" and "native" in values:
            values[:] = ["cuda"]


def _takes_cuda(item):
    return hasattr(item, "callspec") and item.callspec.params.get("backend") == "cuda"


def pytest_collection_modifyitems(config, items):
    if not config.getoption("cuda"):
        reason = "checks the GPU back end: make test-cuda, or make test-gpu on a GPU"
        for item in (item for item in items if item.get_closest_marker("cuda")):
            item.add_marker(pytest.mark.skip(reason))
        return
    chosen = [item for item in items if item.get_closest_marker("cuda") or _takes_cuda(item)]
    config.hook.pytest_deselected(items=list(set(items).difference(chosen)))
    # One test compiles the kernels that all the others have made.
    items[:] = sorted(chosen, key=lambda item: item.path.name == "test_real_cupy.py")


@pytest.fixture(scope="session", autouse=True)
def cuda(request, tmp_path_factory):
    """Gives the value of `--cuda`, once that kind of GPU is ready."""
    kind = request.config.getoption("cuda")
    with pytest.MonkeyPatch.context() as patch:
        if kind == "simulated":
            if not shutil.which("g++"):
                pytest.skip("the simulated GPU needs g++")
            from tests.cuda import simulated

            patch.setenv("GRAPHAD_CACHE", str(tmp_path_factory.mktemp("kernels")))
            simulated.install(patch)
        yield kind
        if kind == "simulated":
            gc.collect()
            assert not simulated.counts["broken fences"], "a kernel wrote outside its memory"


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_works():
    """A shell starts a background job with the signal ignored, and its children inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
