# Takes the real Claude Code, Codex and Gemini CLI through whole plans, on a scripted model.
# WITH_AGENTS installs them with npm, and runs a command beside them with no network. It needs root.
WITH_AGENTS ?= ../shared/tools/with-agents.sh

.PHONY: test-agents

test-agents: $(VENV)/.test
	"$(WITH_AGENTS)" $(BIN)/pytest -q -n 2 tests/coding_agents
