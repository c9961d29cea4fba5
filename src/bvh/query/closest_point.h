/* ---- The closest point ----
 *
 * Boxes are measured in the tree's own space and in floats, as lower bounds. Triangles are measured in the world and in
 * doubles, so that an unevenly scaled instance gives the true nearest point. */

/* The point of a triangle nearest to `from`, as u and v; returns the squared distance. The edges are tried whenever the
 * foot of the perpendicular is not certainly inside, which also serves for slivers. */
static double tbvhi_nearest_on_triangle(double vertices[3][3], const double from[3], double *u, double *v) {
    double edges[3][3], to_point[3][3], normal[3], weights[3], across[3];
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_subtract(vertices[(i + 1) % 3], vertices[i], edges[i]);
        tbvhi_subtract(from, vertices[i], to_point[i]);
    }
    tbvhi_cross(edges[0], edges[1], normal);
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(edges[i], to_point[i], across);
        weights[i] = tbvhi_dot(across, normal); /* of the vertex opposite edge i */
    }
    if (weights[0] > 0 && weights[1] > 0 && weights[2] > 0) {
        const double height = tbvhi_dot(to_point[0], normal), sum = weights[0] + weights[1] + weights[2];
        *u = weights[2] / sum;
        *v = weights[0] / sum;
        return height * height / tbvhi_dot(normal, normal);
    }
    double best = DBL_MAX;
    *u = *v = 0;
    for (unsigned i = 0; i < 3; i++) {
        if (weights[i] > 0) continue;
        const double along = tbvhi_dot(to_point[i], edges[i]), length = tbvhi_dot(edges[i], edges[i]);
        const double share = along <= 0 ? 0 : along >= length ? 1 : along / length;
        for (unsigned axis = 0; axis < 3; axis++) across[axis] = to_point[i][axis] - share * edges[i][axis];
        const double squared = tbvhi_dot(across, across);
        if (!(squared < best)) continue;
        best = squared;
        *u = i == 0 ? share : i == 1 ? 1 - share : 0;
        *v = i == 0 ? 0 : i == 1 ? share : 1 - share;
    }
    return best;
}

/* A world point in an instance's space, and how far rounding may have moved it there on any axis. */
static float tbvhi_point_to_object(const tbvhi_instance_slot *instance, const double world[3], float local[3]) {
    double error = 0;
    for (unsigned axis = 0; axis < 3; axis++) {
        double sum = 0;
        for (unsigned i = 0; i < 3; i++) {
            const double term = instance->inverse[axis][i] * (world[i] - instance->inverse[i][3]);
            sum += term;
            error += fabs(term);
        }
        local[axis] = tbvhi_saturate(sum);
    }
    return tbvhi_saturate(error * (TBVHI_PAD / 4));
}

/* What one query keeps from tree to tree. */
typedef struct tbvhi_nearest {
    double center[3];
    tbvh_point *point;
    tbvhi_rules rules;
} tbvhi_nearest;

typedef struct tbvhi_point_walk {
    tbvhi_nearest *nearest;
    const tbvh_bvh *bvh;
    const float *transform;
    float center[3], slack; /* in the tree's space */
    float min_scale;
    float limit; /* the squared distance in that space beyond which nothing can win */
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_point_walk;

static void tbvhi_update_limit(tbvhi_point_walk *walk) {
    const float reach = (walk->nearest->point->distance / walk->min_scale + 2.0f * walk->slack) * (1.0f + TBVHI_PAD);
    walk->limit = reach * reach + FLT_MIN;
}

TBVHI_INLINE tbvhi_f4 tbvhi_add_squared_gap(tbvhi_f4 sum, tbvhi_f4 lo, tbvhi_f4 hi, float center) {
    const tbvhi_f4 at = tbvhi_f4_splat(center);
    const tbvhi_f4 gap = tbvhi_f4_max(tbvhi_f4_max(tbvhi_f4_sub(lo, at), tbvhi_f4_sub(at, hi)), tbvhi_f4_splat(0.0f));
    return tbvhi_f4_add(sum, tbvhi_f4_mul(gap, gap));
}

/* A bit for each child whose box is within the limit, and their squared distances. */
TBVHI_INLINE unsigned tbvhi_boxes_within(const tbvhi_node *node, const float center[3], float limit, uint32_t *keys) {
    unsigned beyond = 0;
    TBVHI_UNROLL
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_f4 squared = tbvhi_f4_splat(0.0f);
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++)
            squared = tbvhi_add_squared_gap(squared, tbvhi_f4_load(&node->planes[2 * axis][first]),
                                            tbvhi_f4_load(&node->planes[2 * axis + 1][first]), center[axis]);
        tbvhi_f4_store(keys + first, squared);
        beyond |= tbvhi_f4_less(tbvhi_f4_splat(limit), squared) << first;
    }
    return beyond ^ 255u;
}

TBVHI_STEP uint32_t tbvhi_nearest_node(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    const tbvhi_node *node = tbvhi_read_node(walk->bvh, link, &buffer);
    return tbvhi_order_by_insertion(node->links, keys, tbvhi_boxes_within(node, walk->center, walk->limit, keys),
                                    &walk->top);
}

/* Takes a candidate whose u, v and prim are set, if it is the nearest so far and the filter agrees. */
static void tbvhi_offer_point(tbvhi_point_walk *walk, tbvh_point candidate, const double position[3], double squared) {
    tbvhi_nearest *nearest = walk->nearest;
    tbvh_point *best = nearest->point;
    candidate.distance = (float)sqrt(squared);
    candidate.instance = nearest->rules.instance;
    if (!(candidate.distance <= best->distance) ||
        (candidate.distance == best->distance &&
         tbvhi_tie_rank(candidate.instance, candidate.prim) >= tbvhi_tie_rank(best->instance, best->prim)))
        return;
    tbvh_ray ray = {{0.0f, 0.0f, 0.0f}, 0.0f, {0.0f, 0.0f, 0.0f}, FLT_MAX};
    for (unsigned axis = 0; axis < 3; axis++) {
        candidate.position[axis] = (float)position[axis];
        ray.origin[axis] = (float)nearest->center[axis];
        ray.dir[axis] = (float)(position[axis] - nearest->center[axis]);
    }
    const tbvh_hit shown = {1.0f, candidate.u, candidate.v, candidate.prim, candidate.instance};
    tbvhi_rules rules = nearest->rules;
    rules.world_ray = &ray;
    if (!tbvhi_passes_filter(&rules, &shown)) return;
    *best = candidate;
    tbvhi_update_limit(walk);
}

/* The squared distances to the boxes of a leaf's triangles. */
TBVHI_INLINE void tbvhi_triangle_gaps(tbvhi_triangles leaf, const float center[3], float *gaps) {
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 squared = tbvhi_f4_splat(0.0f);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 corners[3] = {tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 0) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 1) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 2) + first)};
            const tbvhi_bounds span = tbvhi_triangle_bounds(corners);
            squared = tbvhi_add_squared_gap(squared, span.lo, span.hi, center[axis]);
        }
        tbvhi_f4_store(gaps + first, squared);
    }
}

/* Triangles are measured in the order of their boxes' distances, so that the first rules out most of the others. */
static void tbvhi_measure_triangles(tbvhi_point_walk *walk, uint32_t link) {
    tbvhi_triangle_buffer buffer;
    float gaps[TBVHI_MAX_LEAF];
    const tbvhi_triangles leaf = tbvhi_read_triangles(walk->bvh, link, &buffer);
    tbvhi_triangle_gaps(leaf, walk->center, gaps);
    for (uint32_t waiting = (1u << leaf.count) - 1; waiting;) {
        uint32_t key = UINT32_MAX;
        for (uint32_t lanes = waiting; lanes; lanes &= lanes - 1)
            key =
                tbvhi_minu(key, (tbvhi_magnitude_bits(gaps[tbvhi_lowest_bit(lanes)]) & ~7u) | tbvhi_lowest_bit(lanes));
        if (tbvhi_float(key & ~7u) > walk->limit) return;
        const uint32_t lane = key & 7u;
        waiting &= ~(1u << lane);
        double vertices[3][3], position[3], u, v;
        if (!tbvhi_world_triangle(leaf, lane, walk->transform, vertices)) continue;
        const double squared = tbvhi_nearest_on_triangle(vertices, walk->nearest->center, &u, &v);
        const double reach = walk->nearest->point->distance * (1.0 + TBVHI_PAD);
        if (squared > reach * reach) continue;
        for (unsigned axis = 0; axis < 3; axis++)
            position[axis] = vertices[0][axis] + u * (vertices[1][axis] - vertices[0][axis]) +
                             v * (vertices[2][axis] - vertices[0][axis]);
        const tbvh_point candidate = {{0.0f, 0.0f, 0.0f}, 0.0f, (float)u, (float)v, tbvhi_triangle_prim(leaf, lane), 0};
        tbvhi_offer_point(walk, candidate, position, squared);
    }
}

static void tbvhi_measure_shape(tbvhi_point_walk *walk, const tbvhi_shape_slot *shape) {
    const tbvh_shape_callbacks *callbacks = &walk->bvh->options.shapes;
    tbvh_point candidate;
    memset(&candidate, 0, sizeof candidate);
    if (!shape->live || !callbacks->closest_point ||
        !callbacks->closest_point(callbacks->user, walk->bvh->block.header->tag, shape->prim, walk->center, &candidate))
        return;
    double position[3], apart[3];
    tbvhi_to_world(walk->transform, candidate.position, position);
    tbvhi_subtract(position, walk->nearest->center, apart);
    candidate.prim = shape->prim;
    tbvhi_offer_point(walk, candidate, position, tbvhi_dot(apart, apart));
}

static void tbvhi_find_nearest(tbvhi_nearest *nearest, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

TBVHI_STEP uint32_t tbvhi_nearest_leaf(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    const tbvh_bvh *bvh = walk->bvh;
    const float limit = walk->limit;
    if (bvh->kind == TBVH_KIND_TRIANGLES) {
        tbvhi_measure_triangles(walk, link);
    } else if (bvh->kind == TBVH_KIND_SHAPES) {
        tbvhi_measure_shape(walk, tbvhi_shape_at(bvh, tbvhi_leaf_first(link)));
    } else {
        const tbvhi_instance_slot *instance = tbvhi_instance_at(bvh, tbvhi_leaf_first(link));
        if (instance->mask & walk->nearest->rules.query.mask)
            tbvhi_find_nearest(walk->nearest, bvh->blases.trees[instance->blas], instance);
        tbvhi_update_limit(walk);
    }
    if (walk->limit < limit) tbvhi_cull_stack(&walk->stack, &walk->top, walk->limit);
    return tbvhi_pop(&walk->top);
}

/* `instance` is where the tree is placed, or NULL. */
static void tbvhi_find_nearest(tbvhi_nearest *nearest, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_point_walk walk;
    walk.nearest = nearest;
    walk.bvh = bvh;
    walk.transform = instance ? instance->transform : NULL;
    walk.min_scale = instance ? instance->min_scale : 1.0f;
    for (unsigned axis = 0; axis < 3; axis++) walk.center[axis] = (float)nearest->center[axis];
    walk.slack = instance ? tbvhi_point_to_object(instance, nearest->center, walk.center) : 0.0f;
    walk.top = tbvhi_stack_start(&walk.stack);
    nearest->rules.instance = instance ? instance->instance : TBVH_NONE;
    tbvhi_update_limit(&walk);
    tbvhi_walk(&walk, tbvhi_nearest_node, tbvhi_nearest_leaf);
}

static bool tbvhi_sphere_is_usable(const tbvh_sphere *sphere) {
    return tbvhi_all_finite(sphere->center, 3) && !tbvhi_is_nan(sphere->radius) && sphere->radius >= 0.0f;
}

static bool tbvhi_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                const tbvh_query *query, size_t index) {
    const tbvh_sphere within = *sphere;
    const tbvh_point none = {
        {within.center[0], within.center[1], within.center[2]}, within.radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *point = none;
    if (!tbvhi_sphere_is_usable(&within)) return false;
    tbvhi_nearest nearest = {
        {within.center[0], within.center[1], within.center[2]}, point, tbvhi_rules_for(query, NULL, index)};
    tbvhi_find_nearest(&nearest, bvh, NULL);
    return point->prim != TBVH_NONE;
}

TBVH_API bool tbvh_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                 const tbvh_query *query) {
    return tbvhi_closest_point(bvh, sphere, point, query, 0);
}

typedef struct tbvhi_point_batch {
    const tbvh_bvh *bvh;
    const tbvh_sphere *spheres;
    tbvh_point *points;
    const tbvh_query *query;
} tbvhi_point_batch;

static void tbvhi_closest_point_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_point_batch *batch = (const tbvhi_point_batch *)context;
    for (size_t i = begin; i < end; i++)
        (void)tbvhi_closest_point(batch->bvh, &batch->spheres[i], &batch->points[i], batch->query, i);
}

TBVH_API tbvh_status tbvh_closest_point_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                              tbvh_point *points, const tbvh_query *query) {
    const tbvhi_point_batch batch = {bvh, spheres, points, query};
    const tbvhi_batch_job job = {tbvhi_closest_point_chunk, &batch, count};
    return tbvhi_run_batch(bvh, spheres, points, query, job);
}
