# The suites together, and the tests of real applications.

.PHONY: check check-tools check-apps bench
check: check-tools check-unit check-sim check-host check-device check-apps

bench: bench-device bench-host

# First in `check`, so that a user who must install these by hand is told of them all at once.
check-tools:
	@scripts/system-packages.sh check pkg-config git $(PYTHON_SYSTEM_PACKAGES)

.PHONY: unit-tools
unit-tools:
	@scripts/system-packages.sh check pkg-config

$(call objects,debug,tests/unit) $(BUILD)/tests/unit: | unit-tools

check-apps: check-tools $(PYTHON) all sim
	BUILD=$(BUILD) $(PYTHON) -m pytest $(PYTEST_FLAGS)
