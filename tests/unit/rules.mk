.PHONY: check-unit
check-unit: $(BUILD)/tests/unit
	$<

$(BUILD)/tests/unit: $(call objects,debug,tests/unit) $(BUILD)/debug/core.a $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $^ $$(pkg-config --libs check) -ldl \
	    -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../sim'

.PHONY: unit-tools
unit-tools:
	@scripts/system-packages.sh check pkg-config

$(call objects,debug,tests/unit) $(BUILD)/tests/unit: | unit-tools
