/* ---- The primitives that touch a box or a sphere ---- */
#ifndef TBVHI_QUERY_OVERLAP_H
#define TBVHI_QUERY_OVERLAP_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/transform.h"
#include "../base/time.h"
#include "../tree/block.h"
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
#include "overlap_order.h"

/* What one query keeps from tree to tree. */
typedef struct tbvhi_overlap_search {
    tbvhi_region region;
    const tbvh_query *query; /* may be NULL */
    tbvhi_rules rules;
    tbvhi_results *results;
    bool is_over; /* after the first find, if the query stops there */
} tbvhi_overlap_search;

typedef struct tbvhi_overlap_walk {
    tbvhi_overlap_search *search;
    const tbvh_bvh *bvh;
    const tbvhi_instance_slot *instance; /* the one that the tree is seen through, as the world sees it, or NULL */
    tbvhi_moment moment;
    tbvh_box box; /* holds the region, in the tree's space */
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_overlap_walk;

/* A bit for each of four boxes that misses the walk's box on an axis. */
TBVHI_INLINE unsigned tbvhi_apart_on(const tbvhi_overlap_walk *walk, size_t axis, tbvhi_bounds spans) {
    return tbvhi_f4_less(tbvhi_f4_splat(walk->box.hi[axis]), spans.lo) |
           tbvhi_f4_less(spans.hi, tbvhi_f4_splat(walk->box.lo[axis]));
}

/* Every child that meets the box will be visited, so their cache misses may as well overlap. */
TBVHI_INLINE void tbvhi_prefetch_touched(const tbvh_bvh *plain, const uint32_t *links, unsigned mask) {
    for (; mask; mask &= mask - 1) {
        const uint32_t link = links[tbvhi_lowest_bit(mask)];
        tbvhi_prefetch_lines(tbvhi_is_leaf(link) ? (const char *)tbvhi_cpu_triangles(plain->block.slots, link).rows
                                                 : (const char *)tbvhi_cpu_node(plain, link));
    }
}

TBVHI_STEP uint32_t tbvhi_overlap_node(void *state, uint32_t link) {
    tbvhi_overlap_walk *walk = (tbvhi_overlap_walk *)state;
    tbvhi_node buffer;
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_node_at(walk->bvh, link, walk->moment, &buffer);
    const uint32_t keys[TBVHI_MAX_WIDTH] = {0};
    unsigned apart = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4)
        for (size_t axis = 0; axis < 3; axis++)
            apart |= tbvhi_apart_on(walk, axis,
                                    tbvhi_bounds_make(tbvhi_f4_load(&node->planes[2 * axis][first]),
                                                      tbvhi_f4_load(&node->planes[2 * axis + 1][first])))
                     << first;
    if (tbvhi_is_plain(walk->bvh)) tbvhi_prefetch_touched(walk->bvh, node->links, apart ^ TBVHI_ALL_CHILDREN);
    return tbvhi_order_as_stored(node->links, keys, apart ^ TBVHI_ALL_CHILDREN, &walk->top);
}

static void tbvhi_note_overlap(const tbvhi_overlap_walk *walk, uint32_t prim) {
    tbvhi_overlap_search *search = walk->search;
    const tbvh_query *query = search->query;
    const tbvh_overlap found = {prim, search->rules.instance};
    if (search->is_over || !tbvhi_is_seen(&search->rules, walk->bvh, prim)) return;
    if (query && query->overlap_filter && !query->overlap_filter(query->user, search->rules.index, &found)) return;
    tbvhi_add_result(search->results, &found, sizeof found);
    search->is_over = query && query->stop_at_first;
}

static void tbvhi_overlap_triangles(const tbvhi_overlap_walk *walk, uint32_t link) {
    const float *transform = walk->instance ? walk->instance->transform : NULL;
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(walk->bvh, link, walk->moment, &buffer);
    unsigned apart = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        for (size_t axis = 0; axis < 3; axis++) {
            const tbvhi_f4 corners[3] = {tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 0) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 1) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 2) + first)};
            apart |= tbvhi_apart_on(walk, axis, tbvhi_triangle_bounds(corners)) << first;
        }
    }
    for (unsigned lanes = ((1u << leaf.count) - 1) & ~apart; lanes && !walk->search->is_over; lanes &= lanes - 1) {
        const unsigned lane = tbvhi_lowest_bit(lanes);
        double vertices[3][3];
        if (tbvhi_world_triangle(leaf, lane, transform, vertices) &&
            tbvhi_triangle_touches(vertices, &walk->search->region))
            tbvhi_note_overlap(walk, tbvhi_triangle_prim(leaf, lane));
    }
}

/* Under a rotation, either space alone has one of the two boxes too large. So the shape's box must meet the region in
 * both. */
static void tbvhi_overlap_shape(const tbvhi_overlap_walk *walk, const tbvhi_shape_slot *shape) {
    const tbvh_box box = walk->instance ? tbvhi_world_box(&shape->box, walk->instance->transform, 0) : shape->box;
    const bool meets_here = !tbvhi_bounds_is_empty(
        tbvhi_bounds_intersection(tbvhi_bounds_from_box(&shape->box), tbvhi_bounds_from_box(&walk->box)));
    if (shape->live && meets_here && tbvhi_box_touches(&box, &walk->search->region))
        tbvhi_note_overlap(walk, shape->prim);
}

static void tbvhi_overlap_segments(const tbvhi_overlap_walk *walk, uint32_t link) {
    const tbvhi_vertices vertices = tbvhi_vertices_of(walk->bvh, walk->moment);
    const tbvhi_segment *segments = tbvhi_segments(walk->bvh, link);
    for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++)
        if (segments[i].vertex &&
            tbvhi_cone_touches(tbvhi_cone_of(&vertices, &segments[i]),
                               walk->instance ? walk->instance->transform : NULL, &walk->search->region))
            tbvhi_note_overlap(walk, segments[i].prim);
}

static void tbvhi_overlap_tree(tbvhi_overlap_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

static void tbvhi_overlap_instance(const tbvhi_overlap_walk *walk, const tbvhi_instance_slot *slot) {
    const tbvhi_rules *rules = &walk->search->rules;
    tbvhi_instance_slot buffer;
    if (slot->mask & rules->mask)
        tbvhi_overlap_tree(walk->search, tbvhi_blas_of(walk->bvh, slot),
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
    return walk->search->is_over ? TBVHI_DONE : tbvhi_pop(&walk->top);
}

/* Searches one tree, with the box around the region in that tree's space. */
static void tbvhi_overlap_tree(tbvhi_overlap_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_overlap_walk walk;
    const tbvhi_region *region = &search->region;
    walk.search = search;
    walk.bvh = bvh;
    walk.instance = instance;
    walk.moment = tbvhi_moment_of(bvh, search->rules.time);
    search->rules.instance = instance ? instance->first_path : TBVH_NONE;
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

/* `radius` is negative for a box. */
static void tbvhi_find_overlaps(const tbvhi_list_input *input, const float lo[3], const float hi[3], float radius,
                                tbvhi_results *results) {
    tbvhi_overlap_search search;
    for (unsigned axis = 0; axis < 3; axis++) {
        search.region.lo[axis] = tbvhi_saturate(lo[axis]);
        search.region.hi[axis] = tbvhi_saturate(hi[axis]);
    }
    search.region.is_sphere = radius >= 0.0f;
    /* No two finite points are farther apart than this, and an infinite radius would give NaNs. */
    search.region.radius = search.region.is_sphere ? fmin(radius, 4.0 * FLT_MAX) : 0;
    search.query = input->query;
    search.rules = tbvhi_rules_for(input->query, NULL, input->index);
    search.results = results;
    search.is_over = false;
    tbvhi_overlap_tree(&search, input->bvh, NULL);
}

static void tbvhi_find_in_box(const tbvhi_list_input *input, tbvhi_results *results) {
    const tbvh_box *box = (const tbvh_box *)input->array + input->index;
    for (unsigned axis = 0; axis < 3; axis++)
        if (tbvhi_is_nan(box->lo[axis]) || tbvhi_is_nan(box->hi[axis]) || box->lo[axis] > box->hi[axis]) return;
    tbvhi_find_overlaps(input, box->lo, box->hi, -1.0f, results);
}

static void tbvhi_find_in_sphere(const tbvhi_list_input *input, tbvhi_results *results) {
    const tbvh_sphere *sphere = (const tbvh_sphere *)input->array + input->index;
    if (tbvhi_sphere_is_usable(sphere))
        tbvhi_find_overlaps(input, sphere->center, sphere->center, sphere->radius, results);
}

static bool tbvhi_overlaps_may_repeat(const tbvhi_list_input *input) { return tbvhi_has_splits(input->bvh); }

static const tbvhi_list_kind tbvhi_box_lists = {sizeof(tbvh_overlap), tbvhi_find_in_box, tbvhi_overlaps_may_repeat,
                                                tbvhi_sort_overlaps};
static const tbvhi_list_kind tbvhi_sphere_lists = {sizeof(tbvh_overlap), tbvhi_find_in_sphere,
                                                   tbvhi_overlaps_may_repeat, tbvhi_sort_overlaps};

TBVH_API tbvh_status tbvh_overlap_box(const tbvh_bvh *bvh, const tbvh_box *box, tbvh_overlap *found, size_t capacity,
                                      size_t *count, const tbvh_query *query) {
    return tbvhi_make_list(&tbvhi_box_lists, bvh, box, found, capacity, count, query);
}

TBVH_API tbvh_status tbvh_overlap_sphere(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_overlap *found,
                                         size_t capacity, size_t *count, const tbvh_query *query) {
    return tbvhi_make_list(&tbvhi_sphere_lists, bvh, sphere, found, capacity, count, query);
}

#endif
