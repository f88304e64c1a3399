# Runs the tests that lean on libraries, with the lowest version of each that pyproject.toml allows.
LOWEST := $(VENV)/lowest
LOWEST_TESTS ?= $(addprefix tests/swarm/,agents cli dashboard mcp plans test_task.py)
# This has a process of its own, since importing Dask changes how every exception is pickled.
LOWEST_DASK_TEST := tests/cluster/test_dask.py::test_an_adaptive_cluster_follows_the_backlog

.PHONY: test-lowest

test-lowest: $(DEV)
	$(BIN)/python -m pip install -q --disable-pip-version-check uv
	$(BIN)/uv venv -q --clear -p $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install -q -p $(LOWEST) --resolution lowest-direct -e '.[dashboard,dask,llm,mcp]'
	$(BIN)/uv pip install -q -p $(LOWEST) hypothesis pytest pytest-timeout pytest-xdist
	$(LOWEST)/bin/pytest -q -n auto --dist worksteal $(LOWEST_TESTS)
	$(LOWEST)/bin/pytest -q $(LOWEST_DASK_TEST)
