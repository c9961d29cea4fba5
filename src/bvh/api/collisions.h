/* ---- Collisions, and the distance between two trees -------------------------------------------------------------- */
#ifndef TBVHI_API_COLLISIONS_H
#define TBVHI_API_COLLISIONS_H

#include "../api.h"

/* The pairs of triangles that have a point in common, each once, in order of the first triangle's instance and prim and
 * then the second's. `transform` takes the second tree into the space of the first, as in tbvh_instance, and NULL is
 * the identity. *count receives the number of pairs, and `pairs` the first `capacity` of them. It allocates through the
 * first tree if it finds more than 128, unless `capacity` is 0 and no triangle was split.
 *
 * Transforms are applied in doubles, and the test is exact for the vertices that result: touching counts. These are
 * surfaces, so a mesh that is wholly inside another does not collide with it.
 *
 * With a NULL `second` and `transform`, the first tree is tested against itself, and each pair has its lower numbers
 * first. Triangles of one instance, or of a tree that is no scene, do not count if all that they have in common is an
 * edge or a vertex of both. Vertices are compared by position.
 *
 * This call and the next refuse skips, and a tree of curves or custom shapes. They refuse a scene if the query's mask
 * sees an outermost instance that holds any, whatever the masks further in. The mask and the time hold for both trees.
 * They call query.pair_filter, and not query.filter. */
TBVH_API tbvh_status tbvh_collide(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                  tbvh_pair *pairs, size_t capacity, size_t *count, const tbvh_query *query);

/* The nearest points of two trees, at most `max_distance` apart, which may be INFINITY. Both are in the space of the
 * first tree, and both have the distance between them, which is 0 if the trees collide. Of pairs whose distances differ
 * by less than 4 parts in a million, any may be given; with query.stop_at_first, any within `max_distance`. If there is
 * none, the numbers are TBVH_NONE, the positions 0 and the distances `max_distance`. */
TBVH_API tbvh_status tbvh_closest_pair(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                       float max_distance, tbvh_point points[2], const tbvh_query *query);

#endif
