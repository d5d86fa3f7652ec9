# Every target makes a virtual environment in $(VENV) and installs what it needs there.
# ARGS goes to the command: make bench ARGS="--workloads mlp cnn"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test parity bench lint docs
.PRECIOUS: $(VENV)/installed-%

demo: $(VENV)/installed-examples
	$(BIN)/python examples/digits.py $(ARGS)

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --ignore tests/parity $(ARGS)

parity: $(VENV)/installed-test $(VENV)/installed-parity
	$(BIN)/python -c "import torch"
	$(BIN)/python -m pytest -n 2 tests/parity $(ARGS)

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-examples
	$(BIN)/python -m framework reference docs/reference

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
