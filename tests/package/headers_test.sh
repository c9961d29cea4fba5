#!/bin/sh
# headers_test.sh CC CXX
# Builds and runs drop_in.c with its files in a mixture of C99 and C++11, at the levels of optimisation that no
# other test uses: what a compiler agrees to inline differs between them.
# The environment may set FLAGS for the compiler, LIBS for the linker, and a RUNNER for the program.
c="$1 -std=c99"
cxx="$2 -x c++ -std=c++11"
linker=$2
: "${FLAGS=-DWITH_OPENCL}" "${LIBS=-lOpenCL -lm -pthread}" "${RUNNER=}"
out=$(mktemp -d) || exit 1
trap 'rm -rf "$out"' EXIT
. tests/kit/check.sh

compile() {
    object=$1
    shift
    "$@" $FLAGS -pedantic -Wall -Wextra -Wconversion -Wshadow -Werror -I. \
        -c tests/package/drop_in.c -o "$out/$object.o"
}

runs_with_implementation() {
    compile public "$@" -DPUBLIC_COPY && $linker "$out"/*.o $LIBS -o "$out/program" && $RUNNER "$out/program"
}

# hides OBJECT PATTERN
hides() { nm -g "$out/$1.o" >"$out/names" && ! grep -E "$2" "$out/names"; }

check compile main $c
check compile private $cxx -O0 -DPRIVATE_COPY
check hides private 'tbvh|tocl'
check runs_with_implementation $c -Og
check hides public 'tbvhi|tocli'

check compile main $cxx
check compile private $c -Os -DPRIVATE_COPY -DTINY_BVH_NO_THREADS
check runs_with_implementation $cxx -O1

check_summary
