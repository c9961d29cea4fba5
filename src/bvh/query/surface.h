/* ---- What was hit: a primitive's vertices, and the position, the normal and the safe origins on it ---- */
#ifndef TBVHI_QUERY_SURFACE_H
#define TBVHI_QUERY_SURFACE_H

#include "../api.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/cone.h"
#include "../base/transform.h"
#include "../base/vector3.h"
#include "../tree/index.h"
#include "../tree/indexed_slots.h"
#include "../tree/kind_instances.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../trace/rules.h"
#include "batch.h"
#include "locate.h"
#include "safe_origin.h"

/* A surface on its way from its own space out to the world, one instance at a time. */
typedef struct tbvhi_patch {
    double corners[3][3]; /* as tbvh_surface.vertices */
    double point[3], normal[3];
    double error[3]; /* see tbvhi_placed_triangle */
    double lift[3];  /* on a curve, the step that clears its own rounding */
    bool is_mirrored;
} tbvhi_patch;

TBVHI_INLINE void tbvhi_triangle_patch(const tbvh_bvh *tree, uint32_t link, const tbvh_hit *hit, float time,
                                       float vertices[3][3], tbvhi_patch *patch) {
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(tree, link, tbvhi_moment_of(tree, time), &buffer);
    size_t lane = 0;
    while (lane + 1 < leaf.count && tbvhi_triangle_prim(leaf, lane) != hit->prim) lane++;
    TBVHI_UNROLL
    for (size_t i = 0; i < 3; i++) {
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++)
            patch->corners[i][axis] = vertices[i][axis] = tbvhi_triangle_row(leaf, axis, i)[lane];
    }
    double first[3], second[3];
    tbvhi_subtract(patch->corners[1], patch->corners[0], first);
    tbvhi_subtract(patch->corners[2], patch->corners[0], second);
    tbvhi_cross(first, second, patch->normal);
    tbvhi_point_on(patch->corners, hit, patch->point);
}

static void tbvhi_segment_patch(const tbvh_bvh *tree, uint32_t link, const tbvh_hit *hit, float time,
                                tbvhi_patch *patch) {
    const tbvhi_vertices vertices = tbvhi_vertices_of(tree, tbvhi_moment_of(tree, time));
    const tbvhi_cone cone = tbvhi_cone_of(&vertices, tbvhi_segments(tree, link));
    const double radius = tbvhi_sphere_at(&cone, tbvhi_named_point(&cone, hit, patch->normal), patch->corners[2]);
    const double thickest =
        fmax(tbvhi_sphere_at(&cone, 0, patch->corners[0]), tbvhi_sphere_at(&cone, 1, patch->corners[1]));
    for (unsigned axis = 0; axis < 3; axis++)
        patch->point[axis] = patch->corners[2][axis] + radius * patch->normal[axis];
    tbvhi_scale(patch->normal, TBVHI_SAFE_CURVE * (sqrt(tbvhi_dot(cone.along, cone.along)) + thickest), patch->lift);
}

/* A normal goes by the inverse transpose, which keeps it on the front. Returns whether the transform mirrors. */
static bool tbvhi_lift_normal(const float transform[12], double normal[3]) {
    double rows[3][3], cofactors[3], lifted[3], determinant = 0;
    for (size_t i = 0; i < 9; i++) rows[i / 3][i % 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(rows[(i + 1) % 3], rows[(i + 2) % 3], cofactors);
        determinant = tbvhi_dot(cofactors, rows[i]);
        lifted[i] = tbvhi_dot(cofactors, normal) / determinant;
    }
    memcpy(normal, lifted, sizeof lifted);
    return determinant < 0;
}

/* Takes a patch out of an instance. */
static void tbvhi_lift_patch(const tbvhi_instance_slot *instance, tbvhi_patch *patch) {
    double error[3];
    for (size_t i = 0; i < 3; i++) {
        const float *row = instance->transform + 4 * i;
        error[i] = fabs((double)row[0]) * patch->error[0] + fabs((double)row[1]) * patch->error[1] +
                   fabs((double)row[2]) * patch->error[2];
        tbvhi_apply(instance->transform, patch->corners[i], 1, patch->corners[i]);
    }
    memcpy(patch->error, error, sizeof error);
    patch->is_mirrored ^= tbvhi_lift_normal(instance->transform, patch->normal);
    tbvhi_apply(instance->transform, patch->point, 1, patch->point);
    tbvhi_apply(instance->transform, patch->lift, 0, patch->lift);
    tbvhi_add_object_error(instance->transform, patch->point, instance->poses ? TBVHI_SAFE_MOVING : 1, patch->error);
    if (!instance->poses) return;
    double reach = 0;
    for (size_t axis = 0; axis < 3; axis++)
        reach = tbvhi_maxd(reach, fabs(patch->point[axis] - instance->transform[4 * axis + 3]));
    for (size_t axis = 0; axis < 3; axis++) patch->error[axis] += TBVHI_SAFE_MOVING * TBVHI_SAFE_OBJECT * reach;
}

static tbvhi_footing tbvhi_footing_on_curve(const tbvhi_patch *patch) {
    tbvhi_footing footing;
    double height = tbvhi_dot(patch->lift, patch->normal);
    for (unsigned axis = 0; axis < 3; axis++) {
        footing.point[axis] = patch->point[axis];
        height += fabs(patch->normal[axis]) * (TBVHI_SAFE_POINT * fabs(patch->point[axis]) + patch->error[axis]);
    }
    tbvhi_scale(patch->normal, height, footing.step);
    return footing;
}

/* The step of the result leads to the front. */
static tbvhi_footing tbvhi_footing_on_mesh(const tbvhi_patch *patch, float vertices[3][3], const float *transform,
                                           const tbvh_hit *hit) {
    tbvhi_placed_triangle triangle = {
        {vertices[0], vertices[1], vertices[2]}, transform, {{0, 0, 0}, {0, 0, 0}, {0, 0, 0}}, {0, 0, 0}};
    memcpy(triangle.corners, patch->corners, sizeof triangle.corners);
    memcpy(triangle.error, patch->error, sizeof triangle.error);
    tbvhi_footing footing = tbvhi_footing_on(&triangle, hit);
    if (patch->is_mirrored) tbvhi_scale(footing.step, -1, footing.step);
    return footing;
}

static tbvh_status tbvhi_get_surface(const tbvh_bvh *bvh, const tbvh_hit *hit, float time, tbvh_surface *surface) {
    tbvhi_path path;
    memset(surface, 0, sizeof *surface);
    if (!tbvhi_locate(bvh, hit, &path, &surface->location)) return TBVH_OK;
    const tbvh_kind kind = path.tree->kind;
    const uint32_t *index = kind == TBVH_KIND_SHAPES ? NULL : tbvhi_index_of(path.tree);
    if (kind != TBVH_KIND_SHAPES && !index) return TBVH_ERROR_MEMORY;
    tbvhi_patch patch;
    float vertices[3][3];
    memset(&patch, 0, sizeof patch);
    if (kind == TBVH_KIND_TRIANGLES) tbvhi_triangle_patch(path.tree, index[hit->prim], hit, time, vertices, &patch);
    if (kind == TBVH_KIND_CURVES) tbvhi_segment_patch(path.tree, index[hit->prim], hit, time, &patch);

    surface->transform[0] = surface->transform[5] = surface->transform[10] = 1.0f;
    for (uint32_t level = path.levels; level-- > 0;) {
        const tbvhi_instance_slot instance = tbvhi_instance_when(path.scenes[level], path.slots[level], time);
        tbvhi_compose(instance.transform, surface->transform, surface->transform);
        tbvhi_lift_patch(&instance, &patch);
    }
    if (kind == TBVH_KIND_SHAPES) return TBVH_OK;

    tbvhi_normalize(patch.normal);
    const tbvhi_footing footing =
        kind == TBVH_KIND_TRIANGLES
            ? tbvhi_footing_on_mesh(&patch, vertices, path.levels ? surface->transform : NULL, hit)
            : tbvhi_footing_on_curve(&patch);
    tbvhi_step_off(&footing, 1, surface->front_origin);
    tbvhi_step_off(&footing, -1, surface->back_origin);
    for (unsigned axis = 0; axis < 3; axis++) {
        surface->position[axis] = (float)patch.point[axis];
        surface->normal[axis] = (float)patch.normal[axis];
        for (unsigned i = 0; i < 3; i++) surface->vertices[i][axis] = (float)patch.corners[i][axis];
    }
    return TBVH_OK;
}

TBVH_API tbvh_status tbvh_get_surface(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_surface *surface,
                                      const tbvh_query *query) {
    if (!bvh || !hit || !surface) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_get_surface(bvh, hit, tbvhi_time_of(query, 0), surface));
    return status;
}

typedef struct tbvhi_surface_batch {
    const tbvh_bvh *bvh;
    const tbvh_hit *hits;
    tbvh_surface *surfaces;
    const tbvh_query *query;
} tbvhi_surface_batch;

static void tbvhi_surface_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_surface_batch *batch = (const tbvhi_surface_batch *)context;
    for (size_t i = begin; i < end; i++)
        (void)tbvhi_get_surface(batch->bvh, &batch->hits[i], tbvhi_time_of(batch->query, i), &batch->surfaces[i]);
}

/* Workers may not allocate, so the trees that the hits name get their indices first. */
static bool tbvhi_index_hit_trees(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count) {
    for (size_t i = 0; i < count; i++) {
        tbvhi_path path;
        if (!tbvhi_follow_path(bvh, &hits[i], &path) || path.tree->kind == TBVH_KIND_SHAPES) continue;
        if (!tbvhi_index_of(path.tree)) return false;
        if (path.levels == 0) break;
    }
    return true;
}

TBVH_API tbvh_status tbvh_get_surface_batch(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count,
                                            tbvh_surface *surfaces, const tbvh_query *query) {
    const tbvhi_surface_batch batch = {bvh, hits, surfaces, query};
    const tbvhi_batch_job job = {tbvhi_surface_chunk, &batch, count, TBVHI_QUICK_INPUTS_PER_THREAD};
    if (bvh && hits && surfaces && !tbvhi_index_hit_trees(bvh, hits, count)) return TBVH_ERROR_MEMORY;
    return tbvhi_run_batch(bvh, hits, surfaces, query, job);
}

#endif
