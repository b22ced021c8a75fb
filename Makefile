PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: bench test test-slow lint install

bench: install
	$(BIN)/adbench compare --matrix smoke

test: install
	$(PYTEST) -m "not slow" $(PYTEST_FLAGS)

test-slow: install
	$(PYTEST) -m slow $(PYTEST_FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e ".[torch,jax,dev]"
	@# pip would compile on one core. Some packages hold files that are not valid Python.
	$(BIN)/python -m compileall -qq -j0 -x '/tests/' .venv/lib || true
	touch $@
