PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench setup pin

demo: setup
	@$(BIN)/gangline demo

test: setup
	$(BIN)/pytest $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m bench $(ARGS)

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Gangline needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Installing Gangline and its dependencies into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

# Pin the newest versions that pyproject.toml allows.
pin:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet -e '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt
