# Every target makes .venv and installs what it needs there. `make PYTHON=python3.12 ...` picks the Python.
PYTHON ?= python3
BIN := .venv/bin
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal
CUDA ?= 13
CUDA_TESTS ?= tests/cuda tests/core/test_hooks.py tests/derivatives/test_discarded.py \
	tests/derivatives/test_control_flow.py tests/core/test_dtypes.py tests/native/test_loops.py
ARM_TESTS ?= tests/native/test_kernels.py tests/native/test_digits.py \
	-k "digits or (test_products or test_convolutions) and float32 and not (128 or 200 or blocks)"

.PHONY: demo test test-slow test-long test-arm test-mpi test-cuda test-gpu test-browser test-models lint reference docs test-wheel

# Trains the digits through native code, and draws both passes.
demo: .venv/installed
	$(BIN)/graphad train specs/digits.yaml --backend native --out runs/demo --overwrite
	$(BIN)/graphad draw specs/digits.yaml --pass both --out runs/demo/digits.svg

test: .venv/installed-test
	$(BIN)/pytest -m "not (slow or long or mpi or models or browser)" $(PARALLEL)

# Long property tests, and every example in the manual. Idle BLAS threads would slow the other workers.
test-slow: .venv/installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -m "slow and not long" $(PARALLEL)

# Simulations and sweeps for which .ci/run has no time.
test-long: .venv/installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -m long $(PARALLEL)

# Kernels and a training run on an emulated 64-bit Arm. It needs Debian and qemu-user-static.
test-arm: $(BIN)/python
	.ci/aarch64 -m pytest -p no:cacheprovider $(ARM_TESTS)

# Real jobs under the mpiexec of the mpich wheel.
test-mpi: .venv/installed-test
	GRAPHAD_NEEDS_MPI=1 $(BIN)/pytest -m mpi tests/distributed tests/test_manual.py

# ONNX's own node tests, and two pretrained models from Hugging Face (135 MB).
test-models: .venv/installed-test
	$(BIN)/pytest -m models tests/onnx_files tests/test_manual.py

# The HTML report in Chromium and Firefox, from PATH or from $CHROMIUM and $FIREFOX.
test-browser: .venv/installed-browser
	GRAPHAD_NEEDS_BROWSER=1 $(BIN)/pytest -m browser tests/viz/test_report*.py

# The GPU back end without a GPU: its kernels through NVRTC, and run on the CPU through g++.
test-cuda: .venv/installed-test .venv/installed-test-cuda
	$(BIN)/pytest --cuda=simulated $(CUDA_TESTS)

# The same tests and the benchmark on a real GPU. The peers for a GPU get a .venv of their own.
test-gpu:
	test -d .venv-gpu || $(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install --quiet --editable '.[test,cuda$(CUDA)]' 'jax[cuda$(CUDA)]'
	.venv-gpu/bin/pytest --cuda=gpu --numprocesses auto --maxprocesses 12 --dist loadgroup $(CUDA_TESTS)
	.venv-gpu/bin/python -m benchmarks --backend cuda --quick

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m tools.reference --check

# Writes docs/ops.md, the typed public names and the schema again, after an op or a key has changed.
reference: .venv/installed-lint
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tools.surface

# The manual as a searchable site, in site/. A broken link fails it.
docs: .venv/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

# Installs a wheel with nothing beside it, and trains the digits from it in an empty folder.
test-wheel: $(BIN)/python
	.ci/install $(BIN)/python wheel

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("graphad needs Python 3.11+: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-test .venv/installed-lint .venv/installed-browser .venv/installed-test-cuda .venv/installed-docs: .venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ .venv/installed
