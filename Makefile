PYTHON ?= python3
VENV ?= .venv
BENCH ?= build/bench
KILLS ?= 300
MINUTES ?= 20
BIN := $(VENV)/bin
OLDEST := build/oldest
RUNNERS := build/runners
JOB_SERVERS := $(RUNNERS)/flink/job-server.jar $(RUNNERS)/spark/job-server.jar
PACKAGING := pyproject.toml setup.py
INSTALL := -m pip install --quiet --no-compile
# The pip that comes with Python 3.11 takes over twice as long for these installs.
NEW_PIP := $(INSTALL) pip==26.2.1
PIP := $(BIN)/python $(INSTALL) --constraint constraints.txt
C_SOURCES := $(wildcard shardwright/*/*.c shardwright/codec/c/*)
CORE := $(wildcard shardwright/codec/c/*.c)
CORE_WITHOUT_PYTHON := -Ishardwright/codec/c $(filter-out %/module.c,$(CORE))
STRICT := -std=gnu11 -g -ffp-contract=off -Wall -Wextra -Werror
SANITIZE := -O1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
EXTENSION = -shared -fPIC -DPy_LIMITED_API=0x030B0000 \
	-I"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')"
PYTEST := -m pytest --numprocesses 2 --dist worksteal
# Flink, Spark and Prism listen on every interface, so they get a network that has only loopback.
ON_LOOPBACK := unshare --user --map-root-user --net --uts sh -ec 'ip link set lo up; hostname localhost; exec "$$@"' sh

# Python compiles each module as it is first imported, and the many processes of the tests must not do that again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-oldest test-runners test-runners-once job-servers test-sanitized test-arm
.PHONY: lint docs reference bench bench-scale fuzz fuzz-core soak constraints

demo: $(VENV)/has-demo  ## Convert real digits, train on the shards, and print the accuracy.
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python examples/digits.py build/demo

test: $(VENV)/has-test  ## The quick tests.
	$(BIN)/python $(PYTEST) -m "not slow"

test-all: $(VENV)/has-dali $(VENV)/has-trainers  ## Also clusters, DALI, PyTorch, JAX, a browser, the examples and installs.
	$(BIN)/python $(PYTEST)

test-oldest: $(OLDEST)/has-core  ## The quick tests, with every dependency at its floor, beside tensorflow-cpu.
	$(OLDEST)/bin/python $(PYTEST) -m "not slow"

test-runners: $(VENV)/has-test $(JOB_SERVERS) $(RUNNERS)/has-clusters $(RUNNERS)/prism  ## Jobs on Flink, Spark and Prism. It needs Java 17, Maven and Go.
	$(ON_LOOPBACK) $(BIN)/python -m pytest tests/runners

test-runners-once: $(VENV)/has-test $(JOB_SERVERS) $(RUNNERS)/has-clusters  ## One conversion on Flink and one on Spark.
	$(ON_LOOPBACK) $(BIN)/python -m pytest tests/runners -k "a_conversion and not Prism"

job-servers: $(JOB_SERVERS)

test-sanitized: $(VENV)/has-test  ## The tests of the compiled code, under AddressSanitizer and UBSan.
	rm -rf build/sanitized && mkdir -p build/sanitized && cp -RL shardwright build/sanitized
	gcc $(STRICT) $(SANITIZE) $(EXTENSION) $(CORE) -o build/sanitized/shardwright/codec/core.abi3.so
	gcc $(STRICT) $(SANITIZE) $(EXTENSION) shardwright/images/_resample.c \
		-o build/sanitized/shardwright/images/_resample.abi3.so
	export PYTHONPATH=$(abspath build/sanitized) PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		&& $(BIN)/python -P -c 'from shardwright.codec import core; assert "sanitized" in core.__file__' \
		&& $(BIN)/python -P -m pytest --capture=sys tests/codec tests/readers/batches/test_fetching.py \
		tests/images/test_resample.py --ignore tests/codec/test_memory.py -k "not tensorflow"

test-arm:  ## The core for ARMv8, emulated. It needs gcc-aarch64-linux-gnu and qemu-user.
	mkdir -p build
	aarch64-linux-gnu-gcc $(STRICT) -O3 -static -DSTANDALONE fuzz/core.c $(CORE_WITHOUT_PYTHON) -o build/core-arm
	qemu-aarch64 build/core-arm

lint: $(VENV)/has-test
	$(CC) $(STRICT) -O3 $(EXTENSION) $(filter %.c,$(C_SOURCES)) -o /dev/null
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/has-docs  ## The manual as a site, in build/site.
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

reference: $(VENV)/has-test  ## Write docs/api.md and docs/commands.md from the code.
	$(BIN)/python docs/reference.py

bench: $(VENV)/has-test $(BENCH)/peers/installed $(BENCH)/release/python
	PEERS_PYTHON=$(abspath $(BENCH))/peers/bin/python RELEASE_PYTHON=$(abspath $(BENCH))/release/python \
		$(BIN)/python benchmarks/run.py $(BENCH)

bench-scale: $(VENV)/has-test
	$(BIN)/python benchmarks/scale.py $(BENCH)

fuzz: $(VENV)/has-test fuzz-core  ## Damage valid inputs at random, and look for tracebacks, crashes and hangs.
	$(BIN)/python -m fuzz build/fuzz $$(($(MINUTES) * 60))

fuzz-core:  ## Fuzz the compiled core, guided by coverage. It needs clang with libFuzzer.
	mkdir -p build/fuzz/core
	clang $(STRICT) $(SANITIZE) -fsanitize=fuzzer fuzz/core.c $(CORE_WITHOUT_PYTHON) -o build/fuzz/core-fuzzer
	build/fuzz/core-fuzzer -max_total_time=$$(($(MINUTES) * 60)) -artifact_prefix=build/fuzz/ build/fuzz/core

soak: $(VENV)/has-test  ## Kill jobs at random moments, and compare the bytes.
	$(BIN)/python benchmarks/soak.py build/soak $(KILLS)

constraints: | $(OLDEST)/has-test  ## Pin what is installed now.
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
	$(OLDEST)/bin/python -m pip freeze --exclude-editable > constraints-oldest.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(NEW_PIP)

# An editable install compiles the C code in place. These two do that again whenever it changes.
$(VENV)/has-core: $(C_SOURCES) | $(BIN)/python
	$(PIP) --no-deps --editable .
	touch $@

$(OLDEST)/has-core: $(C_SOURCES) | $(OLDEST)/has-test
	SHARDWRIGHT_NO_TENSORFLOW=1 $(OLDEST)/bin/python $(INSTALL) --no-deps --editable .
	touch $@

$(addprefix $(VENV)/has-,demo test trainers docs): $(VENV)/has-%: $(PACKAGING) constraints.txt | $(VENV)/has-core
	$(PIP) --editable '.[$*]'
	touch $@

$(OLDEST)/has-test: $(PACKAGING) constraints-oldest.txt
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python $(NEW_PIP)
	$(OLDEST)/bin/python $(INSTALL) --constraint constraints-oldest.txt tensorflow-cpu
	SHARDWRIGHT_NO_TENSORFLOW=1 $(OLDEST)/bin/python $(INSTALL) --constraint constraints-oldest.txt --editable '.[test]'
	touch $@ $(OLDEST)/has-core

# DALI's plugin is compiled against the installed TensorFlow, which takes g++ and some minutes. pip keeps the wheel.
# It needs CUDA's headers, of which TensorFlow has a copy.
$(VENV)/has-dali: $(VENV)/has-test
	$(PIP) --only-binary :all: nvidia-dali-cuda130 setuptools wheel
	CPATH="$$(echo $(abspath $(VENV))/lib/python*/site-packages/tensorflow/include/third_party/gpus/cuda/include)" \
		$(PIP) --no-build-isolation --no-deps nvidia-dali-tf-plugin-cuda130
	touch $@

$(RUNNERS)/%/job-server.jar: tests/runners/pom.xml
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< --activate-profiles $* -Dinto=$(abspath $(@D))

# Apache's source packages for Python hold the whole of Flink and of Spark. The versions are those of the job servers.
$(RUNNERS)/has-clusters: | $(BIN)/python
	mkdir -p $(RUNNERS)/flink-home $(RUNNERS)/spark-home
	$(BIN)/python -m pip download --quiet --no-deps --dest $(RUNNERS) apache-flink-libraries==1.20.3 pyspark==3.5.7
	tar -xf $(RUNNERS)/apache*flink*.tar.gz -C $(RUNNERS)/flink-home --strip-components 2 --wildcards '*/deps/lib'
	tar -xf $(RUNNERS)/pyspark*.tar.gz -C $(RUNNERS)/spark-home --strip-components 2 --wildcards '*/deps/bin' '*/deps/jars'
	rm $(RUNNERS)/*.tar.gz
	touch $@

$(RUNNERS)/prism:
	GOBIN=$(abspath $(@D)) go install \
		github.com/apache/beam/sdks/v2/go/cmd/prism@v$$(sed -n 's/^apache-beam==//p' constraints.txt)

# The last release, which the benchmarks are compared with, on this environment's libraries.
$(BENCH)/release/python:
	mkdir -p $(@D)
	git archive 3f23940 | tar -x -C $(@D)
	printf '#!/bin/sh\nPYTHONPATH="%s" exec "%s" "$$@"\n' "$(abspath $(@D))" "$(abspath $(BIN))/python" > $@
	chmod +x $@

# The peers get an environment of their own.
$(BENCH)/peers/installed:
	$(PYTHON) -m venv $(BENCH)/peers
	$(BENCH)/peers/bin/python -m pip install --quiet torch==2.13.0 torchvision==0.28.0 datasets==5.2.0 pylance==15.0.0 \
		grain==0.2.19 array-record==0.10.0 h5py pillow boto3 filelock lightning-utilities obstore requests tifffile
	$(BENCH)/peers/bin/python -m pip install --quiet --no-deps litdata==0.2.76
	touch $@
