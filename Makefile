# `make demo` and `make test` need only Python 3.11 to 3.14 and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MEASURES := bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g

.PHONY: demo test quick lint docs benchmarks

demo: $(VENV)/.installed
	mkdir -p build
	$(BIN)/latentia fit examples/penguins.csv --columns $(MEASURES) -k 3 --covariance full \
		--compare species --report build/penguins.html
	@echo "The report is in build/penguins.html"

# The second run has narrow vectors, and a bounds check on every load and store. The third
# runs the GPU's kernels on the CPU, if PyTorch and Triton are installed.
test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4
	NUMBA_CPU_NAME=generic NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=build/checked-kernels \
		$(BIN)/pytest -q -n auto --maxprocesses 4 tests/kernels
	TRITON_INTERPRET=1 $(BIN)/pytest -q tests/gpu/test_passes.py tests/gpu/test_fits.py

# The tests that depend most on the version of Python, and need few other packages.
quick: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet pytest hypothesis pandas polars "dask[array,dataframe]"
	$(BIN)/pytest -q tests/engine tests/estimators/test_released_files.py

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict -d build/site

benchmarks: $(VENV)/.installed-benchmarks
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
