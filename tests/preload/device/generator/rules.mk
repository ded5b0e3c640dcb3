# Random valid programs, on the simulator. SEEDS is a count, or a range such as 417-417.

SEEDS ?= 40

.PHONY: check-generator
check-device: $(if $(ONLY),,check-generator)
check-generator: all $(BUILD)/tests/generator
	TEST_SEEDS=$(SEEDS) $(BUILD)/tests/generator $(BUILD)/libgpupool.so $(ONLY)

$(BUILD)/tests/generator: $(call objects,debug,tests/preload/device/generator) \
    $(BUILD)/debug/tests/preload/harness.o $(BUILD)/debug/tests/preload/gpu.o $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $^ -ldl -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../sim'
