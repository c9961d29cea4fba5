/* ---- The queries and layouts of traverse.cl ---- */
#ifndef TOCLI_TRAVERSE_QUERIES_H
#define TOCLI_TRAVERSE_QUERIES_H

#include "../api.h"
#include "../base/basics.h"

typedef struct tocli_query_spec {
    tocl_query_kind kind; /* whose settings it gets */
    const char *name;     /* in the tuner's table and in the tuning file */
    /* In traverse.cl: for one input, for a batch, and for a batch with a time or with an array beside its inputs. */
    const char *function, *batch_kernel, *each_kernel;
    size_t input_size, result_size; /* bytes */
    const char *macro;              /* brings in the kernel of a further query; NULL for the others */
} tocli_query_spec;

/* In the order of tocl_query_kind. */
static const tocli_query_spec tocli_queries[] = {
    {TOCL_QUERY_INTERSECT, "intersect", "tbvh_intersect", "tbvh_intersect_batch", "tbvh_intersect_each",
     sizeof(tbvh_ray), sizeof(tbvh_hit), NULL},
    {TOCL_QUERY_OCCLUDED, "occluded", "tbvh_occluded", "tbvh_occluded_batch", "tbvh_occluded_each", sizeof(tbvh_ray),
     sizeof(uint8_t), NULL},
    {TOCL_QUERY_CLOSEST_POINT, "closest_point", "tbvh_closest_point", "tbvh_closest_point_batch",
     "tbvh_closest_point_each", sizeof(tbvh_sphere), sizeof(tbvh_point), NULL},
};

/* It walks no tree, so it has no settings of its own. With those of closest hit, the two can share an executable. */
static const tocli_query_spec tocli_surface_query = {
    TOCL_QUERY_INTERSECT, NULL, "tbvh_get_surface", NULL, "tbvh_get_surface_each", sizeof(tbvh_hit),
    sizeof(tbvh_surface), NULL};

/* Each further query has one kernel, in an executable of its own, so a program that does not ask it never compiles it.
 * The kernel takes the arguments of the tbvh_*_each kernels, and then any of its own. */
enum { TOCLI_COUNT_HITS, TOCLI_WINDING_NUMBER, TOCLI_SIGNED_DISTANCE, TOCLI_FURTHER_QUERIES };

static const tocli_query_spec tocli_further_queries[TOCLI_FURTHER_QUERIES] = {
    {TOCL_QUERY_INTERSECT, NULL, "tbvh_count_hits", NULL, "tbvh_count_hits_each", sizeof(tbvh_ray), sizeof(uint32_t),
     "TBVH_COUNT_HITS_KERNEL"},
    {TOCL_QUERY_CLOSEST_POINT, NULL, "tbvh_winding_number", NULL, "tbvh_winding_number_each", sizeof(float[3]),
     sizeof(float), "TBVH_WINDING_NUMBER_KERNEL"},
    {TOCL_QUERY_CLOSEST_POINT, NULL, "tbvh_signed_distance", NULL, "tbvh_signed_distance_each", sizeof(tbvh_sphere),
     sizeof(tbvh_point), "TBVH_SIGNED_DISTANCE_KERNEL"},
};

#define TOCLI_QUERIES TOCLI_COUNT(tocli_queries)
TOCLI_STATIC_ASSERT(every_query_has_a_row, TOCLI_QUERIES == TOCL_QUERY_CLOSEST_POINT + 1);

/* The arrays that a kernel reads, each with an element for every input. All but the first may be absent. */
enum { TOCLI_INPUTS, TOCLI_TIMES, TOCLI_MASKS, TOCLI_SKIPS, TOCLI_ARRAYS };

static const char *const tocli_array_names[TOCLI_ARRAYS] = {"inputs", "times", "masks", "skips"};

static size_t tocli_element_size(const tocli_query_spec *spec, size_t array) {
    const size_t sizes[TOCLI_ARRAYS] = {spec->input_size, sizeof(float), sizeof(uint32_t), sizeof(tbvh_hit)};
    return sizes[array];
}

/* Of a query's arrays and its results. Nothing but a surface is larger than a ray. */
static size_t tocli_largest_element(const tocli_query_spec *spec) {
    return tocli_max(spec->result_size, sizeof(tbvh_ray));
}

#define TOCLI_MAX_BATCH ((size_t)1 << 31) /* so that a kernel's 32-bit index cannot wrap in the last group */

static bool tocli_is_query_kind(tocl_query_kind query_kind) { return (unsigned)query_kind < TOCLI_QUERIES; }

/* Arrays are indexed by tbvh_layout. Their first element, which is the CPU's layout, is not used. */
#define TOCLI_LAYOUTS (TBVH_LAYOUT_CWBVH + 1)
#define TOCLI_FIRST_DEVICE_LAYOUT TBVH_LAYOUT_BVH2

static const char *const tocli_layout_names[TOCLI_LAYOUTS] = {"CPU", "BVH2", "BVH4", "CWBVH"};

static bool tocli_is_device_layout(tbvh_layout layout) {
    return layout != TBVH_LAYOUT_CPU && (unsigned)layout < TOCLI_LAYOUTS;
}

#endif
