# The benchmarks have an environment of their own, on the newest Python found, since the newest
# peers need it. BENCH_PYTHON=path chooses another (delete the environment first), and
# BENCH_FLAGS='--only race --quick' is passed on; see `python -m benchmarks --help`.
BENCH_VENV ?= .venv-bench
BENCH_PYTHON ?= $(shell $(PYTHON) -m benchmarks.harness.interpreter)
BENCH := $(BENCH_VENV)/bin/python -m benchmarks

.PHONY: bench bench-scale bench-page

bench: $(BENCH_VENV)/.installed
	$(BENCH) $(BENCH_FLAGS)

bench-scale: $(BENCH_VENV)/.installed
	$(BENCH) --only scale --million --out build/bench-scale $(BENCH_FLAGS)

# Rewrites docs/benchmarks.md from the reports that the other targets have left.
bench-page: $(BENCH_VENV)/.installed
	$(BENCH).harness.page build/bench $(dir $(wildcard build/bench-*/report.json))

$(BENCH_VENV)/bin/python:
	"$(BENCH_PYTHON)" -m venv $(BENCH_VENV)

$(BENCH_VENV)/.installed: pyproject.toml benchmarks/requirements.txt | $(BENCH_VENV)/bin/python
	$(BENCH_VENV)/bin/python -m pip install -q --disable-pip-version-check \
		-e '.[dashboard,llm]' -r benchmarks/requirements.txt
	touch $@
