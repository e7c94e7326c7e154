# Every target does its own set-up. PYTHON picks the interpreter; ARGS goes to pytest or the benchmarks.
# SPARK picks the Spark that the tests run on, as in `make test SPARK=4.0`. Each gets its own environment.
PYTHON ?= python3
SPARK :=
BIN := .venv/bin
TEST_VENV := .venv$(if $(SPARK),-spark-$(SPARK))
# Each worker has a JVM of its own, and takes whole files, whose tests share fitted models.
WORKERS := --numprocesses 2 --dist loadfile
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

# The newest Sparks that these connectors are built for. tests/integration/pom.xml names the builds.
ICEBERG_VENV := .venv-spark-4.1
DELTA_VENV := .venv-spark-4.2.0

# The engine runs a thread for each block, and BLAS threads on top of those only compete with them.
test test-slow test-servers test-iceberg test-delta: export OMP_NUM_THREADS = 1

.PHONY: demo test test-slow test-integration test-servers test-iceberg test-delta server-programs lint benchmark
.PRECIOUS: .venv%/bin/pip

demo: .venv/.installed
	@$(BIN)/spark-rec demo

test: $(TEST_VENV)/.installed-test
	$(TEST_VENV)/bin/pytest $(WORKERS) $(ARGS)

test-slow: $(TEST_VENV)/.installed-test
	$(TEST_VENV)/bin/pytest -m slow $(WORKERS) $(ARGS)

# Maven's cache takes one writer at a time, so the jars come first.
test-integration: .cache/jars/servers .cache/jars/iceberg .cache/jars/delta
	$(MAKE) --jobs=2 --output-sync=target test-servers test-iceberg test-delta

test-servers: .venv/.installed-test .cache/jars/servers .cache/seaweedfs/bin/weed | server-programs
	$(BIN)/pytest -m integration tests/integration --ignore tests/integration/formats $(ARGS)

test-iceberg: $(ICEBERG_VENV)/.installed-test .cache/jars/iceberg
	$(ICEBERG_VENV)/bin/pytest -m integration tests/integration/formats/test_iceberg.py $(ARGS)

test-delta: $(DELTA_VENV)/.installed-test .cache/jars/delta
	$(DELTA_VENV)/bin/pytest -m integration tests/integration/formats/test_delta.py $(ARGS)

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.installed .venv-peers/.installed
	$(BIN)/python -m benchmarks $(ARGS)

# pip is the last thing that venv writes, so an interrupted set-up starts again.
define new_venv
@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
  echo "spark_rec needs Python 3.11 or later, but '$(PYTHON) --version' says: $$($(PYTHON) --version 2>&1)"; \
  echo "Install a newer Python and name it, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; \
  exit 1; } >&2
$(PYTHON) -m venv $(@:/bin/pip=)
endef

.venv/bin/pip:
	$(new_venv)

.venv%/bin/pip:
	$(new_venv)

.venv/.installed: pyproject.toml | .venv/bin/pip
	$(BIN)/python $(PIP_INSTALL) --editable .
	@touch $@

.venv/.installed-%: pyproject.toml | .venv/bin/pip
	$(BIN)/python $(PIP_INSTALL) --editable '.[$*]'
	@touch $@ .venv/.installed

.venv-spark-%/.installed-test: pyproject.toml | .venv-spark-%/bin/pip
	$(@D)/bin/python $(PIP_INSTALL) --no-compile --editable '.[test]' 'pyspark==$*.*'
	@touch $@

.venv-peers/.installed: benchmarks/requirements.txt | .venv-peers/bin/pip
	.venv-peers/bin/python $(PIP_INSTALL) --requirement $<
	@touch $@

.cache/jars/%: tests/integration/pom.xml
	@command -v mvn >/dev/null || .ci/install maven
	rm -rf $@ $@.part
	mvn --batch-mode --quiet --file $< --activate-profiles $* -DoutputDirectory='$(CURDIR)/$@.part'
	@mv $@.part $@

.cache/seaweedfs/bin/weed:
	@command -v micromamba >/dev/null || { echo "The S3 tests install SeaweedFS with micromamba. Put it on the PATH." >&2; exit 1; }
	micromamba create --quiet --yes --prefix '$(CURDIR)/.cache/seaweedfs' --override-channels --channel conda-forge seaweedfs

server-programs:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || .ci/install postgresql
