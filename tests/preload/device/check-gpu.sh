#!/bin/sh
# Usage: check-gpu.sh BUILD RUNTIME_FOLDER
#
# Runs the device tests on this machine's own driver.
set -eu

build=$1
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$2"

driver=$(ldd "$build/tests/device" | sed -n 's/.*libcuda\.so\.1 => \(\/.*\) (.*/\1/p')
if [ -z "$driver" ] || grep -q gpusim_calls "$driver"; then
    echo "No NVIDIA driver was found. 'make check-device' runs these tests on the simulator." >&2
    exit 1
fi

echo "Driver: $(readlink -f "$driver")"
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || true

status=0
for program in device device-unlinked; do
    "$build/tests/$program" "$build/libgpupool.so" || status=1
done
exit $status
