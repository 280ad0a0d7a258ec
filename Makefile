# Each target makes .venv and builds mlfast in it if need be. It takes Python 3.11 or later and a
# C compiler.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.c' -o -name '*.h')
BUILD_INPUTS := pyproject.toml setup.py $(NATIVE)

.PHONY: quickstart test lint clean

quickstart: .venv/built
	$(BIN)/python examples/quickstart.py

test: .venv/built-with-tools
	$(BIN)/python -m pytest -q $(ARGS)

lint: .venv/built-with-tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(BIN):$$PATH" cython-lint src
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml --concise --ignore-disjoint-bases \
		--allowlist .ci/stubtest-allowlist \
		$(subst /,.,$(patsubst src/%.pyx,%,$(filter %.pyx,$(NATIVE))))

clean:
	rm -rf .venv build dist src/*.egg-info
	find src -name '*.so' -delete

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -qq --no-compile -e .
	touch $@

.venv/built-with-tools: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -qq --no-compile -e '.[test,lint]'
	touch $@ .venv/built
