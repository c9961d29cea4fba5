/* ---- A tree's outline: the boxes a few levels below its root ----
 *
 * The box around these, each rotated, is much tighter than that around the rotated root. The pass is where the trees
 * start in the scene's buffer, which may be about to grow. */
#ifndef TBVHI_BUILD_OUTLINE_CL
#define TBVHI_BUILD_OUTLINE_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "task.cl"
#include "bounds.cl"
#include "links.cl"
#include "layout_pairs.cl"
#include "layout_cwbvh.cl"

/* An empty box has a negative size. Each box also has its tree's offset, or 0 if there is no tree, and the tree's
 * largest coordinate. */
typedef struct tbvhi_outline_box {
    uint4 center_and_offset;
    float4 half_size_and_magnitude;
} tbvhi_outline_box;

typedef char tbvhi_outline_fits[TBVHI_OUTLINE_SIZE * sizeof(tbvhi_outline_box) == TBVHI_OUTLINE_BYTES ? 1 : -1];

TBVHI_INLINE __global tbvhi_outline_box *tbvhi_outline_of(const tbvhi_task *task, uint tree) {
    return (__global tbvhi_outline_box *)(task->scratch + (size_t)task->entries * TBVHI_SCRATCH_BUILD_END(TBVH_LAYOUT) +
                                          (size_t)tree * TBVHI_OUTLINE_BYTES);
}

/* The digits of `path` pick a child at each level. */
TBVHI_INLINE tbvhi_bounds tbvhi_descend(__global const uint4 *block, uint path) {
    __global const tbvhi_block_header *header = (__global const tbvhi_block_header *)block;
    tbvhi_bounds box = tbvhi_make_bounds(vload3(0, header->lo), vload3(0, header->hi));
    for (uint link = 0, boxes = TBVHI_WIDTH; boxes <= TBVHI_OUTLINE_SIZE && !tbvhi_is_leaf(link);
         boxes *= TBVHI_WIDTH) {
        __global const uint4 *node = block + (TBVHI_HEADER_QUADS + link * TBVHI_NODE_QUADS);
        const tbvhi_bounds child = tbvhi_read_box(node, path % TBVHI_WIDTH);
        box = tbvhi_make_bounds(fmax(box.lo, child.lo), fmin(box.hi, child.hi));
        link = tbvhi_read_link(node, path % TBVHI_WIDTH);
        path /= TBVHI_WIDTH;
        if (link == TBVHI_NO_CHILD || tbvhi_is_empty(box)) return tbvhi_no_bounds();
    }
    return box;
}

TBVHI_BUILD_KERNEL(tbvhi_outline) {
    TBVHI_FIND_TASK();
    const uint tree = tbvhi_item(&task) / TBVHI_OUTLINE_SIZE, path = tbvhi_item(&task) % TBVHI_OUTLINE_SIZE;
    if (tree >= job->limit) return;
    const uint offset = ((__global const uint *)(job + 1))[tree];
    tbvhi_bounds box = tbvhi_no_bounds();
    float magnitude = 0.0f;
    if (offset != TBVHI_NONE) {
        __global const uint4 *block = scene + (pass + offset);
        box = tbvhi_descend(block, path);
        magnitude = ((__global const tbvhi_block_header *)block)->magnitude;
    }
    const tbvhi_outline_box stored = {
        (uint4)(as_uint3(tbvhi_center(box)), offset == TBVHI_NONE ? 0 : job->trees_start + offset),
        (float4)(tbvhi_half_size(box), magnitude)};
    tbvhi_outline_of(&task, tree)[path] = stored;
}

#endif
