/* ---- Only the normal and the position of a hit, without the rest of its surface ---- */
#ifndef TBVHI_QUERY_NORMAL_H
#define TBVHI_QUERY_NORMAL_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/transform.h"
#include "../base/vector3.h"
#include "../tree/index.h"
#include "../tree/kind_instances.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "batch.h"
#include "locate.h"
#include "surface.h"

/* Leaves both alone where the surface has none. The tree that was hit has its index. */
TBVHI_INLINE void tbvhi_get_normal(const tbvh_bvh *bvh, const tbvh_hit *hit, float time, double normal[3],
                                   double point[3]) {
    tbvhi_path path;
    if (!tbvhi_follow_path(bvh, hit, &path) || path.tree->kind == TBVH_KIND_SHAPES) return;
    tbvhi_patch patch;
    float vertices[3][3];
    const uint32_t link = tbvhi_index_of(path.tree)[hit->prim];
    if (path.tree->kind == TBVH_KIND_TRIANGLES)
        tbvhi_triangle_patch(path.tree, link, hit, time, vertices, &patch);
    else
        tbvhi_segment_patch(path.tree, link, hit, time, &patch);
    for (uint32_t level = path.levels; level-- > 0;) {
        const tbvhi_instance_slot instance = tbvhi_instance_when(path.scenes[level], path.slots[level], time);
        (void)tbvhi_lift_normal(instance.transform, patch.normal);
        tbvhi_apply(instance.transform, patch.point, 1, patch.point);
    }
    tbvhi_normalize(patch.normal);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        normal[axis] = patch.normal[axis];
        point[axis] = patch.point[axis];
    }
}

typedef struct tbvhi_normal_batch {
    const tbvh_bvh *bvh;
    const tbvh_hit *hits;
    float *normals, *positions;
    const tbvh_query *query;
} tbvhi_normal_batch;

static void tbvhi_normal_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_normal_batch *batch = (const tbvhi_normal_batch *)context;
    for (size_t i = begin; i < end; i++) {
        double normal[3] = {0, 0, 0}, point[3] = {0, 0, 0};
        tbvhi_get_normal(batch->bvh, &batch->hits[i], tbvhi_time_of(batch->query, i), normal, point);
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++) {
            if (batch->normals) batch->normals[3 * i + axis] = (float)normal[axis];
            if (batch->positions) batch->positions[3 * i + axis] = (float)point[axis];
        }
    }
}

TBVH_API tbvh_status tbvh_get_normal_batch(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count, float *normals,
                                           float *positions, const tbvh_query *query) {
    const tbvhi_normal_batch batch = {bvh, hits, normals, positions, query};
    const tbvhi_batch_job job = {tbvhi_normal_chunk, &batch, count, TBVHI_QUICK_INPUTS_PER_THREAD};
    if (bvh && hits && !tbvhi_index_hit_trees(bvh, hits, count)) return TBVH_ERROR_MEMORY;
    return tbvhi_run_batch(bvh, hits, normals ? normals : positions, query, job);
}

#endif
