/* ---- Rays: preparing one, and testing it against a triangle or a shape ---- */

/* The ray in the space of the tree that it is in. `origin`, `slope` and `t_per_z` are in the sheared space of Woop,
 * Benthin and Wald (2013), whose x, y and z are a triangle's words number `rows`. */
typedef struct tbvhi_tracer {
    float3 origin;
    float2 slope;
    float t_per_z;
    uint3 rows;
    float unit, start; /* the probe's limit is t * unit - start */
} tbvhi_tracer;

static inline tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {
    const tbvh_ray ray = {{origin.x, origin.y, origin.z}, tmin, {dir.x, dir.y, dir.z}, tmax};
    return ray;
}

TBVHI_INLINE void tbvhi_shorten(tbvhi_probe *probe, const tbvhi_tracer *tracer, float t) {
    probe->limit = as_int(fmax(fma(t, tracer->unit, -tracer->start), FLT_MIN));
}

/* False if the ray can hit nothing. `t` is where it ends, and `magnitude` the tree's largest coordinate. */
TBVHI_INLINE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, float magnitude, tbvhi_probe *probe,
                                    tbvhi_tracer *tracer) {
    const float3 origin = tbvhi_vector(ray->origin), dir = tbvhi_vector(ray->dir);
    const float length = tbvhi_largest(fabs(dir)), reach = fmax(tbvhi_largest(fabs(origin)), magnitude);
    const float per_length = 1.0f / length;
    const float3 unit_dir = dir * per_length;
    const bool along_x = fabs(dir.x) == length, along_y = !along_x && fabs(dir.y) == length;
    tracer->rows = along_x ? (uint3)(1, 2, 0) : along_y ? (uint3)(2, 0, 1) : (uint3)(0, 1, 2);
    tracer->origin = along_x ? origin.yzx : along_y ? origin.zxy : origin;
    tracer->t_per_z = copysign(per_length, along_x ? dir.x : along_y ? dir.y : dir.z);
    tracer->slope = (along_x ? dir.yz : along_y ? dir.zx : dir.xy) * tracer->t_per_z;

    /* No component counts as less than 2^-80 of the largest, and vast scenes are scaled down, so that nothing
     * overflows. */
    const float rescale = reach > 0x1p35f ? 0x1p-93f : 1.0f;
    const float start = fmax(ray->tmin * length * rescale, -2.5f * rescale * reach);
    const float3 steps = copysign(fmax(fabs(unit_dir), 0x1p-80f), dir);
    probe->scale = rescale * (float3)(tbvhi_reciprocal(steps.x), tbvhi_reciprocal(steps.y), tbvhi_reciprocal(steps.z));
    probe->offset = fma(-origin, probe->scale, (float3)(-start));
    probe->slack = fma(2.0f * TBVHI_SLACK, fabs(start), TBVHI_UNDERFLOW);
    tracer->unit = length * rescale * (1.0f + TBVHI_SLACK);
    tracer->start = start - probe->slack;
    tbvhi_shorten(probe, tracer, t);
    /* The sum is a NaN if the direction is zero, or if it or the origin is not finite. */
    return tbvhi_dot(origin * 0.0f, unit_dir) == 0.0f && ray->tmin < t;
}

/* a.x * b.y - a.y * b.x with the right sign, by Kahan's method. */
TBVHI_INLINE float tbvhi_edge(float2 a, float2 b) {
    const float product = a.y * b.x;
    return fma(a.x, b.y, -product) + fma(-a.y, b.x, product);
}

TBVHI_INLINE float3 tbvhi_edges(float3 x, float3 y) {
    const float2 a = (float2)(x.x, y.x), b = (float2)(x.y, y.y), c = (float2)(x.z, y.z);
    return (float3)(tbvhi_edge(b, c), tbvhi_edge(c, a), tbvhi_edge(a, b));
}

TBVHI_INLINE bool tbvhi_signs_differ(float3 v) {
    return (fmin(fmin(v.x, v.y), v.z) < 0.0f) & (tbvhi_largest(v) > 0.0f);
}

/* Ties go to the lower numbers, so that the order of the visits does not show. A miss wins a tie at tmax. */
TBVHI_INLINE bool tbvhi_wins_tie(uint instance, uint prim, uint best_instance, uint best_prim) {
    return TBVH_INSTANCES && instance != best_instance ? (int)instance < (int)best_instance
                                                       : (int)prim < (int)best_prim;
}

TBVHI_INLINE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best, const int goal) {
    return (candidate->t < best->t) |
           (goal != TBVHI_ANY_HIT && candidate->t == best->t &&
            tbvhi_wins_tie(candidate->instance, candidate->prim, best->instance, best->prim));
}

TBVHI_INLINE bool tbvhi_passes_filter(const tbvh_query *query, const tbvh_ray *ray, const tbvh_hit *candidate) {
#if TBVH_FILTER
    return tbvh_filter(query, ray, candidate);
#else
    (void)query, (void)ray, (void)candidate;
    return true;
#endif
}

/* Makes the triangle the hit, if it is hit, beats *hit and meets the query. `ray` is in the world. */
TBVHI_INLINE bool tbvhi_trace_triangle(tbvhi_words bvh, uint triangle, const tbvhi_tracer *tracer, const tbvh_ray *ray,
                                       uint instance, const tbvh_query *query, const int goal, tbvh_hit *hit) {
    const uint4 x_row = tbvhi_load(bvh + (triangle + tracer->rows.x)),
                y_row = tbvhi_load(bvh + (triangle + tracer->rows.y)),
                z_row = tbvhi_load(bvh + (triangle + tracer->rows.z));
    const float3 z = as_float3(z_row.xyz) - tracer->origin.z;
    const float3 x = fma((float3)(-tracer->slope.x), z, as_float3(x_row.xyz) - tracer->origin.x);
    const float3 y = fma((float3)(-tracer->slope.y), z, as_float3(y_row.xyz) - tracer->origin.y);
    float3 weights = tbvhi_edges(x, y);
    if (tbvhi_signs_differ(weights)) return false;
    float sum = weights.x + weights.y + weights.z;

    if (!(fabs(sum) > 0x1p-90f && fabs(sum) < 0x1p120f)) {
        /* The products left the range of floats. A power of two brings them back, and changes no sign. */
        const float largest = fmax(tbvhi_largest(fabs(x)), tbvhi_largest(fabs(y)));
        const float rescale = largest > 0x1p50f ? 0x1p-70f : largest < 0x1p-20f ? 0x1p75f : 1.0f;
        weights = tbvhi_edges(x * rescale, y * rescale);
        sum = weights.x + weights.y + weights.z;
        if (tbvhi_signs_differ(weights) || !(fabs(sum) >= FLT_MIN)) return false;
    }
    const float per_sum = tbvhi_reciprocal(sum), u = weights.y * per_sum, v = weights.z * per_sum;
    const tbvh_hit candidate = {fma(u, z.y - z.x, fma(v, z.z - z.x, z.x)) * tracer->t_per_z, u, v, z_row.w, instance};
    const uint side = (as_uint(sum) ^ as_uint(tracer->t_per_z)) >> 31 ? TBVH_CULL_FRONT : TBVH_CULL_BACK;
    if (!((candidate.t > ray->tmin) & tbvhi_beats(&candidate, hit, goal) & (side != query->cull)) ||
        !tbvhi_passes_filter(query, ray, &candidate))
        return false;
    *hit = candidate;
    return true;
}

/* `local_ray` is `ray` in the shape's space. */
TBVHI_INLINE bool tbvhi_trace_shape(tbvhi_words shape, uint tag, tbvh_ray local_ray, const tbvh_ray *ray, uint instance,
                                    const tbvh_query *query, const int goal, tbvh_hit *hit) {
#if TBVH_SHAPES
    const uint4 ids = tbvhi_load(shape + 1);
    local_ray.tmax = hit->prim == TBVH_NONE ? hit->t : nextafter(hit->t, FLT_MAX); /* lets a tie through */
    for (tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0}; ids.w; local_ray.tmin = candidate.t) {
        if (!tbvh_shape_intersect(query, tag, ids.z, &local_ray, &candidate)) break;
        candidate.prim = ids.z;
        candidate.instance = instance;
        if (!(candidate.t > local_ray.tmin) || !tbvhi_beats(&candidate, hit, goal)) break;
        if (!tbvhi_passes_filter(query, ray, &candidate)) continue;
        *hit = candidate;
        return true;
    }
#else
    (void)shape, (void)tag, (void)local_ray, (void)ray, (void)instance, (void)query, (void)goal, (void)hit;
#endif
    return false;
}
