# Every target sets up what it needs, inside this folder, from any python3.

UV := .tools/bin/uv
BIN := .venv/bin
READY := .venv/.ready
PEERS := .venv-bench/.ready

.PHONY: help setup demo test test-slow test-install lint format docs reports bench pins

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

setup: $(READY) ## Make .venv, with the pinned development versions

demo: $(READY) ## Fit the motorcycle model, print its phases and write motorcycle.png
	$(BIN)/python -m models.demo

test: $(READY) ## Run the tests
	$(BIN)/pytest

test-slow: $(READY) ## Run the long checks, such as calibration and accuracy on public data
	$(BIN)/pytest -m slow --ignore tests/installation

test-install: $(READY) ## Install the package in each supported way, and run the README's example
	$(BIN)/pytest -m slow tests/installation

lint: $(READY) ## Check style, types, and that imports point one way
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/import_cycles.py

format: $(READY) ## Format the code
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

docs: $(READY) ## Build the manual in site/
	$(BIN)/mkdocs build --strict

reports: $(READY) ## Render the case studies in reports/ (all, or ONLY="kitchen terrain")
	$(BIN)/python -m case_studies.reports $(ONLY)

bench: $(READY) $(PEERS) ## Run the benchmarks beside their peers (all, or ONLY=mrgp_calls)
	$(BIN)/python -m benchmarks $(ONLY)

pins: | $(UV) ## Bring requirements-dev.txt in line with pyproject.toml
	$(UV) pip compile --quiet --universal --python-version 3.12 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file requirements-dev.txt

# Run from /, because here pyenv would refuse to start any Python but that of .python-version.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/python -m pip install --quiet uv==0.14.0

$(READY): pyproject.toml requirements-dev.txt | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode -r requirements-dev.txt -e .
	touch $@

$(PEERS): benchmarks/peers/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing .venv-bench
	$(UV) pip install --quiet --python .venv-bench -r $<
	touch $@
