/* ---- A tree as the library holds it: its block, its options and the functions that trace it ---- */
#ifndef TBVHI_TREE_TREE_H
#define TBVHI_TREE_TREE_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/atomic.h"
#include "node.h"
#include "layouts.h"
#include "block.h"

/* The distinct trees that a scene's instances use. The scene is one of the owners of each. */
typedef struct tbvhi_blas_list {
    tbvh_bvh **trees;
    size_t *offsets;        /* in the device's buffer; one more than there are trees, for its end */
    size_t *packed_offsets; /* the same in a saved file. They differ only in an editable scene. */
    size_t top_room;        /* the bytes before the first tree that an editable scene keeps for its top level */
    uint32_t count;
} tbvhi_blas_list;

/* These two are defined in trace/. */
typedef struct tbvhi_rules tbvhi_rules;
typedef struct tbvhi_isa tbvhi_isa;

/* Looks for a hit that beats *hit, and returns whether it found one. */
typedef bool tbvhi_trace_function(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvhi_rules *rules);

struct tbvh_bvh {
    tbvhi_block block;
    tbvhi_trace_function *trace[2]; /* for the closest hit, and for any hit */
    float near_limit;               /* see scene/near_limit.h */
    const tbvhi_layout *layout;
    const tbvhi_isa *isa;
    tbvh_kind kind;
    tbvh_options options;
    tbvhi_atomic owners; /* the caller's handle, and the scenes that use the tree */
    uint64_t revision;   /* of the block; see scene/revision.h */
    /* The rest is for instanced scenes. */
    tbvhi_blas_list blases;
    uint32_t blases_revision; /* counts the changes to that list, unless the scene is editable */
    uint32_t *slot_of_instance;
};

TBVHI_INLINE const tbvhi_node *tbvhi_cpu_node(const tbvh_bvh *bvh, uint32_t index) {
    TBVHI_ASSERT(index < bvh->block.header->node_count);
    return (const tbvhi_node *)(const void *)bvh->block.nodes + index;
}

/* Gives a node of any layout. One that must be decoded is put in `buffer`. */
TBVHI_INLINE const tbvhi_node *tbvhi_read_node(const tbvh_bvh *bvh, uint32_t index, tbvhi_node *buffer) {
    if (!bvh->layout->read) return tbvhi_cpu_node(bvh, index);
    TBVHI_ASSERT(index < bvh->block.header->node_count);
    bvh->layout->read(bvh->block.nodes + index * bvh->layout->node_size, buffer);
    return buffer;
}

#endif
