BIN := .venv/bin
UV := .venv-uv/bin/uv
COMPILE_LOCK := $(UV) pip compile --quiet --universal --python-version 3.10 --no-header --no-annotate
export PATH := $(PATH):$(CURDIR)/.venv/tools/bin

.PHONY: demo test test-fast lint soak stacks arm lock

demo: .venv/.host
	$(BIN)/steadyedge demo -o demo --force

test: .venv/.dev
	$(BIN)/pytest

test-fast: .venv/.dev
	$(BIN)/pytest -m 'not slow and not soak'

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/.dev
	$(BIN)/pytest -m soak -s

stacks: .venv/.dev
	scripts/check-stacks

# 60 s is one log segment: the longest interval that a replay runs without restoring a logged state.
arm: .venv/.dev
	scripts/arm-check
	directory=$$(mktemp -d) && trap 'rm -rf "$$directory"' EXIT && \
	$(BIN)/python scripts/agreement.py write "$$directory" 60 && \
	scripts/arm-check scripts/agreement.py check "$$directory"

# The boards' lock starts as a copy, so that it differs only where a Raspberry Pi's numpy requires it.
lock: | $(UV)
	$(COMPILE_LOCK) --upgrade --extra dev pyproject.toml --output-file constraints.txt
	cp constraints.txt edge/deploy/board-constraints.txt
	$(COMPILE_LOCK) --extra host --extra hardware-tests pyproject.toml edge/deploy/board-requirements.in \
		--output-file edge/deploy/board-constraints.txt

# python3 only installs uv, so its version does not matter.
$(UV):
	python3 -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

# uv reads .python-version, and downloads that interpreter if the machine has none.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/.host .venv/.dev: .venv/.%: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable '.[$*]'
	touch $@
