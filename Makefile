# Every target makes a virtual environment in $(VENV) and installs what it needs there.
# ARGS goes to the command: make bench ARGS="--workloads mlp cnn"
PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cpu
BIN := $(VENV)/bin

.PHONY: demo test test-devices test-oclgrind test-nvrtc test-mpi test-wheel test-git test-oldest test-newest parity onnx bench lint docs
.PRECIOUS: $(VENV)/installed-%

demo: $(VENV)/installed-examples
	$(BIN)/python examples/digits.py $(ARGS)

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --ignore tests/parity $(ARGS)

# Every case, math function, layer and optimizer on each GPU device, of which `make test` runs a sample.
test-devices: $(VENV)/installed-test
	FUSEGRAD_TEST_ALL=1 $(BIN)/python -m pytest -n 2 tests/gpu $(ARGS)

# The simulator logs races and bad accesses, and gives no status for them. Its second device is a small one.
OCLGRIND = FUSEGRAD_TEST_REQUIRE=opencl oclgrind --data-races --uniform-writes --check-api --log $(VENV)/oclgrind.log
test-oclgrind: $(VENV)/installed-test
	$(OCLGRIND) $(BIN)/python -m pytest tests/gpu/test_kernels.py -k "not cuda"
	! grep . $(VENV)/oclgrind.log
	$(OCLGRIND) --max-wgsize 64 --local-mem-size 1024 --compute-units 64 \
		$(BIN)/python -m pytest tests/gpu/test_kernels.py -k opencl
	! grep . $(VENV)/oclgrind.log

test-nvrtc: $(VENV)/installed-test $(VENV)/installed-nvrtc
	FUSEGRAD_TEST_REQUIRE=nvrtc $(BIN)/python -m pytest -n 2 tests/gpu/test_nvrtc.py $(ARGS)

# Real jobs of two and three ranks, which `make test` skips where there is no MPI.
test-mpi: $(VENV)/installed-test $(VENV)/installed-mpich
	FUSEGRAD_TEST_REQUIRE=mpi $(BIN)/python -m pytest tests/distributed $(ARGS)

# A training script, the command line and mypy, on a copy installed from a wheel or from the last commit.
test-wheel test-git: test-%: $(VENV)/installed-lint
	.ci/check_install $* $(BIN)/python

# The suite on the lower bounds of pyproject.toml, and on the latest releases. Each makes its environment anew, from the
# Python that you name: make test-oldest PYTHON=python3.11; make test-newest PYTHON=python3.15
PINS_oldest = $(shell grep -o '"[a-z][A-Za-z_-]*>=[0-9.]*"' pyproject.toml | sed 's/"//g; s/>=/==/')
test-oldest test-newest: test-%:
	$(PYTHON) -m venv --clear $(VENV)-$*
	printf '%s\n' $(PINS_$*) > $(VENV)-$*/pins.txt
	$(VENV)-$*/bin/python -m pip install --quiet --constraint $(VENV)-$*/pins.txt --editable ".[test]"
	$(VENV)-$*/bin/python -m pytest --ignore tests/parity $(ARGS)

parity: $(VENV)/installed-test $(VENV)/installed-parity
	$(BIN)/python -c "import torch"
	$(BIN)/python -m pytest -n 2 tests/parity $(ARGS)

onnx: $(VENV)/installed-test
	$(BIN)/python -m tests.onnx.node_cases

bench: $(VENV)/installed-bench $(addprefix $(VENV)/installed-,$(filter cuda opencl,$(subst :, ,$(DEVICE))))
	$(BIN)/python -m benchmarks --device $(DEVICE) $(ARGS)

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
