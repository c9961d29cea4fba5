/* The batch program in CUDA. A ray is two quads of the inputs, and a sphere is one. */

#if defined(BATCH_INTERSECT)
typedef tbvh_hit batch_result;
#elif defined(BATCH_OCCLUDED)
typedef unsigned batch_result;
#else
typedef tbvh_point batch_result;
#endif

RUN_KERNEL(float4, batch_result) {
    const unsigned index = launch_index(constants);
    if (index >= constants.count) return;
    tbvh_device_query query = {};
    query.mask = constants.mask;
    query.cull = constants.cull;
    query.index = index;
    query.buffers[0] = extras;
#if defined(BATCH_EACH)
    query.time = __uint_as_float(each[index].x);
    query.mask = each[index].y;
    query.skip = 1;
    query.skip_prim = each[index].z;
    query.skip_instance = each[index].w;
#endif
    batch_result result;
#if defined(BATCH_CLOSEST_POINT)
    const float4 given = inputs[index];
    const tbvh_sphere sphere = {{given.x, given.y, given.z}, given.w};
    tbvh_closest_point(bvh, &sphere, &result, &query);
#else
    const float4 origin = inputs[2 * (size_t)index], dir = inputs[2 * (size_t)index + 1];
    const tbvh_ray ray =
        tbvh_make_ray(make_float3(origin.x, origin.y, origin.z), make_float3(dir.x, dir.y, dir.z), origin.w, dir.w);
#if defined(BATCH_INTERSECT)
    tbvh_intersect(bvh, &ray, &result, &query);
#else
    result = tbvh_occluded(bvh, &ray, &query);
#endif
#endif
    results[index] = result;
}
