#!/bin/sh
# Compiles and runs the program of docs/sweeps.md, which must print what its comment says.
out=$(mktemp -d) || exit 1
trap 'rm -rf "$out"' EXIT
. tests/kit/check.sh

# The compiler's messages point into the page.
awk '/^```/ { inside = 0 }
    inside { print }
    /^```c$/ { inside = 1; print "#line " NR + 1 " \"docs/sweeps.md\"" }' docs/sweeps.md >"$out/page.c"

check cc -std=c99 -pedantic -Wall -Wextra -Wconversion -Werror $no_forced_inlining -I. "$out/page.c" \
    -lm -pthread -o "$out/program"
check grep -qF "/* prints $("$out/program") */" "$out/page.c"

check_summary
