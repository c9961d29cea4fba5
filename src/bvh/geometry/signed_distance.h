/* ---- The calls for winding numbers and signed distances ---- */
#ifndef TBVHI_GEOMETRY_SIGNED_DISTANCE_H
#define TBVHI_GEOMETRY_SIGNED_DISTANCE_H

#include "../api.h"
#include "../api/winding.h"
#include "../../traps.h"
#include "../../winding_format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/atomic.h"
#include "../trace/rules.h"
#include "../query/batch.h"
#include "../query/closest_point.h"
#include "../query/distance.h"
#include "winding.h"
#include "winding_data.h"

/* It has either `points` and `windings`, or `spheres` and `nearest`. */
typedef struct tbvhi_winding_batch {
    const tbvh_bvh *bvh;
    const float *points;
    float *windings;
    const tbvh_sphere *spheres;
    tbvh_point *nearest;
    const tbvh_query *query;
    tbvhi_atomic *status; /* of any input that failed */
} tbvhi_winding_batch;

#define TBVHI_QUIET_NAN_BITS 0x7fc00000u

static void tbvhi_winding_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_winding_batch *batch = (const tbvhi_winding_batch *)context;
    for (size_t i = begin; i < end; i++) {
        const tbvh_sphere *sphere = batch->spheres ? &batch->spheres[i] : NULL;
        const float *point = sphere ? sphere->center : batch->points + 3 * i;
        float winding = tbvhi_float(TBVHI_QUIET_NAN_BITS);
        const bool is_usable = sphere ? tbvhi_sphere_is_usable(sphere) : tbvhi_all_finite(point, 3);
        const tbvh_status status =
            is_usable ? tbvhi_winding_number(batch->bvh, point, &winding, batch->query, i) : TBVH_ERROR_VALUE;
        if (status != TBVH_OK) tbvhi_atomic_set(batch->status, status);
        if (!sphere) {
            batch->windings[i] = winding;
            continue;
        }
        tbvh_point *nearest = &batch->nearest[i];
        (void)tbvhi_closest_point(batch->bvh, sphere, nearest, batch->query, i);
        if (!is_usable)
            nearest->distance = winding;
        else if (fabsf(winding) > TBVHI_INSIDE)
            nearest->distance = -nearest->distance;
    }
}

/* Checks a query of `count` inputs, and makes the tree's winding data. */
static tbvh_status tbvhi_prepare_winding(const tbvh_bvh *bvh, const tbvh_query *query, size_t count) {
    const float accuracy = query ? query->winding_accuracy : 0.0f;
    if (!tbvhi_query_is_valid(query) || tbvhi_is_nan(accuracy) || (accuracy != 0 && accuracy < 1))
        return TBVH_ERROR_ARGUMENT;
    if (query && (query->filter || query->skips)) return TBVH_ERROR_UNSUPPORTED;
    const tbvhi_winding *data = tbvhi_winding_of(bvh);
    if (!data) return TBVH_ERROR_MEMORY;
    for (size_t i = 0; data->refused_masks && i < count; i++)
        if (data->refused_masks & tbvhi_rules_for(query, NULL, i).mask) return TBVH_ERROR_UNSUPPORTED;
    return TBVH_OK;
}

/* One input opens no pool. */
static tbvh_status tbvhi_run_winding_batch(tbvhi_winding_batch batch, const void *inputs, const void *results,
                                           size_t count) {
    if (!batch.bvh || (count > 0 && (!inputs || !results))) return TBVH_ERROR_ARGUMENT;
    tbvhi_atomic failure = {TBVH_OK};
    batch.status = &failure;
    const tbvhi_batch_job job = {tbvhi_winding_chunk, &batch, count, TBVHI_SLOW_INPUTS_PER_THREAD};
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tbvh_status status = tbvhi_prepare_winding(batch.bvh, batch.query, count);
    if (status == TBVH_OK && count == 1) tbvhi_winding_chunk(&batch, 0, 1);
    if (status == TBVH_OK && count > 1) status = tbvhi_run_batch(batch.bvh, inputs, results, batch.query, job);
    tbvhi_restore_traps(&traps);
    return status == TBVH_OK ? (tbvh_status)tbvhi_atomic_get(&failure) : status;
}

TBVH_API tbvh_status tbvh_winding_number_batch(const tbvh_bvh *bvh, const float *points, size_t count, float *windings,
                                               const tbvh_query *query) {
    const tbvhi_winding_batch batch = {bvh, points, windings, NULL, NULL, query, NULL};
    return tbvhi_run_winding_batch(batch, points, windings, count);
}

TBVH_API tbvh_status tbvh_winding_number(const tbvh_bvh *bvh, const float point[3], float *winding,
                                         const tbvh_query *query) {
    return tbvh_winding_number_batch(bvh, point, 1, winding, query);
}

TBVH_API tbvh_status tbvh_signed_distance_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                                tbvh_point *points, const tbvh_query *query) {
    const tbvhi_winding_batch batch = {bvh, NULL, NULL, spheres, points, query, NULL};
    return tbvhi_run_winding_batch(batch, spheres, points, count);
}

TBVH_API tbvh_status tbvh_signed_distance(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                          const tbvh_query *query) {
    return tbvh_signed_distance_batch(bvh, sphere, 1, point, query);
}

#endif
