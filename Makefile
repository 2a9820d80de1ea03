PYTHON ?= python3
BIN := .venv/bin
CLIENTS := .venv/clients/.installed
# uv would otherwise ignore the certificates and the package index that this machine gives pip.
UV_SETTINGS := UV_SYSTEM_CERTS=1 UV_DEFAULT_INDEX="$${UV_DEFAULT_INDEX:-$${PIP_INDEX_URL:-$$($(BIN)/pip config get global.index-url 2>/dev/null)}}"
UV := $(UV_SETTINGS) $(BIN)/uv
CHECK_PYTHON := import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 14) else \
  "Stagecut needs Python 3.11 to 3.13, not %d.%d. Remove any .venv, and try: make PYTHON=python3.13" % sys.version_info[:2])
# `make setup` installs the whole lock, so the extras that bring CUDA stay out of it.
LOCKED_EXTRAS := server cluster ethos-u dev
# `make run WITH=hub` adds extras, with commas between them.
COMMA := ,
WANTED_EXTRAS := $(filter-out $(LOCKED_EXTRAS),$(subst $(COMMA), ,$(WITH)))

.PHONY: setup clients run test test-slow test-wide test-large test-production test-package lint bundle check-bundle benchmarks lock

setup: .venv/.installed $(addprefix .venv/.with-,$(WANTED_EXTRAS))

clients: $(CLIENTS)

.venv/.installed: requirements.lock pyproject.toml
	@$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -c '$(CHECK_PYTHON)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/pip install --quiet uv
	@$(UV) pip install --python $(BIN)/python --compile-bytecode --requirements requirements.lock
	@$(UV) pip install --python $(BIN)/python --quiet --no-deps --no-build-isolation --editable .
	@touch $@

# With pip, which takes torch's CPU build where one is configured. uv takes 3 GB of CUDA with it.
.venv/.with-hub: requirements-hub.txt .venv/.installed
	$(BIN)/pip install --quiet --constraint requirements.lock --requirement requirements-hub.txt
	@touch $@

# The tests' clients of the served protocols. Their needs clash with ours, so they live apart.
$(CLIENTS): tests/clients/requirements.txt | .venv/.installed
	$(BIN)/python -m venv --without-pip $(@D)
	@$(UV) pip install --python $(@D)/bin/python --quiet --compile-bytecode --requirements $<
	@touch $@

.venv/.with-%:
	@echo "WITH takes hub, $(subst $() ,$(COMMA) ,$(LOCKED_EXTRAS)), but not '$*'. For a GPU, see docs/deployment.md."; exit 1

run: setup
	@exec $(BIN)/stagecut up $(ARGS)

test: setup .venv/.with-hub $(CLIENTS)
	$(BIN)/pytest -m "not slow and not wide" $(ARGS)

# MARKS narrows them, as in `make test-slow MARKS="not joined"`.
test-slow: setup .venv/.with-hub $(CLIENTS)
	$(BIN)/pytest -m "slow and not wide$(if $(MARKS), and ($(MARKS)))" $(ARGS)

# What the other suites only sample. Run it before a release, and after upgrading a framework.
test-wide: setup .venv/.with-hub $(CLIENTS)
	$(BIN)/pytest -m wide $(ARGS)

# A language model of 6.8 GB over three machines. It takes root, 16 GB of memory and 30 GB of disk.
test-large: setup .venv/.with-hub $(CLIENTS)
	STAGECUT_TEST_LARGE=1 $(BIN)/pytest tests/browser/test_three_machines.py $(ARGS)

test-production: setup $(CLIENTS)
	STAGECUT_TEST_PRODUCTION=1 $(BIN)/pytest $(addprefix tests/webapp/test_,access.py api.py deployments.py faults.py plans.py reading_data.py requests.py team.py updating.py) $(ARGS)

# The main job in a new environment, installed with pip as the manual says: from this folder, and
# then from its last commit, which can differ only in its files and so gets fewer of the tests.
# Byte-compiling is left out, as it takes longer than the tests.
test-package: setup
	@set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/python -m venv "$$scratch"; chosen=""; \
	for source in "$(CURDIR)[server]" "stagecut[server] @ git+file://localhost$(CURDIR)"; do \
	  "$$scratch/bin/pip" install --quiet --no-compile --constraint requirements.lock "$$source"; \
	  STAGECUT_TEST_COMMAND="$$scratch/bin/stagecut" $(BIN)/pytest tests/test_walkthrough.py -k "$$chosen"; \
	  "$$scratch/bin/pip" uninstall --quiet --yes stagecut; chosen="curl or assets"; \
	done

node_modules/.package-lock.json: package-lock.json
	npm ci

lint: setup node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run check

# Makes the scratch folder $fresh, and writes the API's schema into it.
WITH_SCHEMA := set -e; fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; \
  STAGECUT_DATA_DIR="$$fresh/data" $(BIN)/python manage.py spectacular --format openapi-json --file "$$fresh/schema.json"

bundle: setup node_modules/.package-lock.json
	@$(WITH_SCHEMA); node static/generate.js "$$fresh/schema.json" static/src
	npm run build

check-bundle: setup node_modules/.package-lock.json
	@$(WITH_SCHEMA); node static/generate.js "$$fresh/schema.json" "$$fresh"; \
	npm run build -- --outDir "$$fresh/dist" --emptyOutDir; \
	for made in src/types.ts src/options.ts dist; do \
	  diff -rq static/$$made "$$fresh/$${made#src/}" || { echo "static/$$made is out of date. Run: make bundle"; exit 1; }; \
	done

benchmarks: setup .venv/.with-hub $(CLIENTS)
	@$(UV_SETTINGS) $(BIN)/python -m benchmarks $(ARGS)

lock: setup
	@$(UV) pip compile pyproject.toml $(addprefix --extra ,$(LOCKED_EXTRAS)) --universal --python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock
