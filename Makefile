PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-operators lint bench setup pin

demo: setup
	@$(BIN)/gangline demo

test: setup .venv/torchx/installed
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

# Two of the operators listen on every interface, so they get a network of their own.
test-operators: setup
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/pytest tests/live/test_operators.py $(ARGS)'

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

# TorchX needs an older urllib3 than Gangline does.
.venv/torchx/installed: constraints-torchx.txt | .venv/installed
	@$(PYTHON) -m venv .venv/torchx
	@.venv/torchx/bin/pip install --quiet --disable-pip-version-check -c $< 'torchx[kubernetes]'
	@touch $@

# Pin the newest versions that pyproject.toml allows.
pin:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet -e '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt
	$(PYTHON) -m venv .venv/torchx
	.venv/torchx/bin/pip install --quiet 'torchx[kubernetes]'
	.venv/torchx/bin/pip freeze > constraints-torchx.txt
