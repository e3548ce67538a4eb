PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test test-slow test-cluster benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/afield sweep quickstart

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow --ignore tests/cluster/test_ray_up.py

# `ray up` on hosts made of namespaces. Needs root, iproute2, openssh-server and rsync.
test-cluster: install
	$(BIN)/pytest -m slow tests/cluster/test_ray_up.py

# Sweeps against a plain loop. Needs mnist and wildcam under AFIELD_DATA, and an idle machine.
benchmark: install
	$(BIN)/python benchmarks/sweeps.py
