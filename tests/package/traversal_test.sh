#!/bin/sh
# Compiles the C of docs/traversal.md as it stands there, and runs traversal_examples.c on it.
out=$(mktemp -d) || exit 1
trap 'rm -rf "$out"' EXIT
. tests/kit/check.sh

# The compiler's messages point into the page.
awk 'BEGIN { print "#include <math.h>\n#include <stdlib.h>\n#include \"tiny_bvh.h\"" }
    /^```/ { inside = 0 }
    inside { print }
    /^```c$/ { inside = 1; print "#line " NR + 1 " \"docs/traversal.md\"" }' docs/traversal.md >"$out/page.c"

cc -std=c99 -pedantic -Wall -Wextra -Wconversion -Werror $no_forced_inlining -I. "$out/page.c" \
    tests/package/traversal_examples.c tests/kit/check.c tests/kit/meshes.c tests/kit/tiny_bvh.c \
    -lm -pthread -o "$out/program" && "$out/program"
