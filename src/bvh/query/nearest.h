/* ---- The nearest point so far, and measuring primitives against it ----
 *
 * They are measured in the world and in doubles, so that an unevenly scaled instance gives the true nearest point, and
 * they are compared before their distances are rounded. */
#ifndef TBVHI_QUERY_NEAREST_H
#define TBVHI_QUERY_NEAREST_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/keys.h"
#include "../base/vector3.h"
#include "../base/cone.h"
#include "../base/time.h"
#include "../base/transform.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../tree/kind_shapes.h"
#include "../tree/kind_instances.h"
#include "../tree/indexed_slots.h"
#include "../trace/walk.h"
#include "../trace/rules.h"
#include "distance.h"
#include "gauge.h"

/* What one query keeps from tree to tree. */
typedef struct tbvhi_nearest {
    double center[3];
    float radius;
    tbvh_point *point; /* the best so far */
    tbvhi_spot spot;   /* its position before rounding */
    tbvhi_rules rules;
    const tbvhi_gauge *root_gauge;
} tbvhi_nearest;

typedef struct tbvhi_point_walk {
    tbvhi_gauge gauge;
    tbvhi_nearest *nearest;
    const tbvh_bvh *bvh;
    const tbvhi_instance_slot *instance; /* that the tree is seen through, as the world sees it, or NULL */
    const float *transform;              /* of that */
    tbvhi_moment moment;
    float center[3]; /* in the tree's space */
    float limit;     /* the key beyond which nothing can win */
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_point_walk;

/* False if nothing in the tree can win. */
static bool tbvhi_update_limit(tbvhi_point_walk *walk) {
    const tbvhi_nearest *nearest = walk->nearest;
    const double key = nearest->point->prim == TBVH_NONE
                           ? tbvhi_key_of_radius(&walk->gauge, nearest->center, nearest->radius)
                           : tbvhi_key_of_spot(&walk->gauge, nearest->center, &nearest->spot);
    walk->limit = tbvhi_maxf((float)(key * (1.0 + TBVHI_KEY_ERROR)), 0.0f) + FLT_MIN;
    return key >= 0;
}

/* Points whose distances differ by no more than the rounding of doubles are a tie. */
static bool tbvhi_is_nearer(const tbvhi_nearest *nearest, const tbvhi_spot *spot, uint32_t prim) {
    const tbvh_point *best = nearest->point;
    if (best->prim == TBVH_NONE) return true;
    double doubt;
    const double excess = tbvhi_excess(spot, &nearest->spot, nearest->center, &doubt);
    if (fabs(excess) > doubt) return excess < 0;
    return tbvhi_tie_rank(nearest->rules.instance, prim) < tbvhi_tie_rank(best->instance, best->prim);
}

/* Takes a candidate whose u, v and prim are set, if it is the nearest so far and the filter agrees. */
static void tbvhi_offer_point(tbvhi_point_walk *walk, tbvh_point candidate, const tbvhi_spot *spot, double squared) {
    tbvhi_nearest *nearest = walk->nearest;
    if (!tbvhi_is_nearer(nearest, spot, candidate.prim) || !tbvhi_is_seen(&nearest->rules, walk->bvh, candidate.prim))
        return;
    candidate.distance = (float)sqrt(squared);
    candidate.instance = nearest->rules.instance;
    if (!(candidate.distance <= nearest->radius)) return;
    tbvh_ray ray = {{0.0f, 0.0f, 0.0f}, 0.0f, {0.0f, 0.0f, 0.0f}, FLT_MAX};
    for (unsigned axis = 0; axis < 3; axis++) {
        candidate.position[axis] = (float)spot->at[axis];
        ray.origin[axis] = (float)nearest->center[axis];
        ray.dir[axis] = (float)(spot->at[axis] - nearest->center[axis]);
    }
    const tbvh_hit shown = {1.0f, candidate.u, candidate.v, candidate.prim, candidate.instance};
    tbvhi_rules rules = nearest->rules;
    rules.world_ray = &ray;
    if (!tbvhi_passes_filter(&rules, &shown)) return;
    *nearest->point = candidate;
    nearest->spot = *spot;
    (void)tbvhi_update_limit(walk);
}

/* Triangles are measured in the order of their keys, so that the first rules out most of the others. */
TBVHI_NOINLINE void tbvhi_measure_triangles(tbvhi_point_walk *walk, tbvhi_triangles leaf, const float *keys,
                                            unsigned waiting) {
    while (waiting) {
        uint32_t key = UINT32_MAX;
        for (uint32_t lanes = waiting; lanes; lanes &= lanes - 1) {
            const unsigned candidate = tbvhi_lowest_bit(lanes);
            key = tbvhi_minu(key, tbvhi_key(fabsf(keys[candidate]), candidate, TBVHI_LEAF_COUNT_BITS));
        }
        if (tbvhi_key_value(key, TBVHI_LEAF_COUNT_BITS) > walk->limit) return;
        const uint32_t lane = tbvhi_key_index(key, TBVHI_LEAF_COUNT_BITS);
        waiting &= ~(1u << lane);
        double vertices[3][3], u, v;
        if (!tbvhi_world_triangle(leaf, lane, walk->transform, vertices)) continue;
        const double squared = tbvhi_nearest_on_triangle(vertices, walk->nearest->center, &u, &v);
        const double reach = walk->nearest->point->distance * (1.0 + TBVHI_PAD);
        if (squared > reach * reach) continue;
        const tbvhi_spot spot = tbvhi_spot_on_triangle(vertices, u, v);
        const tbvh_point candidate = {{0.0f, 0.0f, 0.0f}, 0.0f, (float)u, (float)v, tbvhi_triangle_prim(leaf, lane), 0};
        tbvhi_offer_point(walk, candidate, &spot, squared);
    }
}

/* The callback's rounding can leave its point just outside the shape's box, where a search would not look for it. */
static void tbvhi_measure_shape(tbvhi_point_walk *walk, const tbvhi_shape_slot *shape) {
    const tbvh_shape_callbacks *callbacks = &walk->bvh->options.shapes;
    tbvh_point candidate;
    memset(&candidate, 0, sizeof candidate);
    if (!shape->live || !callbacks->closest_point ||
        !callbacks->closest_point(callbacks->user, walk->bvh->block.header->tag, shape->prim, walk->center,
                                  &candidate) ||
        !tbvhi_all_finite(candidate.position, 3))
        return;
    for (unsigned axis = 0; axis < 3; axis++)
        candidate.position[axis] = tbvhi_clamp_to_box(&shape->box, axis, candidate.position[axis]);
    const tbvhi_spot spot = tbvhi_spot_in_world(walk->transform, candidate.position);
    double apart[3];
    tbvhi_subtract(spot.at, walk->nearest->center, apart);
    candidate.prim = shape->prim;
    tbvhi_offer_point(walk, candidate, &spot, tbvhi_dot(apart, apart));
}

static void tbvhi_measure_segment(tbvhi_point_walk *walk, const tbvhi_segment *segment) {
    if (segment->vertex == 0) return;
    const tbvhi_vertices vertices = tbvhi_vertices_of(walk->bvh, walk->moment);
    const tbvhi_cone cone = tbvhi_cone_of(&vertices, segment);
    const double from[3] = {walk->center[0], walk->center[1], walk->center[2]}, s = tbvhi_nearest_sphere(&cone, from);
    double center[3], apart[3];
    const double radius = tbvhi_sphere_at(&cone, s, center);
    tbvhi_subtract(from, center, apart);
    const double distance = sqrt(tbvhi_dot(apart, apart));
    tbvhi_spot spot = {{0, 0, 0}, {0, 0, 0}};
    for (unsigned axis = 0; axis < 3; axis++) center[axis] += distance > radius ? apart[axis] * (radius / distance) : 0;
    if (distance > radius)
        tbvhi_apply(walk->transform, center, 1, spot.at);
    else
        memcpy(spot.at, walk->nearest->center, sizeof spot.at);
    tbvhi_subtract(spot.at, walk->nearest->center, apart);
    const tbvh_point candidate = {{0.0f, 0.0f, 0.0f}, 0.0f, (float)s, 0.0f, segment->prim, 0};
    tbvhi_offer_point(walk, candidate, &spot, tbvhi_dot(apart, apart));
}

#endif
