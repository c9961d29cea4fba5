/* A kernel as a user would write it, on traverse.cl's functions. */
__kernel void own_kernel(__global const tbvh_bvh *bvh, __global const float *rays, __global tbvh_hit *hits,
                         __global uchar *occluded, __global const tbvh_sphere *spheres, __global tbvh_point *points,
                         uint count, uint mask) {
    const size_t i = get_global_id(0);
    if (i >= count) return;
    const float8 r = vload8(i, rays);
    const tbvh_ray ray = tbvh_make_ray(r.s012, r.s456, r.s3, r.s7);
    const tbvh_sphere sphere = spheres[i];
    tbvh_query masked = {0}; /* Mesa 22's compiler crashes on a list of a variable and null pointers. */
    masked.mask = mask;
    tbvh_hit hit;
    tbvh_point point;
    const bool any_hit = tbvh_intersect(bvh, &ray, &hit, &masked);
    const bool any_point = tbvh_closest_point(bvh, &sphere, &point, &masked);
    hits[i] = hit;
    points[i] = point;
    occluded[i] = (uchar)(tbvh_occluded(bvh, &ray, &masked) | any_hit << 1 | any_point << 2);
}
