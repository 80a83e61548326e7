# Each target sets up the virtual environment that it needs. Only Python 3.11+ and make are required.
PYTHON ?= python3
VENV ?= .venv
# More requirements for pip, such as PINS="jax==0.10.2", or extras for a device, such as DEVICE=cuda13.
PINS ?=
DEVICE ?=
BIN := $(VENV)/bin

.PHONY: test lint reproduce-figures benchmark check-device planted-faults

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reproduce-figures: $(VENV)/.base
	$(BIN)/python -m experiments.figures

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m experiments.benchmarks

check-device: $(VENV)/.$(or $(DEVICE),base)
	$(BIN)/python experiments/check_device.py

planted-faults: $(VENV)/.dev
	$(BIN)/python -m experiments.planted_faults

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])" $(PINS)
	touch $@
