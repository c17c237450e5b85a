PYTHON ?= python3
VENV ?= .venv
BENCH ?= build/bench
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-all lint bench bench-scale constraints

demo: $(VENV)/has-demo  ## Convert real digits, train on the shards, and print the accuracy.
	$(BIN)/python examples/digits.py build/demo

test: $(VENV)/has-test  ## The quick tests.
	$(PYTEST) -m "not slow"

test-all: $(VENV)/has-dali $(VENV)/has-trainers  ## Also clusters, DALI, PyTorch, JAX, a browser, the examples and installs.
	$(PYTEST)

lint: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/has-test $(BENCH)/peers/installed
	PEERS_PYTHON=$(abspath $(BENCH))/peers/bin/python $(BIN)/python benchmarks/run.py $(BENCH)

bench-scale: $(VENV)/has-test
	$(BIN)/python benchmarks/scale.py $(BENCH)

constraints:  ## Pin what is installed now.
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-demo $(VENV)/has-test $(VENV)/has-trainers: $(VENV)/has-%: pyproject.toml setup.cfg constraints.txt | $(BIN)/python
	$(PIP) --editable '.[$*]'
	touch $@

# DALI's plugin is compiled against the installed TensorFlow, which takes g++ and some minutes. pip keeps the wheel.
$(VENV)/has-dali: $(VENV)/has-test
	$(PIP) --only-binary :all: nvidia-dali-cuda130 setuptools wheel
	$(PIP) --no-build-isolation --no-deps nvidia-dali-tf-plugin-cuda130
	touch $@

# litdata needs PyTorch, so the peers get an environment of their own.
$(BENCH)/peers/installed:
	$(PYTHON) -m venv $(BENCH)/peers
	$(BENCH)/peers/bin/python -m pip install --quiet datasets==5.2.0 litdata==0.2.76
	touch $@
