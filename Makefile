PYTHON ?= python3
BIN := .venv/bin
PACKAGES := .venv/.packages
INSTALLED := .venv/.installed
EXTRAS := bags,box2d,clips,mujoco,ray
LOWEST := build/lowest
PEERS := benchmarks/.peers
UNUSED := /tests/|/torch/testing/_internal/|/ray/(rllib|serve|data|tune|train|llm)/
UNUSED := $(UNUSED)|/site-packages/(pip|mypyc?|networkx|OpenGL)/|/onnxruntime/(transformers|tools)/
COMPILE = from reqward.$(1).kernel import kernel; kernel.load()
KERNELS = $(1)/python -c "$(call COMPILE,verify.network); $(call COMPILE,deploy)" & other=$$!; \
	$(1)/python -c "$(call COMPILE,loop)" && wait $$other
PYTEST := pytest -p durations -q -n 2 --dist worksteal
# The tests start hundreds of interpreters, and each would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install run test quick pytest durations test-lowest test-ros test-unsound ros-setup
.PHONY: lint docs bench

install: $(INSTALLED)

# pip would compile on one core, and much that Reqward never imports too.
$(PACKAGES): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt \
		--editable ".[$(EXTRAS),dev]"
	-$(BIN)/python -m compileall -qq -j 0 -x '$(UNUSED)' src .venv/lib
	touch $@

$(INSTALLED): $(PACKAGES)
	$(call KERNELS,$(BIN))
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

pytest: $(INSTALLED)
	$(BIN)/$(PYTEST)

# The linters and the manual each use one core, so they run beside the tests.
test: $(INSTALLED)
	$(MAKE) --no-print-directory --jobs 2 pytest lint docs

quick: $(INSTALLED)
	$(BIN)/$(PYTEST) --quick

durations: $(INSTALLED)
	$(BIN)/$(PYTEST) --list-durations

# The tests on the lowest versions that pyproject.toml allows; the tools stay current.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--editable ".[$(EXTRAS)]"
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --editable ".[dev]"
	$(call KERNELS,$(LOWEST)/bin)
	$(LOWEST)/bin/$(PYTEST)

test-unsound: $(INSTALLED)
	$(BIN)/python tests/unsound/plant.py

ros-setup:
	ros/test/setup.sh

test-ros: ros-setup $(INSTALLED)
	ros/test/run.sh -q

$(PEERS)/bin/Marabou:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet maraboupy==2.0.0

bench: ros-setup $(INSTALLED)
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
	$(BIN)/python benchmarks/black_box.py
