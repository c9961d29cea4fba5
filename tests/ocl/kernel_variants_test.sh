#!/bin/sh
# Compiles traverse.cl as strict OpenCL C 1.2, for every vendor and layout with each value of SIMD_AABBTEST and
# USE_VLOAD_VSTORE, and for every mixture of the features. kernels_test.c checks that the variants give the same hits.
# The build kernels are compiled for each layout, with the smallest and the largest groups, and with and without PTX.
. tests/kit/check.sh
clang='clang -x cl -cl-std=CL1.2 -pedantic-errors -Wall -Wextra -Wundef -Werror -Wno-unused-function'
further_kernels='-DTBVH_COUNT_HITS_KERNEL=1 -DTBVH_WINDING_NUMBER_KERNEL=1 -DTBVH_SIGNED_DISTANCE_KERNEL=1'

compiles() { $clang -fsyntax-only $further_kernels "$@" traverse.cl; }
# tiny_ocl.h puts them after the traversal, so their names must differ from its.
build_compiles() { $clang -fsyntax-only "$@" -include src/kernels/traverse.cl src/kernels/build/build.cl; }

for layout in 1 2 3; do
    for vendor in ISNVIDIA ISAMD ISINTEL ISAPPLE ISOTHER; do
        check compiles -target spir64 -DTBVH_LAYOUT=$layout -D$vendor
        for bits in 0 1 2 3; do
            check compiles -target spir64 -DTBVH_LAYOUT=$layout -D$vendor -DSIMD_AABBTEST=$((bits & 1)) \
                -DUSE_VLOAD_VSTORE=$((bits >> 1)) -DTBVH_NODE_STEPS=$((bits % 3 + 1)) -DTBVH_INSTANCES=$((bits % 2))
        done
    done
    for bits in $(seq 0 15); do
        check compiles -target spir -DTBVH_LAYOUT=$layout -DTBVH_INSTANCES=$((bits & 1)) \
            -DTBVH_FILTER=$((bits >> 1 & 1)) -DTBVH_SHAPES=$((bits >> 2 & 1)) -DTBVH_SHAPE_POINTS=$((bits >> 3))
    done
    for bits in $(seq 1 15); do
        check compiles -target spir64 -DTBVH_LAYOUT=$layout -DTBVH_CURVES=$((bits & 1)) -DTBVH_MOTION=$((bits >> 1 & 1)) \
            -DTBVH_MESH_MASKS=$((bits >> 2 & 1)) -DTBVH_LEVELS=$((bits >> 3 ? bits % 7 + 2 : 1)) \
            -DTBVH_INSTANCES=$((bits % 3 > 0)) -DTBVH_EACH_KERNELS=$(((bits + layout) % 2)) -DTBVH_USE_FMA=$((bits % 5 > 0)) \
            -DTBVH_FILTER=$((bits > 12)) -DTBVH_SHAPES=$((bits > 12)) -DTBVH_SHAPE_POINTS=$((bits > 12))
    done
    check compiles -target spir64 -DTBVH_LAYOUT=$layout -DTBVH_NO_BATCH_KERNELS=1
    for bits in 0 1 2 3; do
        check compiles -target nvptx64-nvidia-nvcl -DTBVH_LAYOUT=$layout -DISNVIDIA -DTBVH_USE_PTX=1 \
            -DSIMD_AABBTEST=$((bits & 1)) -DUSE_VLOAD_VSTORE=$((bits >> 1))
    done
    check build_compiles -target spir -DTBVH_LAYOUT=$layout -DTBVH_GROUP_SIZE=1
    check build_compiles -target spir64 -DTBVH_LAYOUT=$layout -DTBVH_GROUP_SIZE=256
    check build_compiles -target nvptx64-nvidia-nvcl -DTBVH_LAYOUT=$layout -DISNVIDIA -DTBVH_USE_PTX=1
done

refuses_levels() { compiles -target spir64 -DTBVH_LEVELS="$1" 2>&1 | grep -q 'TBVH_LEVELS must be'; }
check refuses_levels 0
check refuses_levels 9

# A misspelt vendor in a defined() would still compile, so the names are checked as text.
vendors_are_spelt_right() { ! grep -howE 'IS_?[A-Z]{2,}' traverse.cl src/kernels/build/*.cl | grep -vxE 'IS(NVIDIA|AMD|INTEL|APPLE|OTHER)'; }
check vendors_are_spelt_right

# Each define must select other code in each layout.
text() { $clang -target spir64 -E -P "$@" traverse.cl | cksum; }
selects_code() { [ "$(text -DTBVH_LAYOUT="$1" -D"$2"=0)" != "$(text -DTBVH_LAYOUT="$1" -D"$2"=1)" ]; }
for layout in 1 2 3; do
    check selects_code $layout SIMD_AABBTEST
    check selects_code $layout USE_VLOAD_VSTORE
    for feature in CURVES MOTION MESH_MASKS EACH_KERNELS COUNT_HITS_KERNEL; do check selects_code $layout TBVH_$feature; done
done

check_summary
