/* ---- A tree as the library holds it: its block, its options and the functions that trace it ---- */
#ifndef TBVHI_TREE_TREE_H
#define TBVHI_TREE_TREE_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/atomic.h"
#include "../base/time.h"
#include "node.h"
#include "layouts.h"
#include "block.h"
#include "fragments.h"

/* The distinct trees that a scene's instances use. The scene is one of the owners of each. */
typedef struct tbvhi_blas_list {
    tbvh_bvh **trees;
    size_t *offsets;        /* in the device's buffer; one more than there are trees, for its end */
    size_t *packed_offsets; /* the same in a saved file. They differ only in an editable scene. */
    size_t top_room;        /* the bytes before the first tree that an editable scene keeps for its top level */
    uint32_t count;
    /* Only a list of residents has these: see scene/residents.h. */
    uint32_t *inner_offsets;
    void *copies;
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
    tbvhi_atomic owners;       /* the caller's handle, and the scenes that use the tree */
    uint64_t revision;         /* of the block; see scene/revision.h */
    void *index;               /* made on demand, if the block has none; see tree/index.h */
    void *winding;             /* made on demand; see geometry/winding_data.h */
    tbvhi_fragments fragments; /* made by the first refit of a tree with splits */

    /* The rest is for instanced scenes. */
    tbvhi_blas_list blases;
    tbvhi_blas_list residents; /* of a scene of scenes in a device's layout; see scene/residents.h */
    tbvh_bvh *top_level;       /* in a device's layout, the owner of the block; likewise */
    uint32_t most_levels;      /* see scene/nesting.h */
    uint32_t blases_revision;  /* counts the changes to the device's buffer, unless the scene is editable */
    uint32_t *slot_of_instance;
    tbvhi_atomic holders;         /* the lists of BLASes that it is in */
    bool holds_shapes;            /* at any level */
    bool holds_splits;            /* likewise */
    uint32_t mask_of_other_kinds; /* see tbvhi_sees_only_triangles */
};

/* A plain tree is one of static triangles in TBVH_LAYOUT_CPU. */
TBVHI_INLINE bool tbvhi_is_plain(const tbvh_bvh *bvh) {
    return bvh->options.layout == TBVH_LAYOUT_CPU && bvh->kind == TBVH_KIND_TRIANGLES && !bvh->block.header->key_frames;
}

/* The same for a scene, whose instances may be of any trees. */
TBVHI_INLINE bool tbvhi_is_plain_scene(const tbvh_bvh *bvh) {
    return bvh->options.layout == TBVH_LAYOUT_CPU && bvh->kind == TBVH_KIND_INSTANCES && !bvh->block.header->key_frames;
}

TBVHI_INLINE const tbvhi_node *tbvhi_cpu_node(const tbvh_bvh *bvh, uint32_t index) {
    TBVHI_ASSERT(index < bvh->block.header->node_count);
    return (const tbvhi_node *)(const void *)bvh->block.nodes + index;
}

/* Gives a node of any layout, in one key frame. One that must be decoded is put in `buffer`. */
TBVHI_INLINE const tbvhi_node *tbvhi_read_frame(const tbvh_bvh *bvh, uint32_t index, uint32_t frame,
                                                tbvhi_node *buffer) {
    const tbvhi_header *header = bvh->block.header;
    TBVHI_ASSERT(index < header->node_count && frame < tbvhi_frame_count(header));
    const size_t position = (size_t)index * tbvhi_frame_count(header) + frame;
    if (!bvh->layout->read) return (const tbvhi_node *)(const void *)bvh->block.nodes + position;
    bvh->layout->read(bvh->block.nodes + position * bvh->layout->node_size, buffer);
    return buffer;
}

/* The same in the first key frame, which has the links of them all. */
TBVHI_INLINE const tbvhi_node *tbvhi_read_node(const tbvh_bvh *bvh, uint32_t index, tbvhi_node *buffer) {
    return tbvhi_read_frame(bvh, index, 0, buffer);
}

TBVHI_NOINLINE const tbvhi_node *tbvhi_blend_node(const tbvh_bvh *bvh, uint32_t index, tbvhi_moment moment,
                                                  tbvhi_node *buffer) {
    tbvhi_node next_buffer;
    const tbvhi_node *first = tbvhi_read_frame(bvh, index, moment.frame, buffer);
    const tbvhi_node *second = tbvhi_read_frame(bvh, index, moment.frame + 1, &next_buffer);
    for (unsigned row = 0; row < 6; row++)
        for (unsigned i = 0; i < TBVHI_MAX_WIDTH; i += 4)
            tbvhi_f4_store(&buffer->planes[row][i], tbvhi_blend(tbvhi_f4_load(&first->planes[row][i]),
                                                                tbvhi_f4_load(&second->planes[row][i]), moment.share));
    memcpy(buffer->links, second->links, sizeof buffer->links);
    return buffer;
}

/* The same at a moment of the tree's own. */
TBVHI_INLINE const tbvhi_node *tbvhi_node_at(const tbvh_bvh *bvh, uint32_t index, tbvhi_moment moment,
                                             tbvhi_node *buffer) {
    return bvh->block.header->key_frames ? tbvhi_blend_node(bvh, index, moment, buffer)
                                         : tbvhi_read_node(bvh, index, buffer);
}

TBVHI_INLINE tbvhi_moment tbvhi_moment_of(const tbvh_bvh *bvh, float time) {
    return tbvhi_moment_at(time, bvh->block.header->key_frames);
}

/* The most instances on a path from the tree down. */
TBVHI_INLINE uint32_t tbvhi_levels(const tbvh_bvh *bvh) {
    return bvh->kind == TBVH_KIND_INSTANCES ? tbvhi_maxu(bvh->block.header->levels, 1) : 0;
}

/* How many values of tbvh_hit.instance an instance of the tree takes. `bvh` may be NULL. */
TBVHI_INLINE uint32_t tbvhi_path_count(const tbvh_bvh *bvh) {
    if (!bvh || bvh->kind != TBVH_KIND_INSTANCES) return 1;
    const tbvhi_header *header = bvh->block.header;
    return tbvhi_maxu(header->levels ? header->path_count : header->prim_count, 1);
}

/* Whether a query with this mask can meet neither curves nor shapes. In a scene, the outermost instances decide. */
TBVHI_INLINE bool tbvhi_sees_only_triangles(const tbvh_bvh *bvh, uint32_t mask) {
    return bvh->kind == TBVH_KIND_INSTANCES ? !(bvh->mask_of_other_kinds & mask) : bvh->kind == TBVH_KIND_TRIANGLES;
}

/* Whether a primitive has several slots, at any level: a triangle that was split, or a segment in pieces. */
TBVHI_INLINE bool tbvhi_has_splits(const tbvh_bvh *bvh) {
    return bvh->holds_splits || bvh->block.header->slot_count - 1 > bvh->block.header->prim_count;
}

/* The trees that follow a scene's top level in a device's buffer. */
TBVHI_INLINE const tbvhi_blas_list *tbvhi_device_list(const tbvh_bvh *scene) {
    return scene->residents.trees ? &scene->residents : &scene->blases;
}

#endif
