PYTHON ?= python3
BIN := .venv/bin
# Two test processes, each with whole files, so that a file's tests share one pool.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile

.PHONY: setup demo test test-install test-clients test-slow lint docs bench

setup: .venv/ready

.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@

.venv-clients/ready: pyproject.toml requirements-clients.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install --quiet -r requirements-clients.txt -e .
	touch $@

demo: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" bash examples/demo/run.sh

test: setup
	$(PYTEST)

# Installs Roost elsewhere, from a wheel and from a git URL, and runs a job with each.
test-install: setup
	$(BIN)/pytest tests/install

# Runs dask-jobqueue, Parsl and Snakemake, unmodified, on a Roost pool.
test-clients: .venv-clients/ready
	.venv-clients/bin/pytest tests/clients

test-slow: setup
	$(BIN)/pytest tests/slow

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the pages that are made from the code; a test fails when they are out of date.
docs: setup
	$(BIN)/python docs/generate.py

bench: setup
	$(BIN)/python benchmarks/throughput.py
	$(BIN)/python benchmarks/workflows.py
