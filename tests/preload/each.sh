#!/bin/sh
# Usage: each.sh PART COMMAND...
#
# Runs a suite's programs, each built on harness.c, until one fails. Unless PART is empty, it runs
# only the tests with that in their names, and then a program may have none, so long as another has.
set -u

NO_SUCH_TEST=3

part=$1
shift
has_run=false
for command; do
    echo "$command $part"
    sh -c "$command $part"
    case $? in
    0) has_run=true ;;
    "$NO_SUCH_TEST") [ -n "$part" ] || exit 1 ;;
    *) exit 1 ;;
    esac
done

if ! $has_run; then
    echo "No test has '$part' in its name." >&2
    exit 1
fi
