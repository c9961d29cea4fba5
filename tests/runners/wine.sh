#!/bin/sh
# wine.sh PROGRAM [ARGUMENTS] runs PROGRAM.exe under Wine, and gives its output Unix line ends.
program=$1.exe
shift
output=$(WINEDEBUG=${WINEDEBUG:--all} wine "$program" "$@")
status=$?
[ -z "$output" ] || printf '%s\n' "$output" | tr -d '\r'
exit $status
