PYTHON ?= python3
BIN := .venv/bin
FLOORS := build/floors

.PHONY: train test peers floors lint notebooks

train: .venv/installed
	$(BIN)/python -m experiments.train_cost_model $(DATA)

# Tests start hundreds of processes, and each would compile the package again where Python is
# told not to cache bytecode.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q cinnpy
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

# Tests against other people's tools, which are large.
peers: .venv/installed-peers
	$(BIN)/python -m pytest tests/peers

# The main commands, with the oldest release of each dependency that pyproject.toml allows.
floors: $(FLOORS)/installed
	$(FLOORS)/bin/python tests/floors/commands.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

notebooks: .venv/installed-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --inplace notebooks/*.ipynb

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

# Of CUTLASS, only the headers are read, and its requirements would clash with ours.
.venv/installed-peers: .venv/installed-dev
	$(BIN)/pip install --quiet --editable '.[peers]'
	$(BIN)/pip install --quiet --no-deps nvidia-cutlass
	touch $@

# Few of the libraries' modules are ever imported, so compiling them all would only cost time.
$(FLOORS)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) tests/floors/pins.py > $(FLOORS)/pins.txt
	$(FLOORS)/bin/pip install --quiet --no-compile --constraint $(FLOORS)/pins.txt --editable '.[onnx]'
	touch $@
