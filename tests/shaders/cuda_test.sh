#!/bin/sh
# cuda_test.sh NVCC CUDA_TEXT compiles the tests' CUDA programs with NVRTC and with nvcc. It needs no GPU.
# It also checks that make finds the toolkit behind a script, and leaves out one that lacks NVRTC.
nvcc=$1
cuda_text=$2
out=$(mktemp -d) || exit 1
trap 'rm -rf "$out"' EXIT
. tests/kit/check.sh

# compiles 'OPTIONS OF NVCC' [LAYOUT INSTANCES CALLBACKS QUERY ALL]
compiles() {
    options=$1
    shift
    "$cuda_text" "$@" >"$out/program.cu" &&
        "$nvcc" $options -Werror all-warnings -cubin "$out/program.cu" -o "$out/program.cubin"
}

# Each layout and each query comes once, and so do the surface and the safe origin. With -I. the types are those of
# tiny_bvh.h.
check compiles -I. 1 1 1 2 1
check compiles '' 2 1 1 0 0
check compiles '' 3 0 0 1 1
check compiles '' 1 1 0 3 1
check compiles -I.

# toolkit_behind 'COMMAND' prints the toolkit that make finds when the only nvcc on PATH is a script with that command.
toolkit_behind() {
    mkdir -p "$out/bin"
    printf '#!/bin/sh\n%s\n' "$1" >"$out/bin/nvcc"
    chmod +x "$out/bin/nvcc"
    ln -sf "$(command -v sed)" "$(command -v make)" "$out/bin"
    echo 'toolkit: ; $(info $(CUDA))' | env -i PATH="$out/bin" make -s -f support/compute.mk -f - toolkit
}

check test -e "$(toolkit_behind "PATH='$PATH' exec '$nvcc' \"\$@\"")/include/nvrtc.h"
check test -z "$(toolkit_behind "echo '#\$ _HERE_=$out/bin'")"

check_summary
