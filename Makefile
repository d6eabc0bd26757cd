PYTHON ?= python3
# Installed first and pinned, so that every checkout tests against the same build.
TORCH ?= torch==2.13.0
BIN := .venv/bin
# Prints every extra.
EXTRAS := import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"], sep=",")

.PHONY: setup demo test lint docs

setup: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[$$($(BIN)/python -c '$(EXTRAS)')]"
	touch $@

demo: setup
	$(BIN)/torchcaps train digits --model capsnet --out runs/demo --overwrite
	$(BIN)/torchcaps evaluate runs/demo

# Two workers of one thread each: most tests are too small for a second thread to help.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A broken link, or a docstring that does not fit its signature, fails the build.
docs: setup
	$(BIN)/mkdocs build
