#!/bin/sh
# compilers_test.sh BUILD [fast-math [all]]
# Runs watertight_test.c on the CPU with the library compiled by gcc and clang, as C and C++, at -O0 and at
# -O3 -march=native. The GNU dialects let gcc fuse multiplies and adds. With "fast-math" it runs no_ray_lost.c under
# that flag instead, since batches then round differently from single rays, which watertight_test.c does not allow.
out=$1/compilers${2:+-$2}
program=tests/cpu/watertight_test.c
[ "${2:-}" = fast-math ] && program=tests/long/no_ray_lost.c
mkdir -p "$out" || exit 1
. tests/kit/check.sh

# The test itself keeps IEEE arithmetic, so only the library's flags vary.
for source in $program tests/kit/*.c; do
    case $source in */device*.c | */tiny_*.c) continue ;; esac
    cc -std=c99 -O1 -I. -c "$source" -o "$out/test_$(basename "$source" .c).o" || exit 1
done

is_watertight() {
    "$@" -Wall -Wextra -Wconversion -Werror -I. -c tests/kit/tiny_bvh.c -o "$out/library.o" &&
        c++ "$out"/test_*.o "$out/library.o" $link_flags -lm -pthread -o "$out/watertight" &&
        { "$out/watertight" >"$out/log" || { grep -v ' passed, ' "$out/log" && false; }; }
}

# It must not exit, abort or print, allocate other than through malloc, or have variables that can be written.
keeps_to_itself() {
    ! nm "$out/library.o" |
        grep -E ' [BbCc] | U _*(exit|abort|assert_fail|.*printf.*|f?puts|perror|calloc|realloc|aligned_alloc|posix_memalign)$'
}

link_flags=
if [ "${2:-}" = fast-math ]; then
    link_flags=-ffast-math # flushes denormals to zero
    export RAYS=50000
    [ "${3:-}" = all ] && RAYS=2000000
    check is_watertight gcc -O2 -ffast-math
    check is_watertight clang -O2 -ffast-math
    if [ "${3:-}" = all ]; then
        check is_watertight gcc -O3 -march=native -ffast-math
        check is_watertight clang -O3 -march=native -ffast-math
    fi
else
    for compiler in 'gcc -std=gnu99' 'clang -std=gnu99' 'g++ -x c++ -std=gnu++11' 'clang++ -x c++ -std=gnu++11'; do
        export TEST=cube_has_no_cracks
        check is_watertight $compiler -O0
        check keeps_to_itself
        unset TEST
        check is_watertight $compiler -O3 -march=native
    done
fi

check_summary
