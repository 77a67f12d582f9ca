PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test speed floors

install: .venv/.package

demo: .venv/.package
	$(BIN)/mctg demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

speed: .venv/.speed
	@$(BIN)/python benchmarks/speed.py $(ARGS)

# The tests again, with the oldest release of each dependency that pyproject.toml allows.
floors:
	$(PYTHON) -m venv --clear .venv/floors
	sed -nE 's/.*"([a-z0-9-]+)(\[.*\])?>=([0-9.]+)[",].*/\1==\3/p' pyproject.toml > .venv/floors/pins.txt
	.venv/floors/bin/pip install --quiet --constraint .venv/floors/pins.txt --editable ".[dev]"
	.venv/floors/bin/pytest --numprocesses 2 --dist loadfile $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.package: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.speed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[speed]"
	touch $@ .venv/.package

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@ .venv/.package
