#!/bin/sh
# Usage: compare.sh BUILD
#
# Prints what this machine's driver costs, and then where it and the simulator answer differently.
# The answers stay in BUILD/probe.
set -eu

probe=$1/tests/probe
answers=$1/probe
mkdir -p "$answers"

LD_LIBRARY_PATH=$1/sim "$probe" behaviour >"$answers/simulator.txt"
"$probe" costs | tee "$answers/costs.txt"
"$probe" behaviour >"$answers/driver.txt"

echo
diff -U0 "$answers/simulator.txt" "$answers/driver.txt" | sed '/^@@/d' | tee "$answers/diff.txt"
echo "$(grep -c '^+[^+]' "$answers/diff.txt") of $(wc -l <"$answers/driver.txt") answers differ" \
    "from the simulator's. All are in $answers."
