/* ---- Deciding a hit ----
 *
 * The test is that of Woop, Benthin and Wald (2013). An instruction set shears a leaf's vertices, each the same way in
 * every triangle that shares it, and decides what it can from edge functions whose signs are certain. What it leaves
 * open is decided here in double precision, where the edge functions of floats have exact signs and cannot overflow. So
 * no ray slips through an edge, and none hits beside a sliver. */

/* What a query asks beyond the nearest triangle. Where there is nothing, a NULL pointer stands for it. */
struct tbvhi_rules {
    tbvh_query query; /* the mask is never 0 */
    const tbvh_ray *world_ray;
    size_t index;
    uint32_t instance;
    bool edges_once; /* a ray on a shared edge hits only one of its triangles */
    tbvh_cost *cost;
};

TBVHI_INLINE tbvhi_rules tbvhi_rules_for(const tbvh_query *query, const tbvh_ray *ray, size_t index) {
    tbvhi_rules rules = {{0, 0, TBVH_CULL_NONE, NULL, NULL}, ray, index, TBVH_NONE, false, NULL};
    if (query) rules.query = *query;
    if (!rules.query.mask) rules.query.mask = ~0u;
    return rules;
}

TBVHI_INLINE bool tbvhi_has_rules(const tbvh_query *query) {
    return query && (query->mask || query->cull != TBVH_CULL_NONE || query->filter);
}

TBVHI_INLINE void tbvhi_set_miss(tbvh_hit *hit, const tbvh_ray *ray) {
    hit->t = ray->tmax;
    hit->u = hit->v = 0.0f;
    hit->prim = hit->instance = TBVH_NONE;
}

TBVHI_INLINE uint64_t tbvhi_tie_rank(uint32_t instance, uint32_t prim) { return (uint64_t)instance << 32 | prim; }

/* Ties go to the lower numbers, so that the order of the visits does not show. */
TBVHI_INLINE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best) {
    if (TBVHI_RARELY(candidate->t == best->t))
        return best->prim != TBVH_NONE &&
               tbvhi_tie_rank(candidate->instance, candidate->prim) < tbvhi_tie_rank(best->instance, best->prim);
    return candidate->t < best->t;
}

TBVHI_INLINE bool tbvhi_passes_filter(const tbvhi_rules *rules, const tbvh_hit *candidate) {
    return !rules->query.filter || rules->query.filter(rules->query.user, rules->world_ray, rules->index, candidate);
}

/* The outcome for eight triangles, or eight rays. A test returns a bit for each lane that is hit between the ray's
 * ends, with t, u, v and `facing`, which is negative from the front. Eight bits higher, it marks those left open, with
 * their sheared vertices. */
typedef struct tbvhi_lanes {
    float t[8], u[8], v[8], facing[8];
    float x[3][8], y[3][8], z[3][8];
} tbvhi_lanes;

#define TBVHI_UNDECIDED_SHIFT 8u

/* Moves the ray by (e, e * e) for a vanishing e, and tells whether it is then inside the edges that it was exactly on.
 */
static bool tbvhi_owns_edges(const tbvhi_lanes *lanes, unsigned lane, const double edges[3], bool positive) {
    for (unsigned edge = 0; edge < 3; edge++) {
        const unsigned a = (edge + 1) % 3, b = (edge + 2) % 3;
        const float ay = lanes->y[a][lane], by = lanes->y[b][lane];
        if (edges[edge] == 0 && (ay != by ? ay > by : lanes->x[b][lane] > lanes->x[a][lane]) != positive) return false;
    }
    return true;
}

/* Decides a lane that was left open, and fills in its outcome if the ray's line hits. */
TBVHI_NOINLINE bool tbvhi_settle(tbvhi_lanes *lanes, unsigned lane, float dir_z, bool edges_once) {
    const double x0 = lanes->x[0][lane], x1 = lanes->x[1][lane], x2 = lanes->x[2][lane];
    const double y0 = lanes->y[0][lane], y1 = lanes->y[1][lane], y2 = lanes->y[2][lane];
    const double edges[3] = {x1 * y2 - y1 * x2, x2 * y0 - y2 * x0, x0 * y1 - y0 * x1};
    const double sum = edges[0] + edges[1] + edges[2], facing = sum * dir_z;
    if (edges[0] * sum < 0 || edges[1] * sum < 0 || edges[2] * sum < 0 || !(fabs(facing) > 0)) return false;
    if (edges_once && !tbvhi_owns_edges(lanes, lane, edges, sum > 0)) return false;
    const double per_facing = 1 / facing, per_sum = per_facing * dir_z;
    lanes->t[lane] =
        (float)((edges[0] * lanes->z[0][lane] + edges[1] * lanes->z[1][lane] + edges[2] * lanes->z[2][lane]) *
                per_facing);
    lanes->u[lane] = (float)(edges[1] * per_sum);
    lanes->v[lane] = (float)(edges[2] * per_sum);
    lanes->facing[lane] = facing < 0 ? -1.0f : 1.0f;
    return true;
}

TBVHI_NOINLINE bool tbvhi_meets_rules(const tbvhi_rules *rules, tbvh_hit candidate, float facing) {
    return rules->query.cull != (tbvhi_bits(facing) >> 31 ? TBVH_CULL_FRONT : TBVH_CULL_BACK) &&
           tbvhi_passes_filter(rules, &candidate);
}

/* Makes a triangle the hit, if it beats *hit and meets the rules. `bit` is one of those that the test returned. */
TBVHI_INLINE bool tbvhi_offer_triangle(tbvhi_lanes *lanes, unsigned bit, uint32_t prim, float dir_z, float tmin,
                                       const tbvhi_rules *rules, tbvh_hit *hit) {
    const unsigned lane = bit % TBVHI_UNDECIDED_SHIFT;
    if (TBVHI_RARELY(bit >= TBVHI_UNDECIDED_SHIFT) &&
        !(tbvhi_settle(lanes, lane, dir_z, rules && rules->edges_once) && lanes->t[lane] > tmin))
        return false;
    const tbvh_hit candidate = {lanes->t[lane], lanes->u[lane], lanes->v[lane], prim,
                                rules ? rules->instance : TBVH_NONE};
    if (!tbvhi_beats(&candidate, hit)) return false;
    if (rules && (rules->query.cull != TBVH_CULL_NONE || rules->query.filter) &&
        !tbvhi_meets_rules(rules, candidate, lanes->facing[lane]))
        return false;
    *hit = candidate;
    return true;
}
