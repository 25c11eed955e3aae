# For another Python: make test PYTHON=python3.13 VENV=.venv-3.13
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo lint test test-all bench binary clean

demo: $(VENV)/.has-core
	$(BIN)/gridbatch demo

lint: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-all: test $(VENV)/.has-test-all $(VENV)/seaweedfs $(VENV)/postgres $(VENV)/prometheus
	PATH="$$PATH:$(abspath $(VENV))/seaweedfs/bin:$(abspath $(VENV))/postgres/bin:$(abspath $(VENV))/prometheus/bin" \
		$(BIN)/pytest -q -n 2 --dist loadfile -m slow

bench: $(VENV)/.has-bench $(VENV)/postgres
	$(BIN)/python -m bench.general --engines gridbatch duckdb polars spark
	$(BIN)/python -m bench.general --engines gridbatch duckdb polars spark --suites tpch tpch_sql --scale 10
	$(BIN)/python -m bench.general --engines four_workers duckdb --suites tpch_sql --scale 10
	$(BIN)/python -m bench.fixed_costs
	$(BIN)/python -m bench.scaling
	$(BIN)/python -m bench.appends
	$(BIN)/python -m bench.changes
	PATH="$$PATH:$(abspath $(VENV))/postgres/bin" $(BIN)/python -m bench.connectors
	$(BIN)/python -m bench.peers

# One file that runs on this platform with this minor version of Python. Users' functions also
# see the packages that are installed for that Python.
binary: $(VENV)/.has-pex
	$(BIN)/pex . --console-script gridbatch --venv --venv-system-site-packages \
		--use-pip-config --no-pre-install-wheels --no-compress --output-file dist/gridbatch

clean:
	rm -rf $(VENV) dist bench/out

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.has-pex: | $(BIN)/python
	$(BIN)/python -m pip install -q "pex>=2.105"
	touch $@

# An S3 server. Without it, the tests that need it are skipped.
$(VENV)/seaweedfs: | $(BIN)/python
	-command -v weed || ! command -v micromamba || \
		micromamba create -q -y -p $(abspath $@) -c conda-forge seaweedfs

# Likewise a PostgreSQL server. Debian keeps its own off the PATH.
$(VENV)/postgres: | $(BIN)/python
	-command -v initdb || ls /usr/lib/postgresql/*/bin/initdb || ! command -v micromamba || \
		micromamba create -q -y -p $(abspath $@) -c conda-forge postgresql

$(VENV)/prometheus: | $(BIN)/python
	-command -v prometheus || ! command -v micromamba || \
		micromamba create -q -y -p $(abspath $@) -c conda-forge prometheus

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
