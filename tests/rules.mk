# The suites together.

.PHONY: check check-tools bench
check: check-tools check-unit check-sim check-host check-device check-api check-sanitizers check-apps

bench: bench-device bench-memory bench-host bench-trace bench-stacks bench-tensors

# First in `check`, so that a user who must install these by hand is told of them all at once.
check-tools:
	@scripts/system-packages.sh check pkg-config git clang g++ groff-base ffmpeg stress-ng \
	    $(PYTHON_SYSTEM_PACKAGES)
