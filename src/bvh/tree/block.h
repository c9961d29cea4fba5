/* ---- The block: a tree as one run of bytes, with no pointers ----
 *
 *     | header | nodes ... | gap | slot 0 | slots ... | gap |
 *
 * The root is node 0, and a node's children come after it. docs/formats.md describes every byte. Saved files and
 * devices both get the block as it is. */
#ifndef TBVHI_TREE_BLOCK_H
#define TBVHI_TREE_BLOCK_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/memory.h"
#include "layouts.h"

typedef struct tbvhi_header {
    uint32_t layout, kind;
    uint32_t slot_offset; /* from the header, in quads */
    float magnitude;      /* the largest coordinate of the bounds */
    uint32_t tag;
    uint32_t node_count, slot_count, prim_count;
    tbvh_box bounds;
    uint32_t quality, left_out, depth;
    float sah_cost, built_sah_cost;
    float local_cost, built_local_cost; /* 0 until the first refit; see scene/slowdown.h */
    uint32_t without_area;
    uint32_t zero[10];
} tbvhi_header;

#define TBVHI_QUAD_OF(type, field) (offsetof(type, field) / TBVHI_QUAD_BYTES)

TBVHI_STATIC_ASSERT(header_size, sizeof(tbvhi_header) == (size_t)TBVHI_HEADER_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(header_tag, TBVHI_QUAD_OF(tbvhi_header, tag) == TBVHI_HEADER_TAG_QUAD);
TBVHI_STATIC_ASSERT(header_bounds,
                    offsetof(tbvhi_header, bounds) == (size_t)TBVHI_HEADER_BOUNDS_QUAD * TBVHI_QUAD_BYTES);

/* The public header spells out its values for its readers. They must be those that the kernels have. */
TBVHI_STATIC_ASSERT(same_none, TBVH_NONE == TBVHI_NONE);
TBVHI_STATIC_ASSERT(same_depth, TBVH_MAX_DEPTH == TBVHI_MAX_DEPTH);
TBVHI_STATIC_ASSERT(same_layouts, TBVH_LAYOUT_BVH2 == TBVHI_LAYOUT_BVH2 && TBVH_LAYOUT_BVH4 == TBVHI_LAYOUT_BVH4 &&
                                      TBVH_LAYOUT_CWBVH == TBVHI_LAYOUT_CWBVH);
TBVHI_STATIC_ASSERT(same_kinds, TBVH_KIND_TRIANGLES == TBVHI_KIND_TRIANGLES && TBVH_KIND_SHAPES == TBVHI_KIND_SHAPES &&
                                    TBVH_KIND_INSTANCES == TBVHI_KIND_INSTANCES);
TBVHI_STATIC_ASSERT(same_culls, TBVH_CULL_NONE == TBVHI_CULL_NONE && TBVH_CULL_BACK == TBVHI_CULL_BACK &&
                                    TBVH_CULL_FRONT == TBVHI_CULL_FRONT);

/* These cross to a device as bytes. */
TBVHI_STATIC_ASSERT(ray_and_hit_size, sizeof(tbvh_ray) == 32 && sizeof(tbvh_hit) == 20);
TBVHI_STATIC_ASSERT(sphere_and_point_size, sizeof(tbvh_sphere) == 16 && sizeof(tbvh_point) == 32);

typedef struct tbvhi_block {
    tbvhi_header *header; /* also the start of the allocation */
    char *nodes, *slots;
    size_t size;
} tbvhi_block;

/* The nodes and the slots each start at a multiple of this many bytes, and so does the next block. */
#define TBVHI_SECTION_ALIGNMENT 128u

TBVHI_INLINE uint64_t tbvhi_align_section(uint64_t size) {
    return (size + TBVHI_SECTION_ALIGNMENT - 1) / TBVHI_SECTION_ALIGNMENT * TBVHI_SECTION_ALIGNMENT;
}

static uint64_t tbvhi_slots_start(tbvh_layout layout, uint32_t node_count) {
    return tbvhi_align_section(sizeof(tbvhi_header) + (uint64_t)node_count * tbvhi_layouts[layout].node_size);
}

/* The last gap is at least this long, so that vector loads and prefetches may run past the last slot. */
#define TBVHI_BLOCK_TAIL_BYTES 256u

/* Fetches a node, or most of a leaf. */
TBVHI_INLINE void tbvhi_prefetch_lines(const char *start) {
    tbvhi_prefetch(start);
    tbvhi_prefetch(start + TBVHI_CACHE_LINE);
    tbvhi_prefetch(start + 2 * TBVHI_CACHE_LINE);
    tbvhi_prefetch(start + 3 * TBVHI_CACHE_LINE);
}

/* A kernel's offsets are 32-bit numbers of quads. */
static bool tbvhi_is_addressable(uint64_t size) {
    return size <= SIZE_MAX / 2 && size / TBVHI_QUAD_BYTES <= UINT32_MAX;
}

#endif
