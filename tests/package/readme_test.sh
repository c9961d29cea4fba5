#!/bin/sh
# Compiles and runs each block of C in README.md, which must be a whole program.
out=$(mktemp -d) || exit 1
trap 'rm -rf "$out"' EXIT
. tests/kit/check.sh

# Each file is named for its line, and the compiler's messages point into the README.
awk -v out="$out" '
    /^```/ { file = "" }
    file { print > file }
    /^```c$/ { file = out "/line_" NR ".c"; print "#line " NR + 1 " \"README.md\"" > file }' README.md

runs() {
    opencl=
    grep -q tiny_ocl.h "$1" && opencl=-lOpenCL
    cc -std=c99 -pedantic -Wall -Wextra -Werror $no_forced_inlining -I. "$1" $opencl -lm -pthread -o "$out/program" &&
        (cd "$out" && ./program >output)
}

# If the README has no C, the shell leaves this pattern unexpanded, and the check fails as it should.
for source in "$out"/line_*.c; do
    check runs "$source"
done

check_summary
