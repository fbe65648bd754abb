# Each target installs what it needs into the virtual environment, once.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
PYTEST_ARGS ?= -n 2
SYCL_ARGS ?= -k "sycl or xpu" tests/targets/test_sycl.py tests/runtime/test_other_gpus.py tests/aot

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
ROCM := $(abspath $(VENV))/rocm
ONEAPI := $(abspath $(VENV))/oneapi
FORGE := micromamba create --yes --quiet --override-channels --channel conda-forge --prefix

.PHONY: demo test rocm test-sycl conformance differential lint benchmark

demo: $(VENV)/.has-ricci
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-dev
	$(if $(wildcard $(ROCM)),ROCM_PATH=$(ROCM)) $(BIN)/python -m pytest $(PYTEST_ARGS)

# These two come from conda-forge, and need micromamba. After `make rocm`, `make test` finds hiprtc.
rocm: $(ROCM)/lib/libhiprtc.so

test-sycl: $(VENV)/.has-dev $(ONEAPI)/bin/icpx
	PATH="$$PATH:$(ONEAPI)/bin" LD_LIBRARY_PATH=$(ONEAPI)/lib RICCI_TEST_SYCL=1 RICCI_REQUIRE_TOOLCHAINS=1 \
		$(BIN)/python -m pytest $(PYTEST_ARGS) $(SYCL_ARGS)

conformance: $(VENV)/.has-dev
	$(BIN)/python -m tests.conformance $(CONFORMANCE_ARGS)

differential: $(VENV)/.has-dev
	$(BIN)/python -m tests.differential $(DIFFERENTIAL_ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.has-benchmark
	$(BIN)/python -m benchmarks $(BENCHMARK_ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Ricci needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-ricci: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

# One command each, so that pip finds CUDA packages that suit both Ricci and PyTorch.
$(VENV)/.has-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) '$(TORCH)' -e '.[cuda,cutlass,opencl,vulkan,exact,dev]'
	@touch $@

$(VENV)/.has-benchmark: pyproject.toml | $(BIN)/pip
	$(INSTALL) '$(TORCH)' -e '.[cuda,benchmark]'
	@touch $@

$(ROCM)/lib/libhiprtc.so: | $(BIN)/pip
	$(FORGE) $(ROCM) 'hip-runtime-amd>=6.3,<7'

$(ONEAPI)/bin/icpx: | $(BIN)/pip
	$(FORGE) $(ONEAPI) 'dpcpp_linux-64=2025' intel-opencl-rt
