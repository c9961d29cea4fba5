/* ---- The traversal loop, for every layout and every query ---- */

/* Where a walk is: in the top level or a lone tree, or in the tree of an instance. */
typedef struct tbvhi_level {
    tbvhi_words header;
    uint slots; /* from the start of the buffer */
    uint kind, instance;
    tbvh_ray ray; /* in this tree's space; for a point, only the origin counts */
    tbvhi_probe probe;
    tbvhi_tracer tracer;
    tbvhi_seeker seeker;
} tbvhi_level;

/* Enters the tree that the slot `instance` places, or with null the root. False if nothing can be found there. */
TBVHI_INLINE bool tbvhi_enter(tbvhi_level *level, tbvhi_words bvh, tbvhi_words instance, uint4 ids, const tbvh_ray *ray,
                              float t, const int goal) {
    level->header = instance ? bvh + ids.z : bvh;
    const uint4 header = tbvhi_load(level->header);
    level->slots = (instance ? ids.z : 0) + header.z;
    level->kind = header.y;
    level->instance = instance ? ids.x : TBVH_NONE;
    level->ray = *ray;
    const bool has_shapes = goal == TBVHI_CLOSEST_POINT ? TBVH_SHAPE_POINTS : TBVH_SHAPES;
    const bool known = header.x == TBVH_LAYOUT &&
                       (header.y == TBVHI_TRIANGLES || (header.y == TBVHI_SHAPES ? has_shapes : TBVH_INSTANCES));
    if (goal == TBVHI_CLOSEST_POINT) {
        const float3 center = tbvhi_vector(ray->origin);
        tbvhi_prepare_point(center, t, instance, &level->probe, &level->seeker);
        return known && all(isfinite(center)) && t >= 0.0f;
    }
    if (instance) {
        float4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        level->ray = tbvh_make_ray(tbvhi_to_object(inverse, tbvhi_vector(ray->origin), true),
                                   tbvhi_to_object(inverse, tbvhi_vector(ray->dir), false), ray->tmin, ray->tmax);
    }
    return tbvhi_prepare_ray(&level->ray, t, as_float(header.w), &level->probe, &level->tracer) & known;
}

/* Tests one triangle or shape, and narrows the search if it is the best so far. */
TBVHI_INLINE bool tbvhi_test_slot(tbvhi_level *level, tbvhi_words bvh, uint slot, const tbvh_ray *ray,
                                  const tbvh_query *query, const int goal, tbvh_hit *hit, float3 *position) {
    const bool is_shape = (TBVH_SHAPES || TBVH_SHAPE_POINTS) && level->kind == TBVHI_SHAPES;
    const uint word = level->slots + slot * (is_shape ? TBVHI_SHAPE_WORDS : TBVHI_TRIANGLE_WORDS);
    const uint tag = is_shape ? tbvhi_load(level->header + 1).x : 0;
    if (goal == TBVHI_CLOSEST_POINT) {
        const float3 center = tbvhi_vector(ray->origin);
        if (is_shape ? !tbvhi_seek_shape(bvh + word, tag, &level->seeker, center, level->probe.offset, level->instance,
                                         query, hit, position)
                     : !tbvhi_seek_triangle(bvh + word, &level->seeker, center, level->instance, query, hit, position))
            return false;
        tbvhi_narrow(&level->probe, &level->seeker, hit->t);
        return true;
    }
    if (is_shape ? !tbvhi_trace_shape(bvh + word, tag, level->ray, ray, level->instance, query, goal, hit)
                 : !tbvhi_trace_triangle(bvh, word, &level->tracer, ray, level->instance, query, goal, hit))
        return false;
    tbvhi_shorten(&level->probe, &level->tracer, hit->t);
    return true;
}

/* Work-items that run in step pay for a primitive test whenever one of them needs it, so each turn of the loop visits
 * up to TBVH_NODE_STEPS nodes and then up to TBVH_PRIM_STEPS primitives. */
TBVHI_INLINE bool tbvhi_walk(tbvhi_words bvh, const tbvh_ray *ray, const tbvh_query *given, const int goal,
                             tbvh_hit *hit, float3 *position) {
    const tbvh_query defaults = {0, TBVH_CULL_NONE, 0, {0, 0, 0, 0}};
    const tbvh_query query = given ? *given : defaults;
    const tbvh_hit miss = {ray->tmax, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *hit = miss;
    tbvhi_level level;
    if (!tbvhi_enter(&level, bvh, 0, (uint4)(0), ray, hit->t, goal)) return false;

    uint2 stack[(1 + TBVH_INSTANCES) * TBVHI_STACK_SIZE];
    tbvhi_top top = (tbvhi_top)stack;
    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor;
    for (;;) {
#pragma unroll
        for (int step = 0; step < TBVH_NODE_STEPS; step++)
            if (tbvhi_at_node(&cursor))
                tbvhi_visit_node(&cursor, &top, level.header + TBVHI_HEADER_WORDS, &level.probe, goal);
#pragma unroll
        for (int step = 0; step < TBVH_PRIM_STEPS; step++) {
            if (!tbvhi_at_slot(&cursor)) continue;
            const uint slot = tbvhi_slot(&cursor);
            if (TBVH_INSTANCES && level.kind == TBVHI_INSTANCES) {
                const tbvhi_words instance = bvh + (level.slots + slot * TBVHI_INSTANCE_WORDS);
                const uint4 ids = tbvhi_load(instance + 3);
                tbvhi_next_slot(&cursor, &top, &level.probe, goal);
                if (ids.y & (query.mask ? query.mask : ~0u)) {
                    outside = cursor;
                    cursor = tbvhi_enter(&level, bvh, instance, ids, ray, hit->t, goal) ? tbvhi_begin(&top, goal)
                                                                                        : tbvhi_done();
                }
            } else {
                const bool found = tbvhi_test_slot(&level, bvh, slot, ray, &query, goal, hit, position);
                tbvhi_next_slot(&cursor, &top, &level.probe, goal);
                if (found && goal == TBVHI_ANY_HIT) cursor = outside = tbvhi_done();
            }
        }
        if (tbvhi_is_done(&cursor)) {
            if (!TBVH_INSTANCES || level.instance == TBVH_NONE || tbvhi_is_done(&outside)) break;
            cursor = outside;
            (void)tbvhi_enter(&level, bvh, 0, (uint4)(0), ray, hit->t, goal);
        }
    }
    return hit->prim != TBVH_NONE;
}

static inline bool tbvh_intersect(__global const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                  const tbvh_query *query) {
    return tbvhi_walk(bvh, ray, query, TBVHI_CLOSEST_HIT, hit, 0);
}

static inline bool tbvh_occluded(__global const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query) {
    tbvh_hit hit;
    return tbvhi_walk(bvh, ray, query, TBVHI_ANY_HIT, &hit, 0);
}

static inline bool tbvh_closest_point(__global const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                      const tbvh_query *query) {
    float3 position = tbvhi_vector(sphere->center);
    const tbvh_ray around = tbvh_make_ray(position, (float3)(0.0f), 0.0f, sphere->radius);
    tbvh_hit hit;
    const bool found = tbvhi_walk(bvh, &around, query, TBVHI_CLOSEST_POINT, &hit, &position);
    const tbvh_point result = {{position.x, position.y, position.z}, hit.t, hit.u, hit.v, hit.prim, hit.instance};
    *point = result;
    return found;
}
