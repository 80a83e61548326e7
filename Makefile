# Each target sets up the virtual environment that it needs. Only Python 3.11+ and make are required.
PYTHON ?= python3
VENV ?= .venv
# More requirements for pip, such as PINS="jax==0.10.2", or extras for a device, such as DEVICE=cuda13.
PINS ?=
DEVICE ?=
# A mark whose slow tests `make test` adds, or `make test-slow` leaves out.
WITH ?=
WITHOUT ?=
BIN := $(VENV)/bin

.PHONY: test test-slow test-long test-all lint reproduce-figures benchmark check-device compile-devices verdicts mutation \
	planted-faults certify-coverage tail-coverage cortex-m0 docs

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile -q -m "not long and (not slow$(if $(WITH), or $(WITH)))"

test-slow: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile -q -m "not long and slow$(if $(WITHOUT), and not $(WITHOUT))"

test-long: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile -q -m long

test-all: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

reproduce-figures: $(VENV)/.base
	$(BIN)/python -m experiments.figures

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m experiments.benchmarks

check-device: $(VENV)/.$(or $(DEVICE),base)
	$(BIN)/python experiments/check_device.py

# Each compiler has an environment of its own. The TPU's would look for a cloud's metadata, so both run with no network.
compile-devices:
	for extra in $(or $(DEVICE),cuda13 tpu); do \
		if $(MAKE) VENV=.venv-$$extra .venv-$$extra/.$$extra; then \
			unshare --map-root-user --net .venv-$$extra/bin/python -m experiments.devices $$extra || exit 1; \
		else \
			echo "The compiler of the extra $$extra cannot be installed here, so nothing was compiled for it."; \
			test "$(DEVICE)" = "" -a $$extra = tpu || exit 1; \
		fi; \
	done

verdicts: $(VENV)/.base
	$(BIN)/python -m tests.verdicts

certify-coverage: $(VENV)/.base
	$(BIN)/python -m experiments.certify_coverage

tail-coverage: $(VENV)/.base
	$(BIN)/python -m experiments.tail_coverage

# Needs qemu-system-arm. To run a model of your own, give CERT=model.json RECORD=log.csv.
cortex-m0: $(VENV)/.dev
	$(BIN)/python -m experiments.cortex_m0 $(CERT) $(RECORD)

mutation: $(VENV)/.base
	$(BIN)/python -m experiments.mutation

planted-faults: $(VENV)/.dev
	$(BIN)/python -m experiments.planted_faults

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])" $(PINS)
	touch $@
