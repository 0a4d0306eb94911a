PYTHON ?= python3
PORT ?= 8000
DEVICE ?= cpu
WITH_DATA = --data '$(or $(DATA),$(error set DATA to the data folder))'
BIN := .venv/bin
PINS := --constraint requirements/constraints.txt
TICKETS := cli/shotpick_cli/demo_data/tickets.jsonl

.PHONY: run install test lint install-gpu test-gpu
.PHONY: test-install test-manifests test-llama-server test-images
.PHONY: benchmark-quality benchmark-papers benchmark-speed benchmark-scale

run: install  ## Train on the demo set, once, and serve it
	$(BIN)/shotpick demo --port $(PORT)

install: .venv/installed

.venv/installed: pyproject.toml requirements/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shotpick needs Python 3.11 or later; set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PINS) --editable '.[train,dask,langchain,dspy,llamaindex,dev]'
	touch $@

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-install: install  ## Install from a wheel and from git, outside the checkout
	bash tests/deploy/install.sh

test-manifests:  ## Needs etcd, kube-apiserver and kubectl
	bash tests/deploy/manifests.sh

test-llama-server: install  ## Needs llama-server
	$(BIN)/python tests/deploy/llama_server.py

test-images: install  ## Replay each Dockerfile's commands; downloads the GPU wheels
	$(BIN)/shotpick index $(TICKETS) --out bundles/image-test
	for file in docker/Dockerfile*; do \
		$(BIN)/python tests/deploy/replay_image.py $$file bundles/image-test || exit; done

benchmark-quality: install  ## The tables of docs/quality.md
	$(BIN)/python benchmarks/quality.py $(WITH_DATA)

benchmark-papers: install  ## The tables of docs/papers.md
	$(BIN)/python benchmarks/papers.py $(WITH_DATA)

benchmark-speed: install  ## Against LangChain; DEVICE=cuda needs the GPU wheels
	$(BIN)/pip install --quiet $(PINS) --requirement requirements/benchmarks.txt
	$(BIN)/python benchmarks/speed.py $(WITH_DATA) --device $(DEVICE)

benchmark-scale: install  ## Up to a million examples; needs 8 GB of disk
	$(BIN)/python benchmarks/scale.py $(WITH_DATA)

# The GPU wheels get an environment of their own: the CPU wheels would overwrite them without a
# word, and torch brings another CUDA version.
install-gpu: .venv-gpu/installed

.venv-gpu/installed: requirements/gpu.txt requirements/constraints.txt
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install --quiet $(PINS) --requirement requirements/gpu.txt pytest hypothesis
	.venv-gpu/bin/pip install --quiet --no-deps --editable .
	touch $@

test-gpu: install install-gpu
	$(BIN)/shotpick train $(TICKETS) --out bundles/gpu-test --llm none
	SHOTPICK_TEST_BUNDLE=bundles/gpu-test .venv-gpu/bin/pytest -m gpu tests/gpu
