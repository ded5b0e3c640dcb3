#!/bin/sh
# Usage: leak.sh BUILD PYTHON
#
# Fine-tunes a model that leaks until it meets a cap, on a GPU if there is one and on the simulator
# if not. Then prints the report of the trace that the out-of-memory message names.
set -eu

# shellcheck source=scripts/demo/common.sh
. "$(dirname "$0")/common.sh"
log=$build/demo-leak.log

if has_gpu; then
    set --
else
    echo "Its kernels do nothing, so the memory is real and every loss is 0."
    set -- GPUSIM_DATA=off "$build/sim/run"
fi

# Transformers would otherwise look for optional kernels on the hub.
export USE_HUB_KERNELS=NO

show GPUPOOL_LIMIT=4G LD_PRELOAD="$build/libgpupool.so" "$@" "$python" "$demo/finetune.py" 2>&1 |
    tee "$log"

trace=$(sed -n 's/^gpupool.* to see more: gpupool report //p' "$log" | tail -n 1)
if [ -z "$trace" ]; then
    echo "$0: the job should have run out of memory, and did not" >&2
    exit 1
fi
show "$build/gpupool" report "$trace"
