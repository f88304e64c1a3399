# Installs the package as users do, into fresh environments, so it needs git and a package index.
.PHONY: test-package

test-package: $(DEV)
	$(BIN)/pytest -q tests/package
