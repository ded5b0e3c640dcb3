.PHONY: check-unit
check-unit: $(BUILD)/tests/unit
	$<

$(BUILD)/tests/unit: $(call objects,debug,tests/unit) $(BUILD)/debug/core.a
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $^ $$(pkg-config --libs check) -ldl
