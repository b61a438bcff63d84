PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

# The suites share the cores, so waiting threads must sleep rather than spin.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -q -p no:cacheprovider
SANITIZED = LD_PRELOAD="$(shell g++ -print-file-name=libasan.so) $(shell g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0
OLDEST_TRITON := build/triton-3.6
KERNEL_TESTS := tests/contract tests/ops tests/native tests/gpu
OLDEST := build/oldest
KEPT_APART := tests/triton_backend tests/cuda_backend tests/oldest

.PHONY: demo test test-product test-kernels test-triton test-cuda test-oldest lint compile-triton bench gpu-report

demo: $(INSTALLED)
	$(BIN)/weaver demo

test: $(INSTALLED)
	$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync test-product test-triton test-kernels test-cuda

test-product: $(INSTALLED)
	$(PYTEST) tests $(addprefix --ignore=,$(KERNEL_TESTS) $(KEPT_APART))

test-kernels: $(INSTALLED)
	$(PYTEST) $(KERNEL_TESTS)

test-triton: $(INSTALLED)
	TRITON_INTERPRET=1 $(PYTEST) tests/contract --backends triton
	$(PYTEST) tests/triton_backend

test-cuda: $(INSTALLED)
	$(SANITIZED) $(PYTEST) tests/contract tests/cuda_backend --backends cuda --capture=sys

test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest -q -p no:cacheprovider tests/oldest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Every configuration of every kernel, with the installed Triton and with the oldest one supported.
compile-triton: $(INSTALLED) $(OLDEST_TRITON)
	WEAVER_COMPILE_ALL=1 $(PYTEST) tests/triton_backend
	WEAVER_COMPILE_ALL=1 PYTHONPATH=$(OLDEST_TRITON) $(PYTEST) tests/triton_backend

bench: $(INSTALLED)
	$(BIN)/pip install --quiet pykeops torch-geometric
	$(BIN)/python -m bench run
	$(BIN)/python -m bench report

# On the machine's own Python, with nothing installed.
gpu-report:
	$(PYTHON) -m bench.gpu_report $(PARTS)

$(INSTALLED): pyproject.toml setup.py $(shell find csrc -type f)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable '.[train,dev]'
	touch $@

$(OLDEST)/installed: pyproject.toml .ci/oldest | $(INSTALLED)
	.ci/oldest $(VENV) $(OLDEST)
	touch $@

$(OLDEST_TRITON): | $(INSTALLED)
	$(BIN)/pip install --no-deps --target $@ triton==3.6.0
