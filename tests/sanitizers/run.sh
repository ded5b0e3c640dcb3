#!/bin/sh
# Usage: run.sh PLANTED COMMAND...
#        run.sh PLANTED --planted FAULT
#
# Runs a command whose programs were built with a sanitizer, and fails if it does, or if any process
# had a finding. Findings go to files, so a test that ignores a child can't hide one. PLANTED is
# planted.c, built in the same way. The second form fails unless that program's FAULT is reported.
set -eu

planted=$1
shift
findings=$(mktemp -d)
trap 'rm -r "$findings"' EXIT
trap 'exit 1' INT TERM

# Beside ASan, UBSan writes only to standard error: so it aborts, and ASan files that. The library
# may be preloaded ahead of the runtime, since it exports no malloc.
common=halt_on_error=1:log_path=$findings/process:allocator_may_return_null=1
export ASAN_OPTIONS="$common:handle_abort=1:print_legend=0:verify_asan_link_order=0:detect_stack_use_after_return=1:${ASAN_OPTIONS-}"
export UBSAN_OPTIONS="$common:abort_on_error=1:${UBSAN_OPTIONS-}"
export TSAN_OPTIONS="$common:atexit_sleep_ms=0:${TSAN_OPTIONS-}"

# Older runtimes can't start where addresses have more than 28 random bits.
fix_addresses=
if setarch -R true 2>/dev/null; then
    fix_addresses='setarch -R'
fi

run() {
    status=0
    $fix_addresses "$@" || status=$?
    report=$(find "$findings" -type f -exec cat {} \; -delete)
}

reported() {
    case $report in *"$1"*) ;; *) return 1 ;; esac
}

# LeakSanitizer stops threads with ptrace, which a sandbox or a debugger can deny it.
run "$planted" none
if reported 'LeakSanitizer has encountered a fatal error'; then
    ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0
    if [ "$*" = '--planted leak' ]; then
        echo "SKIP the search for leaks: LeakSanitizer may not use ptrace here"
        exit 0
    fi
fi

if [ "$1" = --planted ]; then
    run "$planted" "$2"
    case $2 in
    overflow) reported 'heap-buffer-overflow base/meta.c' ;;
    race) reported 'data race base/meta.c' ;;
    undefined) reported __ubsan_handle_add_overflow ;;
    leak) reported 'detected memory leaks' ;;
    *) false ;;
    esac && exit 0
    echo "The sanitizer missed the planted fault: $2" >&2
    status=1
else
    run "$@"
fi

if [ -n "$report" ]; then
    printf '%s\n' "$report" >&2
    exit 1
fi
exit "$status"
