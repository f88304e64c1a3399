.PHONY: test-landing test-gits

# Landing under real workers, a kill at every step, and a night's work on a plan of 20 tasks.
test-landing: $(DEV)
	$(BIN)/pytest -q -n auto tests/landing

# The tests of landing with the oldest git that we allow, and with the newest of conda-forge.
# Left out are the halving of a group, settings and reviews, which are mostly the board's logic.
test-gits: $(DEV) build/git-oldest build/git-newest
	for git in oldest newest; do \
		export PATH="$(CURDIR)/build/git-$$git/bin:$$PATH"; git version; \
		LANDING_SEEDS=1 $(BIN)/pytest -q -n auto -m 'slow or not slow' tests/swarm/landing \
			-k 'not (twenty or test_settings or test_review)' || exit; done

build/git-oldest: GIT = git=2.38
build/git-newest: GIT = git
build/git-oldest build/git-newest:
	@command -v micromamba >/dev/null || { echo "this needs micromamba on the PATH"; exit 1; }
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge '$(GIT)'
