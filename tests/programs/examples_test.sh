#!/bin/sh
# Runs the examples as their users do, and checks their pictures. Usage, after `make examples`:
#   tests/programs/examples_test.sh build
set -u
here=$(cd "$(dirname "$0")" && pwd)
. "$here/run_examples.sh"
export TINY_OCL_TUNING_FILE=

# Differences between pictures are in levels of 0 to 255.
holds() { check python3 "$here/pictures.py" "$1"; }

# The cube is wound inconsistently, as real meshes are.
for z in -1 1; do for y in -1 1; do for x in -1 1; do echo "v $x $y $z"; done; done; done >box.obj
printf 'f %s\n' '1 2 4 3' '5 7 8 6' '1 3 7 5' '2 4 8 6' '1 5 6 2' >>box.obj
{ cat box.obj && echo 'f 3 4 8 7'; } >cube.obj

check ends 0 '^triangle 1 at t = 2, u = 0.25, v = 0.5$' minimal
check ends 0 '^ray 0: triangle 0 at t = 2$' minimal_gpu
check grep -qx 'ray 1: triangle 1 at t = 1' out
check grep -qx 'ray 2: miss' out

# ---- The path tracers ----

# They converge to one picture: 16 times the samples leave about a quarter of the difference, and no bias.
hall='--width 32 --height 18'
for program in path_tracer wavefront; do
    draw $program-rough $program $hall --samples 64
    draw $program-fine $program $hall --samples 1024
done
holds 'rms("path_tracer-fine.png", "wavefront-fine.png") < 0.3 * rms("path_tracer-rough.png", "wavefront-rough.png")'
holds 'bias("path_tracer-fine.png", "wavefront-fine.png") < 0.5'
holds 'share("wavefront-fine.png", lambda r, g, b: r > b + 20) > 0.3 and pixel("wavefront-fine.png", 15, 1)[2] > 220'

# Threads and the sort change nothing. Nor do smaller waves, with a short last one.
draw threads path_tracer $hall --samples 64 --threads 3
check cmp threads.png path_tracer-rough.png
for sort in 0 1; do draw sort$sort wavefront $hall --samples 64 --paths 6000 --sort $sort --stats; done
check grep -Eq '^\| sort +\| +49 \|' out
check grep -q 'device idle' out
check cmp sort0.png sort1.png
check cmp sort0.png wavefront-rough.png

# Nor does a device that allows only small groups, which PoCL can pretend to be.
export POCL_MAX_WORK_GROUP_SIZE=16
draw narrow wavefront $hall --samples 64 --paths 6000 --sort 1
unset POCL_MAX_WORK_GROUP_SIZE
holds 'rms("narrow.png", "sort1.png") < 0.1'

# Nor does sharing the frame. Any device can be named several times, and PoCL can pretend to have two.
device=${TINY_OCL_DEVICE:-0}
draw shared wavefront $hall --samples 64 --device "$device,$device,$device" --stats
check shares_are 3
check [ "$(grep -c 'device idle' out)" = 3 ]
check cmp shared.png wavefront-rough.png
if [ "$(clinfo -l | grep Platform)" = 'Platform #0: Portable Computing Language' ]; then
    export POCL_DEVICES='pthread pthread'
    draw all wavefront $hall --samples 64 --device all
    unset POCL_DEVICES
    check shares_are 2
    check cmp all.png wavefront-rough.png
fi

# All samples count when there are more than a wave holds. A device may be left without a pixel.
draw sky wavefront --width 2 --height 1 --samples 1500 --furnace --camera 0,900,0,0,901,0,1,0,0,40 \
    --device "$device,$device,$device"
check grep -q '^  0.0% of the pixels, in 0 tiles' out
holds 'worst("sky.png", 0.5, 0.5, 0.5) < 1'

for program in path_tracer wavefront; do
    # A box without a lid vanishes in a white furnace. So does the hall, but for the few paths that stray into crevices.
    draw furnace $program box.obj --width 16 --height 16 --furnace --bounces 200 --camera 0.3,3,0.2,0,0,0,0,0,1,70
    holds 'worst("furnace.png", 0.5, 0.5, 0.5) < 1'
    draw furnace $program $hall --samples 4 --furnace --bounces 1000
    holds 'share("furnace.png", lambda *rgb: rgb == (168, 168, 168)) > 0.98'

    # An open floor has a closed form, from the light in examples/render_setup.c, and at no scale does it shadow itself.
    for e in e-6 e0 e6; do
        printf 'v %s\n' "-91$e 3.3$e -87$e" "93$e 3.3$e -89$e" "7$e 3.3$e 97$e" >floor.obj
        echo 'f 1 2 3' >>floor.obj
        draw floor $program floor.obj --width 4 --height 4 --samples 1024 --camera "1$e,9$e,2$e,0,3$e,0,0,1,0,40"
        holds 'worst("floor.png", *(0.7 * (sun * 0.8 + horizon / 3 + zenith * 2 / 3) for sun, horizon, zenith in
                                    ((2.7, 0.85, 0.3), (2.3, 1.1, 0.6), (1.75, 1.5, 1.4)))) < 1'
    done

    check ends 1 'cannot load missing.obj: No such file' $program missing.obj
    check ends 1 'a camera is ten numbers' $program --camera 1,2,3
    check ends 1 'cannot write missing/a.png' $program floor.obj --width 1 --height 1 --output missing/a.png
done
if command -v oclgrind >/dev/null; then # no race and no stray access
    check "$here/../runners/oclgrind.sh" "$programs/wavefront" box.obj --camera 3,4,6,0,0,0,0,1,0,50 --width 16 --height 12 \
        --samples 2 --bounces 2 --sort 1
fi
check ends 1 'device' wavefront floor.obj --device no-such-device
check ends 1 'no-such-device' wavefront floor.obj --device 0,no-such-device
check ends 1 'No Such, Inc' wavefront floor.obj --device 'No Such, Inc'
check ends 1 "'0,' has an empty name" wavefront floor.obj --device 0,
cp "$programs/wavefront" broken && echo '#error no kernels' >wavefront.cl
./broken floor.obj --width 1 --height 1 >out 2>&1
check [ $? = 1 ]
check grep -qF "error: $(sed -n 's/\( (a CPU)\)*: waves of.*//p' out): " out # it names the device

# ---- The animation ----

# Frames depend on their time alone, however many refits came before. The filter opens the cloth, and its shadows.
flags='--width 157 --height 90'
check ends 0 '^two001.png' animation $flags --frames 2 --output two
check ends 0 '^six005.png' animation $flags --frames 6 --output six
check ends 0 '^uncut000.png' animation $flags --frames 1 --output uncut --uncut
check cmp two001.png six003.png
holds 'rms("six000.png", "six001.png") > 10'
holds '0.01 < share("six000.png", lambda r, g, b: r > 2 * g) < 0.85 * share("uncut000.png", lambda r, g, b: r > 2 * g)'
shadow='lambda r, g, b: (r, g, b) == (113, 110, 99)'
holds "0.003 < share('six000.png', $shadow) < 0.85 * share('uncut000.png', $shadow)"

# ---- The crowd ----

# A frame depends on its time alone, whether its trees were refitted from far away or rebuilt just before. One fish of
# the twelve is hidden at any time, and the giant's tree is there from the fourth second to the eighth.
flags='--width 64 --height 36 --samples 1 --fish 11'
check ends 0 '^leap.png: .* 12 of the 13 instances' crowd $flags --seconds 6 --frames 1 --output leap.png
check ends 0 '^\| render +\| +33 \|' crowd $flags --seconds 6 --frames 33 --output steps.png
check cmp leap.png steps.png
check ends 0 '^gone.png: .* 11 of the 13 instances' crowd $flags --seconds 10 --frames 2 --output gone.png
holds 'pixel("leap.png", 32, 7)[0] > pixel("leap.png", 32, 7)[2] + 20'  # the giant
holds 'pixel("gone.png", 32, 7)[2] > pixel("gone.png", 32, 7)[0] + 20'  # the sky
holds '1 < rms("leap.png", "gone.png") < 25'                            # the hall stays

# ---- The distance slice ----

# The picture is 3 wide, and the rays of its middle row run through the diagonals of the cube's faces.
check ends 0 'from -1 to 0.6861, and an area of 3.961 inside' distance_slice cube.obj --size 101 --parity
{ grep ^v box.obj && printf 'f %s\n' '3 4 2 1' '6 8 7 5' '5 7 3 1' '2 4 8 6' '2 6 5 1'; } >open.obj # it faces outward
check ends 0 'from -1 to 1.111, and an area of 3.961 inside' distance_slice open.obj --size 101
check ends 0 'from -0.5 to 0.6861, and an area of 3.961 inside' distance_slice cube.obj --size 101 --depth 25 --parity
draw ring distance_slice --size 64
holds 'pixel("ring.png", 32, 16)[2] > pixel("ring.png", 32, 16)[0]' # blue in a lobe
holds 'pixel("ring.png", 32, 32)[0] > pixel("ring.png", 32, 32)[2]' # orange in the hole

# ---- The spheres ----

# One sphere alone covers a disc of known size, and never shadows itself.
draw one spheres --size 100 --samples 1 --count 0
holds 'abs(share("one.png", lambda r, g, b: r < 255) - math.pi / 24 / 4 / math.tan(math.radians(14)) ** 2) < 0.005'
holds 'share("one.png", lambda r, g, b: r == 0) == 0'
draw many spheres --size 100 --samples 1
holds 'share("many.png", lambda r, g, b: r == 0) > 0.05 and share("many.png", lambda r, g, b: r > b + 50) > 0.1'

# ---- The forest ----

# Nested scenes are shared, so a billion trees and their meadow fit in a few megabytes.
flags='--width 64 --height 36 --samples 2'
check ends 0 '^bald.png: .* 1000000000 trees, 5 levels of instances, 1?[0-9]\.[0-9] MB' forest $flags --hairs 0 \
    --shutter 0 --output bald.png
draw still forest $flags --hairs 4000 --shutter 0
draw blurred forest $flags --hairs 4000
draw few forest $flags --hairs 0 --shutter 0 --count 1

# The path and the mesh of a hit pick its colour: a red head and a white chest, in green grass.
holds 'tint("bald.png", 12, 12, 20, 16) > 1.25 and 0.9 < tint("bald.png", 14, 20, 18, 26) < 1.15'
holds 'tint("bald.png", 30, 28, 64, 36) < 0.95'

# Fur covers the sitting cub, and the far hills come from the outermost of the nested scenes.
holds 'changed("bald.png", "still.png", 8, 18, 20, 30) > 0.6'
holds 'changed("bald.png", "few.png", 26, 8, 40, 14) > 0.9'

# Time moves the leaping cub, and leaves the hills alone.
holds 'changed("still.png", "blurred.png", 46, 8, 54, 18) > 0.9'
holds 'changed("still.png", "blurred.png", 26, 0, 40, 14) == 0'

# ---- The command line ----

for program in path_tracer wavefront animation crowd distance_slice spheres forest; do
    check ends 0 '^  --output .*default' $program --help
    check ends 1 "unexpected argument '--colour'" $program --colour
done
check ends 1 "unexpected argument 'b.obj'" distance_slice a.obj b.obj
check ends 1 "unexpected argument 'a.obj'" spheres a.obj
check ends 1 "unexpected argument '--uncut=1'" animation --uncut=1
check ends 0 '^  --size N .*default 512' spheres --size 7 --colour -h
check ends 0 '^a=b.png: 3 x 3' spheres --size=3 --samples 1 --output=a=b.png
check ends 0 '^000.png' animation --width 8 --height 8 --frames 1 --output ''
check ends 1 '--size needs a value' spheres --size
for bad in 0 -1 12x '' 99999999999999999999; do
    check ends 1 '--size takes a whole number from 1 to 8192' spheres --size "$bad"
done

check_summary
