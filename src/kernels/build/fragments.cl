/* ---- Finding and bounding the fragments of split triangles, as the CPU does ---- */
#ifndef TBVHI_BUILD_FRAGMENTS_CL
#define TBVHI_BUILD_FRAGMENTS_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../../polygon.h"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "task.cl"
#include "bounds.cl"
#include "links.cl"
#include "layout_pairs.cl"
#include "layout_cwbvh.cl"

typedef char tbvhi_fragment_size_is_right[sizeof(tbvhi_fragment) == TBVHI_FRAGMENT_BYTES ? 1 : -1];

TBVHI_INLINE __global tbvhi_fragment *tbvhi_fragment_of(const tbvhi_task *task, uint slot) {
    return (__global tbvhi_fragment *)task->inputs[TBVHI_FRAGMENTS] + task->job->fragments + slot;
}

/* The slot of a triangle that nothing finds has no coordinates, so it stands for the whole. */
TBVHI_INLINE void tbvhi_clip_slot(__global const uint4 *slot, tbvhi_bounds box, __global tbvhi_fragment *out) {
    tbvhi_polygon polygon;
    tbvhi_whole_triangle(&polygon);
    const bool is_found = any((slot[0].xyz | slot[1].xyz | slot[2].xyz) != 0);
#pragma unroll 1
    for (uint plane = 0; plane < 6 && is_found; plane++) {
        const float3 corners = as_float3(slot[plane / 2].xyz), planes = plane % 2 ? box.hi : box.lo;
        const float at = plane < 2 ? planes.x : plane < 4 ? planes.y : planes.z;
        const float3 depths = plane % 2 ? at - corners : corners - at;
        tbvhi_clip_polygon(&polygon, depths.x, depths.y, depths.z);
    }
    tbvhi_fragment fragment;
    tbvhi_pack_polygon(&polygon, &fragment);
    *out = fragment;
}

/* A work-item takes the leaves of one node. Only a forged tree has more nodes than there are work-items. */
TBVHI_INLINE void tbvhi_find_fragments(const tbvhi_task *task) {
    __global const tbvhi_block_header *header = tbvhi_header_of(task);
    for (uint index = tbvhi_item(task); index < header->node_count; index += task->job->references) {
        __global const uint4 *node = task->block + (TBVHI_HEADER_QUADS + index * TBVHI_NODE_QUADS);
#pragma unroll 1
        for (uint child = 0; child < TBVHI_WIDTH; child++) {
            const uint link = tbvhi_read_link(node, child), first = tbvhi_leaf_first(link);
            const uint end = first + (tbvhi_is_leaf(link) ? tbvhi_leaf_count(link) : 0);
            for (uint slot = first; slot < end; slot++)
                tbvhi_clip_slot(task->block + (header->slot_offset + slot * TBVHI_TRIANGLE_QUADS),
                                tbvhi_read_box(node, child), tbvhi_fragment_of(task, slot));
        }
    }
}

/* The box of the work-item's fragment of a finite triangle. `whole` is the triangle's, without padding. */
TBVHI_INLINE tbvhi_bounds tbvhi_fragment_bounds(const tbvhi_task *task, const float3 *v, tbvhi_bounds whole) {
    const tbvhi_fragment fragment = *tbvhi_fragment_of(task, tbvhi_item(task) + 1);
    if (fragment.corners[0] == TBVHI_NO_CORNER) return tbvhi_no_bounds();
    if (tbvhi_largest(tbvhi_reach(whole)) > TBVHI_MOST_CLIPPED_SIZE) return tbvhi_padded(whole);
    const float3 first = v[1] - v[0], second = v[2] - v[0];
    tbvhi_bounds offsets = tbvhi_no_bounds();
#pragma unroll
    for (uint i = 0; i < TBVHI_MAX_CORNERS; i++) {
        const uint corner = fragment.corners[i];
        const float3 offset =
            first * (float)(corner & TBVHI_CORNER_STEPS) + second * (float)(corner >> TBVHI_CORNER_BITS);
        offsets = tbvhi_union(offsets, tbvhi_make_bounds(offset, offset));
    }
    const float step = 1.0f / (float)TBVHI_CORNER_STEPS;
    const float3 margin = (fabs(first) + fabs(second)) * TBVHI_FRAGMENT_MARGIN +
                          tbvhi_reach(whole) * (2.0f * TBVHI_ROUNDING) + 2.0f * FLT_MIN;
    const float3 lo = v[0] + (offsets.lo * step - margin), hi = v[0] + (offsets.hi * step + margin);
    return tbvhi_widened(tbvhi_make_bounds(fmax(lo, whole.lo), fmin(hi, whole.hi)), tbvhi_padding(whole));
}

#endif
