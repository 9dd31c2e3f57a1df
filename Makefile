# Each target first makes its environment, if it is not there. Pass flags as ARGS="...".
BIN := .venv/bin

# As in 3.12, or "old" before 3.10, as a Mac's own is. Nothing if it does not run.
version = $(shell $(1) -c 'import sys; v = sys.version_info[:2]; print("old" if v < (3, 10) else "%d.%d" % v)' 2>/dev/null)
if_usable = $(if $(filter 3.%,$(call version,$(1))),$(1))
PYTHON ?= $(firstword $(foreach name,python3 $(addprefix python3.,14 13 12 11 10),$(call if_usable,$(name))))

# A .venv that is too old for the project is made again. No other is ever deleted.
VENV_VERSION := $(call version,$(BIN)/python)
ifeq ($(VENV_VERSION),old)
  CLEAR := --clear
  .PHONY: $(BIN)/pip .venv/.installed .venv/.installed-test .venv/.installed-cuda
else ifneq ($(and $(VENV_VERSION),$(filter-out file,$(origin PYTHON))),)
  ifneq ($(VENV_VERSION),$(call version,$(PYTHON)))
    $(error .venv has Python $(VENV_VERSION), which $(PYTHON) is not. Delete .venv, or leave out PYTHON)
  endif
endif

.PHONY: train train-gpu install install-gpu check lint test reproduce
.PHONY: test-builds test-cuda test-windows test-arm test-clang test-oldest test-arpa

train: .venv/.installed
	$(BIN)/python train.py $(ARGS)

install: .venv/.installed

# This needs no driver, so a cluster's login node can run it, and its GPU nodes need no internet.
install-gpu: .venv/.installed-cuda

train-gpu: .venv/.installed-cuda
	$(BIN)/python train.py --device cuda $(ARGS)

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

# The CUDA path, on a GPU that the CPU emulates.
test-cuda: .venv/.installed-test .venv/.installed-cuda
	PATH="$(CURDIR)/$(BIN):$$PATH" tests/cuda/emulate pytest -n 2 tests/test_gpu.py tests/cuda $(ARGS)

# Windows under Wine, arm64 under qemu, clang as on a Mac, and Python 3.10 with NumPy 1.26.
test-windows test-arm test-clang test-oldest: .venv/.installed-test
	tests/ports/$(@:test-%=%) --version
	PORT=$(@:test-%=%) $(BIN)/pytest tests/ports -m port $(ARGS)

# The emulator supplies the GPU's kernels, for Windows' NVRTC to compile.
test-windows: .venv/.installed-cuda

# Rescoring, on that Python, since kenlm builds for none after 3.12. Without it, its tests would skip.
test-arpa:
	tests/ports/oldest -c "import kenlm"
	tests/ports/oldest -m pytest tests/speech $(ARGS)

# DATA=FILE takes the place of the blog's comments.
reproduce: .venv/.installed
	$(BIN)/python benchmarks/reproduce.py $(if $(DATA),--data "$(DATA)") $(ARGS)

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[test,chinese,mpi]"
	touch $@ .venv/.installed

.venv/.installed-cuda: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[cuda]"
	touch $@ .venv/.installed

$(BIN)/pip:
	$(if $(call if_usable,$(or $(PYTHON),false)),,$(error This needs Python 3.10 or later. \
	Install one (on a Mac: brew install python), or name it with PYTHON=/path/to/python))
	$(PYTHON) -m venv $(CLEAR) .venv
