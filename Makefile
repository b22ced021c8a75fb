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
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[torch,jax,dev]"
	touch $@
