/* ---- The numbers that shape a tree ----
 *
 * A change to any of these changes the bytes that a build gives, but not what the tree holds. Numbers that only
 * share out work among threads stand beside their loops. */
#ifndef TBVHI_BUILD_PRESETS_H
#define TBVHI_BUILD_PRESETS_H

#include "../api.h"
#include "../../building.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../tree/layouts.h"
#include "../tree/kinds.h"
#include "../tree/node.h"

/* A spatial split must cost less than a share of the object split. It cuts whole objects in two, most of all near the
 * root, and each half then grows nodes of its own. The estimate does not see that, and 8-way nodes pay most for it. */
typedef struct tbvhi_spatial_preset {
    float share;
    float top_share;      /* in ranges of more than TBVHI_TOP_RANGE references */
    float presplit_share; /* in all ranges, if the mesh has so many empty boxes that it was split before the build */
    /* Nor does the estimate see that a ray which starts or ends where the object split's sides overlap must walk both.
     * So the share grows by this many times the overlap's part of the range's area. */
    float overlap_weight;
} tbvhi_spatial_preset;

/* What a layout's tests cost, in units of a visit to a node, and what the builders make of that. */
typedef struct tbvhi_layout_preset {
    /* A leaf of n primitives costs leaf_cost + n * prim_cost. */
    float leaf_cost, prim_cost;
    /* The SAH builder stops at a few boxes whose areas add up to this many times the area of the box around them. The
     * collapse would undo a split there. */
    float leaf_fill;
    /* Up to so many consecutive triangles are one reference from the start, if they have this fill. A build with
     * spatial splits, which cannot cut such a run, takes half as many. */
    unsigned longest_run;
    float run_fill;
    tbvhi_spatial_preset spatial;
} tbvhi_layout_preset;

/* No leaf's boxes reach this fill. */
#define TBVHI_NEVER_FULL 100.0f

/* The CPU tests eight triangles at once, and a device one at a time. */
/* clang-format off */
static const tbvhi_layout_preset tbvhi_layout_presets[] = {
    /*          leaf_cost  prim_cost              leaf_fill         longest_run  run_fill  spatial */
    /* CPU   */ {0.8f,     0.1f,                  1.2f,             4,           1.15f,    {0.9f,  0.75f, 0.98f, 0.0f}},
    /* BVH2  */ {0.0f,     TBVHI_BVH2_PRIM_COST,  TBVHI_NEVER_FULL, 2,           1.6f,     {1.0f,  1.0f,  1.0f,  0.3f}},
    /* BVH4  */ {0.0f,     TBVHI_BVH4_PRIM_COST,  TBVHI_NEVER_FULL, 2,           1.6f,     {1.0f,  1.0f,  1.0f,  0.3f}},
    /* CWBVH */ {0.0f,     TBVHI_CWBVH_PRIM_COST, TBVHI_NEVER_FULL, 2,           1.6f,     {0.98f, 0.85f, 0.98f, 0.0f}},
};
/* clang-format on */

TBVHI_STATIC_ASSERT(each_layout_has_a_preset, TBVHI_COUNT(tbvhi_layout_presets) == TBVHI_COUNT(tbvhi_layouts));

typedef enum { TBVHI_BUILDER_SAH, TBVHI_BUILDER_MORTON } tbvhi_builder_name;

typedef struct tbvhi_quality_preset {
    tbvhi_builder_name builder;
    bool spatial_splits;
    /* A tree with fewer primitives than this has no nodes reinserted. */
    uint32_t reinsert_from;
    /* Reinsertion takes one node for so many primitives, and some extra nodes. */
    uint32_t prims_per_node, extra_nodes;
    /* The rounds in which all of those nodes may move. */
    unsigned full_rounds;
    /* A run's box has less than this many times the area of a typical triangle's shadows. */
    float largest_run;
    /* Segments are cut into pieces from this crowding on, down to the second: see pieces.h. Ordinary fur has 2 to 10.
     */
    float cut_from, aimed_crowding;
} tbvhi_quality_preset;

/* clang-format off */
static const tbvhi_quality_preset tbvhi_quality_presets[] = {
    /*            builder               spatial_splits reinsert_from        prims_per_node  extra_nodes  full_rounds
     *            largest_run           cut_from       aimed_crowding */
    /* DEFAULT */ {TBVHI_BUILDER_SAH,    false,        TBVHI_REINSERT_FROM, 128,            0,           1,
                   32.0f,                32.0f,        8.0f},
    /* FAST    */ {TBVHI_BUILDER_MORTON, false,        TBVHI_REINSERT_FROM, 512,            0,           1,
                   32.0f,                64.0f,        16.0f},
    /* HIGH    */ {TBVHI_BUILDER_SAH,    true,         0,                   16,             256,         2,
                   4.0f,                 2.0f,         2.0f},
};

/* A device gains more than the CPU from reinserting small nodes, so HIGH is this for its layouts. */
static const tbvhi_quality_preset tbvhi_high_for_devices =
                  {TBVHI_BUILDER_SAH,    true,         0,                   4,              256,         4,
                   4.0f,                 2.0f,         2.0f};
/* clang-format on */

static const tbvhi_quality_preset *tbvhi_quality_for(const tbvh_options *options) {
    const bool is_high_for_device = options->quality == TBVH_QUALITY_HIGH && options->layout != TBVH_LAYOUT_CPU;
    return is_high_for_device ? &tbvhi_high_for_devices : &tbvhi_quality_presets[options->quality];
}

/* A range gets the fewest bins plus one for every few references, up to the most for an object split or for a spatial
 * one. With more, a short range would spend longer on sweeping the bins than on filling them. */
#define TBVHI_MIN_BINS 4u
#define TBVHI_REFS_PER_BIN 8u
#define TBVHI_MAX_BINS 32u
#define TBVHI_SPATIAL_BINS 16u
TBVHI_STATIC_ASSERT(spatial_bins_fit, TBVHI_SPATIAL_BINS <= TBVHI_MAX_BINS);

/* A range is large if it has this many times the area of a typical primitive. Large boxes meet most of the rays, so
 * they share a leaf only as a pair that nearly coincides, with at least this fill. */
#define TBVHI_LARGE_AREA_RATIO 16.0f
#define TBVHI_LARGE_PAIR_FILL 1.9f

/* Each triangle of a run after the first adds this share of a run's box to the fill of a leaf. */
#define TBVHI_RUN_FILL_SHARE 0.8f

/* A mesh of at least so many triangles is split before the build. The cuts are at most about the first share of the
 * triangles, and none is made if they would be fewer than the second. Then comes the most for one triangle. */
#define TBVHI_PRESPLIT_FROM 256u
#define TBVHI_CUT_SHARE 0.3f
#define TBVHI_LEAST_CUT_SHARE 0.06f
#define TBVHI_MOST_CUTS 1023u

/* A triangle is a giant, such as half of a ground plane, if its box has this share of the area of the mesh's. A few of
 * them stay whole, as testing them costs a ray less than the levels that their fragments would add above all else. */
#define TBVHI_GIANT_SHARE 0.4f
#define TBVHI_MOST_WHOLE_GIANTS 4u

/* The references stop this far short of the most that links can name. */
#define TBVHI_SPARE_SLOTS 64u
TBVHI_STATIC_ASSERT(every_prim_has_a_slot, TBVH_MAX_PRIMS <= TBVHI_MAX_SLOTS - TBVHI_SPARE_SLOTS);

/* The slots that splits may add to so many triangles. */
TBVHI_INLINE uint32_t tbvhi_spare_slots(uint32_t count) {
    return tbvhi_minu(count, TBVHI_MAX_SLOTS - TBVHI_SPARE_SLOTS - count);
}

/* A spatial split is tried only where the two sides of the object split overlap by this share of the range's area, and
 * by so many times a typical triangle's. Most ranges are smaller than that, and few rays meet them. */
#define TBVHI_SPATIAL_MIN_OVERLAP 0.05f
#define TBVHI_SPATIAL_MIN_TRIANGLES 16.0f

/* A range of more references than this is near the root. */
#define TBVHI_TOP_RANGE 4096u

/* The bits for each axis of a Morton grid. A short run of references gets a coarse grid, which sorts in one pass.
 * morton.h asserts that the radix sort can take these. */
#define TBVHI_MORTON_FINE_BITS 10u
#define TBVHI_MORTON_FINE_ABOVE 2048u
#define TBVHI_MORTON_MEDIUM_BITS 3u
#define TBVHI_MORTON_MEDIUM_ABOVE 128u
#define TBVHI_MORTON_COARSE_BITS 2u

/* The nodes in the first round of reinsertion. */
#define TBVHI_FIRST_ROUND_NODES 64u
/* The most nodes that the search for one move visits. Where boxes all overlap, nothing else would end it. */
#define TBVHI_SEARCH_STEPS 256u

/* What one build aims for, given its layout and its kind of primitive. */
typedef struct tbvhi_costs {
    unsigned width;    /* the most children of a node */
    unsigned max_leaf; /* the most primitives in a leaf */
    tbvhi_layout_preset preset;
} tbvhi_costs;

static tbvhi_costs tbvhi_costs_for(tbvh_layout layout, const tbvhi_kind *kind) {
    const tbvhi_costs costs = {tbvhi_layouts[layout].width, tbvhi_minu(tbvhi_layouts[layout].max_leaf, kind->max_leaf),
                               tbvhi_layout_presets[layout]};
    return costs;
}

#endif
