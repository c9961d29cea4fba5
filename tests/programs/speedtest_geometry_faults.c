/* As speedtest_faults.c, for the part "geometry". The faults that lose something show only to brute force. */
#include "speedtest_faults.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stddef.h>
#include <stdint.h>

tbvh_status __real_tbvh_winding_number_batch(const tbvh_bvh *, const float *, size_t, float *, const tbvh_query *);
tbvh_status __real_tbvh_signed_distance_batch(const tbvh_bvh *, const tbvh_sphere *, size_t, tbvh_point *,
                                              const tbvh_query *);

tbvh_status __wrap_tbvh_winding_number_batch(const tbvh_bvh *bvh, const float *points, size_t count, float *windings,
                                             const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_winding_number_batch(bvh, points, count, windings, query);
    if (fault_is("inexact")) windings[0] += 0.1f;
    return status;
}

tbvh_status __wrap_tbvh_signed_distance_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                              tbvh_point *points, const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_signed_distance_batch(bvh, spheres, count, points, query);
    if (fault_is("inexact")) points[count - 1].distance *= 1.01f;
    for (size_t i = 0; fault_is("lost") && i < count; i++) points[i].distance = fabsf(points[i].distance);
    return status;
}
