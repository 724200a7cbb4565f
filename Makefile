# `make demo` and `make test` install all that they need, below this folder.
PYTHON ?= python3
BIN := .venv/bin
# Stubs from this generator load on protobuf 5.26, which readfish's environment may have.
STUB_GENERATOR := grpcio-tools==1.63.2
# uv installs no bytecode, so with this set every process would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test lint stubs pins

demo: install
	$(BIN)/python -m porecall_models.demo

install: .venv/installed

test: lint .venv-stubs/installed
	tests/install-tools.sh .venv-tools
	$(BIN)/pytest -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: .venv-stubs/installed
	protos/generate.sh client

# The newest versions that pyproject.toml allows, for the images.
PIN = $(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 \
	--annotation-style line --custom-compile-command 'make pins' -o deploy/requirements/$(1).txt
pins: | $(BIN)/uv
	$(call PIN,client) client/pyproject.toml --extra align
	$(call PIN,cpu) pyproject.toml --extra align
	$(call PIN,cuda) pyproject.toml --extra align --extra cuda
	$(call PIN,cuda12) pyproject.toml --extra align --extra cuda12

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv -e '.[align]'
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile torch==2.13.0
	$(BIN)/uv pip install --quiet --python .venv --group dev
	touch $@

# The generator needs an older protobuf than the server does, so it lives apart.
.venv-stubs/installed: Makefile | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python .venv .venv-stubs
	$(BIN)/uv pip install --quiet --python .venv-stubs $(STUB_GENERATOR) setuptools protobuf==5.26.1
	touch $@
