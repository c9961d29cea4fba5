/* The device's filter and shape functions, compiled after traverse.cl and callbacks.h. The query's buffers hold the
 * cut-out's table, the inputs' origins and the spheres. */

bool tbvh_filter(const tbvh_query *query, const tbvh_ray *ray, const tbvh_hit *candidate) {
    __global const float *alphas = (__global const float *)query->buffers[0];
    if (!alphas) return true;
    __global const float *stored = (__global const float *)query->buffers[1] + 3 * query->index;
    const float origin[3] = {stored[0], stored[1], stored[2]};
    return cut_out_accepts(alphas[alpha_index(candidate->prim, candidate->instance)], origin, ray, candidate);
}

bool tbvh_shape_intersect(const tbvh_query *query, uint tag, uint prim, const tbvh_ray *ray, tbvh_hit *hit) {
    return sphere_intersect(((__global const tbvh_sphere *)query->buffers[2])[tag + prim], ray, hit);
}

bool tbvh_shape_closest_point(const tbvh_query *query, uint tag, uint prim, float3 from, tbvh_point *point) {
    const float coordinates[3] = {from.x, from.y, from.z};
    return sphere_closest_point(((__global const tbvh_sphere *)query->buffers[2])[tag + prim], coordinates, point);
}
