# `make run` and `make test` do all the set-up. Pass options to the sweep with ARGS="--only ...".
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test install lint

# A variant that fails (status 1) is a result to look at, so the dashboard starts all the same.
run: install
	$(BIN)/flopwatch run $(ARGS) || test $$? -eq 1
	$(BIN)/flopwatch serve $(SERVE_ARGS)

install:
	@$(PYTHON) scripts/install.py $(VENV) all

test:
	@$(PYTHON) scripts/install.py $(VENV) dev
	scripts/install-test-tools $(VENV)
	$(MAKE) --no-print-directory lint
	@# The tests start hundreds of processes, and some images forbid those to cache bytecode.
	$(BIN)/python -m compileall -q harness api dashboard
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(PYTEST_ARGS)

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports
