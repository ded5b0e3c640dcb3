#!/bin/sh
# Usage: run.sh BUILD PYTHON
#
# Trains under the library, on a GPU if there is one and on the simulated driver if not, and prints
# the report.
set -eu

# shellcheck source=scripts/demo/common.sh
. "$(dirname "$0")/common.sh"
trace=$build/demo.trace

if has_gpu; then
    set --
else
    set -- LD_LIBRARY_PATH="$build/sim"
fi

rm -f "$trace"
show "$@" GPUPOOL_TRACE="$trace" LD_PRELOAD="$build/libgpupool.so" "$python" "$demo/train.py"
show "$build/gpupool" report "$trace"
