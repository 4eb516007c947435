PYTHON ?= python3
BIN := .venv/bin
CORPUS := examples/ingredients

.PHONY: demo test benchmark

demo: .venv/has-core
	mkdir -p build
	$(BIN)/crfkit train $(CORPUS)/train.txt -o build/ingredients.crf
	$(BIN)/crfkit eval build/ingredients.crf $(CORPUS)/test.txt
	$(BIN)/crfkit tag build/ingredients.crf $(CORPUS)/new.txt
	$(BIN)/python examples/flower.py build
	$(BIN)/crfkit refine build/flower.png build/flower.npy -o build/labels.png --picture build/comparison.png

test: .venv/has-test
	$(MAKE) .venv/has-compiled-peers || echo 'Without a C++ compiler, the tests beside two peers are skipped.'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist loadfile

# linear-crf-torch asks for a PyTorch that is years old.
benchmark: .venv/has-benchmark
	$(BIN)/python -m pip install --quiet --no-deps linear-crf-torch
	$(BIN)/python benchmarks/run.py $(DATA) $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	touch $@
