# Every target sets up what it needs in a virtual environment. Only Python 3.11 or later and make must be there.
PYTHON ?= python3
PYTHON312 ?= python3.12
PORT ?= 8080
BIN := .venv/bin

.PHONY: run test lint test-install soak test-real-model validate-focus bench bench-streams bench-ledger bench-reports lock

# Serves in front of UPSTREAM, or runs the demo if there is none.
run: .venv/.runtime
	$(BIN)/metering $(if $(UPSTREAM),serve --upstream '$(UPSTREAM)',demo) --port $(PORT)

test: .venv/.dev
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict metering
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_import_cycles.py

test-install: .venv/.dev
	$(BIN)/pytest -q tests/install/check_install.py

soak: .venv/.dev
	$(BIN)/python -m tests.faults.simulation $(ARGS)

test-real-model: .venv/.dev .venv-model/.ready
	TRANSFORMERS_PROGRAM=$(abspath .venv-model/bin/transformers) $(BIN)/pytest -q tests/real_model/check_real_model.py

validate-focus: .venv/.dev .venv-focus/.ready
	$(BIN)/python scripts/validate_focus.py --validator .venv-focus/bin/focus-validator

# With LITELLM=no, LiteLLM is neither installed nor measured.
WITH_LITELLM := $(filter-out no,$(or $(LITELLM),yes))
bench: .venv/.dev .venv-smg/.ready $(if $(WITH_LITELLM),.venv-litellm/.ready)
	$(BIN)/python -m benchmarks.proxy --smg .venv-smg/bin/smg $(if $(WITH_LITELLM),--litellm .venv-litellm/bin/litellm) $(ARGS)

# With AGAINST=COMMIT, that commit and the working tree run in turn, and the results of both are printed.
bench-streams bench-ledger bench-reports: bench-%: .venv/.dev
	$(BIN)/python -m benchmarks.$(if $(AGAINST),compare $(AGAINST) )$* $(ARGS)

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.lock
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate --all-extras -c requirements.lock \
		pyproject.toml -o requirements-dev.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -r requirements.lock -e .
	touch $@

.venv/.dev: requirements-dev.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check --no-deps -r requirements-dev.lock -e .
	touch $@ .venv/.runtime

.venv-model/.ready:
	$(PYTHON) -m venv $(@D) && $(@D)/bin/pip install -q torch==2.13.0 'transformers[serving]' requests && touch $@

.venv-smg/.ready:
	$(PYTHON) -m venv $(@D) && $(@D)/bin/pip install -q smg==1.13.0 && touch $@

.venv-litellm/.ready:
	$(PYTHON) -m venv $(@D) && $(@D)/bin/pip install -q 'litellm[proxy]==1.108.22' && touch $@

.venv-focus/.ready:
	$(PYTHON312) -m venv $(@D) && $(@D)/bin/pip install -q focus-validator==2.2.1 'pyarrow<22' && touch $@
