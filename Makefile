PYTHON ?= python3
BIN := .venv/bin
# Tests and benchmarks start Python many times, and an installed Gangline is compiled too.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-operators e2e lint bench setup pin

demo: .venv/runnable
	@$(BIN)/gangline demo

test: setup .venv/torchx/installed .venv/bentoml/installed
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m 'not slow' $(ARGS)

test-slow: setup
	$(BIN)/pytest --numprocesses=2 -m slow $(ARGS)

# Two of the operators listen on every interface, so they get a network of their own.
test-operators: setup
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/pytest tests/live/jobs/test_operators.py tests/moving tests/autoscaling $(ARGS)'

# It needs root and cgroup v1, and changes nothing outside the namespaces that it makes.
e2e: setup .venv/torchx/installed
	tests/e2e/cluster.sh $(BIN)/pytest tests/e2e $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m bench $(ARGS)

setup: .venv/installed

# Takes pip's arguments. It names each package as pip gets to it, and leaves the target only on success.
define install
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Gangline needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv
	@rm -f $@
	@($(BIN)/pip install --disable-pip-version-check -c constraints.txt $(1) && touch $@) | \
		while read -r verb name rest; do case $$verb in \
			Collecting) echo "  fetching $$name";; \
			Installing) [ "$$name" != collected ] || echo "  unpacking them";; \
		esac; done
	@test -f $@
endef

# The demo needs no development tools, and imports too little to repay compiling every module.
.venv/runnable: pyproject.toml constraints.txt
	@echo "Installing Gangline into .venv"
	$(call install,--no-compile -e .)

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing Gangline and its development tools into .venv"
	$(call install,-e '.[dev]')
	@touch .venv/runnable

# The real clients that the tests run need other versions of some libraries than Gangline does.
torchx := 'torchx[kubernetes]'
bentoml := bentoml msgspec

.venv/%/installed: constraints-%.txt | .venv/installed
	@$(PYTHON) -m venv .venv/$*
	@.venv/$*/bin/pip install --quiet --disable-pip-version-check -c $< $($*)
	@touch $@

# Pin the newest versions that pyproject.toml allows.
pin:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet -e '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt
	$(MAKE) pin-torchx pin-bentoml

pin-%:
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/pip install --quiet $($*)
	.venv/$*/bin/pip freeze > constraints-$*.txt
