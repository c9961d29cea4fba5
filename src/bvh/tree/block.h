/* ---- The block: a tree as one run of bytes, with no pointers ----
 *
 *     | header | nodes ... | gap | slot 0 | slots ... | gap | data | meshes | index |
 *
 * The root is node 0, and a node's children come after it. With motion, each node is there once for each key frame. The
 * last three parts are the sections, which most trees lack. docs/formats.md describes every byte. Saved files and
 * devices both get the block as it is. */
#ifndef TBVHI_TREE_BLOCK_H
#define TBVHI_TREE_BLOCK_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/memory.h"
#include "layouts.h"

typedef struct tbvhi_header {
    uint32_t format; /* the layout, and the TBVHI_HAS_ bits */
    uint32_t kind;
    uint32_t slot_offset; /* from the header, in quads */
    float magnitude;      /* the largest coordinate of the bounds */
    uint32_t tag;
    uint32_t node_count, slot_count, prim_count;
    tbvh_box bounds;
    uint32_t quality, left_out, depth;
    float sah_cost, built_sah_cost;
    float local_cost, built_local_cost; /* 0 until the first refit; see scene/slowdown.h */
    uint32_t without_area;
    uint32_t zero[2];
    /* A file of version 1 has none of the rest. */
    uint32_t key_frames;                             /* 0 without motion */
    uint32_t data_offset, mesh_offset, index_offset; /* as slot_offset; 0 for a section that is absent */
    uint32_t levels;                                 /* 0 except in a scene of scenes, like path_count */
    uint32_t data_count, mesh_count, path_count;
} tbvhi_header;

#define TBVHI_QUAD_OF(type, field) (offsetof(type, field) / TBVHI_QUAD_BYTES)

TBVHI_STATIC_ASSERT(header_size, sizeof(tbvhi_header) == (size_t)TBVHI_HEADER_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(header_tag, TBVHI_QUAD_OF(tbvhi_header, tag) == TBVHI_HEADER_TAG_QUAD);
TBVHI_STATIC_ASSERT(header_bounds,
                    offsetof(tbvhi_header, bounds) == (size_t)TBVHI_HEADER_BOUNDS_QUAD * TBVHI_QUAD_BYTES);

TBVHI_STATIC_ASSERT(header_sections, TBVHI_QUAD_OF(tbvhi_header, key_frames) == TBVHI_HEADER_SECTIONS_QUAD &&
                                         TBVHI_QUAD_OF(tbvhi_header, levels) == TBVHI_HEADER_COUNTS_QUAD);

/* The public header spells out its values for its readers. They must be those that the kernels have. */
TBVHI_STATIC_ASSERT(same_none, TBVH_NONE == TBVHI_NONE);
TBVHI_STATIC_ASSERT(same_depth, TBVH_MAX_DEPTH == TBVHI_MAX_DEPTH && TBVH_MAX_LEVELS == TBVHI_MAX_LEVELS);
TBVHI_STATIC_ASSERT(same_layouts, TBVH_LAYOUT_BVH2 == TBVHI_LAYOUT_BVH2 && TBVH_LAYOUT_BVH4 == TBVHI_LAYOUT_BVH4 &&
                                      TBVH_LAYOUT_CWBVH == TBVHI_LAYOUT_CWBVH);
TBVHI_STATIC_ASSERT(same_kinds, TBVH_KIND_TRIANGLES == TBVHI_KIND_TRIANGLES && TBVH_KIND_SHAPES == TBVHI_KIND_SHAPES &&
                                    TBVH_KIND_INSTANCES == TBVHI_KIND_INSTANCES &&
                                    TBVH_KIND_CURVES == TBVHI_KIND_CURVES);
TBVHI_STATIC_ASSERT(same_culls, TBVH_CULL_NONE == TBVHI_CULL_NONE && TBVH_CULL_BACK == TBVHI_CULL_BACK &&
                                    TBVH_CULL_FRONT == TBVHI_CULL_FRONT);

/* These cross to a device as bytes. */
TBVHI_STATIC_ASSERT(ray_and_hit_size, sizeof(tbvh_ray) == 32 && sizeof(tbvh_hit) == 20);
TBVHI_STATIC_ASSERT(sphere_and_point_size, sizeof(tbvh_sphere) == 16 && sizeof(tbvh_point) == 32);
TBVHI_STATIC_ASSERT(location_and_surface_size, sizeof(tbvh_location) == 44 && sizeof(tbvh_surface) == 176);

TBVHI_INLINE tbvh_layout tbvhi_layout_of(const tbvhi_header *header) {
    return (tbvh_layout)(header->format & TBVHI_LAYOUT_MASK);
}

/* How often each node and each vertex is stored. */
TBVHI_INLINE uint32_t tbvhi_frame_count(const tbvhi_header *header) { return tbvhi_maxu(header->key_frames, 1); }

/* `offset` is one of the header's. */
TBVHI_INLINE void *tbvhi_section_at(const tbvhi_header *header, uint32_t offset) {
    return (char *)header + (size_t)offset * TBVHI_QUAD_BYTES;
}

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

static uint64_t tbvhi_nodes_size(const tbvhi_header *header) {
    return (uint64_t)header->node_count * tbvhi_frame_count(header) * tbvhi_layouts[tbvhi_layout_of(header)].node_size;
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
