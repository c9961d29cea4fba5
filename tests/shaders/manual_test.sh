#!/bin/sh
# manual_test.sh [NVCC] compiles the shaders of docs/shaders.md as they stand there, and with NVCC its kernel too.
out=$(mktemp -d) || exit 1
trap 'rm -rf "$out"' EXIT
. tests/kit/check.sh

# listing LANGUAGE N prints the page's Nth listing in that language, and fails if there is none.
listing() {
    awk -v fence="\`\`\`$1" -v wanted="$2" '/^```/ { inside = $0 == fence && ++seen == wanted; next }
        inside { print; found = 1 } END { exit !found }' docs/shaders.md
}

compiles() {
    glslangValidator -V -S comp -Ishaders -o "$out/shader.spv" "$@" >"$out/log" || { cat "$out/log" && false; }
}

glsl() { listing glsl 1 >"$out/a.comp" && compiles "$out/a.comp"; }
hlsl() { listing hlsl 1 >"$out/a.hlsl" && compiles -D -e main "$out/a.hlsl"; }
cuda() { listing cuda 1 >"$out/a.cu" && "$1" -Ishaders -Werror all-warnings -cubin "$out/a.cu" -o "$out/a.cubin"; }

# The later listings are not whole shaders. Each takes the place of the first one's #include.
fragment() {
    listing glsl "$1" >"$out/part" && listing glsl 1 | sed -e "/^#include/{r $out/part" -e 'd;}' >"$out/b.comp" &&
        compiles "$out/b.comp"
}

check glsl
check hlsl
check fragment 2
check fragment 3
[ $# -eq 0 ] || check cuda "$1"

check_summary
