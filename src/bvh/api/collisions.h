/* ---- Collisions, and the distance between two trees -------------------------------------------------------------- */
#ifndef TBVHI_API_COLLISIONS_H
#define TBVHI_API_COLLISIONS_H

#include "../api.h"

/* The pairs of triangles that have a point in common, each once and in order. `transform` takes the second tree into
 * the space of the first, as in tbvh_instance, and NULL is the identity. *count receives the number of pairs, and
 * `pairs` the first `capacity` of them. With a NULL `second`, the first tree is tested against itself, and neighbours
 * that only share an edge or a vertex do not count. */
TBVH_API tbvh_status tbvh_collide(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                  tbvh_pair *pairs, size_t capacity, size_t *count, const tbvh_query *query);

/* The nearest points of two trees, at most `max_distance` apart, which may be INFINITY. Both are in the space of the
 * first tree, and both have the distance between them. If there are none, their numbers are TBVH_NONE. */
TBVH_API tbvh_status tbvh_closest_pair(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                       float max_distance, tbvh_point points[2], const tbvh_query *query);

#endif
