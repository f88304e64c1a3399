# Drives the dashboard in the system's Chromium. On Debian, as root, it installs one if none is
# on PATH. CHROMIUM=path names another.
.PHONY: test-browser screenshots chromium

test-browser: $(VENV)/.browser chromium
	$(BIN)/pytest -q tests/browser

# This also replaces the pictures that the docs show.
screenshots: $(VENV)/.browser chromium
	$(BIN)/python -m tests.browser.screenshots build/screenshots
	cp build/screenshots/full-light-wide.png docs/images/dashboard.png
	cp build/screenshots/graph-light-wide.png docs/images/dashboard-graph.png
	cp build/screenshots/rows-light-wide.png docs/images/dashboard-table.png

$(VENV)/.browser: $(DEV)
	$(BIN)/python -m pip install -q --disable-pip-version-check playwright
	touch $@

chromium:
	@[ -n "$(CHROMIUM)" ] || command -v chromium >/dev/null || \
		command -v chromium-browser >/dev/null || command -v google-chrome >/dev/null || { \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core fonts-inter; }
