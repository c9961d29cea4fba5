#!/bin/sh
# Runs a test's device backends on Oclgrind, which logs stray accesses and races but does not fail for them.
# Its race check records every access, so a kernel that never ends would take all memory. The limit is 4 GiB.
ulimit -d 4194304
log=$(mktemp) || exit 1
trap 'rm -f "$log"' EXIT
TRACERS=${TRACERS:-device} TINY_OCL_DEVICE=oclgrind oclgrind --data-races --log "$log" "$@" || exit 1
head -n 40 "$log"
[ ! -s "$log" ]
