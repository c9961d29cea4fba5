/* The batch program in GLSL and HLSL. A ray is two quads of the inputs, and a sphere is one. */

#if defined(BATCH_INTERSECT)
#define RESULT tbvh_hit
#elif defined(BATCH_OCCLUDED)
#define RESULT uint
#else
#define RESULT tbvh_point
#endif

READ_BUFFER(1, vec4, inputs);
WRITE_BUFFER(2, RESULT, results);

#if defined(BATCH_EACH)
struct each_input {
    float time;
    uint mask, skip_prim, skip_instance;
};
READ_BUFFER(4, each_input, each);
#endif

tbvh_ray load_ray(uint index) {
    const vec4 origin = inputs[2u * index], dir = inputs[2u * index + 1u];
    return tbvh_make_ray(origin.xyz, dir.xyz, origin.w, dir.w);
}

void run(uint index, uint mask, uint cull) {
    tbvh_query query = tbvh_default_query();
    query.mask = mask;
    query.cull = cull;
    query.index = index;
#if defined(BATCH_EACH)
    query.time = each[index].time;
    query.mask = each[index].mask;
    query.skip = 1u;
    query.skip_prim = each[index].skip_prim;
    query.skip_instance = each[index].skip_instance;
#endif
    RESULT result;
#if defined(BATCH_INTERSECT)
    tbvh_intersect(load_ray(index), result, query);
#elif defined(BATCH_OCCLUDED)
    result = tbvh_occluded(load_ray(index), query) ? 1u : 0u;
#else
    tbvh_sphere sphere;
    sphere.center = inputs[index].xyz;
    sphere.radius = inputs[index].w;
    tbvh_closest_point(sphere, result, query);
#endif
    results[index] = result;
}
