# Each target first makes its environment, if it is not there. Pass flags as ARGS="...".
PYTHON ?= python3
BIN := .venv/bin

.PHONY: train train-gpu install install-gpu check lint test reproduce
.PHONY: test-builds test-cuda test-windows test-arm test-clang test-oldest

train: .venv/.installed
	$(BIN)/python train.py $(ARGS)

install: .venv/.installed

install-gpu: .venv-gpu/.installed

train-gpu: .venv-gpu/.installed
	PYTHONNOUSERSITE=1 .venv-gpu/bin/python train.py --device cuda $(ARGS)

# Lint, types, imports, and the tests that start no training.
check: lint
	$(BIN)/pytest -n 2 tests/text tests/graph/test_golden.py tests/test_docs.py $(ARGS)

test: lint
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The kernels at other vector widths, and under AddressSanitizer.
test-builds: .venv/.installed-test
	$(BIN)/pytest -m builds $(ARGS)

# The CUDA path, on a GPU that the CPU emulates. Other files' tests import extras that it lacks.
test-cuda: .venv-emulated/.installed
	tests/cuda/emulate python -m pytest tests/test_gpu.py tests/cuda -m "gpu or emulated" $(ARGS)

# Windows under Wine, arm64 under qemu, clang as on a Mac, and Python 3.10 with NumPy 1.26.
test-windows test-arm test-clang test-oldest: .venv/.installed-test
	tests/ports/$(@:test-%=%) --version
	PORT=$(@:test-%=%) $(BIN)/pytest tests/ports -m port $(ARGS)

# DATA=FILE takes the place of the blog's comments.
reproduce: .venv/.installed
	$(BIN)/python benchmarks/reproduce.py $(if $(DATA),--data "$(DATA)") $(ARGS)

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[test,chinese,mpi]"
	touch $@ .venv/.installed

.venv-gpu/.installed: environment-gpu.yml pyproject.toml
	python3 make-gpu-env.py $(@D)
	touch $@

.venv-emulated/.installed: environment-gpu.yml pyproject.toml
	python3 make-gpu-env.py --emulated $(@D)
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
