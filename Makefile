PYTHON ?= python3
BIN := .conda/bin
NATIVE := setup.py $(shell find denet_d2/csrc -type f)

.PHONY: demo test lint env clean

# `make demo DATA=folder` runs on your own dataset.
demo: env
	$(BIN)/denet demo $(if $(DATA),--data "$$DATA" --out "output/demo-$$(basename "$$DATA")")

# In the order of the files, so that the slow tests of commands come first and both cores end together.
test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

env: .conda/.installed

.conda/.created: environment.yml tools/create_env.py
	$(PYTHON) tools/create_env.py .conda
	touch $@

.conda/.installed: .conda/.created pyproject.toml $(NATIVE)
	$(PYTHON) tools/create_env.py .conda --install
	touch $@

clean:
	rm -rf .conda .bootstrap build *.egg-info denet_d2/*.so
