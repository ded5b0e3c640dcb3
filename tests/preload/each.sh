#!/bin/sh
# Usage: each.sh COMMAND...
#
# Runs a suite's programs, each built on harness.c, until one fails. A program may have no test of
# the name that its command asks for, so long as another has.
set -u

NO_SUCH_TEST=3

has_run=false
for command; do
    echo "$command"
    sh -c "$command"
    case $? in
    0) has_run=true ;;
    "$NO_SUCH_TEST") ;;
    *) exit 1 ;;
    esac
done

if ! $has_run; then
    echo "No test has that in its name." >&2
    exit 1
fi
