# What a whole stack adds to an allocation. PYTHONS='python3.10 python3.14' measures those.
.PHONY: bench-stacks
bench-stacks: $(PYTHON) $(BUILD)/libgpupool.so $(BUILD)/bench/libstacks.so
	@$(PYTHON) tests/bench/stacks/depths.py $(BUILD) $(PYTHONS)

$(BUILD)/bench/libstacks.so: tests/bench/stacks/loop.c
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -fPIC -shared -o $@ $<
