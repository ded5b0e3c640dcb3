# The device pools' memory, by replay. TRACES names a folder of RMM logs to add to the workloads,
# and ONLY one part: reserved, calls or vmm.

.PHONY: bench-memory
bench-memory: $(BUILD)/gpupool workloads
	@PYTHONPATH=$(WORKLOAD_FOLDER) python3 -B -u tests/bench/device/memory/tables.py \
	    $(BUILD)/gpupool $(BUILD)/workloads $(TRACES) $(ONLY:%=--only %)
