/* ---- Ordinary rays through scenes, curves and moving triangles in the CPU layout, on AVX2 ----
 *
 * The general code traces these too. Here each kind has a loop of its own, which prepares and tests only what it needs.
 */
#ifndef TBVHI_TRACE_ISA_AVX2_KINDS_H
#define TBVHI_TRACE_ISA_AVX2_KINDS_H

#include "../../api.h"
#include "../../../format.h"
#include "../../base/platform.h"
#include "../../base/assertions.h"
#include "../../base/simd4.h"
#include "../../base/time.h"
#include "../../tree/block.h"
#include "../../tree/indexed_slots.h"
#include "../../tree/node.h"
#include "../../tree/tree.h"
#include "../../tree/triangle_slots.h"
#include "avx2_indexed.h"
#include "avx2_leaves.h"
#include "avx2_nodes.h"
#include "avx2_ray.h"
#include "simd8.h"
#include "../curves.h"
#include "../ray.h"
#include "../ray_walk.h"
#include "../segment.h"
#include "../walk.h"

#ifdef TBVHI_AVX

typedef struct tbvhi_kind_walk {
    tbvhi_ray_walk walk;
    const tbvhi_node *nodes; /* node 0 in the key frame before the ray's time */
    size_t frames;
    const float *scales; /* the slabs' scales, times the weights of that key frame and of the next */
    tbvhi_vertices vertices;
    tbvhi_rules *inner;
} tbvhi_kind_walk;

/* As tbvhi_avx2_test_node, for the blend of a node and the one after it. The sum has one more rounding of the origin,
 * for which the slack has room since the products are fused. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_test_moving_node(const tbvhi_node *node, const tbvhi_slabs *slabs,
                                                             const float *scales, uint32_t *keys) {
    __m256i enter = _mm256_castps_si256(_mm256_set1_ps(slabs->from)),
            leave = _mm256_castps_si256(_mm256_set1_ps(slabs->to));
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const __m256 first = _mm256_set1_ps(scales[axis]), second = _mm256_set1_ps(scales[4 + axis]);
        const uint32_t rows[2] = {slabs->near_row[axis], slabs->far_row[axis]};
        __m256 ends[2] = {_mm256_set1_ps(slabs->near_offset[axis]), _mm256_set1_ps(slabs->far_offset[axis])};
        TBVHI_UNROLL
        for (unsigned i = 0; i < 2; i++)
            ends[i] = _mm256_fmadd_ps(_mm256_loadu_ps(tbvhi_row(node + 1, rows[i])), second,
                                      _mm256_fmadd_ps(_mm256_loadu_ps(tbvhi_row(node, rows[i])), first, ends[i]));
        enter = _mm256_max_epi32(enter, _mm256_castps_si256(ends[0]));
        leave = _mm256_min_epi32(leave, _mm256_castps_si256(ends[1]));
    }
    return tbvhi_avx2_judge(enter, leave, keys);
}

/* A leaf of these kinds waits for its slots and then for its vertices, and a moving node is long. So the children that
 * the ray enters are fetched at once. */
TBVHI_INLINE void tbvhi_prefetch_children(const tbvhi_kind_walk *state, const uint32_t *links, unsigned mask) {
    for (; mask; mask &= mask - 1) {
        const uint32_t link = links[tbvhi_lowest_bit(mask)];
        tbvhi_prefetch_lines(tbvhi_is_leaf(link) ? (const char *)tbvhi_segments(state->walk.bvh, link)
                                                 : (const char *)(state->nodes + link * state->frames));
    }
}

TBVHI_AVX2 TBVHI_INLINE uint32_t tbvhi_avx2_kind_node(tbvhi_kind_walk *state, uint32_t link, tbvh_kind kind,
                                                      bool any_hit) {
    tbvhi_ray_walk *walk = &state->walk;
    const tbvhi_slabs *slabs = &walk->prepared->slabs;
    const tbvhi_node *node = state->nodes + link * state->frames;
    uint32_t keys[TBVHI_MAX_WIDTH];
    TBVHI_ASSERT(link < walk->bvh->block.header->node_count && tbvhi_has_room(walk->stack, walk->top));
    const unsigned mask = kind == TBVH_KIND_TRIANGLES || state->frames > 1
                              ? tbvhi_avx2_test_moving_node(node, slabs, state->scales, keys)
                              : tbvhi_avx2_test_node(node, slabs, slabs->scale, false, keys);
    if (kind != TBVH_KIND_INSTANCES) tbvhi_prefetch_children(state, node->links, mask);
    /* tbvhi_test_children says why any hit is sought from afar. Among hair, a near one is as likely, and in the cache.
     */
    if (any_hit && kind != TBVH_KIND_CURVES)
        for (unsigned i = 0; i < TBVHI_MAX_WIDTH; i++) keys[i] ^= TBVHI_MAGNITUDE_MASK;
    return tbvhi_avx2_order(node->links, keys, mask, &walk->top);
}

TBVHI_AVX2 TBVHI_INLINE uint32_t tbvhi_avx2_kind_leaf(tbvhi_kind_walk *state, uint32_t link, tbvh_kind kind,
                                                      bool any_hit) {
    tbvhi_ray_walk *walk = &state->walk;
    bool closer;
    if (kind == TBVH_KIND_INSTANCES) {
        closer = tbvhi_trace_instance(walk, tbvhi_leaf_first(link), state->inner, state->frames > 1, any_hit);
    } else if (kind == TBVH_KIND_CURVES) {
        closer = tbvhi_trace_segments(walk->curves, link, any_hit, walk->hit, tbvhi_avx2_test_segments);
    } else {
        tbvhi_triangle_buffer buffer;
        const uint32_t count = tbvhi_leaf_count(link);
        const tbvhi_triangles leaf =
            tbvhi_avx2_blend_triangles(&state->vertices, tbvhi_moving_triangles(walk->bvh, link), count, &buffer);
        closer = tbvhi_trace_triangles(walk, leaf, (1u << count) - 1, any_hit, tbvhi_avx2_test_leaf);
    }
    return tbvhi_leave_leaf(walk, closer, false, any_hit);
}

/* The body of a tbvhi_trace_function, in which `kind` is a constant. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_avx2_trace_kind(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                                   const tbvhi_rules *rules, tbvh_kind kind, bool any_hit,
                                                   tbvhi_visit *visit_node, tbvhi_visit *visit_leaf) {
    tbvhi_prepared_ray prepared;
    tbvhi_shear *shear = kind == TBVH_KIND_TRIANGLES ? &prepared.shear : NULL;
    if (TBVHI_RARELY(!tbvhi_avx2_prepare(ray, hit->t, bvh->near_limit, &prepared.slabs, shear)))
        return bvh->isa->general[any_hit](bvh, ray, hit, rules);
    tbvhi_stack stack;
    tbvhi_curve_walk curves;
    tbvhi_rules inner;
    tbvhi_kind_walk state;
    float scales[8];
    tbvhi_start_ray_walk(&state.walk, bvh, ray, hit, rules, &prepared, &stack);
    const tbvhi_moment moment = tbvhi_moment_of(bvh, rules ? rules->time : 0.0f);
    state.nodes = tbvhi_cpu_node(bvh, 0) + moment.frame;
    state.frames = tbvhi_frame_count(bvh->block.header);
    state.scales = scales;
    TBVHI_FORGET(state.scales);
    if (state.frames > 1) {
        tbvhi_f4_store(scales, tbvhi_f4_scale(tbvhi_f4_load(prepared.slabs.scale), 1.0f - moment.share));
        tbvhi_f4_store(scales + 4, tbvhi_f4_scale(tbvhi_f4_load(prepared.slabs.scale), moment.share));
    }
    state.vertices = tbvhi_vertices_of(bvh, moment);
    state.inner = &inner;
    state.walk.curves = &curves;
    if (kind == TBVH_KIND_INSTANCES) inner = tbvhi_inner_rules(&state.walk);
    if (kind == TBVH_KIND_CURVES) tbvhi_start_curve_walk(&curves, bvh, ray, rules, moment);
    tbvhi_walk(&state, visit_node, visit_leaf);
    return state.walk.found;
}

#define TBVHI_DEFINE_KIND_TRACE(name, kind, any_hit)                                                                   \
    TBVHI_AVX2 TBVHI_STEP uint32_t name##_node(void *state, uint32_t link) {                                           \
        return tbvhi_avx2_kind_node((tbvhi_kind_walk *)state, link, kind, any_hit);                                    \
    }                                                                                                                  \
    TBVHI_AVX2 TBVHI_STEP uint32_t name##_leaf(void *state, uint32_t link) {                                           \
        return tbvhi_avx2_kind_leaf((tbvhi_kind_walk *)state, link, kind, any_hit);                                    \
    }                                                                                                                  \
    TBVHI_AVX2 TBVHI_FLATTEN static bool name(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,                 \
                                              const tbvhi_rules *rules) {                                              \
        return tbvhi_avx2_trace_kind(bvh, ray, hit, rules, kind, any_hit, name##_node, name##_leaf);                   \
    }

TBVHI_DEFINE_KIND_TRACE(tbvhi_moving_closest, TBVH_KIND_TRIANGLES, false)
TBVHI_DEFINE_KIND_TRACE(tbvhi_moving_any, TBVH_KIND_TRIANGLES, true)
TBVHI_DEFINE_KIND_TRACE(tbvhi_scene_closest, TBVH_KIND_INSTANCES, false)
TBVHI_DEFINE_KIND_TRACE(tbvhi_scene_any, TBVH_KIND_INSTANCES, true)
TBVHI_DEFINE_KIND_TRACE(tbvhi_curves_closest, TBVH_KIND_CURVES, false)
TBVHI_DEFINE_KIND_TRACE(tbvhi_curves_any, TBVH_KIND_CURVES, true)

/* The rows are in the order of tbvh_kind. */
static tbvhi_trace_function *const tbvhi_avx2_kinds[][2] = {{tbvhi_moving_closest, tbvhi_moving_any},
                                                            {NULL, NULL},
                                                            {tbvhi_scene_closest, tbvhi_scene_any},
                                                            {tbvhi_curves_closest, tbvhi_curves_any}};

#endif

#endif
