PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test check docs pictures package-test versions-test

demo: $(VENV)/.installed
	$(BIN)/stickbreak cluster --example penguins --describe species,sex --out stickbreak-out

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

check: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

pictures: $(VENV)/.installed-dev
	$(BIN)/python docs/examples.py

package-test: $(VENV)/.installed-dev
	PYTHON=$(abspath $(BIN))/python bash .ci/package-test

versions-test: $(VENV)/.installed-dev
	UV=$(BIN)/uv bash .ci/versions lowest
	UV=$(BIN)/uv bash .ci/versions newest

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[all,dev]"
	touch $@
