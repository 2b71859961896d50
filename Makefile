PYTHON ?= python3
PREFECT_PORT ?= 4200
S3_PORT ?= 9000
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

BIN := .venv/bin
READY := .venv/.ready
WITH_TOOLS := PATH="$(CURDIR)/.tools/s3/bin:$$PATH"
PYTEST := $(WITH_TOOLS) $(BIN)/pytest
CONDA_CREATE = $(or $(CONDA),$(error $@ comes from conda-forge: install micromamba)) \
	create -q -y --override-channels -c conda-forge -p "$(CURDIR)/$@"

unexport PYTHONDONTWRITEBYTECODE  # With it, each probe would compile its source again.

.PHONY: run demo check-gpu test-cuda test test-slow test-all lint up down tools

run: $(READY)
	$(BIN)/opbench run --prefect $(if $(findstring --operators,$(ARGS)),,--tag quick) $(ARGS)

demo: $(READY)
	rm -rf .demo
	PATH="$(CURDIR)/$(BIN):$$PATH" examples/demo.sh .demo

# With the Python at hand, as in a stock PyTorch image. Nothing is installed.
check-gpu:
	PYTHONPATH=probe $(PYTHON) -m opbench check-gpu $(ARGS)

# A file that ARGS names is run whole, in one process.
test: $(READY)
	$(PYTEST) $(if $(filter tests%,$(ARGS)),,-n 2 --dist worksteal -m "not slow") $(ARGS)

# The tests on the stack mostly wait, so they get a third worker.
test-slow: $(READY) tools
	$(PYTEST) -n 3 --dist loadgroup -m slow --require-tools $(ARGS)

# It needs a CUDA build of torch, which takes 6 GB, and no GPU.
test-cuda: .tools/cuda-torch
	PYTHONPATH=probe .tools/cuda-torch/bin/python tests/fake_cuda.py

test-all: test test-slow
	.ci/check-install

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

up: $(READY) $(if $(shell command -v minio),,.tools/s3)
	$(WITH_TOOLS) $(BIN)/python -m infra.stack up --prefect-port $(PREFECT_PORT) --s3-port $(S3_PORT)

down: $(READY)
	$(BIN)/python -m infra.stack down

# What the slow tests need, beside Chromium.
tools: .tools/s3 .tools/old-torch .tools/validators .tools/airflow .tools/duckdb .tools/postgres .tools/triton .tools/git-lfs

# For `.ci/run`. It is built with profile-guided optimisation, which many a machine's own is not.
.tools/python:
	$(CONDA_CREATE) python=3.11

.tools/s3:
	$(CONDA_CREATE) minio-server seaweedfs

.tools/validators:
	$(CONDA_CREATE) docker-compose kubernetes-client kubernetes-server etcd actionlint
	npm install --silent --global --prefix $@ dockerfile-utils

.tools/postgres:
	$(CONDA_CREATE) postgresql=17

.tools/git-lfs:
	$(CONDA_CREATE) git-lfs

.tools/duckdb:
	$(CONDA_CREATE) duckdb-cli duckdb-extension-httpfs

.tools/airflow:
	$(PYTHON) -m venv $@
	$@/bin/pip install -q --no-compile "apache-airflow==3.3.*" || { rm -r $@; exit 1; }

.tools/triton:
	$(PYTHON) -m pip install -q --no-compile --no-deps --target $@ "triton==3.9.*"

.tools/cuda-torch:
	$(PYTHON) -m venv $@
	$@/bin/pip install -q --no-compile torch==2.14.1 numpy || { rm -r $@; exit 1; }

.tools/old-torch:
	$(CONDA_CREATE) python=3.9 pytorch-cpu=1.10 "protobuf<3.21" future six "numpy<1.24"

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing torch, Prefect and the rest; this takes a few minutes"
	$(BIN)/pip install -q --no-compile $$(grep '^torch==' constraints.txt)
	$(BIN)/pip install -q --no-compile -c constraints.txt -e '.[dev]'
	@# Unlike pip, this uses every core and skips the libraries' own tests. Not every file is valid.
	$(BIN)/python -W ignore -m compileall -qq -j0 -x '/tests?/' .venv/lib || true
	touch $@
