# shellcheck shell=sh
# What the demos share. Each takes the same two arguments: BUILD and PYTHON.

build=$1 python=$2
demo=$(dirname "$0")

# Says what it runs, in a form that can be pasted.
show() {
    printf '\n$ %s\n' "$*"
    env "$@"
}

# Says which driver will be used, and succeeds if it is the machine's own.
has_gpu() {
    found=$("$python" "$demo/device.py") || exit
    if [ -z "$found" ]; then
        echo "No GPU found: using the simulated driver in $build/sim"
        return 1
    fi
    echo "Using the driver's device 0: $found"
}
