# The dashboard beside other programs: Prometheus's own parser and linter, and a browser that
# watches a worker on a second GlusterFS client. The mounts need root and FUSE.
.PHONY: test-monitoring

test-monitoring: $(VENV)/.browser chromium gluster build/prometheus
	$(BIN)/python -m pip install -q --disable-pip-version-check prometheus-client
	PATH="$(CURDIR)/build/prometheus/usr/bin:$$PATH" $(BIN)/pytest -q tests/monitoring

# Debian's package is only unpacked, since installing it would start a server.
build/prometheus:
	@mkdir -p build
	command -v promtool >/dev/null || { cd build && apt-get update -qq && \
		apt-get download -qq prometheus && dpkg -x prometheus_*.deb prometheus; }
