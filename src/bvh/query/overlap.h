/* ---- The primitives that touch a box or a sphere ---- */
#ifndef TBVHI_QUERY_OVERLAP_H
#define TBVHI_QUERY_OVERLAP_H

#include "../api.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/transform.h"
#include "../base/time.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../tree/kind_shapes.h"
#include "../tree/kind_instances.h"
#include "../tree/indexed_slots.h"
#include "../tree/invert.h"
#include "../trace/walk.h"
#include "../trace/rules.h"
#include "results.h"
#include "distance.h"
#include "region.h"

typedef struct tbvhi_overlap_walk {
    tbvhi_region *region;
    const tbvh_bvh *bvh;
    const tbvhi_instance_slot *instance; /* the one that the tree is seen through, as the world sees it, or NULL */
    tbvhi_moment moment;
    tbvh_box box; /* holds the region, in the tree's space */
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_overlap_walk;

TBVHI_STEP uint32_t tbvhi_overlap_node(void *state, uint32_t link) {
    tbvhi_overlap_walk *walk = (tbvhi_overlap_walk *)state;
    tbvhi_node buffer;
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_node_at(walk->bvh, link, walk->moment, &buffer);
    const uint32_t keys[TBVHI_MAX_WIDTH] = {0};
    unsigned apart = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4)
        for (size_t axis = 0; axis < 3; axis++)
            apart |=
                (tbvhi_f4_less(tbvhi_f4_splat(walk->box.hi[axis]), tbvhi_f4_load(&node->planes[2 * axis][first])) |
                 tbvhi_f4_less(tbvhi_f4_load(&node->planes[2 * axis + 1][first]), tbvhi_f4_splat(walk->box.lo[axis])))
                << first;
    return tbvhi_order_as_stored(node->links, keys, apart ^ TBVHI_ALL_CHILDREN, &walk->top);
}

static void tbvhi_note_overlap(const tbvhi_overlap_walk *walk, uint32_t prim) {
    const tbvh_hit found = {0.0f, 0.0f, 0.0f, prim, walk->region->rules.instance};
    if (tbvhi_is_seen(&walk->region->rules, walk->bvh, prim)) tbvhi_results_add(&walk->region->results, &found);
}

static void tbvhi_overlap_triangles(const tbvhi_overlap_walk *walk, uint32_t link) {
    const float *transform = walk->instance ? walk->instance->transform : NULL;
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(walk->bvh, link, walk->moment, &buffer);
    double vertices[3][3];
    for (size_t lane = 0; lane < leaf.count; lane++)
        if (tbvhi_world_triangle(leaf, lane, transform, vertices) && tbvhi_triangle_touches(vertices, walk->region))
            tbvhi_note_overlap(walk, tbvhi_triangle_prim(leaf, lane));
}

/* Under a rotation, either space alone has one of the two boxes too large. So the shape's box must meet the region in
 * both. */
static void tbvhi_overlap_shape(const tbvhi_overlap_walk *walk, const tbvhi_shape_slot *shape) {
    const tbvh_box box = walk->instance ? tbvhi_world_box(&shape->box, walk->instance->transform, 0) : shape->box;
    const bool meets_here = !tbvhi_bounds_is_empty(
        tbvhi_bounds_intersection(tbvhi_bounds_from_box(&shape->box), tbvhi_bounds_from_box(&walk->box)));
    if (shape->live && meets_here && tbvhi_box_touches(&box, walk->region)) tbvhi_note_overlap(walk, shape->prim);
}

static void tbvhi_overlap_segments(const tbvhi_overlap_walk *walk, uint32_t link) {
    const tbvhi_vertices vertices = tbvhi_vertices_of(walk->bvh, walk->moment);
    const tbvhi_segment *segments = tbvhi_segments(walk->bvh, link);
    for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++)
        if (segments[i].vertex && tbvhi_cone_touches(tbvhi_cone_of(&vertices, &segments[i]),
                                                     walk->instance ? walk->instance->transform : NULL, walk->region))
            tbvhi_note_overlap(walk, segments[i].prim);
}

static void tbvhi_overlap_tree(tbvhi_region *region, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

static void tbvhi_overlap_instance(const tbvhi_overlap_walk *walk, const tbvhi_instance_slot *slot) {
    const tbvhi_rules *rules = &walk->region->rules;
    tbvhi_instance_slot buffer;
    if (slot->mask & rules->mask)
        tbvhi_overlap_tree(walk->region, tbvhi_blas_of(walk->bvh, slot),
                           tbvhi_instance_in_world(walk->bvh, slot, walk->instance, rules->time, &buffer));
}

TBVHI_STEP uint32_t tbvhi_overlap_leaf(void *state, uint32_t link) {
    tbvhi_overlap_walk *walk = (tbvhi_overlap_walk *)state;
    const tbvh_bvh *bvh = walk->bvh;
    switch (bvh->kind) {
    case TBVH_KIND_TRIANGLES: tbvhi_overlap_triangles(walk, link); break;
    case TBVH_KIND_CURVES: tbvhi_overlap_segments(walk, link); break;
    case TBVH_KIND_SHAPES: tbvhi_overlap_shape(walk, tbvhi_shape_at(bvh, tbvhi_leaf_first(link))); break;
    case TBVH_KIND_INSTANCES: tbvhi_overlap_instance(walk, tbvhi_instance_at(bvh, tbvhi_leaf_first(link))); break;
    }
    return tbvhi_pop(&walk->top);
}

/* Searches one tree, with the box around the region in that tree's space. */
static void tbvhi_overlap_tree(tbvhi_region *region, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_overlap_walk walk;
    walk.region = region;
    walk.bvh = bvh;
    walk.instance = instance;
    walk.moment = tbvhi_moment_of(bvh, region->rules.time);
    region->rules.instance = instance ? instance->first_path : TBVH_NONE;
    walk.top = tbvhi_stack_start(&walk.stack);
    for (unsigned axis = 0; axis < 3; axis++) {
        double lo = 0, hi = 0, reach = 0;
        for (unsigned i = 0; i < 3; i++) {
            const double identity = i == axis ? 1 : 0;
            const double factor = instance ? instance->inverse[axis][i] : identity,
                         offset = instance ? instance->inverse[i][3] : 0;
            const double a = factor * (region->lo[i] - region->radius - offset),
                         b = factor * (region->hi[i] + region->radius - offset);
            lo += fmin(a, b);
            hi += fmax(a, b);
            reach += fmax(fabs(a), fabs(b));
        }
        /* Rounding to a float passes no plane, so only an instance's inverse needs a margin. */
        const double margin = instance ? reach * TBVHI_PAD : 0;
        walk.box.lo[axis] = tbvhi_saturate(lo - margin);
        walk.box.hi[axis] = tbvhi_saturate(hi + margin);
    }
    tbvhi_walk(&walk, tbvhi_overlap_node, tbvhi_overlap_leaf);
}

/* `box` is NULL for a region that holds nothing, and `radius` is negative for a box. */
static tbvh_status tbvhi_overlap(const tbvh_bvh *bvh, const tbvh_box *box, float radius, tbvh_overlap *found,
                                 size_t capacity, size_t *count, const tbvh_query *query) {
    if (!bvh || !count || (capacity > 0 && !found)) return TBVH_ERROR_ARGUMENT;
    *count = 0;
    if (!box) return TBVH_OK;
    tbvhi_region region;
    for (unsigned axis = 0; axis < 3; axis++) {
        region.lo[axis] = tbvhi_saturate(box->lo[axis]);
        region.hi[axis] = tbvhi_saturate(box->hi[axis]);
    }
    region.is_sphere = radius >= 0.0f;
    /* No two finite points are farther apart than this, and an infinite radius would give NaNs. */
    region.radius = region.is_sphere ? fmin(radius, 4.0 * FLT_MAX) : 0;
    region.rules = tbvhi_rules_for(query, NULL, 0);
    tbvhi_results_open(&region.results, bvh);
    tbvhi_overlap_tree(&region, bvh, NULL);
    const tbvh_status status = tbvhi_results_finish(&region.results, count);
    for (size_t i = 0; i < *count && i < capacity; i++) {
        found[i].prim = region.results.hits[i].prim;
        found[i].instance = region.results.hits[i].instance;
    }
    tbvhi_results_close(&region.results);
    return status;
}

static bool tbvhi_is_region(const tbvh_box *box) {
    bool usable = true;
    for (unsigned axis = 0; axis < 3; axis++)
        usable &= !tbvhi_is_nan(box->lo[axis]) && !tbvhi_is_nan(box->hi[axis]) && box->lo[axis] <= box->hi[axis];
    return usable;
}

TBVH_API tbvh_status tbvh_overlap_box(const tbvh_bvh *bvh, const tbvh_box *box, tbvh_overlap *found, size_t capacity,
                                      size_t *count, const tbvh_query *query) {
    if (!box) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(
        status = tbvhi_overlap(bvh, tbvhi_is_region(box) ? box : NULL, -1.0f, found, capacity, count, query));
    return status;
}

TBVH_API tbvh_status tbvh_overlap_sphere(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_overlap *found,
                                         size_t capacity, size_t *count, const tbvh_query *query) {
    if (!sphere) return TBVH_ERROR_ARGUMENT;
    tbvh_box center;
    memcpy(center.lo, sphere->center, sizeof center.lo);
    memcpy(center.hi, sphere->center, sizeof center.hi);
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_overlap(bvh, tbvhi_sphere_is_usable(sphere) ? &center : NULL, sphere->radius,
                                               found, capacity, count, query));
    return status;
}

#endif
