PYTHON ?= python3
BIN := .venv/bin
GPU ?= gpu

.PHONY: mobilenet gpu test lint install

mobilenet: install
	$(BIN)/python export/build.py mobilenet --int8

# On a machine with a GPU. GPU=gpu:cuda names one of ONNX Runtime's providers.
gpu: install
	$(BIN)/edgeproof build mobilenet_v2 mobilenet_v3_small --for gpu --float16 --int8 --out artifacts/gpu
	$(BIN)/edgeproof bench artifacts/gpu/*/ --target cpu --target $(GPU) --json artifacts/gpu/results.json
	$(BIN)/edgeproof claims --quick --target $(GPU) --out claims/gpu

test: install
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) .ci/supported.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
