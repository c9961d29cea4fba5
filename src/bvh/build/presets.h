/* ---- The numbers that shape a tree ----
 *
 * A change to any of these changes the bytes that a build gives, but not what the tree holds. Numbers that only
 * share out work among threads stand beside their loops. */
#ifndef TBVHI_BUILD_PRESETS_H
#define TBVHI_BUILD_PRESETS_H

#include "../api.h"
#include "../../building.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../tree/layouts.h"
#include "../tree/kinds.h"

/* What a layout's tests cost, in units of a visit to a node, and what the builders make of that. */
typedef struct tbvhi_layout_preset {
    /* A leaf of n primitives costs leaf_cost + n * prim_cost. */
    float leaf_cost, prim_cost;
    /* The SAH builder stops at a few boxes whose areas add up to this many times the area of the box around them. The
     * collapse would undo a split there. */
    float leaf_fill;
    /* Replaces TBVHI_SPATIAL_RATIO in ranges of more than TBVHI_TOP_RANGE references. */
    float top_spatial_ratio;
} tbvhi_layout_preset;

/* No leaf's boxes reach this fill. */
#define TBVHI_NEVER_FULL 100.0f

/* The CPU tests eight triangles at once, and a device one at a time. */
/* clang-format off */
static const tbvhi_layout_preset tbvhi_layout_presets[] = {
    /*          leaf_cost  prim_cost              leaf_fill         top_spatial_ratio */
    /* CPU   */ {0.8f,     0.1f,                  1.2f,             0.85f},
    /* BVH2  */ {0.0f,     TBVHI_BVH2_PRIM_COST,  TBVHI_NEVER_FULL, 0.98f},
    /* BVH4  */ {0.0f,     TBVHI_BVH4_PRIM_COST,  TBVHI_NEVER_FULL, 0.98f},
    /* CWBVH */ {0.0f,     TBVHI_CWBVH_PRIM_COST, TBVHI_NEVER_FULL, 0.85f},
};
/* clang-format on */

TBVHI_STATIC_ASSERT(each_layout_has_a_preset, TBVHI_COUNT(tbvhi_layout_presets) == TBVHI_COUNT(tbvhi_layouts));

typedef enum { TBVHI_BUILDER_SAH, TBVHI_BUILDER_MORTON } tbvhi_builder_name;

typedef struct tbvhi_quality_preset {
    tbvhi_builder_name builder;
    /* The most references for each primitive. More than 1 allows spatial splits. */
    uint32_t refs_per_prim;
    /* A tree with fewer primitives than this has no nodes reinserted. */
    uint32_t reinsert_from;
    /* Reinsertion takes one node for so many primitives, and some extra nodes. */
    uint32_t prims_per_node, extra_nodes;
    /* The rounds in which all of those nodes may move. */
    unsigned full_rounds;

    /* Segments are cut into pieces from this crowding on, down to the second: see pieces.h. Ordinary fur has 2 to 10.
     */
    float cut_from, aimed_crowding;
} tbvhi_quality_preset;

/* clang-format off */
static const tbvhi_quality_preset tbvhi_quality_presets[] = {
    /*            builder               refs_per_prim  reinsert_from        prims_per_node  extra_nodes  full_rounds
     *            cut_from              aimed_crowding */
    /* DEFAULT */ {TBVHI_BUILDER_SAH,    1,            TBVHI_REINSERT_FROM, 128,            0,           1,
                   32.0f,                8.0f},
    /* FAST    */ {TBVHI_BUILDER_MORTON, 1,            TBVHI_REINSERT_FROM, 1024,           0,           1,
                   64.0f,                16.0f},
    /* HIGH    */ {TBVHI_BUILDER_SAH,    2,            0,                   16,             256,         2,
                   2.0f,                 2.0f},
};
/* clang-format on */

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

/* A spatial split is tried only where the two sides of the object split overlap by this share of the range's area. */
#define TBVHI_SPATIAL_MIN_OVERLAP 0.05f

/* A spatial split must cost less than this share of the object split. Near the root it cuts whole objects in two, and
 * each half then grows nodes of its own. The estimate does not see that, and 8-way nodes pay most for it, so there the
 * layout gives the share. */
#define TBVHI_SPATIAL_RATIO 0.98f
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
