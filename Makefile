# Each target makes .venv, and installs what it needs there.
PYTHON ?= python3.15
BIN := .venv/bin
# Without cached bytecode, every start spends seconds compiling torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint references bench

demo: .venv/installed
	@echo "The visitors are simulated. The first start compiles the engine, which takes a minute or two."
	$(BIN)/slatestream demo $(ARGS)

test: .venv/installed-dev
	$(BIN)/python tests/services/obtain.py
	$(BIN)/python -c "from slatestream import Recommender; Recommender().warm_up()"
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

references: .venv/installed-dev
	$(BIN)/python -m tests.docs.references

# DATA is a directory of logs. docs/benchmarks.md says which.
RATED = $(addprefix $(DATA)/,ml-100k ml-latest-small movietweetings-100k)
bench: export OMP_NUM_THREADS = 1
bench: .venv/installed-dev
	$(if $(DATA),,$(error set DATA to the directory of logs: make bench DATA=directory))
	$(BIN)/python tests/services/obtain.py
	$(BIN)/python -m benchmarks.accuracy $(RATED) $(addprefix $(DATA)/,ml-1m-positives online-retail deskdrop yoochoose-100k)
	$(BIN)/python -m benchmarks.cold_start $(RATED)
	$(BIN)/python -m benchmarks.ranking_weights $(DATA)/ml-100k
	$(BIN)/slatestream simulate --runs 3 --ladder
	$(BIN)/slatestream simulate --runs 3 --policy default --policy no-exploration
	$(BIN)/slatestream simulate --world shop --runs 3 --policy default --policy purchase --policy revenue --policy no-context
	$(BIN)/python -m benchmarks.shop baskets $(DATA)/online-retail
	$(BIN)/python -m benchmarks.shop filters
	$(BIN)/python -m benchmarks.shop tags
	$(BIN)/python -m benchmarks.speed $(DATA)/ml-100k --effort 0.07
	$(BIN)/python -m benchmarks.scale growth --effort 0.1
	$(BIN)/python -m benchmarks.scale catalogue
	$(BIN)/python -m benchmarks.reading
	$(BIN)/python -m benchmarks.ingestion join
	$(BIN)/python -m benchmarks.ingestion retries
	for command in deletions vectors snapshot checkpoint; do $(BIN)/python -m benchmarks.operations $$command || exit; done
	$(BIN)/python -m benchmarks.live backlog --events 200000
	$(BIN)/python -m benchmarks.live latency --events 100000 --seconds 6
	$(BIN)/python -m benchmarks.live workers
	$(BIN)/python -m benchmarks.live start --events 100000
	$(BIN)/python -m benchmarks.live soak --events 100000 --rate 100 --requests 20
	$(BIN)/python -m benchmarks.dashboard cost --events 40000

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --python .venv --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --python .venv --editable ".[dev]"
	@touch $@
