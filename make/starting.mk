# Starting workers beside NumPy, scikit-learn, Polars and a Jupyter kernel, on the oldest and the
# newest Python. One that is not installed comes from micromamba, or else from uv.
STARTING_PYTHONS ?= 3.11 3.14
STARTING_NEEDS := ipykernel matplotlib numpy pandas polars pytest pytest-timeout requests scikit-learn

.PHONY: test-starting
.PRECIOUS: $(VENV)/starting-%/.installed

test-starting: $(addprefix test-starting-,$(STARTING_PYTHONS))

test-starting-%: $(VENV)/starting-%/.installed
	$(<D)/bin/python -m pytest -q tests/starting tests/swarm/worker/test_starting.py \
		tests/swarm/worker/test_sharing.py tests/swarm/app/test_code.py

$(VENV)/starting-%/.installed: pyproject.toml make/starting.mk | $(BIN)/python
	rm -rf $(@D)
	if command -v python$* >/dev/null; then python$* -m venv $(@D); \
	elif command -v micromamba >/dev/null; then \
		micromamba create -q -y -p $(abspath $(@D)) -c conda-forge python=$* pip; \
	else $(BIN)/python -m pip install -q uv && $(BIN)/uv venv -q --seed -p $* $(@D); fi
	$(@D)/bin/python -m pip install -q --disable-pip-version-check -e . hypothesis $(STARTING_NEEDS)
	touch $@
