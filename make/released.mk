# Holds today's code to the commits in tests/released/releases.py, so it needs the git history.
.PHONY: test-released

test-released: $(DEV)
	$(BIN)/pytest -q -n auto --dist loadfile tests/released
