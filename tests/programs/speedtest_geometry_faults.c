/* As speedtest_faults.c, for the part "geometry". The faults that lose something show only to brute force. */
#include "speedtest_faults.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

tbvh_status __real_tbvh_winding_number_batch(const tbvh_bvh *, const float *, size_t, float *, const tbvh_query *);
tbvh_status __real_tbvh_signed_distance_batch(const tbvh_bvh *, const tbvh_sphere *, size_t, tbvh_point *,
                                              const tbvh_query *);

tbvh_status __wrap_tbvh_winding_number_batch(const tbvh_bvh *bvh, const float *points, size_t count, float *windings,
                                             const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_winding_number_batch(bvh, points, count, windings, query);
    if (fault_is("inexact")) windings[0] += 0.1f;
    if (fault_is("lost")) memset(windings, 0, count * sizeof *windings);
    return status;
}

tbvh_status __wrap_tbvh_signed_distance_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                              tbvh_point *points, const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_signed_distance_batch(bvh, spheres, count, points, query);
    if (fault_is("inexact")) points[count - 1].distance *= 1.01f;
    for (size_t i = 0; fault_is("lost") && i < count; i++) points[i].distance = fabsf(points[i].distance);
    return status;
}

tbvh_status __real_tbvh_first_contact(const tbvh_bvh *, const tbvh_sweep *, tbvh_contact *, const tbvh_query *);

tbvh_status __wrap_tbvh_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                      const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_first_contact(bvh, sweep, contact, query);
    if (fault_is("inexact") && contact->prim != TBVH_NONE) contact->t *= 0.99f;
    if (fault_is("normal")) contact->normal[2] *= -1;
    if (fault_is("lost")) {
        contact->t = sweep->tmax;
        contact->prim = TBVH_NONE;
    }
    return status;
}

tbvh_status __real_tbvh_count_hits_batch(const tbvh_bvh *, const tbvh_ray *, size_t, uint32_t *, const tbvh_query *);
tbvh_status __real_tbvh_intersect_all_batch(const tbvh_bvh *, const tbvh_ray *, size_t, tbvh_hit *, size_t, size_t *,
                                            const tbvh_query *);
tbvh_status __real_tbvh_overlap_box_batch(const tbvh_bvh *, const tbvh_box *, size_t, tbvh_overlap *, size_t, size_t *,
                                          const tbvh_query *);
tbvh_status __real_tbvh_overlap_sphere_batch(const tbvh_bvh *, const tbvh_sphere *, size_t, tbvh_overlap *, size_t,
                                             size_t *, const tbvh_query *);

tbvh_status __wrap_tbvh_count_hits_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint32_t *counts,
                                         const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_count_hits_batch(bvh, rays, count, counts, query);
    if (fault_is("inexact")) counts[0]++;
    if (fault_is("lost")) counts[0] = 0;
    return status;
}

static tbvh_status lose_lists(tbvh_status status, size_t *offsets, size_t count) {
    if (fault_is("lost")) memset(offsets, 0, (count + 1) * sizeof *offsets);
    return status;
}

tbvh_status __wrap_tbvh_intersect_all_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                            size_t capacity, size_t *offsets, const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_intersect_all_batch(bvh, rays, count, hits, capacity, offsets, query);
    if (fault_is("inexact")) hits[0].t *= 1.01f;
    return lose_lists(status, offsets, count);
}

tbvh_status __wrap_tbvh_overlap_box_batch(const tbvh_bvh *bvh, const tbvh_box *boxes, size_t count, tbvh_overlap *found,
                                          size_t capacity, size_t *offsets, const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_overlap_box_batch(bvh, boxes, count, found, capacity, offsets, query);
    for (size_t i = 0; fault_is("inexact") && i < capacity; i++) found[i].prim ^= 2;
    return lose_lists(status, offsets, count);
}

tbvh_status __wrap_tbvh_overlap_sphere_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                             tbvh_overlap *found, size_t capacity, size_t *offsets,
                                             const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_overlap_sphere_batch(bvh, spheres, count, found, capacity, offsets, query);
    for (size_t i = 0; fault_is("inexact") && i < capacity; i++) found[i].prim ^= 2;
    return lose_lists(status, offsets, count);
}

tbvh_status __real_tbvh_collide(const tbvh_bvh *, const tbvh_bvh *, const float *, tbvh_pair *, size_t, size_t *,
                                const tbvh_query *);
tbvh_status __real_tbvh_closest_pair(const tbvh_bvh *, const tbvh_bvh *, const float *, float, tbvh_point *,
                                     const tbvh_query *);

tbvh_status __wrap_tbvh_collide(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform, tbvh_pair *pairs,
                                size_t capacity, size_t *count, const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_collide(first, second, transform, pairs, capacity, count, query);
    if (fault_is("inexact") && capacity) pairs[0].first.prim ^= 2;
    if (fault_is("lost") && *count) --*count;
    return status;
}

static bool is_not_a_wall(void *user, const tbvh_pair *candidate) {
    enum { WALL_TRIANGLES = 12 };
    (void)user;
    return candidate->first.prim >= WALL_TRIANGLES;
}

/* What is lost here is the room's walls, which are nearer than what stands in it. */
tbvh_status __wrap_tbvh_closest_pair(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                     float max_distance, tbvh_point *points, const tbvh_query *query) {
    tbvh_query without_walls = ZERO;
    without_walls.pair_filter = is_not_a_wall;
    const tbvh_status status = __real_tbvh_closest_pair(first, second, transform, max_distance, points,
                                                        fault_is("lost") ? &without_walls : query);
    if (fault_is("inexact")) points[1].position[0] += 0.01f;
    return status;
}

tbvh_status __real_tbvh_traverse(const tbvh_bvh *, const tbvh_visitor *, const tbvh_query *);

static float pass_all(void *user, const tbvh_box *box) {
    (void)user, (void)box;
    return 0;
}

tbvh_status __wrap_tbvh_traverse(const tbvh_bvh *bvh, const tbvh_visitor *visitor, const tbvh_query *query) {
    tbvh_visitor changed = *visitor;
    if (fault_is("inexact")) changed.test = pass_all;
    return fault_is("lost") ? TBVH_OK : __real_tbvh_traverse(bvh, &changed, query);
}

#ifndef SPEEDTEST_NO_OPENCL
#include "tiny_ocl.h"

tocl_status __real_tocl_enqueue_signed_distance(tocl_scene *, cl_mem, size_t, cl_mem, const tocl_query *,
                                                const tocl_events *);

tocl_status __wrap_tocl_enqueue_signed_distance(tocl_scene *scene, cl_mem spheres, size_t count, cl_mem points,
                                                const tocl_query *query, const tocl_events *events) {
    return __real_tocl_enqueue_signed_distance(scene, spheres, count - fault_is("unwritten"), points, query, events);
}
#endif
