#!/bin/sh
# Usage: run.sh BUILD PYTHON
#
# Trains under the library, on a GPU if there is one and on the simulated driver if not, and prints
# the report.
set -eu

build=$1 python=$2
demo=$(dirname "$0")
trace=$build/demo.trace

# Says what it runs, in a form that can be pasted.
show() {
    printf '\n$ %s\n' "$*"
    env "$@"
}

found=$("$python" "$demo/device.py")
if [ -n "$found" ]; then
    echo "Using the driver's device 0: $found"
    set --
else
    echo "No GPU found: using the simulated driver in $build/sim"
    set -- LD_LIBRARY_PATH="$build/sim"
fi

rm -f "$trace"
show "$@" GPUPOOL_TRACE="$trace" LD_PRELOAD="$build/libgpupool.so" "$python" "$demo/train.py"
show "$build/gpupool" report "$trace"
