PYTHON ?= python3
PORT ?= 8000
DEVICE ?= cpu
WITH_DATA = --data '$(or $(DATA),$(error set DATA to the data folder))'
BIN := .venv/bin
PINS := --constraint requirements/constraints.txt
TICKETS := cli/shotpick_cli/demo_data/tickets.jsonl

EVERYTHING := train,otel,dask,langchain,dspy,llamaindex,dev

# Few of the installed modules are ever imported, so pip compiles none and Python keeps the
# bytecode of those that are. Some images forbid that, and then every process would compile anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help run install test pytest test-quick test-slow lint docs install-gpu test-gpu
.PHONY: test-install test-manifests test-llama-server test-images
.PHONY: benchmark-validation benchmark-papers benchmark-speed benchmark-scale
.PHONY: benchmark-tokens benchmark-prediction benchmark-gateway benchmark-gpu
.PHONY: benchmark-masking benchmark-traffic benchmark-calls
.PHONY: benchmark-agents benchmark-structured benchmark-serving benchmark-production benchmark-encoders

run: .venv/runnable  ## Train on the demo set, once, and serve it
	$(BIN)/shotpick demo --port $(PORT)

help:  ## List these commands
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "%-22s %s\n", $$1, $$2}' Makefile

install: .venv/installed  ## Everything, at pinned versions, in .venv

.venv/runnable: EXTRAS = train
.venv/installed: EXTRAS = $(EVERYTHING)
.venv/runnable .venv/installed: pyproject.toml requirements/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shotpick needs Python 3.11 or later; set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile $(PINS) --editable '.[$(EXTRAS)]'
	touch $@ .venv/runnable

test: install  ## All that CI runs
	$(MAKE) --jobs 2 lint pytest

pytest: install  ## The tests alone
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-quick: install  ## A few tests of every package, in under 3 minutes
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/models tests/test_imports.py \
		tests/service/test_api.py tests/training/test_task.py tests/cli/test_commands.py

test-slow: install  ## The two tests that download large models
	$(BIN)/pytest --numprocesses 2 -m slow

lint: install  ## ruff, mypy and the import rules
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install  ## Write the page of commands and the results' tables
	$(BIN)/python docs/options.py
	$(BIN)/python benchmarks/publish.py

test-install: install  ## Install from a wheel and from git, outside the checkout
	bash tests/deploy/install.sh

test-manifests:  ## Needs etcd, kube-apiserver and kubectl
	bash tests/deploy/manifests.sh

test-llama-server: install  ## Needs llama-server and Node
	PYTHONPATH=tests $(BIN)/python tests/deploy/llama_server.py

test-images: install  ## Replay each Dockerfile's commands; downloads the GPU wheels
	$(BIN)/shotpick index $(TICKETS) --out bundles/image-test
	for file in docker/Dockerfile*; do \
		$(BIN)/python tests/deploy/replay_image.py $$file bundles/image-test || exit; done

benchmark-validation: install  ## Labels with a small LLM, and what validation exports
	$(BIN)/python benchmarks/validation.py $(WITH_DATA)

benchmark-structured: install  ## SQL, programs and tool calls with a small LLM
	$(BIN)/python benchmarks/structured.py $(WITH_DATA)

benchmark-tokens: install  ## How often the answer is shown, and a frontier model's table
	$(BIN)/python benchmarks/tokens.py $(WITH_DATA)
	$(BIN)/python benchmarks/large_model.py $(WITH_DATA)

benchmark-prediction: install  ## How far predictions can be trusted
	$(BIN)/python benchmarks/prediction.py $(WITH_DATA)

benchmark-masking: install  ## What masking lets through, and what it keeps
	$(BIN)/python benchmarks/masking.py $(WITH_DATA)

benchmark-traffic: install  ## How many calls are skipped, and how well
	$(BIN)/python benchmarks/traffic.py $(WITH_DATA)

benchmark-calls: install  ## The Calls screen with 100,000 records
	$(BIN)/python benchmarks/calls.py

benchmark-gateway: install  ## The time that the gateway adds
	$(BIN)/python benchmarks/gateway.py

benchmark-serving: install  ## Edits, namespaces and overload
	$(BIN)/python benchmarks/serving.py

benchmark-production: install  ## The guard and the audit
	$(BIN)/python benchmarks/production.py $(WITH_DATA)

benchmark-agents: install  ## Episodes and notes, also with a small LLM
	$(BIN)/python benchmarks/episodes.py $(WITH_DATA) --llm hf:HuggingFaceTB/SmolLM2-360M-Instruct

benchmark-papers: install  ## The ViT and LSD
	$(BIN)/python benchmarks/planted.py
	$(BIN)/python benchmarks/papers.py $(WITH_DATA)

.venv/rivals: .venv/installed requirements/benchmarks.txt
	$(BIN)/pip install --quiet $(PINS) --requirement requirements/benchmarks.txt
	touch $@

benchmark-encoders: install  ## Accuracy with each form of the encoder
	$(BIN)/python benchmarks/encoders.py $(WITH_DATA)

benchmark-speed: .venv/rivals $(if $(filter cuda,$(DEVICE)),install-gpu)  ## Against LangChain
	$(BIN)/python benchmarks/speed.py $(WITH_DATA) --device $(DEVICE)

benchmark-scale: install  ## Up to a million examples; needs 8 GB of disk
	$(BIN)/python benchmarks/scale.py $(WITH_DATA)

# The GPU wheels get an environment of their own: the CPU wheels would overwrite them without a
# word, and torch brings another CUDA version.
install-gpu: .venv-gpu/installed  ## The GPU wheels, in .venv-gpu

.venv-gpu/installed: requirements/gpu.txt requirements/constraints.txt
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install --quiet $(PINS) --requirement requirements/gpu.txt pytest hypothesis
	.venv-gpu/bin/pip install --quiet --no-deps --editable .
	touch $@

test-gpu: install install-gpu  ## Needs an NVIDIA GPU
	$(BIN)/shotpick train $(TICKETS) --out bundles/gpu-test --llm none
	SHOTPICK_TEST_BUNDLE=bundles/gpu-test .venv-gpu/bin/pytest -m gpu tests/gpu

benchmark-gpu: install install-gpu  ## The default bundle on an NVIDIA GPU, against the CPU
	$(BIN)/shotpick train $(TICKETS) --out bundles/gpu-test --llm none --resume
	.venv-gpu/bin/python benchmarks/gpu.py bundles/gpu-test $(TICKETS)
