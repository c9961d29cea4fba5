/* ---- Inside or outside, and signed distance ---------------------------------------------------------------------- */
#ifndef TBVHI_API_WINDING_H
#define TBVHI_API_WINDING_H

#include "../api.h"

/* How often the triangles wind around a point: 1 inside a closed mesh whose fronts face out, 0 outside, and in between
 * near a hole. A point is inside if this is above 0.5 or below -0.5. Instances and overlapping parts add up.
 *
 * A tree of triangles is closed if each edge is used as often in one direction as in the other, going by its ends'
 * positions, among the triangles that have area. Its number is then exact, however near the point is. In any other,
 * near triangles count exactly, and a group is approximated if it is more than query.winding_accuracy times its radius
 * away (Barill et al. 2018). That must be at least 1. The mean error is about 0.001 at the default, and INFINITY sums
 * every triangle.
 *
 * The first of these calls after a build, a refit or an update makes the tree's winding data, and may fail for lack of
 * memory. Any number of threads may call at once. A scene must be updated after a refit of its trees, or they may give
 * TBVH_ERROR_MISMATCH.
 *
 * They refuse a filter and skips. They also refuse curves, custom shapes and meshes with key frames, unless every mask
 * hides the outermost instances that hold those. A refused call writes nothing. A point that is not finite gets a NaN
 * and gives TBVH_ERROR_VALUE, but the rest of its batch is answered. The points of a batch are three floats each. */
TBVH_API tbvh_status tbvh_winding_number(const tbvh_bvh *bvh, const float point[3], float *winding,
                                         const tbvh_query *query);
TBVH_API tbvh_status tbvh_winding_number_batch(const tbvh_bvh *bvh, const float *points, size_t count, float *windings,
                                               const tbvh_query *query);

/* As tbvh_closest_point, with a negative distance if the centre is inside. If nothing is within the radius, the
 * distance is the radius with that sign, which gives a narrow band cheaply. */
TBVH_API tbvh_status tbvh_signed_distance(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                          const tbvh_query *query);
TBVH_API tbvh_status tbvh_signed_distance_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                                tbvh_point *points, const tbvh_query *query);

/* The winding data for traverse.cl, if you do not use tiny_ocl.h. *size receives its size, and `bytes` all of it if
 * `capacity` is enough. It refuses curves, custom shapes and key frames. The bytes are for this version alone. */
TBVH_API tbvh_status tbvh_export_winding(const tbvh_bvh *bvh, void *bytes, size_t capacity, size_t *size);

#endif
