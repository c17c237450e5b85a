PYTHON ?= python3
VENV ?= .venv
BENCH ?= build/bench
KILLS ?= 300
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-all lint bench bench-scale soak constraints

demo: $(VENV)/has-demo  ## Convert real digits, train on the shards, and print the accuracy.
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python examples/digits.py build/demo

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

soak: $(VENV)/has-test  ## Kill jobs at random moments, and compare the bytes.
	$(BIN)/python benchmarks/soak.py build/soak $(KILLS)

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

# The peers get an environment of their own. litdata asks for torchvision, which these benchmarks do not use.
$(BENCH)/peers/installed:
	$(PYTHON) -m venv $(BENCH)/peers
	$(BENCH)/peers/bin/python -m pip install --quiet torch==2.13.0 datasets==5.2.0 pylance==15.0.0 grain==0.2.19 \
		array-record==0.10.0 h5py pillow boto3 filelock lightning-utilities obstore requests tifffile
	$(BENCH)/peers/bin/python -m pip install --quiet --no-deps litdata==0.2.76
	touch $@
