# The probe has nothing of gpupool's. It is linked to the simulator only for its symbols, and lazily,
# so that a call that a driver lacks costs only the questions about it.

check-apps: $(BUILD)/tests/probe
$(BUILD)/tests/probe: $(call objects,debug,tests/probe) $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -Wl,-z,lazy -o $@ $^
