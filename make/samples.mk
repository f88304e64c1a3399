# Imports real plans from other projects, which are kept outside this one under their own licences.
PLAN_SAMPLES ?= ../shared/plans

.PHONY: test-samples

test-samples: $(DEV)
	PLAN_SAMPLES="$(PLAN_SAMPLES)" $(BIN)/pytest -q tests/samples
