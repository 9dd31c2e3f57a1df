# Each target first makes .venv, if it is not there. Pass flags as ARGS="...".
BIN := .venv/bin

.PHONY: train test test-builds reproduce

train: .venv/.installed
	$(BIN)/python train.py $(ARGS)

test: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 $(ARGS)

# The kernels at other vector widths, and under AddressSanitizer.
test-builds: .venv/.installed-test
	$(BIN)/pytest -m builds $(ARGS)

# DATA=FILE takes the place of the blog's comments.
reproduce: .venv/.installed
	$(BIN)/python benchmarks/reproduce.py $(if $(DATA),--data "$(DATA)") $(ARGS)

.venv/.installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-test: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[test,chinese,mpi]"
	touch $@ .venv/.installed

$(BIN)/pip:
	sh make-venv.sh
