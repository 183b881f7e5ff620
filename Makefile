# Each target sets up whatever it needs in .venv. It takes Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
TICKET := You charged my card twice for the March invoice. Refund the second payment today, or I am cancelling.

.PHONY: demo test lint

demo: .venv/plain
	$(BIN)/sayso decide "$(TICKET)" --schema support-triage

test: .venv/dev
	$(BIN)/pytest -q

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("sayso needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/plain: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]' --constraint constraints.txt
	@touch $@ .venv/plain
