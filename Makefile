PYTHON ?= python3
BIN := .venv/bin
# DuckDB allocates many small objects, so the tests take a seventh less time with jemalloc.
JEMALLOC := $(if $(wildcard /usr/lib/*/libjemalloc.so.2),LD_PRELOAD=libjemalloc.so.2)
PYTEST := $(JEMALLOC) OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q --dist worksteal
# Without cached bytecode, each process that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast lint bench kills install constraints

demo: install
	$(BIN)/dq demo

test: install
	$(PYTEST) -n 4

test-fast: install
	$(PYTEST) -n auto -m "not server and not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m dq_assets_tests.benchmarks $(SECTIONS)

kills: install
	$(BIN)/python -m dq_assets_tests.benchmarks.kills

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

dq_assets/dq.schema.json: dq_assets/config/spec.py dq_assets/config/descriptions.py
	$(BIN)/python -c 'import json, dq_assets.config.spec as s; print(json.dumps(s.editor_schema(), indent=1))' > $@

constraints:
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o constraints.txt
