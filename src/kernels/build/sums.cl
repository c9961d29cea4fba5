/* ---- What a subtree adds up to: its box and its statistics ---- */
#ifndef TBVHI_BUILD_SUMS_CL
#define TBVHI_BUILD_SUMS_CL

#include "../../jobs.h"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "task.cl"
#include "bounds.cl"
#include "links.cl"

typedef struct tbvhi_sum {
    tbvhi_stored_bounds box; /* with the numbers of primitives that are left out, and that have no area */
    float sah_cost;          /* of a line through its own box */
    float local_cost;        /* times the slots; src/bvh/scene/slowdown.h explains it */
    uint slots, depth;       /* The depth is 0 for a leaf, and for a node that is not fitted yet. */
} tbvhi_sum;

TBVHI_INLINE tbvhi_sum tbvhi_no_sum(void) {
    const tbvhi_sum sum = {tbvhi_store_bounds(tbvhi_no_bounds(), 0, 0), 0.0f, 0.0f, 0, 0};
    return sum;
}

TBVHI_INLINE tbvhi_stored_bounds tbvhi_add_boxes(tbvhi_stored_bounds a, tbvhi_stored_bounds b) {
    return tbvhi_store_bounds(tbvhi_union(tbvhi_bounds_of(a), tbvhi_bounds_of(b)), a.lo.w + b.lo.w, a.hi.w + b.hi.w);
}

/* `boxes` starts with that of slot 1. */
TBVHI_INLINE tbvhi_sum tbvhi_sum_leaf(__global const tbvhi_stored_bounds *boxes, uint link) {
    tbvhi_sum sum = tbvhi_no_sum();
    sum.slots = tbvhi_leaf_count(link);
    sum.sah_cost = (float)sum.slots;
#pragma unroll 1
    for (uint i = 0; i < sum.slots; i++) sum.box = tbvhi_add_boxes(sum.box, boxes[tbvhi_leaf_first(link) - 1 + i]);
    return sum;
}

/* A node's children, which may come in any order. Only integers are added up as they come, so that the order changes
 * no result. */
typedef struct tbvhi_parts {
    tbvhi_bounds boxes[TBVHI_WIDTH];
    float sah_costs[TBVHI_WIDTH], local_costs[TBVHI_WIDTH];
    uint left_out, without_area, slots, depth;
} tbvhi_parts;

TBVHI_INLINE tbvhi_parts tbvhi_no_parts(void) {
    tbvhi_parts parts;
    parts.left_out = parts.without_area = parts.slots = parts.depth = 0;
    return parts;
}

TBVHI_INLINE void tbvhi_add_part(tbvhi_parts *parts, const uint child, tbvhi_sum sum) {
    parts->boxes[child] = tbvhi_bounds_of(sum.box);
    parts->sah_costs[child] = sum.sah_cost;
    parts->local_costs[child] = sum.local_cost;
    parts->left_out += sum.box.lo.w;
    parts->without_area += sum.box.hi.w;
    parts->slots += sum.slots;
    parts->depth = max(parts->depth, sum.depth);
}

/* Areas are measured at the scale of the node's own box, where they cannot leave the range of a float. */
TBVHI_INLINE tbvhi_sum tbvhi_sum_node(const tbvhi_parts *parts) {
    tbvhi_bounds box = parts->boxes[0];
    TBVHI_EACH_CHILD(child) box = tbvhi_union(box, parts->boxes[child]);
    const float scale = tbvhi_normalizer(tbvhi_largest(tbvhi_half_size(box)));
    const float area = tbvhi_area_of_size(tbvhi_half_size(box) * scale);
    float cost = 0.0f, local_cost = 0.0f;
    TBVHI_EACH_CHILD(child) {
        cost += tbvhi_area_of_size(tbvhi_half_size(parts->boxes[child]) * scale) * parts->sah_costs[child];
        local_cost += parts->local_costs[child];
    }
    const float sah_cost = area > 0.0f ? 1.0f + cost / area : 1.0f;
    const tbvhi_sum sum = {tbvhi_store_bounds(box, parts->left_out, parts->without_area), sah_cost,
                           fmax(sah_cost * (float)parts->slots, local_cost), parts->slots, parts->depth + 1};
    return sum;
}

/* Completes the header from the root's sum. A new block has no costs yet, and one from the CPU may lack a local cost.
 * Its SAH cost then tells how far its boxes are from those of its build. */
TBVHI_INLINE void tbvhi_write_totals(const tbvhi_task *task, tbvhi_sum root) {
    __global tbvhi_block_header *header = tbvhi_header_of(task);
    const tbvhi_bounds box = tbvhi_bounds_of(root.box);
    vstore3(box.lo, 0, header->lo);
    vstore3(box.hi, 0, header->hi);
    header->magnitude = tbvhi_is_empty(box) ? 0.0f : tbvhi_largest(tbvhi_reach(box));
    header->tag = task->job->tag;
    header->left_out = root.box.lo.w;
    header->without_area = root.box.hi.w;
    header->depth = root.depth;
    header->sah_cost = root.sah_cost;
    header->local_cost = root.slots ? root.local_cost / (float)root.slots : 0.0f;
    if (header->built_sah_cost == 0.0f) {
        header->built_sah_cost = header->sah_cost;
        header->built_local_cost = header->local_cost;
    } else if (header->built_local_cost == 0.0f) {
        header->built_local_cost = header->local_cost * (header->built_sah_cost / header->sah_cost);
    }
}

#endif
