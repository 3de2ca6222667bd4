PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slurm gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/fsbench run --method pn cl vlcl rotation --dataset demo --preset cpu --steps 200
	$(BIN)/fsbench table --dataset demo

test: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8

test-slurm: $(INSTALLED)
	tests/slurm/run $(abspath $(BIN))/python

gpu-check: $(INSTALLED)
	$(BIN)/python benchmarks/gpu_check.py
