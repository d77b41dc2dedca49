PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
# Keep the bytecode of each module's first import, or every process compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast lint kernels

demo: .venv/core-installed
	$(BIN)/thigmo demo $(ARGS)

test: .venv/dev-installed
	$(MAKE) --jobs 2 --output-sync lint kernels
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-fast: .venv/dev-installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not slow" $(ARGS)

# Compile the Numba kernels once, in parallel with the linters, and not in every test worker.
kernels: .venv/dev-installed
	OMP_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python -m helpers.compile_kernels

# mypy cannot follow setuptools' mapping of directories to packages, so it is given links under the real names.
lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typing/thigmo
	for name in daemon models realtime tools training; do ln -sfn ../../../$$name .venv/typing/thigmo/$$name; done
	cd .venv/typing && ../bin/mypy --config-file ../../pyproject.toml --strict -p thigmo

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/core-installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) '.[train,magician,dev]'
	touch $@ .venv/core-installed
