PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PEERS := benchmarks/.peers

.PHONY: install run test lint bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[box2d,clips,mujoco,ray,dev]"
	$(BIN)/python -c "from reqward.verify.kernel.native import kernel; kernel()"
	touch $@

run: $(INSTALLED)
	$(BIN)/reqward run cartpole

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: lint
	$(BIN)/pytest -q -n 2

$(PEERS)/bin/Marabou:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet maraboupy==2.0.0

bench: $(INSTALLED)
	$(BIN)/python benchmarks/shaping.py
	$(BIN)/python benchmarks/end_to_end.py
	$(BIN)/python benchmarks/closed_loop.py
	-$(MAKE) $(PEERS)/bin/Marabou
	$(BIN)/python benchmarks/verifier.py
	$(BIN)/python benchmarks/explain.py
