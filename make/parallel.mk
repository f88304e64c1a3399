# Runs `swarm map` beside the real GNU parallel. On Debian, as root, it installs that if it is
# not on PATH.
.PHONY: test-parallel gnu-parallel

test-parallel: $(VENV)/.test gnu-parallel
	$(BIN)/pytest -q -n auto tests/parallel

gnu-parallel:
	@parallel --version 2>/dev/null | grep -q GNU || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends parallel; }
