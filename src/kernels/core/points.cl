/* ---- Closest points. Boxes are measured in the tree's own space, as lower bounds, and primitives in the world. ----
 */

typedef struct tbvhi_seeker {
    float4 transform[3];
    float shrink; /* no length in the world is less than this times its length in the tree */
    float slack;  /* how far rounding may have moved the centre in the tree's space */
} tbvhi_seeker;

TBVHI_INLINE void tbvhi_narrow(tbvhi_probe *probe, const tbvhi_seeker *seeker, float distance) {
    const float reach = (distance / seeker->shrink + seeker->slack) * (1.0f + TBVHI_SLACK);
    probe->limit =
        as_int(fmin(fma(reach, reach, FLT_MIN), INFINITY)); /* a NaN could be negative, and pop the whole stack */
}

/* `instance` is the slot that places the tree, or null. */
TBVHI_INLINE void tbvhi_prepare_point(float3 center, float distance, tbvhi_words instance, tbvhi_probe *probe,
                                      tbvhi_seeker *seeker) {
    probe->offset = center;
    seeker->shrink = 1.0f;
    seeker->slack = 0.0f;
    if (instance) {
        float4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        tbvhi_load_rows(instance + 4, seeker->transform);
        const float3 apart = fabs(center - (float3)(inverse[0].w, inverse[1].w, inverse[2].w));
        probe->offset = tbvhi_to_object(inverse, center, true);
        seeker->shrink = as_float(tbvhi_load(instance + 7).x);
        seeker->slack =
            TBVHI_PAD * tbvhi_dot(fabs(inverse[0].xyz) + fabs(inverse[1].xyz) + fabs(inverse[2].xyz), apart);
    }
    tbvhi_narrow(probe, seeker, distance);
}

/* Keeps the point of the edge from a to b if it is nearer to 0 than `best`, which holds u, v and a squared distance. */
TBVHI_INLINE float3 tbvhi_try_edge(float3 best, float3 a, float3 b, float2 a_uv, float2 b_uv) {
    const float3 edge = b - a;
    const float share = clamp(-tbvhi_dot(a, edge) / fmax(tbvhi_dot(edge, edge), FLT_MIN), 0.0f, 1.0f);
    const float3 point = fma((float3)(share), edge, a);
    const float squared = tbvhi_dot(point, point);
    return squared < best.z ? (float3)(a_uv + share * (b_uv - a_uv), squared) : best;
}

/* Accurate to the last bits in each component, which the normal of a sliver needs. */
TBVHI_INLINE float3 tbvhi_cross(float3 a, float3 b) {
    return (float3)(tbvhi_edge(a.yz, b.yz), tbvhi_edge(a.zx, b.zx), tbvhi_edge(a.xy, b.xy));
}

/* The power of two that brings `size` to between 1 and 4, so that fourth powers stay in range. */
TBVHI_INLINE float tbvhi_normalizer(float size) {
    return as_float(0x7f000000u - min(as_uint(size) & 0x7f800000u, 0x7e800000u));
}

/* u and v of the triangle's point nearest to 0, and its distance. */
TBVHI_INLINE float3 tbvhi_nearest_on_triangle(float3 a, float3 b, float3 c) {
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fmax(fabs(a), fabs(b)), fabs(c))));
    a *= rescale;
    b *= rescale;
    c *= rescale;
    const float3 first = b - a, second = c - a;
    float3 normal = tbvhi_cross(first, second);
    normal *= tbvhi_normalizer(tbvhi_largest(fabs(normal)));
    const float3 weights = (float3)(tbvhi_dot(tbvhi_cross(b, c - b), normal), tbvhi_dot(tbvhi_cross(second, a), normal),
                                    tbvhi_dot(tbvhi_cross(a, first), normal));
    float3 best = (float3)(0.0f, 0.0f, INFINITY);
    if (weights.x > 0.0f && weights.y > 0.0f && weights.z > 0.0f) {
        const float height = tbvhi_dot(a, normal);
        best = (float3)(weights.yz / (weights.x + weights.y + weights.z), height * height / tbvhi_dot(normal, normal));
    } else {
        best = tbvhi_try_edge(best, a, b, (float2)(0.0f, 0.0f), (float2)(1.0f, 0.0f));
        best = tbvhi_try_edge(best, b, c, (float2)(1.0f, 0.0f), (float2)(0.0f, 1.0f));
        best = tbvhi_try_edge(best, c, a, (float2)(0.0f, 1.0f), (float2)(0.0f, 0.0f));
    }
    return (float3)(best.xy, sqrt(best.z) / rescale);
}

/* The walk keeps the best point as a hit whose t is the distance, with its position beside it. */
TBVHI_INLINE bool tbvhi_offer_point(const tbvh_hit *candidate, float3 position, float3 center, const tbvh_query *query,
                                    tbvh_hit *best, float3 *best_position) {
    const bool first_at_radius = best->prim == TBVH_NONE && candidate->t == best->t;
    if (!first_at_radius && !tbvhi_beats(candidate, best, TBVHI_CLOSEST_POINT)) return false;
    const tbvh_ray ray = tbvh_make_ray(center, position - center, 0.0f, FLT_MAX);
    const tbvh_hit shown = {1.0f, candidate->u, candidate->v, candidate->prim, candidate->instance};
    if (!tbvhi_passes_filter(query, &ray, &shown)) return false;
    *best = *candidate;
    *best_position = position;
    return true;
}

TBVHI_INLINE float3 tbvhi_seen_in_world(const tbvhi_seeker *seeker, uint instance, float3 point) {
    return TBVH_INSTANCES && instance != TBVH_NONE ? tbvhi_transform(seeker->transform, point, 1.0f) : point;
}

TBVHI_INLINE bool tbvhi_seek_triangle(tbvhi_words triangle, const tbvhi_seeker *seeker, float3 center, uint instance,
                                      const tbvh_query *query, tbvh_hit *best, float3 *best_position) {
    const uint4 x = tbvhi_load(triangle), y = tbvhi_load(triangle + 1), z = tbvhi_load(triangle + 2);
    const uint3 any_bits = x.xyz | y.xyz | z.xyz;
    if (!(any_bits.x | any_bits.y | any_bits.z)) return false;
    const float3 a = tbvhi_seen_in_world(seeker, instance, as_float3((uint3)(x.x, y.x, z.x)));
    const float3 b = tbvhi_seen_in_world(seeker, instance, as_float3((uint3)(x.y, y.y, z.y)));
    const float3 c = tbvhi_seen_in_world(seeker, instance, as_float3((uint3)(x.z, y.z, z.z)));
    const float3 nearest = tbvhi_nearest_on_triangle(a - center, b - center, c - center);
    const tbvh_hit candidate = {nearest.z, nearest.x, nearest.y, x.w, instance};
    return tbvhi_offer_point(&candidate, fma((float3)(nearest.x), b - a, fma((float3)(nearest.y), c - a, a)), center,
                             query, best, best_position);
}

TBVHI_INLINE bool tbvhi_seek_shape(tbvhi_words shape, uint tag, const tbvhi_seeker *seeker, float3 center,
                                   float3 local_center, uint instance, const tbvh_query *query, tbvh_hit *best,
                                   float3 *best_position) {
#if TBVH_SHAPE_POINTS
    const uint4 ids = tbvhi_load(shape + 1);
    tbvh_point point = {{0.0f, 0.0f, 0.0f}, 0.0f, 0.0f, 0.0f, 0, 0};
    if (!ids.w || !tbvh_shape_closest_point(query, tag, ids.z, local_center, &point)) return false;
    const float3 position = tbvhi_seen_in_world(seeker, instance, tbvhi_vector(point.position));
    const tbvh_hit candidate = {distance(position, center), point.u, point.v, ids.z, instance};
    return tbvhi_offer_point(&candidate, position, center, query, best, best_position);
#else
    (void)shape, (void)tag, (void)seeker, (void)center, (void)local_center, (void)instance, (void)query, (void)best,
        (void)best_position;
    return false;
#endif
}
