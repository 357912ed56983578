BIN := .conda/bin
FETCHED := .bootstrap/micromamba/bin/micromamba
CONDA ?= $(firstword $(shell for client in micromamba mamba conda; do command -v $$client || true; done) $(FETCHED))
ENVIRONMENT ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),environment-cuda.yml,environment.yml)

.PHONY: quickstart test gpu lint env

quickstart: env
	$(BIN)/priorseg quickstart

test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses logical --maxprocesses 4 --dist loadfile

gpu: env
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python benchmarks/speed.py --device cuda --seconds 1 --only condinst compiled rcnn detectors

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

env: .conda/.installed

.conda/.installed: .conda/.created setup.py
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

.conda/.created: $(ENVIRONMENT) | $(filter $(FETCHED),$(CONDA))
	rm -rf .conda
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env create --quiet --prefix "$(CURDIR)/.conda" --file $(ENVIRONMENT)
	touch $@

$(FETCHED):
	python3 -m venv .bootstrap/venv
	.bootstrap/venv/bin/pip install --quiet py-rattler
	.bootstrap/venv/bin/python scripts/fetch_micromamba.py .bootstrap/micromamba
