PYTHON ?= python3
BIN := .venv/bin
# uv would otherwise ignore the certificates and the package index that this machine gives pip.
UV := UV_SYSTEM_CERTS=1 UV_DEFAULT_INDEX="$${UV_DEFAULT_INDEX:-$${PIP_INDEX_URL:-$$($(BIN)/pip config get global.index-url 2>/dev/null)}}" $(BIN)/uv

.PHONY: setup run test test-slow lint bundle check-bundle benchmarks lock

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
	$(BIN)/python -m benchmarks $(ARGS)

lock: setup
	@$(UV) pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock
