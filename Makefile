PYTHON ?= python3
BIN := .venv/bin
DATA ?= ../shared/data

.PHONY: demo test lint bench

demo: .venv/.base
	$(BIN)/qpilot demo --out demo

test: .venv/.test
	$(BIN)/pytest -q -n 2

lint: .venv/.lint .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(DATA)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each stamp records that qpilot is installed with the extra of that name.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
