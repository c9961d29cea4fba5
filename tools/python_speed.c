/* The C batches that tools/python_speed.py times the Python package against, on all processors. */
#include "tiny_bvh.h"
#include <string.h>

/* The results of any batch fit in this many bytes each. */
size_t result_size(void) { return sizeof(tbvh_point); }

tbvh_bvh *load_tree(const void *data, size_t size) {
    tbvh_bvh *bvh;
    return tbvh_load(data, size, NULL, &bvh) == TBVH_OK ? bvh : NULL;
}

void free_tree(tbvh_bvh *bvh) { tbvh_free(bvh); }

/* `name` is that of the package's method. */
tbvh_status run_batch(const tbvh_bvh *bvh, const char *name, const void *inputs, size_t count, void *results) {
    tbvh_query query;
    memset(&query, 0, sizeof query);
    query.threads = TBVH_ALL_THREADS;
    if (strcmp(name, "intersect") == 0)
        return tbvh_intersect_batch(bvh, (const tbvh_ray *)inputs, count, (tbvh_hit *)results, &query);
    if (strcmp(name, "occluded") == 0)
        return tbvh_occluded_batch(bvh, (const tbvh_ray *)inputs, count, (uint8_t *)results, &query);
    if (strcmp(name, "closest_point") == 0)
        return tbvh_closest_point_batch(bvh, (const tbvh_sphere *)inputs, count, (tbvh_point *)results, &query);
    return TBVH_ERROR_ARGUMENT;
}
