#!/bin/sh
# Runs tools/check_includes.py on a tiny project, first as it should be and then with each fault that it must report.
checker=$PWD/tools/check_includes.py
. tests/kit/check.sh
work=$(mktemp -d) && cd "$work" || exit 1
trap 'rm -rf "$work"' EXIT

# write FILE LINE...
write() {
    file=$1
    shift
    mkdir -p "$(dirname "$file")" && printf '%s\n' "$@" >"$file"
}

write_sound_project() {
    rm -rf src
    write tools/layers.txt 'src/bvh/base/' 'src/bvh/tree/ src/bvh/base/ # a comment' 'src/bvh/ src/bvh/tree/' \
        'src/kernels/' 'src/kernels/build/' 'tiny_bvh.h' 'src/ocl/ tiny_bvh.h'
    write src/bvh/base/box.h 'typedef int tbvhi_box;'
    write src/bvh/tree/node.h '#include "../base/box.h"' 'typedef tbvhi_box tbvhi_node;'
    write src/bvh/tree/tree.h '#include "node.h"' '/* A comment may mention tbvhi_box. */' 'tbvhi_node *tbvhi_root;'
    write src/bvh/tiny_bvh.h '#include "base/box.h"' '#include "tree/tree.h"'
    write src/kernels/traverse.cl
    write src/kernels/build/build.cl
    write src/bvh/api.h 'typedef int tbvh_ray;'
    write src/ocl/api.h '#include "tiny_bvh.h"'
    write src/ocl/first.h '#include "api.h"' 'tbvh_ray tocli_first;'
    write src/ocl/second.h '#include "api.h"' 'tbvh_ray tocli_second;'
    write src/ocl/tiny_ocl.h '#include "first.h"' '#include "second.h"'
}

run_checker() { python3 "$checker" $(find src -type f) >log 2>&1; }
accepts() { run_checker && [ ! -s log ] || { cat log && false; }; }

# reports MESSAGE FILE LINE: with the line added to the file, the checker fails with this one message.
reports() {
    write_sound_project
    mkdir -p "$(dirname "$2")" && echo "$3" >>"$2"
    ! run_checker && grep -q "$1" log && [ "$(wc -l <log)" -eq 1 ] || { cat log && false; }
}

write_sound_project
check accepts
check reports '^src/bvh/base/up.h: includes src/bvh/tree/node.h, which' src/bvh/base/up.h '#include "../tree/node.h"'
check reports '^src/ocl/tiny_ocl.h: includes src/bvh/base/box.h' src/ocl/tiny_ocl.h '#include "../bvh/base/box.h"'
check reports 'circle: .*src/bvh/tree/tree.h' src/bvh/tree/node.h '#include "tree.h"'
check reports 'tree.h: uses tbvhi_box, but does not include src/bvh/base/box.h' src/bvh/tree/tree.h 'tbvhi_box bounds;'
check reports 'tiny_ocl.h: uses tbvh_ray, but does not include src/ocl/api.h' src/ocl/tiny_ocl.h 'tbvh_ray ray;'
check reports 'has no line for src/bvh/new/' src/bvh/new/file.h ''

check_summary
