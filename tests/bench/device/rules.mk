# The device pools' speed, on the simulator. TRACES names a folder of RMM logs to replay as well.

ON_SIMULATOR = LD_LIBRARY_PATH=$(BUILD)/sim LD_PRELOAD=$(BUILD)/libgpupool.so

.PHONY: bench-device
bench-device: all sim $(BUILD)/bench/hits
	@$(ON_SIMULATOR) $(BUILD)/bench/hits
	@$(foreach log,$(wildcard $(TRACES:%=%/paddle_speedana.csv)), \
	    GPUPOOL_FRACTION=0.5 $(ON_SIMULATOR) $(BUILD)/bench/hits $(log) 5000)

$(BUILD)/bench/hits: $(call objects,debug,tests/bench/device) $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $^ -ldl
