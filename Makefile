# Requires Rust 1.100 and Python 3.14, or later. Everything else is installed into .venv on first use.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := Cargo.toml Cargo.lock $(shell find src -name '*.rs')
CARGO_TEST := cargo test --locked --features serde
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal
SIMD_LEVELS = $$($(BIN)/python -c 'import nucleate; print(*nucleate.simd_levels())')
BENCH_PYTHON := target/bench/venv/bin/python
SUPERKMEANS_PYTHON := target/bench/superkmeans/bin/python
BENCHMARK = PYTHONPATH=$(CURDIR)/python $(BENCH_PYTHON) -m benches $(if $(DATA),--data $(DATA))

# Cargo would otherwise try to join a jobserver whose descriptors it does not inherit.
unexport MAKEFLAGS MFLAGS

.PHONY: demo test test-rust test-python test-quick format lint reference bench
.PHONY: test-simd test-oldest test-packages test-neon

demo: .venv/built
	$(BIN)/python examples/demo.py

test: test-rust test-python

test-rust:
	$(CARGO_TEST) --tests
	$(CARGO_TEST) --doc
	cargo run --locked --features serde --example cluster

test-python: .venv/built
	$(PYTEST)

test-quick: .venv/built
	$(PYTEST) -q -m 'not slow' tests/python/estimators tests/python/numerics

format: .venv/tools
	cargo fmt
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

lint: .venv/tools
	cargo fmt --check
	cargo clippy --locked -- -D warnings
	PYO3_PYTHON=$(CURDIR)/$(BIN)/python cargo clippy --locked --all-targets --all-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps --features serde
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

reference: .venv/built
	$(BIN)/sphinx-build -W -E -q -b markdown docs/reference target/reference
	cp target/reference/index.md docs/reference.md

bench: .venv/built target/bench/baselines
	$(BENCHMARK) --superkmeans-python $(SUPERKMEANS_PYTHON) $(ARGS)
	$(BENCHMARK) report

# Repeats the Rust tests and the numerical Python tests at each SIMD level below this processor's highest.
test-simd: .venv/built
	for level in $$(echo $(SIMD_LEVELS) | cut -s -d ' ' -f 2-); do \
		NUCLEATE_SIMD=$$level $(CARGO_TEST) --tests || exit; \
		NUCLEATE_SIMD=$$level $(PYTEST) -q tests/python/numerics tests/python/estimators/test_seeding.py \
			tests/python/estimators/test_effort.py tests/python/estimators/test_choosing.py || exit; \
	done

test-oldest: .venv/built
	scripts/test-oldest.sh $(BIN)

test-packages: .venv/built
	scripts/test-packages.sh $(BIN)

test-neon:
	scripts/test-neon.sh

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --upgrade --compile-bytecode \
		--requirements pyproject.toml --all-extras --group dev
	touch $@

.venv/built: .venv/tools $(SOURCES)
	VIRTUAL_ENV=$(CURDIR)/.venv PATH=$(CURDIR)/$(BIN):$$PATH maturin develop --release --locked --uv
	touch $@

# The baselines have their own environments, because they would downgrade packages in .venv.
target/bench/baselines: .venv/tools benches/requirements.txt benches/requirements-superkmeans.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python target/bench/venv
	$(BIN)/uv pip install --quiet --python $(BENCH_PYTHON) --compile-bytecode \
		--requirements pyproject.toml --all-extras --requirements benches/requirements.txt
	$(BIN)/uv venv --quiet --clear --python 3.13 target/bench/superkmeans
	$(BIN)/uv pip install --quiet --python $(SUPERKMEANS_PYTHON) --requirements benches/requirements-superkmeans.txt
	touch $@
