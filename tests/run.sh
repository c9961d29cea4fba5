#!/bin/sh
# Runs each argument as a command, JOBS at a time, and adds up the "N passed, N failed" lines with which they end. A
# command without that line counts as one test, and so does a failure after it, such as a leak.
here=$(cd "$(dirname "$0")" && pwd)
export LSAN_OPTIONS="suppressions=$here/leaks.supp:print_suppressions=0:${LSAN_OPTIONS:-}"
# gcc 12's AddressSanitizer guesses the size of a loaded library's thread-local storage from its address. When
# that lies 16 bytes into a page it guesses wrong, and the leak check crashes. PoCL has such storage.
export ASAN_OPTIONS="intercept_tls_get_addr=0:${ASAN_OPTIONS:-}"
export UBSAN_OPTIONS="print_stacktrace=1:${UBSAN_OPTIONS:-}"

# With --one FOLDER COMMAND, runs the command and adds its two counts to FOLDER/counts.
if [ "$1" = --one ]; then
    start=$(date +%s)
    sh -c "$3" >"$2/$$" 2>&1
    status=$?
    counts=$(sed -n 's/^\([0-9]*\) passed, \([0-9]*\) failed$/\1 \2/p' "$2/$$" | tail -n 1)
    [ -z "$counts" ] && counts="$((status == 0)) 0"
    [ "$status" -ne 0 ] && [ "${counts#* }" -eq 0 ] && counts="${counts% *} 1"
    [ "${counts#* }" -eq 0 ] && verdict=ok || verdict=FAILED
    echo "$counts" >>"$2/counts"
    printf '%s\n' "$(
        echo "== ${3# }: $verdict, $(($(date +%s) - start)) s"
        grep -av '^[0-9]* passed, [0-9]* failed$' "$2/$$"
    )"
    exit 0
fi

folder=$(mktemp -d) || exit 1
trap 'rm -rf "$folder"' EXIT
printf '%s\0' "$@" | xargs -0 -n 1 -P "${JOBS:-1}" "$0" --one "$folder"
awk -v commands=$# '{ passed += $1; failed += $2 }
    END { failed += commands - NR; print passed + 0 " passed, " failed " failed"; exit failed || !passed }' "$folder/counts"
