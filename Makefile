PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --python .venv --compile-bytecode --constraints constraints.txt
INSTALLED := .venv/.installed

.PHONY: demo test lint wheel-check bench gpu-check install constraints

demo: install
	$(BIN)/python train.py model_dir=models/demo overwrite=true
	$(BIN)/pigi recommend models/demo 42 --top 5
	printf 'source,target\n2000,42\n2000,9\n2000,103\n' | $(BIN)/pigi add models/demo -
	$(BIN)/pigi recommend models/demo 2000 --top 5

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

wheel-check: install
	.ci/wheel

bench: $(INSTALLED)-bench
	$(BIN)/python evaluate.py experiment=bench

# GRAPHS is a comma-separated list of edge files.
gpu-check: install
	$(BIN)/python evaluate.py experiment=gpu_speed dataset=weibo_synthetic 'experiment.graphs=[$(GRAPHS)]' \
		'experiment={require_gpu:true,tests:tests,generated_nodes:1000000,vectors:200000,timeout_seconds:150}'

install: $(INSTALLED)

# Pins the latest release of every package of every extra, on any platform. It excludes the guard against Python 3.15.
constraints: | $(UV)
	echo pigi-linkpred | $(UV) pip compile pyproject.toml --excludes - --quiet --universal --all-extras --upgrade --no-annotate \
		--python $(shell cat .python-version) --custom-compile-command 'make constraints' --output-file constraints.txt

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv

# uv finds or downloads the interpreter that .python-version names.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

$(INSTALLED): .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --editable '.[dev,loggers,ray,sweep]'
	touch $@

$(INSTALLED)-bench: $(INSTALLED)
	$(INSTALL) --editable '.[bench]'
	touch $@
