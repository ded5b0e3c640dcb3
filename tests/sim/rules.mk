# The simulator's own tests.

# An RPATH, unlike a RUNPATH, wins over a real driver on LD_LIBRARY_PATH.
$(BUILD)/tests/sim: $(call objects,debug,tests/sim) $(BUILD)/debug/tests/preload/harness.o \
    $(BUILD)/debug/tests/preload/gpu.o $(SIM)/libcuda.so.1 $(SIM)/libcudart.so.13 \
    $(SIM)/libnvidia-ml.so.1
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $^ -ldl -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../sim'

.PHONY: check-sim
check-sim: $(BUILD)/tests/sim sim
	$< --alone
