/* ---- The table of primitive kinds ----
 *
 * Building, refitting, saving and loading know a kind only through its row here. A query tests a leaf in its inner
 * loop, where a call through the table would cost too much. So each query has one switch on the kind, with no default,
 * and the compiler points out those that lack a new kind.
 *
 * No query may find a slot of all zeros, because unused children link to slot 0. */
#ifndef TBVHI_TREE_KINDS_H
#define TBVHI_TREE_KINDS_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/bounds.h"
#include "../base/pool.h"
#include "node.h"
#include "block.h"
#include "source.h"
#include "children.h"
#include "triangle_slots.h"
#include "kind_triangles.h"
#include "kind_shapes.h"
#include "kind_instances.h"
#include "indexed_slots.h"
#include "kind_indexed.h"
#include "pose.h"

typedef struct tbvhi_kind {
    size_t cpu_slot_size, device_slot_size;
    /* The size of a record in the data, or 0 if the kind has none. */
    size_t record_size;

    /* The most primitives in a leaf. One that costs far more than a node should have a box to itself. */
    unsigned max_leaf;
    /* Whether spatial splits can cut a primitive, which then has several slots. They cut the triangles of
     * tbvhi_source.mesh. */
    bool is_splittable;
    /* Whether queries need tbvh_options.shapes. */
    bool needs_callbacks;
    /* Whether the slots are tbvhi_instance_slots, which refer to BLASes. */
    bool has_blases;
    /* Looks through all of the caller's data for what would make the other functions unsafe. NULL if nothing can. */
    tbvh_status (*check_source)(tbvhi_pool *pool, const tbvhi_source *source);
    /* Gives the boxes of a run of primitives, without padding. One that is left out gets an empty box; it still gets a
     * slot, for a refit to fill. */
    void (*bound)(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds);
    /* Does the work of tbvhi_write_leaves. */
    void (*write_slots)(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children, bool fit_boxes);
    /* Gives the caller's numbers of the primitives in a leaf. `prims` has room for TBVHI_MAX_LEAF. */
    void (*read_prims)(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims);
    /* Whether every number that a query or a refit follows in a loaded leaf is in range. */
    bool (*leaf_is_valid)(const tbvh_bvh *bvh, uint32_t link);
} tbvhi_kind;

#define TBVHI_KINDS (TBVHI_KIND_CURVES + 1)

/* The rows are in the order of tbvh_kind, and then comes one for triangles that move. */
#define TBVHI_MOVING_TRIANGLES_ROW TBVHI_KINDS
static const tbvhi_kind tbvhi_kinds[] = {
    /* Triangles */
    {
        TBVHI_CPU_TRIANGLE_WORDS * sizeof(float), /* cpu_slot_size */
        sizeof(tbvhi_device_triangle),            /* device_slot_size */
        0,                                        /* record_size */
        TBVHI_MAX_LEAF,                           /* max_leaf */
        true,                                     /* is_splittable */
        false,                                    /* needs_callbacks */
        false,                                    /* has_blases */
        tbvhi_check_indices,                      /* check_source */
        tbvhi_bound_triangles,                    /* bound */
        tbvhi_write_triangles,                    /* write_slots */
        tbvhi_read_triangle_prims,                /* read_prims */
        tbvhi_triangles_are_valid,                /* leaf_is_valid */
    },
    /* Shapes */
    {
        sizeof(tbvhi_shape_slot), /* cpu_slot_size */
        sizeof(tbvhi_shape_slot), /* device_slot_size */
        0,                        /* record_size */
        1,                        /* max_leaf */
        false,                    /* is_splittable */
        true,                     /* needs_callbacks */
        false,                    /* has_blases */
        NULL,                     /* check_source */
        tbvhi_bound_shapes,       /* bound */
        tbvhi_write_shapes,       /* write_slots */
        tbvhi_read_shape_prims,   /* read_prims */
        tbvhi_shape_is_valid,     /* leaf_is_valid */
    },
    /* Instances */
    {
        sizeof(tbvhi_instance_slot), /* cpu_slot_size */
        sizeof(tbvhi_instance_slot), /* device_slot_size */
        sizeof(tbvhi_pose),          /* record_size */
        1,                           /* max_leaf */
        false,                       /* is_splittable */
        false,                       /* needs_callbacks */
        true,                        /* has_blases */
        NULL,                        /* check_source */
        tbvhi_bound_instances,       /* bound */
        tbvhi_write_instances,       /* write_slots */
        tbvhi_read_instance_prims,   /* read_prims */
        tbvhi_instance_is_valid,     /* leaf_is_valid */
    },
    /* Curves */
    {
        sizeof(tbvhi_segment),    /* cpu_slot_size */
        sizeof(tbvhi_segment),    /* device_slot_size */
        sizeof(tbvhi_vertex),     /* record_size */
        TBVHI_MAX_LEAF,           /* max_leaf */
        false,                    /* is_splittable */
        false,                    /* needs_callbacks */
        false,                    /* has_blases */
        NULL,                     /* check_source */
        tbvhi_bound_indexed,      /* bound */
        tbvhi_write_indexed,      /* write_slots */
        tbvhi_read_segment_prims, /* read_prims */
        tbvhi_segments_are_valid, /* leaf_is_valid */
    },
    /* Moving triangles */
    {
        sizeof(tbvhi_moving_triangle),    /* cpu_slot_size */
        sizeof(tbvhi_moving_triangle),    /* device_slot_size */
        sizeof(tbvhi_vertex),             /* record_size */
        TBVHI_MAX_LEAF,                   /* max_leaf */
        false,                            /* is_splittable */
        false,                            /* needs_callbacks */
        false,                            /* has_blases */
        NULL,                             /* check_source */
        tbvhi_bound_indexed,              /* bound */
        tbvhi_write_indexed,              /* write_slots */
        tbvhi_read_moving_prims,          /* read_prims */
        tbvhi_moving_triangles_are_valid, /* leaf_is_valid */
    },
};

TBVHI_INLINE const tbvhi_kind *tbvhi_kind_of(const tbvhi_header *header) {
    return &tbvhi_kinds[header->kind == TBVH_KIND_TRIANGLES && header->key_frames ? TBVHI_MOVING_TRIANGLES_ROW
                                                                                  : header->kind];
}

/* Whether the slots name vertices in the data. */
TBVHI_INLINE bool tbvhi_is_indexed(const tbvhi_header *header) {
    return tbvhi_kind_of(header)->write_slots == tbvhi_write_indexed;
}

TBVHI_INLINE size_t tbvhi_slot_size(const tbvhi_header *header) {
    const tbvhi_kind *kind = tbvhi_kind_of(header);
    return tbvhi_layout_of(header) == TBVH_LAYOUT_CPU ? kind->cpu_slot_size : kind->device_slot_size;
}

static tbvh_status tbvhi_check_source(tbvhi_pool *pool, const tbvhi_source *source) {
    const tbvhi_kind *kind = tbvhi_kind_of(&source->header);
    return kind->check_source ? kind->check_source(pool, source) : TBVH_OK;
}

static bool tbvhi_lacks_callbacks(tbvh_kind kind, const tbvh_options *options) {
    return tbvhi_kinds[kind].needs_callbacks && !options->shapes.intersect;
}

#define TBVHI_BOUND_RUN 64u

/* Gives a primitive's box to a loop that takes each `prim` from `begin` up to `end` in order. To spare calls, the kind
 * is asked for a run of boxes at a time, which `run` keeps. */
TBVHI_INLINE tbvhi_bounds tbvhi_next_bounds(const tbvhi_source *source, uint32_t prim, uint32_t begin, uint32_t end,
                                            tbvhi_bounds run[TBVHI_BOUND_RUN]) {
    const uint32_t index = (prim - begin) % TBVHI_BOUND_RUN;
    if (index == 0) tbvhi_kind_of(&source->header)->bound(source, prim, tbvhi_minu(end - prim, TBVHI_BOUND_RUN), run);
    return run[index];
}

#endif
