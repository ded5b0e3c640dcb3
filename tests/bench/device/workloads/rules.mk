# Workloads for `gpupool replay` and the benchmarks, as RMM logs.

WORKLOAD_FOLDER := tests/bench/device/workloads
WORKLOAD_LOGS := $(patsubst $(WORKLOAD_FOLDER)/%.xz,$(BUILD)/workloads/%, \
    $(wildcard $(WORKLOAD_FOLDER)/*.csv.xz))

.PHONY: workloads record-workloads
workloads: $(WORKLOAD_LOGS)

$(BUILD)/workloads/%.csv: $(WORKLOAD_FOLDER)/%.csv.xz
	@mkdir -p $(@D)
	@command -v xz >/dev/null || scripts/system-packages.sh xz-utils
	xz --decompress --stdout $< >$@

record-workloads: $(PYTHON) all
	$(PYTHON) $(WORKLOAD_FOLDER)/record.py $(BUILD)/gpupool
