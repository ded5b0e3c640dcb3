# What tests/apps/test_python.py needs to run PyTorch on the simulator.

# With no soname and no symbol versions, it overrides NVIDIA's runtime only where it has a function.
check-apps: $(BUILD)/tests/libtorch_runtime.so
$(BUILD)/tests/libtorch_runtime.so: tests/python/torch_runtime.c \
    $(patsubst sim/%.c,$(BUILD)/sim/objects/%.o,$(wildcard sim/runtime/*.c))
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -fPIC -shared -Wl,-Bsymbolic -o $@ $(filter %.c %.o,$^) -ldl
