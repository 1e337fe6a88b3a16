PYTHON ?= python3
VENV ?= .venv
LLM ?= local/HuggingFaceTB/SmolLM2-360M-Instruct
BIN := $(VENV)/bin
unexport PYTHONDONTWRITEBYTECODE # or every process compiles its imports again

.PHONY: demo test pytest lint firefox bench system

demo: $(VENV)/.has-local
	$(BIN)/python examples/demo.py "$(LLM)"

test: lint pytest

pytest: $(VENV)/.has-dev system
	$(BIN)/pytest -q -n auto --dist worksteal $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

firefox: $(VENV)/.has-dev
	STROP_TEST_BROWSER=firefox $(BIN)/pytest -q tests/viewer $(ARGS)

# The peers get an environment of their own, and no network but loopback.
bench: $(VENV)/.has-dev .venv-peers/.ready
	unshare -rn sh -c 'ip link set lo up && $(BIN)/python benchmarks/speed/run.py --peers .venv-peers $(ARGS)'

# The viewer's tests need Chromium, and Ray's need `ip`. Without root they are skipped instead.
system:
	@if ! (command -v chromium && command -v ip) >/dev/null && [ "$$(id -u)" = 0 ] \
		&& command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium iproute2; \
	fi

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q uv -c constraints.txt

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q -p $(BIN)/python -c constraints.txt -e ".[$*]"
	@touch $@

.venv-peers/.ready: benchmarks/peers.txt | $(BIN)/uv
	$(BIN)/uv venv -q --allow-existing -p $(BIN)/python .venv-peers
	$(BIN)/uv pip install -q -p .venv-peers/bin/python -r benchmarks/peers.txt
	@touch $@
