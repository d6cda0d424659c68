PYTHON ?= python3
BIN := .venv/bin
PACKAGES := .venv/.packages
INSTALLED := .venv/.installed
PEERS := benchmarks/.peers
UNUSED := /tests/|/torch/testing/_internal/|/ray/(rllib|serve|data|tune|train|llm)/
UNUSED := $(UNUSED)|/site-packages/(pip|mypyc?|networkx|OpenGL)/|/onnxruntime/(transformers|tools)/
COMPILE = from reqward.$(1).kernel import kernel; kernel.load()

.PHONY: install run test test-ros test-unsound ros-setup lint docs bench

install: $(INSTALLED)

# pip would compile on one core, and much that Reqward never imports too.
$(PACKAGES): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt \
		--editable ".[bags,box2d,clips,mujoco,ray,dev]"
	-$(BIN)/python -m compileall -qq -j 0 -x '$(UNUSED)' src .venv/lib
	touch $@

$(INSTALLED): $(PACKAGES)
	$(BIN)/python -c "$(call COMPILE,verify.network); $(call COMPILE,deploy)" & other=$$!; \
		$(BIN)/python -c "$(call COMPILE,loop)" && wait $$other
	touch $@

run: $(INSTALLED)
	$(BIN)/reqward run cartpole

lint: $(PACKAGES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(PACKAGES)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

test: lint docs $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist worksteal

test-unsound: $(INSTALLED)
	$(BIN)/python tests/unsound/plant.py

ros-setup:
	ros/test/setup.sh

test-ros: ros-setup $(INSTALLED)
	ros/test/run.sh -q

$(PEERS)/bin/Marabou:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet maraboupy==2.0.0

bench: $(INSTALLED)
	$(BIN)/python benchmarks/shaping.py
	$(BIN)/python benchmarks/driving.py
	$(BIN)/python benchmarks/planning.py
	$(BIN)/python benchmarks/machines.py
	$(BIN)/python benchmarks/robots.py
	$(BIN)/python benchmarks/end_to_end.py
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/runtime.py
	$(BIN)/python benchmarks/exported.py
	$(BIN)/python benchmarks/closed_loop.py
	$(BIN)/python benchmarks/growth.py
	-$(MAKE) $(PEERS)/bin/Marabou
	$(BIN)/python benchmarks/verifier.py --until-beaten --plot docs/cactus.png
	$(BIN)/python benchmarks/operators.py
	$(BIN)/python benchmarks/explain.py
	$(BIN)/python benchmarks/falsification.py
