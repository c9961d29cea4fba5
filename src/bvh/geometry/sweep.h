/* ---- The first contact of a swept sphere or capsule: the walk, and the public calls ---- */
#ifndef TBVHI_GEOMETRY_SWEEP_H
#define TBVHI_GEOMETRY_SWEEP_H

#include "../api.h"
#include "../api/sweeps.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/atomic.h"
#include "../base/scalar.h"
#include "../base/keys.h"
#include "../base/vector3.h"
#include "../base/time.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../tree/kind_instances.h"
#include "../tree/invert.h"
#include "../trace/walk.h"
#include "../trace/rules.h"
#include "../query/batch.h"
#include "sweep_gap.h"
#include "sweep_contact.h"
#include "sweep_cull.h"
#include "sweep_search.h"

typedef struct tbvhi_sweep_walk {
    tbvhi_sweep_view view;
    tbvhi_sweep_search *search;
    const tbvh_bvh *bvh;
    const tbvhi_instance_slot *instance; /* that the tree is seen through, as the world sees it, or NULL */
    tbvhi_moment moment;
    float limit;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_sweep_walk;

TBVHI_STEP uint32_t tbvhi_sweep_node(void *state, uint32_t link) {
    tbvhi_sweep_walk *walk = (tbvhi_sweep_walk *)state;
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_node_at(walk->bvh, link, walk->moment, &buffer);
    const unsigned within = tbvhi_sweep_children(&walk->view, node, walk->limit, keys);
    return tbvhi_order_by_insertion(node->links, keys, within, &walk->top);
}

/* Offers the triangles in the order of their bounds, so that the first rules out most of the others. */
static void tbvhi_offer_triangles(tbvhi_sweep_walk *walk, tbvhi_triangles leaf, unsigned waiting,
                                  const float *travels) {
    tbvhi_sweep_search *search = walk->search;
    const float *transform = walk->view.transform;
    const double shift = transform ? fabs((double)transform[3]) + fabsf(transform[7]) + fabsf(transform[11]) : 0;
    while (waiting) {
        uint32_t key = UINT32_MAX;
        for (unsigned lanes = waiting; lanes; lanes &= lanes - 1) {
            const unsigned candidate = tbvhi_lowest_bit(lanes);
            key = tbvhi_minu(key, tbvhi_key(travels[candidate], candidate, TBVHI_LEAF_COUNT_BITS));
        }
        if (tbvhi_key_value(key, TBVHI_LEAF_COUNT_BITS) > search->limit) return;
        const uint32_t lane = tbvhi_key_index(key, TBVHI_LEAF_COUNT_BITS), prim = tbvhi_triangle_prim(leaf, lane);
        waiting &= ~(1u << lane);
        double vertices[3][3];
        if (!tbvhi_world_triangle(leaf, lane, transform, vertices) || !tbvhi_is_seen(&search->rules, walk->bvh, prim))
            continue;
        tbvhi_obstacle obstacle;
        tbvhi_set_obstacle(&obstacle, &search->body, vertices, shift);
        tbvhi_offer_obstacle(search, &obstacle, prim);
    }
}

static void tbvhi_sweep_tree(tbvhi_sweep_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

static void tbvhi_sweep_through_instance(const tbvhi_sweep_walk *walk, const tbvhi_instance_slot *slot) {
    const tbvhi_rules *rules = &walk->search->rules;
    tbvhi_instance_slot buffer;
    if (slot->mask & rules->mask)
        tbvhi_sweep_tree(walk->search, tbvhi_blas_of(walk->bvh, slot),
                         tbvhi_instance_in_world(walk->bvh, slot, walk->instance, rules->time, &buffer));
}

TBVHI_STEP uint32_t tbvhi_sweep_leaf(void *state, uint32_t link) {
    tbvhi_sweep_walk *walk = (tbvhi_sweep_walk *)state;
    switch (walk->bvh->kind) {
    case TBVH_KIND_TRIANGLES: {
        tbvhi_triangle_buffer buffer;
        float travels[TBVHI_MAX_LEAF];
        const tbvhi_triangles leaf = tbvhi_read_triangles(walk->bvh, link, walk->moment, &buffer);
        tbvhi_offer_triangles(walk, leaf, tbvhi_sweep_triangles(&walk->view, leaf, walk->limit, travels), travels);
        break;
    }
    case TBVH_KIND_INSTANCES:
        tbvhi_sweep_through_instance(walk, tbvhi_instance_at(walk->bvh, tbvhi_leaf_first(link)));
        break;
    case TBVH_KIND_CURVES:
    case TBVH_KIND_SHAPES: break; /* refused before the walk */
    }
    const float limit = (float)walk->search->limit;
    if (limit < walk->limit) tbvhi_cull_stack(&walk->stack, &walk->top, walk->limit = limit);
    return tbvhi_pop(&walk->top);
}

/* No point of the tree is farther from 0 than this. */
TBVHI_INLINE double tbvhi_reach_of(const tbvh_bvh *bvh) {
    const tbvh_box *bounds = &bvh->block.header->bounds;
    double reach = 0;
    for (unsigned axis = 0; axis < 3; axis++)
        reach += tbvhi_maxf(tbvhi_maxf(-bounds->lo[axis], bounds->hi[axis]), 0.0f);
    return reach;
}

static void tbvhi_sweep_tree(tbvhi_sweep_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_sweep_walk walk;
    tbvhi_set_view(&walk.view, &search->body, instance, tbvhi_reach_of(bvh), search->limit);
    walk.search = search;
    walk.bvh = bvh;
    walk.instance = instance;
    walk.moment = tbvhi_moment_of(bvh, search->rules.time);
    walk.limit = (float)search->limit;
    walk.top = tbvhi_stack_start(&walk.stack);
    search->rules.instance = instance ? instance->first_path : TBVH_NONE;
    tbvhi_walk(&walk, tbvhi_sweep_node, tbvhi_sweep_leaf);
}

TBVHI_INLINE bool tbvhi_is_same_triangle(const tbvhi_touch *a, const tbvhi_touch *b) {
    return a->prim == b->prim && a->instance == b->instance;
}

/* Walks the tree until the contact needs no new support. */
static void tbvhi_search_sweep(tbvhi_sweep_search *search, const tbvh_bvh *bvh, double length) {
    tbvhi_touch *first = &search->first, *deepest = &search->deepest;
    for (search->support_count = 0;; search->supports[search->support_count++] = *deepest) {
        first->prim = deepest->prim = TBVH_NONE;
        search->seeks_support = false;
        search->limit = length;
        tbvhi_sweep_tree(search, bvh, NULL);
        if (first->prim == TBVH_NONE || deepest->prim == TBVH_NONE || deepest->depth < search->body.grain ||
            (first->gap.travel == 0 && tbvhi_is_same_triangle(first, deepest)))
            return;

        deepest->prim = TBVH_NONE;
        search->seeks_support = true;
        search->limit = 0;
        tbvhi_sweep_tree(search, bvh, NULL);
        if (deepest->prim == TBVH_NONE || tbvhi_is_same_triangle(first, deepest)) return;
        bool is_new = search->support_count < TBVHI_MOST_SUPPORTS;
        for (unsigned i = 0; i < search->support_count; i++)
            is_new &= !tbvhi_is_same_triangle(&search->supports[i], deepest);
        if (is_new) continue;
        /* The body sinks into the support's surface, so the support has the better normal. */
        if (tbvhi_approach(&search->body, &deepest->gap) >= TBVHI_LEAST_APPROACH) *first = *deepest;
        return;
    }
}

static bool tbvhi_sweep_is_usable(const tbvh_sweep *sweep) {
    return tbvhi_all_finite(sweep->origin, 3) && tbvhi_all_finite(sweep->dir, 3) && tbvhi_all_finite(sweep->axis, 3) &&
           tbvhi_is_finite(sweep->radius) && !tbvhi_is_nan(sweep->tmax) && sweep->radius >= 0.0f && sweep->tmax >= 0.0f;
}

/* Fills in the body and the speed, and returns how far the body travels while it can touch the tree. */
static double tbvhi_start_sweep(tbvhi_sweep_search *search, const tbvh_bvh *bvh, const tbvh_sweep *sweep) {
    tbvhi_body *body = &search->body;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        body->origin[axis] = sweep->origin[axis];
        body->axis[axis] = sweep->axis[axis];
        body->dir[axis] = sweep->dir[axis];
    }
    search->speed = sqrt(tbvhi_dot(body->dir, body->dir));
    if (search->speed > 0) tbvhi_scale(body->dir, 1 / search->speed, body->dir);
    body->radius = sweep->radius;
    body->axis_length = sqrt(tbvhi_dot(body->axis, body->axis));
    const double size = sqrt(tbvhi_dot(body->origin, body->origin)) + body->axis_length + body->radius;
    body->grain = TBVHI_ROUNDING * size;
    const double tmax = tbvhi_is_finite(sweep->tmax) ? sweep->tmax : FLT_MAX;
    return tbvhi_mind(tbvhi_mind(tmax * search->speed, 2 * (size + tbvhi_reach_of(bvh))), FLT_MAX);
}

static tbvh_status tbvhi_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                       const tbvh_query *query, size_t index) {
    const tbvh_contact miss = {sweep->tmax, {0, 0, 0}, {0, 0, 0}, 0, 0, 0, TBVH_NONE, TBVH_NONE};
    const tbvh_ray ray = {{sweep->origin[0], sweep->origin[1], sweep->origin[2]},
                          0.0f,
                          {sweep->dir[0], sweep->dir[1], sweep->dir[2]},
                          sweep->tmax};
    tbvhi_sweep_search search;
    search.rules = tbvhi_rules_for(query, &ray, index);
    *contact = miss;
    if (!tbvhi_sees_only_triangles(bvh, search.rules.mask)) return TBVH_ERROR_UNSUPPORTED;
    if (!tbvhi_sweep_is_usable(sweep)) return TBVH_ERROR_VALUE;
    tbvhi_search_sweep(&search, bvh, tbvhi_start_sweep(&search, bvh, sweep));

    const bool is_stopped = search.first.prim != TBVH_NONE;
    const tbvhi_touch *touch = is_stopped ? &search.first : &search.deepest;
    if (touch->prim == TBVH_NONE) return TBVH_OK;
    for (unsigned axis = 0; axis < 3; axis++) {
        contact->position[axis] = tbvhi_saturate(search.body.origin[axis] + touch->foot[axis]);
        contact->normal[axis] = (float)touch->gap.normal[axis];
    }
    contact->depth = tbvhi_saturate(touch->depth);
    contact->u = (float)touch->gap.u;
    contact->v = (float)touch->gap.v;
    if (!is_stopped) return TBVH_OK;
    contact->t = tbvhi_t_of(&search, touch->gap.travel);
    contact->prim = touch->prim;
    contact->instance = touch->instance;
    return TBVH_OK;
}

TBVH_API tbvh_status tbvh_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                        const tbvh_query *query) {
    if (!bvh || !sweep || !contact || !tbvhi_query_is_valid(query)) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_first_contact(bvh, sweep, contact, query, 0));
    return status;
}

typedef struct tbvhi_sweep_batch {
    const tbvh_bvh *bvh;
    const tbvh_sweep *sweeps;
    tbvh_contact *contacts;
    const tbvh_query *query;
    tbvhi_atomic *refused, *unusable; /* whether any sweep was */
} tbvhi_sweep_batch;

static void tbvhi_sweep_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_sweep_batch *batch = (const tbvhi_sweep_batch *)context;
    for (size_t i = begin; i < end; i++) {
        const tbvh_status status =
            tbvhi_first_contact(batch->bvh, &batch->sweeps[i], &batch->contacts[i], batch->query, i);
        if (status != TBVH_OK) tbvhi_atomic_set(status == TBVH_ERROR_VALUE ? batch->unusable : batch->refused, 1);
    }
}

TBVH_API tbvh_status tbvh_first_contact_batch(const tbvh_bvh *bvh, const tbvh_sweep *sweeps, size_t count,
                                              tbvh_contact *contacts, const tbvh_query *query) {
    tbvhi_atomic refused = {0}, unusable = {0};
    const tbvhi_sweep_batch batch = {bvh, sweeps, contacts, query, &refused, &unusable};
    const tbvhi_batch_job job = {tbvhi_sweep_chunk, &batch, count};
    const tbvh_status status = tbvhi_run_batch(bvh, sweeps, contacts, query, job);
    if (tbvhi_atomic_get(&refused)) return TBVH_ERROR_UNSUPPORTED;
    return tbvhi_atomic_get(&unusable) ? TBVH_ERROR_VALUE : status;
}

#endif
