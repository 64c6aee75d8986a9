PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE_SOURCES := CMakeLists.txt $(shell find csrc -type f)

.PHONY: demo test test-models test-cuda test-via-cpu test-gpu lint bench bench-growth conformance exhaustive mutants op-table clean

demo: $(VENV)/built
	$(BIN)/samebits demo

# Idle threads sleep, since the test processes share the cores.
test: lint
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -n 2 --dist loadfile

test-models: $(VENV)/trainers
	$(BIN)/python -m pytest -q -m models tests/end_to_end/test_pretrained.py tests/end_to_end/test_examples.py

.PHONY: test-trainers
test-trainers: $(VENV)/trainers
	$(BIN)/python -m pytest -q -m trainers tests/distributed $(ARGS)

.PHONY: test-export
test-export: $(VENV)/developed
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -n 2 --dist loadfile -m export $(ARGS)

.PHONY: test-classroom
test-classroom: $(VENV)/developed
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -n 2 --dist loadfile -m classroom $(ARGS)

.PHONY: test-splits
test-splits: $(VENV)/developed
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -m splits tests/dispatch/sharding $(ARGS)

test-cuda: $(VENV)/developed
	CHECK_PTX=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -n 2 --dist loadfile -m "" -k cuda $(ARGS)

# The simulated device under a PyTorch that was built with CUDA, and so has its real tables.
.PHONY: test-cuda-build
test-cuda-build:
	$(PYTHON) tools/platforms.py torch-2.16 -m pytest -q tests/end_to_end/test_simulated_cuda.py $(ARGS)

# With DEVICE=mps, or another that this machine has, it tests that one in place of the stand-ins.
test-via-cpu: $(VENV)/developed
	VIA_CPU=$(DEVICE) $(BIN)/python -m pytest -q -m "" tests/end_to_end/$(if $(DEVICE),via_cpu,test_via_cpu.py) $(ARGS)

# Needs no network, so it builds into the Python that it finds. WHEELS may hold what that one lacks.
WHEELS ?= wheels
test-gpu:
	$(PYTHON) tools/gpu_checks.py --wheels $(WHEELS) $(ARGS)

# The golden fingerprints on other platforms, each of which prepares its own environment.
.PHONY: test-arm test-old-x86 test-compilers test-versions test-numpy
test-arm: golden-on-arm golden-on-arm-clang
test-old-x86: golden-on-old-x86
test-compilers: golden-on-gcc-O0 golden-on-gcc-O3 golden-on-clang-O0 golden-on-clang-O3
test-versions: $(addprefix golden-on-torch-2.,9 10 11 12 14 15 16)

# The tests of NumPy on the oldest and newest of its versions 1 and 2. The newest needs Python 3.12.
test-numpy: $(addprefix numpy-tests-on-,numpy-1.24 numpy-1.26 numpy-2.0 torch-2.11)
numpy-tests-on-%:
	$(PYTHON) tools/platforms.py $* -m pytest -q tests/dispatch/patches/numpy -m 'hosts or not hosts'

# For Arm, GCC computes operands from the left, and for x86 from the right.
.PHONY: test-samples
test-samples: samples-on-arm

samples-on-%: build/samples-here.json
	$(PYTHON) tools/platforms.py $* tools/samples.py run build/samples build/samples-$*.json
	$(PYTHON) tools/samples.py compare $< build/samples-$*.json

.PHONY: build/samples-here.json
build/samples-here.json: $(VENV)/developed
	$(BIN)/python tools/samples.py save build/samples $(ARGS)
	$(BIN)/python tools/samples.py run build/samples $@

.PHONY: test-torchvision model-families
test-torchvision:
	$(PYTHON) tools/platforms.py libraries -m pytest -q -m "" tests/ops/torchvision \
		tests/end_to_end/test_torchvision.py $(ARGS)

model-families:
	$(PYTHON) tools/platforms.py libraries tools/model_families $(ARGS)

golden-on-%:
	$(PYTHON) tools/platforms.py $* tools/golden.py $(ARGS)

lint: $(VENV)/developed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.PHONY: sanitize test-large
sanitize: $(VENV)/developed
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python tools/sanitize.py $(ARGS)

test-large: $(VENV)/developed
	$(BIN)/python -m pytest -q -m large tests/end_to_end/safety/test_large.py $(ARGS)

bench: $(VENV)/developed
	$(BIN)/python benchmarks $(ARGS)

bench-growth: $(VENV)/developed
	$(BIN)/python benchmarks/growth.py $(ARGS)

.PHONY: bench-numpy
bench-numpy: $(VENV)/developed
	$(BIN)/python benchmarks/arrays.py $(ARGS)

conformance: $(VENV)/developed
	PYTHONHASHSEED=0 $(BIN)/python tools/conformance --across --dtypes float32,float64,bfloat16,float16,complex64,int64 $(ARGS)

exhaustive: $(VENV)/developed
	$(BIN)/python tools/exhaustive.py --log build/exhaustive.log $(ARGS)

mutants: $(VENV)/developed
	$(BIN)/python tools/mutants $(ARGS)

op-table: $(VENV)/developed
	$(BIN)/python tools/op_table.py --measure

clean:
	rm -rf build $(VENV)

$(VENV)/made:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile torch==2.13.0
	$(BIN)/pip install -q "scikit-build-core>=0.11" "nanobind>=2.9" cmake ninja
	touch $@

INSTALL = PATH="$(abspath $(BIN)):$$PATH" pip install -q --no-compile --no-build-isolation \
	-Cbuild-dir=build/native -Ccmake.define.SAMEBITS_WERROR=$(1) -e

$(VENV)/built: $(VENV)/made pyproject.toml $(NATIVE_SOURCES)
	$(call INSTALL,OFF) .
	touch $@

$(VENV)/developed: $(VENV)/made pyproject.toml $(NATIVE_SOURCES)
	$(call INSTALL,ON) ".[dev]"
	touch $@ $(VENV)/built

$(VENV)/trainers: $(VENV)/developed
	$(BIN)/pip install -q datasets peft trl
	touch $@
