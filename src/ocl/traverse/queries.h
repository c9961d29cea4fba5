/* ---- The queries and layouts of traverse.cl ---- */
#ifndef TOCLI_TRAVERSE_QUERIES_H
#define TOCLI_TRAVERSE_QUERIES_H

#include "../api.h"
#include "../base/basics.h"

typedef struct tocli_query_spec {
    const char *name;               /* in the tuner's table and in the tuning file */
    const char *function, *kernel;  /* in traverse.cl: for one input, and for a batch */
    size_t input_size, result_size; /* bytes */
} tocli_query_spec;

/* In the order of tocl_query_kind. */
static const tocli_query_spec tocli_queries[] = {
    {"intersect", "tbvh_intersect", "tbvh_intersect_batch", sizeof(tbvh_ray), sizeof(tbvh_hit)},
    {"occluded", "tbvh_occluded", "tbvh_occluded_batch", sizeof(tbvh_ray), sizeof(uint8_t)},
    {"closest_point", "tbvh_closest_point", "tbvh_closest_point_batch", sizeof(tbvh_sphere), sizeof(tbvh_point)},
};

#define TOCLI_QUERIES TOCLI_COUNT(tocli_queries)
TOCLI_STATIC_ASSERT(every_query_has_a_row, TOCLI_QUERIES == TOCL_QUERY_CLOSEST_POINT + 1);

#define TOCLI_LARGEST_ELEMENT sizeof(tbvh_ray) /* no input or result is larger */
#define TOCLI_MAX_BATCH ((size_t)1 << 31)      /* so that a kernel's 32-bit index cannot wrap in the last group */

static bool tocli_is_query_kind(tocl_query_kind query_kind) { return (unsigned)query_kind < TOCLI_QUERIES; }

/* Arrays are indexed by tbvh_layout. Their first element, which is the CPU's layout, is not used. */
#define TOCLI_LAYOUTS (TBVH_LAYOUT_CWBVH + 1)
#define TOCLI_FIRST_DEVICE_LAYOUT TBVH_LAYOUT_BVH2

static const char *const tocli_layout_names[TOCLI_LAYOUTS] = {"CPU", "BVH2", "BVH4", "CWBVH"};

static bool tocli_is_device_layout(tbvh_layout layout) {
    return layout != TBVH_LAYOUT_CPU && (unsigned)layout < TOCLI_LAYOUTS;
}

#endif
