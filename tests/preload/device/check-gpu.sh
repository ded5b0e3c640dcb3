#!/bin/sh
# Usage: check-gpu.sh BUILD RUNTIME_FOLDER PYTHON
#
# Runs the doctor, the device tests and PYTHON's frameworks on this machine's own driver.
set -eu

build=$1
python=$3
with_runtime="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$2"

# Of the 8 minutes that the target may take, one is left for building.
deadline=$(($(date +%s) + 420))

# Usage: within SECONDS PROGRAM... The frameworks bring their own runtime, and don't run this way.
within() {
    LD_LIBRARY_PATH=$with_runtime timeout --foreground --verbose --kill-after 2 "$@"
}

driver=$(ldd "$build/tests/device" | sed -n 's/.*libcuda\.so\.1 => \(\/.*\) (.*/\1/p')
if [ -z "$driver" ] || grep -q gpusim_calls "$driver"; then
    echo "No NVIDIA driver was found. 'make check-device' runs these tests on the simulator." >&2
    exit 1
fi

echo "Driver: $(readlink -f "$driver")"
within 10 nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || true

status=0
within 45 "$build/gpupool" doctor --timeout 20 || status=1
within 180 "$build/tests/device" "$build/libgpupool.so" || status=1
within 20 "$build/tests/device-unlinked" "$build/libgpupool.so" || status=1
within 90 "$build/tests/api-linked" "$build/libgpupool.so" default_device_pool || status=1

if command -v "$python" >/dev/null; then
    "$python" -B "$(dirname "$0")/../../frameworks/check.py" "$build" \
        --seconds $((deadline - $(date +%s))) || status=1
else
    echo "The frameworks were skipped: there is no $python."
fi
exit $status
