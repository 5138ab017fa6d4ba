# Everything installs into .venv. Targets that need outside data say which variable names it.
PYTHON ?= python3
BIN := .venv/bin
CORPUS ?= .corpus
export BENTOML_DO_NOT_TRACK := true

.PHONY: help install demo test lint bento constraints starter bench parity kill million local-llm fuzz

help: ## List these targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' Makefile

PIP_INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt

.venv/installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(PIP_INSTALL) --upgrade pip
	$(PIP_INSTALL) -e .
	@touch $@

.venv/installed-dev: .venv/installed
	$(PIP_INSTALL) -e '.[lab]' --group dev
	@touch $@

install: .venv/installed ## Install Maljury into .venv

demo: install ## Scan the Windows launchers that pip ships
	@launchers=$$($(BIN)/python -c 'import pip._vendor.distlib as d; print(d.__path__[0])'); \
	$(BIN)/maljury models fetch && bundle=default || bundle=starter; \
	echo "Scanning pip's launchers with the $$bundle bundle"; \
	maljury=$$PWD/$(BIN)/maljury; cd "$$launchers" && "$$maljury" scan --bundle $$bundle --fail-on malicious *.exe \
	&& echo && "$$maljury" scan --bundle $$bundle --fail-on malicious --explain w32.exe

test: .venv/installed-dev ## Run the tests
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-dev ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bento: install ## Build the bento
	$(BIN)/bentoml build

$(CORPUS):
	$(PYTHON) $(MALJURY_TEST_DATA)/corpus/build $@

starter: .venv/installed-dev | $(CORPUS) ## Train the starter bundle again (MALJURY_TEST_DATA)
	$(BIN)/python -m ensemble.lab.starter $(MALJURY_TEST_DATA)/data/headers $(CORPUS)

constraints: .venv/installed-dev ## Pin today's versions of all that the tests install
	$(BIN)/uv pip compile --quiet pyproject.toml --extra lab --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt
