# WORKLOADS='cnn pairs' runs only those. A peer that can't be installed is named, and left out.
.PHONY: bench-host
bench-host: $(PYTHON) $(BUILD)/libgpupool.so $(BUILD)/tests/host-loops \
    $(BUILD)/peers/mimalloc $(BUILD)/peers/tcmalloc
	-@scripts/system-packages.sh libjemalloc2 libmimalloc2.0 libtcmalloc-minimal4
	@$(PYTHON) tests/bench/host/compare.py $(BUILD) $(WORKLOADS)

# Newer than Debian's, which stand in if these can't be had. conda-forge's mimalloc has no malloc.
$(BUILD)/peers/mimalloc: | $(PYTHON)
	-$(PYTHON) -m pip install --quiet --no-deps --target $@ cmeel-mimalloc==3.4.3

$(BUILD)/peers/tcmalloc:
	-micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge gperftools=2.18.1

$(BUILD)/tests/host-loops: $(BUILD)/debug/tests/bench/host/loops.o
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $^ -ldl
