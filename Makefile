# Each target sets up what it needs, in .venv.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.15
SCALE ?= 1
BIN := .venv/bin
BENCHMARKS := rules contextual ledger files offline ab ab_warehouse experiments regression streaming service

.PHONY: demo test lint wheel-check bounds bench power torture

demo: .venv/.with-all
	@$(BIN)/python examples/demo.py

test: .venv/.with-dev
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

wheel-check: .venv/.with-dev
	bash .ci/check-wheel

bounds:
	bash .ci/check-bounds lowest $(PYTHON) -n auto --dist worksteal
	bash .ci/check-bounds newest $(NEWEST_PYTHON) -n auto --dist worksteal

bench: .venv/.with-bench
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name --scale $(SCALE) || exit; done

power: .venv/.with-dev
	$(BIN)/python -m benchmarks.power
	$(BIN)/python -m benchmarks.stopping

torture: .venv/.with-dev
	$(BIN)/python -m benchmarks.torture
	for database in sqlite postgresql; do \
	    $(BIN)/python -m benchmarks.torture --database $$database --host all --restore \
	        --kills 50 --restarts 1 || exit; \
	done

.venv/.with-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@
