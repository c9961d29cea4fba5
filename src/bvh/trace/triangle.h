/* ---- Deciding a hit ----
 *
 * The test is that of Woop, Benthin and Wald (2013). An instruction set shears a leaf's vertices, each the same way in
 * every triangle that shares it, and decides what it can from edge functions whose signs are certain. What it leaves
 * undecided is decided here in double precision, where the edge functions of floats have exact signs and cannot
 * overflow. So no ray slips through an edge, and none hits beside a sliver. */
#ifndef TBVHI_TRACE_TRIANGLE_H
#define TBVHI_TRACE_TRIANGLE_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../tree/tree.h"
#include "rules.h"

/* The outcome of testing eight triangles against a ray, or a triangle against eight rays. The test returns two bytes,
 * each with a bit for each lane:
 *
 *     bits 0 to 7    The lane is hit between the ray's ends. Its t, u, v and `facing` are filled in.
 *     bits 8 to 15   The lane is undecided. Its x, y and z are filled in, for tbvhi_settle. */
typedef struct tbvhi_lanes {
    float t[8], u[8], v[8];
    float facing[8];                 /* negative if the ray meets the front */
    float x[3][8], y[3][8], z[3][8]; /* the sheared vertices */
} tbvhi_lanes;

#define TBVHI_UNDECIDED_SHIFT 8u

/* Gives a ray that is exactly on an edge to just one of the triangles there. It imagines the ray moved by (e, e * e)
 * for a vanishingly small e, and tells whether the ray is then on the inner side of each edge that it was on.
 * `positive` is the sign of the edge functions inside the triangle. */
static bool tbvhi_owns_edges(const tbvhi_lanes *lanes, unsigned lane, const double edges[3], bool positive) {
    for (unsigned edge = 0; edge < 3; edge++) {
        const unsigned a = (edge + 1) % 3, b = (edge + 2) % 3;
        const float ay = lanes->y[a][lane], by = lanes->y[b][lane];
        if (edges[edge] == 0 && (ay != by ? ay > by : lanes->x[b][lane] > lanes->x[a][lane]) != positive) return false;
    }
    return true;
}

/* Decides an undecided lane, and fills in its outcome if the ray's line hits. */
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
    return rules->query.cull != (tbvhi_sign_bit(facing) ? TBVH_CULL_FRONT : TBVH_CULL_BACK) &&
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

#endif
