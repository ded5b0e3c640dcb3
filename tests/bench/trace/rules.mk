# PARTS='event churn' runs only those. A peer that can't be installed is named, and left out.
.PHONY: bench-trace
bench-trace: python-bench all $(BUILD)/bench/trace-events
	-@scripts/system-packages.sh heaptrack time
	@$(PYTHON) tests/bench/trace/measure.py $(BUILD) $(PARTS)

$(BUILD)/bench/trace-events: $(BUILD)/release/tests/bench/trace/events.o $(BUILD)/release/core.a
	@mkdir -p $(@D)
	$(COMPILE) $(RELEASE) $(LDFLAGS) -o $@ $^ -ldl
