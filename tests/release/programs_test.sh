#!/bin/sh
# programs_test.sh FOLDER
# Builds the examples and the speedtest of the release in the folder, with its own Makefile and warnings but with
# today's generated files in place of its own. Then it runs each briefly, on input whose answer is known.
set -u
release=$(cd "$1" && pwd) || exit 1
root=$PWD
. tests/kit/check.sh
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
unset MAKEFLAGS BUILD EMBREE
export TINY_OCL_TUNING_FILE=

cp -R "$release/." "$work" && cp tiny_bvh.h tiny_ocl.h traverse.cl "$work" && cd "$work" || exit 1

# The runs are so short that optimising would cost more time than it saves. Descriptors may grow at their ends, and a
# list that leaves the new fields zero is right, though -Wextra remarks on it.
make -s examples speedtest CFLAGS="-O0 $no_forced_inlining -Wno-missing-field-initializers" >log 2>&1 ||
    { cat log && exit 1; }

# prints PATTERN PROGRAM ARGUMENT...: the program succeeds, and prints a line that matches.
prints() {
    pattern=$1 program=$2
    shift 2
    "build/$program" "$@" >log 2>&1 && grep -Eq -- "$pattern" log || { cat log && false; }
}

# holds CLAIM: see pictures.py.
holds() { python3 "$root/tests/programs/pictures.py" "$1"; }

# Users' tunings carry the FNV-1a hash of the release's kernels, and are lost unless today's helper knows it.
knows_kernels() {
    hash=$(python3 -c 'import sys
state = 2166136261
for byte in sys.stdin.buffer.read():
    state = (state ^ byte) * 16777619 % 2**32
print(f"0x{state:08x}u")' <"$release/traverse.cl") || return 1
    grep -q "^    $hash," tiny_ocl.h || { echo "add $hash to src/ocl/traverse/text.h" && false; }
}
check knows_kernels

for z in -1 1; do for y in -1 1; do for x in -1 1; do echo "v $x $y $z"; done; done; done >cube.obj
printf 'f %s\n' '1 2 4 3' '5 7 8 6' '1 3 7 5' '2 4 8 6' '1 5 6 2' '3 4 8 7' >>cube.obj

check prints '^triangle 1 at t = 2, u = 0.25, v = 0.5$' minimal
check prints '^ray 0: triangle 0 at t = 2$' minimal_gpu
check grep -qx 'ray 1: triangle 1 at t = 1' log
check grep -qx 'ray 2: miss' log

# An open floor under the examples' sun and sky has a closed form.
printf '%s\n' 'v -91 3.3 -87' 'v 93 3.3 -89' 'v 7 3.3 97' 'f 1 2 3' >floor.obj
for program in path_tracer wavefront; do
    check prints "^$program.png: " $program floor.obj --output $program.png --width 4 --height 4 --samples 1024 \
        --camera 1,9,2,0,3,0,0,1,0,40
    check holds "worst('$program.png', *(0.7 * (sun * 0.8 + horizon / 3 + zenith * 2 / 3) for sun, horizon, zenith in
                                         ((2.7, 0.85, 0.3), (2.3, 1.1, 0.6), (1.75, 1.5, 1.4)))) < 1"
done

# The middle of the animation looks the same after one refit as after two, and its first frame differs.
check prints '^two001.png' animation --width 64 --height 36 --frames 2 --output two
check prints '^four003.png' animation --width 64 --height 36 --frames 4 --output four
check cmp two001.png four002.png
check holds 'rms("two000.png", "two001.png") > 10'

check prints 'from -1 to 0.6861, and an area of 3.961 inside' distance_slice cube.obj --size 101

# One sphere alone covers a disc of known size.
check prints '^sphere.png: ' spheres --size 100 --samples 1 --count 0 --output sphere.png
check holds 'abs(share("sphere.png", lambda r, g, b: r < 255) - math.pi / 96 / math.tan(math.radians(14)) ** 2) < 0.005'

# The speedtest checks every result itself, and fails after a wrong one.
# Its part on instances is left out, as it is slow even with a cube.
check prints 'MRay/s' speedtest cube.obj --quick --rounds 1 --layout cpu,cwbvh --only build,cpu,device,refit,points

check_summary
