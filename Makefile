PYTHON ?= python3
VENV ?= .venv
BENCH ?= build/bench
KILLS ?= 300
MINUTES ?= 20
BIN := $(VENV)/bin
OLDEST := build/oldest
PACKAGING := pyproject.toml setup.py
INSTALL := -m pip install --quiet --no-compile
# The pip that comes with Python 3.11 takes over twice as long for these installs.
NEW_PIP := $(INSTALL) pip==26.2.1
PIP := $(BIN)/python $(INSTALL) --constraint constraints.txt
PYTEST := -m pytest --numprocesses 2 --dist worksteal

# Python compiles each module as it is first imported, and the many processes of the tests must not do that again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-oldest lint docs bench bench-scale fuzz soak constraints

demo: $(VENV)/has-demo  ## Convert real digits, train on the shards, and print the accuracy.
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python examples/digits.py build/demo

test: $(VENV)/has-test  ## The quick tests.
	$(BIN)/python $(PYTEST) -m "not slow"

test-all: $(VENV)/has-dali $(VENV)/has-trainers  ## Also clusters, DALI, PyTorch, JAX, a browser, the examples and installs.
	$(BIN)/python $(PYTEST)

test-oldest: $(OLDEST)/has-test  ## The quick tests, with every dependency at its floor, beside tensorflow-cpu.
	$(OLDEST)/bin/python $(PYTEST) -m "not slow"

lint: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/has-docs  ## The manual as a site, in build/site.
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

bench: $(VENV)/has-test $(BENCH)/peers/installed
	PEERS_PYTHON=$(abspath $(BENCH))/peers/bin/python $(BIN)/python benchmarks/run.py $(BENCH)

bench-scale: $(VENV)/has-test
	$(BIN)/python benchmarks/scale.py $(BENCH)

fuzz: $(VENV)/has-test  ## Damage valid inputs at random, and look for tracebacks, crashes and hangs.
	$(BIN)/python -m fuzz build/fuzz $$(($(MINUTES) * 60))

soak: $(VENV)/has-test  ## Kill jobs at random moments, and compare the bytes.
	$(BIN)/python benchmarks/soak.py build/soak $(KILLS)

constraints: | $(OLDEST)/has-test  ## Pin what is installed now.
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
	$(OLDEST)/bin/python -m pip freeze --exclude-editable > constraints-oldest.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(NEW_PIP)

$(addprefix $(VENV)/has-,demo test trainers docs): $(VENV)/has-%: $(PACKAGING) constraints.txt | $(BIN)/python
	$(PIP) --editable '.[$*]'
	touch $@

$(OLDEST)/has-test: $(PACKAGING) constraints-oldest.txt
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python $(NEW_PIP)
	$(OLDEST)/bin/python $(INSTALL) --constraint constraints-oldest.txt tensorflow-cpu
	SHARDWRIGHT_NO_TENSORFLOW=1 $(OLDEST)/bin/python $(INSTALL) --constraint constraints-oldest.txt --editable '.[test]'
	touch $@

# DALI's plugin is compiled against the installed TensorFlow, which takes g++ and some minutes. pip keeps the wheel.
# It needs CUDA's headers, of which TensorFlow has a copy.
$(VENV)/has-dali: $(VENV)/has-test
	$(PIP) --only-binary :all: nvidia-dali-cuda130 setuptools wheel
	CPATH="$$(echo $(abspath $(VENV))/lib/python*/site-packages/tensorflow/include/third_party/gpus/cuda/include)" \
		$(PIP) --no-build-isolation --no-deps nvidia-dali-tf-plugin-cuda130
	touch $@

# The peers get an environment of their own. litdata asks for torchvision, which these benchmarks do not use.
$(BENCH)/peers/installed:
	$(PYTHON) -m venv $(BENCH)/peers
	$(BENCH)/peers/bin/python -m pip install --quiet torch==2.13.0 datasets==5.2.0 pylance==15.0.0 grain==0.2.19 \
		array-record==0.10.0 h5py pillow boto3 filelock lightning-utilities obstore requests tifffile
	$(BENCH)/peers/bin/python -m pip install --quiet --no-deps litdata==0.2.76
	touch $@
