#!/bin/sh
# Prints the folder of an installed toolkit of CUDA 13 or newer, or nothing if there is none.
set -eu

OLDEST_VERSION=13000

is_usable() {
    [ -r "$1/include/cuda.h" ] && [ -r "$1/include/crt/host_defines.h" ] || return 1
    version=$(sed -n 's/^#define CUDA_VERSION  *\([0-9]*\).*/\1/p' "$1/include/cuda.h")
    [ "${version:-0}" -ge "$OLDEST_VERSION" ]
}

beside_nvcc=
if nvcc=$(command -v nvcc); then
    beside_nvcc=$(dirname "$(dirname "$(readlink -f "$nvcc")")")
fi

for toolkit in "${CUDA_HOME:-}" "$beside_nvcc" /usr/local/cuda; do
    [ -n "$toolkit" ] || continue
    # Conda's toolkit has its headers only under targets/.
    for root in "$toolkit" "$toolkit/targets/$(uname -m)-linux"; do
        if is_usable "$root"; then
            echo "$root"
            exit
        fi
    done
done
