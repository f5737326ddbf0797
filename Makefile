PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup demo docs test test-slow bench

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/eduplanner demo --out demo

docs: setup
	$(BIN)/mkdocs build --strict

test: setup docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --dist worksteal -ra

test-slow: setup
	$(BIN)/pytest -m slow -ra

# `make bench NAMES="fit ticc"` runs only those.
bench: setup
	$(BIN)/python -m benchmarks $(NAMES)
