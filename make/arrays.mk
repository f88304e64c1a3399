# Arrays and tables as arguments and results, with the real NumPy, pandas, Polars and Arrow.
.PHONY: test-arrays

test-arrays: $(VENV)/.arrays
	$(BIN)/pytest -q tests/arrays

$(VENV)/.arrays: $(VENV)/.test
	$(BIN)/python -m pip install -q --disable-pip-version-check numpy pandas polars pyarrow
	touch $@
