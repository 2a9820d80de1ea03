PYTHON ?= python3
BIN := .venv/bin
# uv would otherwise ignore the certificates and the package index that this machine gives pip.
UV_SETTINGS := UV_SYSTEM_CERTS=1 UV_DEFAULT_INDEX="$${UV_DEFAULT_INDEX:-$${PIP_INDEX_URL:-$$($(BIN)/pip config get global.index-url 2>/dev/null)}}"
UV := $(UV_SETTINGS) $(BIN)/uv

.PHONY: setup run test test-slow test-production test-package lint bundle check-bundle benchmarks lock

setup: .venv/.installed

.venv/.installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Stagecut needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/pip install --quiet uv
	@$(UV) pip install --python $(BIN)/python --compile-bytecode --requirements requirements.lock
	@$(UV) pip install --python $(BIN)/python --quiet --no-deps --no-build-isolation --editable .
	@touch $@

run: setup
	@exec $(BIN)/stagecut up $(ARGS)

test: setup
	$(BIN)/pytest -m "not slow" $(ARGS)

test-slow: setup
	$(BIN)/pytest -m slow $(ARGS)

test-production: setup
	STAGECUT_TEST_PRODUCTION=1 $(BIN)/pytest $(addprefix tests/webapp/test_,api.py faults.py team.py) $(ARGS)

# The main job, from the wheel and then from this repository's last commit, in a new environment.
test-package: setup
	@set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(UV) build --quiet --wheel --no-build-isolation --python $(BIN)/python --out-dir "$$scratch"; \
	$(UV) venv --quiet --python $(BIN)/python "$$scratch/env"; \
	for source in "$$scratch"/*.whl "stagecut @ git+file://$(CURDIR)"; do \
	  $(UV) pip install --quiet --python "$$scratch/env" --constraints requirements.lock \
	    --reinstall-package stagecut "$$source"; \
	  STAGECUT_TEST_COMMAND="$$scratch/env/bin/stagecut" $(BIN)/pytest tests/test_walkthrough.py; \
	done

node_modules/.package-lock.json: package-lock.json
	npm ci

lint: setup node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run check

bundle: node_modules/.package-lock.json
	npm run build

check-bundle: node_modules/.package-lock.json
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
	npm run build -- --outDir "$$fresh" --emptyOutDir && \
	{ diff -rq static/dist "$$fresh" || { echo "static/dist is out of date. Run: make bundle"; false; }; }

benchmarks: setup
	@$(UV_SETTINGS) $(BIN)/python -m benchmarks $(ARGS)

lock: setup
	@$(UV) pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock
