# Each target sets up whatever it needs in .venv. It takes Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALLER ?= $(BIN)/pip install
TICKET := You charged my card twice for the March invoice. Refund the second payment today, or I am cancelling.
WITH_POSTGRES := $(BIN)/python benchmarks/postgres_server.py
NATIVE := src/sayso/backends/native
KERNELS := hatch_build.py $(NATIVE)/build.py $(wildcard $(NATIVE)/csrc/*.[ch] $(NATIVE)/csrc/kernels/*.c)

.PHONY: demo test lint docs installs browser

demo: .venv/plain
	$(BIN)/sayso decide "$(TICKET)" --schema support-triage
	@test -f .venv/shop.sqlite || $(BIN)/python examples/shop.py .venv/shop.sqlite
	$(BIN)/sayso ask .venv/shop.sqlite "Which customers live in Lisbon?"

# Two processes, with no threads that they do not ask for, and one PostgreSQL for both.
test: .venv/dev browser
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(WITH_POSTGRES) $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

# Writes docs/reference/ from the source, and the site into build/site.
docs: .venv/dev
	$(BIN)/python -m tests.docs.reference
	$(BIN)/mkdocs build --strict

# Installs the wheel, the last commit and each extra outside the checkout, and uses them. It needs the network.
installs: .venv/dev
	. .ci/uv.sh && $(WITH_POSTGRES) $(BIN)/pytest -q .ci/test_installs.py

# The page's tests use a Chromium that is installed, or else Playwright's own.
browser: .venv/dev
	@[ -n "$$CHROMIUM" ] || [ -n "$$(command -v chromium || command -v chromium-browser || command -v google-chrome)" ] \
		|| $(BIN)/playwright install chromium

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("sayso needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# An editable install compiles the kernels.
.venv/plain: pyproject.toml $(KERNELS) | $(BIN)/pip
	$(INSTALLER) --quiet --editable .
	@touch $@

.venv/dev: pyproject.toml constraints.txt $(KERNELS) | $(BIN)/pip
	$(INSTALLER) --quiet --editable '.[dev]' --constraint constraints.txt
	@touch $@ .venv/plain
