PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_FILES = $(shell find csrc -name '*.[ch]')
CYTHON_FILES = $(wildcard $(addprefix fastinfer/_kernels/*.,pyx pxd pxi))
STUBS = $(subst /,.,$(basename $(wildcard fastinfer/_kernels/*.pyi)))
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist worksteal
SANITIZED := build/sanitize

.PHONY: build demo test test-slow test-sanitized test-wheel test-emulated lint bench wheel clean

demo: build
	$(BIN)/fastinfer demo

test: build $(VENV)/.test
	$(PYTEST)

test-slow: build $(VENV)/.peers
	$(PYTEST) -m slow

# Runs from the sanitized copy of the package, so that the checkout's own is not imported.
test-sanitized: $(VENV)/.test
	FASTINFER_BUILD=sanitize $(BIN)/python setup.py -q build \
		--build-lib $(SANITIZED)/lib --build-temp $(SANITIZED)/objects
	cp -R tests conftest.py pyproject.toml $(SANITIZED)/lib
	cd $(SANITIZED)/lib && ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
		FASTINFER_TEST_DATA=$(abspath $(or $(FASTINFER_TEST_DATA),../shared/data)) \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest -q -n auto --capture=sys tests/kernels

test-wheel: wheel
	tools/test_installs.sh $(PYTHON)

test-emulated: build $(VENV)/.test
	tools/test_emulated.sh $(abspath $(BIN))/python

wheel: $(VENV)/.wheel
	rm -rf dist build/unrepaired
	$(BIN)/python -m build --quiet --outdir build/unrepaired
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --wheel-dir dist build/unrepaired/*.whl
	mv build/unrepaired/*.tar.gz dist

lint: build $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(CYTHON_FILES)
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --concise --mypy-config-file pyproject.toml $(STUBS)

bench: build $(VENV)/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m pytest benchmarks

build: $(VENV)/.installed
	$(BIN)/python setup.py -q build_ext --inplace

clean:
	rm -rf build dist $(VENV) fastinfer/_kernels/*.so

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "setuptools>=77" "Cython>=3.1.3"
	@echo "Compiling the kernels, which takes a few minutes the first time."
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable .
	touch $@

$(addprefix $(VENV)/.,test peers lint bench wheel): $(VENV)/.%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable ".[$*]"
	touch $@
