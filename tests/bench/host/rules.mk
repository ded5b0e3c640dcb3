# WORKLOADS='cnn pairs' runs only those. A peer that can't be installed is named, and left out.
.PHONY: bench-host
bench-host: $(PYTHON) $(BUILD)/libgpupool.so $(BUILD)/tests/host-loops
	-@scripts/system-packages.sh libjemalloc2 libmimalloc2.0 libtcmalloc-minimal4
	@$(PYTHON) tests/bench/host/compare.py $(BUILD) $(WORKLOADS)

$(BUILD)/tests/host-loops: $(BUILD)/debug/tests/bench/host/loops.o
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $^ -ldl
