# Each target first makes its environment, if it is not there. Pass flags as ARGS="...".
BIN := .venv/bin

.PHONY: train train-gpu install check lint test test-builds test-cuda reproduce

train: .venv/.installed
	$(BIN)/python train.py $(ARGS)

install: .venv/.installed

train-gpu: .venv-gpu/.installed
	.venv-gpu/bin/python train.py --device cuda $(ARGS)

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

# DATA=FILE takes the place of the blog's comments.
reproduce: .venv/.installed
	$(BIN)/python benchmarks/reproduce.py $(if $(DATA),--data "$(DATA)") $(ARGS)

.venv/.installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-test: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[test,chinese,mpi]"
	touch $@ .venv/.installed

.venv-gpu/.installed: environment-gpu.yml requirements.txt
	python3 make-gpu-env.py $(@D)
	touch $@

.venv-emulated/.installed: environment-gpu.yml requirements.txt
	python3 make-gpu-env.py --emulated $(@D)
	touch $@

$(BIN)/pip:
	sh make-venv.sh
