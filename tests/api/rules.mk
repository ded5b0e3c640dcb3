# The interface of include/gpupool.h. As in check-device, the programs run on whichever driver the
# loader finds.

API_TESTS := $(addprefix $(BUILD)/tests/api-,linked driverless unlinked)
API_CATCHER := $(BUILD)/tests/plugins/libcatcher.so
API_CALLS := $(BUILD)/debug/tests/api/calls.o $(BUILD)/libgpupool-api.so
STRICT := -pedantic-errors -Wall -Wextra -Wshadow -Wundef -Werror

# What to run them under. --alone leaves out the runs under the preload.
API_PRELOAD := $(BUILD)/libgpupool.so

.PHONY: check-api
check-gpu check-gpu-contract: $(BUILD)/tests/api-linked
check-api: all sim $(API_TESTS) $(API_CATCHER)
	$(CC) -std=c99 $(STRICT) -Wstrict-prototypes -fsyntax-only -x c include/gpupool.h
	@tests/preload/each.sh '$(ONLY)' \
	    '$(BUILD)/tests/api-driverless $(API_PRELOAD)' \
	    '$(ON_SIMULATOR) $(BUILD)/tests/api-unlinked $(API_PRELOAD)' \
	    '$(ON_SIMULATOR) $(BUILD)/tests/api-linked $(API_PRELOAD)' \
	    '$(OVER_VMM) $(BUILD)/tests/api-linked $(API_PRELOAD) default_device_pool'

$(BUILD)/tests/api-linked: $(call objects,debug,tests/api/linked) $(API_CALLS) \
    $(BUILD)/debug/tests/api/device_support.o $(BUILD)/debug/tests/preload/gpu.o \
    $(BUILD)/sim/libcuda.so.1
$(BUILD)/tests/api-driverless: $(call objects,debug,tests/api/driverless) $(API_CALLS)
$(BUILD)/tests/api-unlinked: $(call objects,debug,tests/api/unlinked) \
    $(BUILD)/debug/tests/preload/gpu.o $(BUILD)/sim/libcuda.so.1 | $(BUILD)/libgpupool-api.so
$(API_TESTS): $(BUILD)/debug/tests/preload/harness.o
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $^ -ldl -Wl,-rpath,'$$ORIGIN/..'

# The device tests' stalls and traps, without their proof, which is about the hooks.
$(BUILD)/debug/tests/api/device_support.o: tests/preload/device/linked/support.c
	@mkdir -p $(@D)
	$(COMPILE) -Dprove_library_was_used=prove_hooks_were_used -c -o $@ $<

$(API_CATCHER): tests/api/catcher.cpp include/gpupool.h $(BUILD)/libgpupool-api.so
	@command -v $(CXX) >/dev/null || scripts/system-packages.sh g++
	@mkdir -p $(@D)
	$(CXX) -std=c++11 $(STRICT) -I. -O2 -shared -fPIC -o $@ $< $(BUILD)/libgpupool-api.so
