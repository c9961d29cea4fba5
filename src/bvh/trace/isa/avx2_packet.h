/* ---- Packets of coherent rays, on AVX2 ----
 *
 * The packet walks the tree as one thick ray, whose slabs bound those of all its rays. At a leaf, each group of eight
 * rays tests the leaf's box, and then its triangles. */
#ifndef TBVHI_TRACE_ISA_AVX2_PACKET_H
#define TBVHI_TRACE_ISA_AVX2_PACKET_H

#include "../../api.h"
#include "../../../format.h"
#include "../../base/platform.h"
#include "../../base/assertions.h"
#include "../../base/scalar.h"
#include "../../base/simd4.h"
#include "../../tree/node.h"
#include "../../tree/block.h"
#include "../../tree/tree.h"
#include "../../tree/triangle_slots.h"
#include "../walk.h"
#include "../rules.h"
#include "../dispatch.h"
#include "../ray.h"
#include "../triangle.h"
#include "simd8.h"
#include "avx2_nodes.h"
#include "avx2_triangles.h"
#include "avx2_packet_leaf.h"

#ifdef TBVHI_AVX

#define TBVHI_GROUP_RAYS 8u
#define TBVHI_WHOLE_GROUP ((1u << TBVHI_GROUP_RAYS) - 1)
#define TBVHI_PACKET_GROUPS (TBVHI_PACKET_SIZE / TBVHI_GROUP_RAYS)
/* The most that the rays' slopes may differ. */
#define TBVHI_PACKET_SPREAD 0.06f
/* A packet that visits more nodes and leaves than this is wide for the geometry, and its rays are better off alone. */
#define TBVHI_PACKET_VISITS 512u

/* Eight rays and their hits, with axes in the order of the shear. A ray that needs no more visits ends at -1. */
typedef struct tbvhi_ray_group {
    __m256 scale[3], near_offset[3], far_offset[3];
    __m256 from, to;
    tbvhi_avx2_shear shear;
    __m256 u, v;
    __m256i prim;
} tbvhi_ray_group;

typedef struct tbvhi_packet {
    tbvhi_ray_group groups[TBVHI_PACKET_GROUPS];
    tbvhi_slabs slabs; /* of the thick ray */
    float far_scale[3];
    float origins_z[2]; /* the lowest and the highest */
    uint32_t axes[3];
    uint32_t visits;
    uint32_t *top;
    const tbvhi_batch *batch;
    size_t first; /* the index of its first ray in the batch */
    tbvhi_stack stack;
} tbvhi_packet;

typedef struct tbvhi_interval {
    __m256 lo, hi;
} tbvhi_interval;

TBVHI_AVX2 TBVHI_INLINE void tbvhi_interval_add(tbvhi_interval *interval, __m256 values, bool first) {
    interval->lo = first ? values : _mm256_min_ps(interval->lo, values);
    interval->hi = first ? values : _mm256_max_ps(interval->hi, values);
}

/* Four floats from each of eight rays, as four rows. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_load_ray_rows(const tbvh_ray *rays, size_t offset, __m256 rows[4]) {
    __m256 pairs[4];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 4; i++)
        pairs[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(tbvhi_f4_load((const char *)&rays[i] + offset)),
                                        tbvhi_f4_load((const char *)&rays[i + 4] + offset), 1);
    const __m256 xy01 = _mm256_unpacklo_ps(pairs[0], pairs[1]), zw01 = _mm256_unpackhi_ps(pairs[0], pairs[1]);
    const __m256 xy23 = _mm256_unpacklo_ps(pairs[2], pairs[3]), zw23 = _mm256_unpackhi_ps(pairs[2], pairs[3]);
    rows[0] = _mm256_shuffle_ps(xy01, xy23, 0x44);
    rows[1] = _mm256_shuffle_ps(xy01, xy23, 0xee);
    rows[2] = _mm256_shuffle_ps(zw01, zw23, 0x44);
    rows[3] = _mm256_shuffle_ps(zw01, zw23, 0xee);
}

/* As tbvhi_shorten. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_group_end(const tbvhi_ray_group *group, __m256 t) {
    return _mm256_fmadd_ps(_mm256_mul_ps(t, tbvhi_avx2_abs(group->shear.dir_z)), _mm256_set1_ps(1.0f + TBVHI_END_SLACK),
                           _mm256_set1_ps(FLT_MIN));
}

/* A group's offsets are rounded only once. */
#define TBVHI_FUSED_ORIGIN_SLACK (1.25f * TBVHI_ROUNDING)

/* As tbvhi_prepare_ray. False unless all eight are ordinary rays with the signs and the main axis of `leader`. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_prepare_group(tbvhi_ray_group *group, const tbvh_ray *rays, const tbvh_ray *leader,
                                                 const uint32_t axes[3], float near_limit) {
    __m256 origin[4], dir[4];
    tbvhi_load_ray_rows(rays, 0, origin);
    tbvhi_load_ray_rows(rays, offsetof(tbvh_ray, dir), dir);
    const __m256 length = tbvhi_avx2_abs(dir[axes[2]]), limit = _mm256_set1_ps(TBVHI_LARGEST_SCALE);
    const __m256i largest = _mm256_castps_si256(_mm256_set1_ps(FLT_MAX)), length_bits = _mm256_castps_si256(length);
    const __m256i far_out = _mm256_set1_epi32((int)tbvhi_bits(near_limit) - 1);

    /* A lane's top bit is set if its ray is not ordinary, or does not go with the leader. The fourth rows are tmin and
     * tmax. */
    __m256i unfit =
        _mm256_or_si256(tbvhi_avx2_exceeds(length, largest), _mm256_cmpeq_epi32(length_bits, _mm256_setzero_si256()));
    unfit =
        _mm256_or_si256(unfit, _mm256_or_si256(_mm256_castps_si256(origin[3]), tbvhi_avx2_exceeds(origin[3], largest)));
    unfit = _mm256_or_si256(unfit, tbvhi_avx2_exceeds(dir[3], _mm256_set1_epi32((int)TBVHI_INFINITY_BITS)));
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const __m256 o = group->shear.origin[i] = origin[axes[i]], d = dir[axes[i]];
        unfit = _mm256_or_si256(unfit, _mm256_castps_si256(_mm256_xor_ps(d, _mm256_set1_ps(leader->dir[axes[i]]))));
        unfit = _mm256_or_si256(unfit, tbvhi_avx2_exceeds(o, far_out));
        if (i < 2) {
            unfit = _mm256_or_si256(unfit, tbvhi_avx2_exceeds(d, _mm256_sub_epi32(length_bits, _mm256_set1_epi32(1))));
            group->shear.slope[i] = tbvhi_avx2_div(d, dir[axes[2]]);
        }
        const __m256 scale =
            _mm256_max_ps(_mm256_min_ps(tbvhi_avx2_div(length, d), limit), _mm256_sub_ps(_mm256_setzero_ps(), limit));
        const __m256 slack =
            _mm256_mul_ps(tbvhi_avx2_abs(_mm256_mul_ps(o, scale)), _mm256_set1_ps(TBVHI_FUSED_ORIGIN_SLACK));
        group->scale[i] = scale;
        group->near_offset[i] = _mm256_fnmsub_ps(o, scale, slack);
        group->far_offset[i] = _mm256_fnmadd_ps(o, scale, slack);
    }
    group->shear.dir_z = dir[axes[2]];
    group->shear.tmin = origin[3];
    group->shear.t = dir[3];
    group->from = _mm256_mul_ps(_mm256_mul_ps(origin[3], length), _mm256_set1_ps(1.0f - TBVHI_END_SLACK));
    group->to = tbvhi_group_end(group, dir[3]);
    group->u = group->v = _mm256_setzero_ps();
    group->prim = _mm256_set1_epi32(-1);
    return !tbvhi_avx2_signs(unfit);
}

/* Ends the thick ray where the last of its rays ends. False if all have finished. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_shorten_packet(tbvhi_packet *packet) {
    __m256 to = packet->groups[0].to;
    TBVHI_UNROLL
    for (unsigned i = 1; i < TBVHI_PACKET_GROUPS; i++) to = _mm256_max_ps(to, packet->groups[i].to);
    packet->slabs.to = tbvhi_avx2_highest(to);
    return packet->slabs.to > 0.0f;
}

/* Makes the thick ray, or returns false if the rays spread too far. No ray reaches a near plane sooner than the fastest
 * would from the foremost origin, and none leaves a far plane later than the slowest would from the hindmost. A scale
 * is the inverse of a speed along its axis, so the slowest ray has the largest. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_bound_packet(tbvhi_packet *packet, const tbvh_ray *leader) {
    tbvhi_interval origins[3], scales[3], starts;
    for (unsigned group_index = 0; group_index < TBVHI_PACKET_GROUPS; group_index++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            tbvhi_interval_add(&origins[i], packet->groups[group_index].shear.origin[i], group_index == 0);
            tbvhi_interval_add(&scales[i], tbvhi_avx2_abs(packet->groups[group_index].scale[i]), group_index == 0);
        }
        tbvhi_interval_add(&starts, packet->groups[group_index].from, group_index == 0);
    }
    tbvhi_slabs *slabs = &packet->slabs;
    for (unsigned i = 0; i < 3; i++) {
        const uint32_t axis = packet->axes[i];
        const float least = tbvhi_avx2_lowest(scales[i].lo), most = tbvhi_avx2_highest(scales[i].hi);
        if (1.0f / least - 1.0f / most > TBVHI_PACKET_SPREAD) return false;
        const float lowest = tbvhi_avx2_lowest(origins[i].lo), highest = tbvhi_avx2_highest(origins[i].hi);
        const float slack = tbvhi_maxf(highest, -lowest) * TBVHI_ORIGIN_SLACK, lo = lowest - slack,
                    hi = highest + slack;
        packet->origins_z[0] = lowest; /* z comes last */
        packet->origins_z[1] = highest;
        const bool backward = tbvhi_sign_bit(leader->dir[axis]);
        slabs->scale[axis] = backward ? -least : least;
        packet->far_scale[axis] = backward ? -most : most;
        slabs->near_offset[axis] = -(backward ? lo : hi) * slabs->scale[axis];
        slabs->far_offset[axis] = -(backward ? hi : lo) * packet->far_scale[axis];
    }
    tbvhi_set_rows(slabs, leader->dir);
    slabs->from = fabsf(tbvhi_avx2_lowest(starts.lo));
    return tbvhi_shorten_packet(packet);
}

/* A quick look at the first ray and the last, which turns nearly all incoherent runs away before any work is done. */
TBVHI_INLINE bool tbvhi_directions_agree(const tbvh_ray *a, const tbvh_ray *b) {
    const tbvhi_f4 first = tbvhi_f4_load3(a->dir), second = tbvhi_f4_load3(b->dir);
    const tbvhi_f4 first_length = tbvhi_f4_largest(tbvhi_f4_abs(first)),
                   second_length = tbvhi_f4_largest(tbvhi_f4_abs(second));
    const tbvhi_f4 apart =
        tbvhi_f4_abs(tbvhi_f4_sub(tbvhi_f4_mul(first, second_length), tbvhi_f4_mul(second, first_length)));
    return tbvhi_f4_less(apart, tbvhi_f4_scale(tbvhi_f4_mul(first_length, second_length), TBVHI_PACKET_SPREAD)) ==
           TBVHI_LANES_XYZ;
}

/* The groups test a leaf's box, which is stored in its parent. So a leaf goes on the stack with a link of another form:
 * TBVHI_LEAF, the parent's index, and which child it is. */
TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_packet_node(void *state, uint32_t link) {
    tbvhi_packet *packet = (tbvhi_packet *)state;
    if (++packet->visits > TBVHI_PACKET_VISITS) return TBVHI_DONE;
    TBVHI_ASSERT(tbvhi_has_room(&packet->stack, packet->top));
    const tbvhi_node *node = tbvhi_cpu_node(packet->batch->bvh, link);
    uint32_t keys[TBVHI_MAX_WIDTH], links[TBVHI_MAX_WIDTH];
    const __m256 children = _mm256_castsi256_ps(tbvhi_avx2_load(node->links));
    const __m256i by_parent =
        _mm256_or_si256(_mm256_set1_epi32((int)(TBVHI_LEAF | link << TBVHI_CHILD_BITS)), tbvhi_avx2_lane_indices());
    tbvhi_avx2_store(links, _mm256_castps_si256(_mm256_blendv_ps(children, _mm256_castsi256_ps(by_parent), children)));
    return tbvhi_avx2_order(links, keys, tbvhi_avx2_test_node(node, &packet->slabs, packet->far_scale, false, keys),
                            &packet->top);
}

/* Returns a byte for each group, with a bit for each ray that enters the child's box. */
TBVHI_AVX2 TBVHI_INLINE uint64_t tbvhi_packet_test_box(const tbvhi_packet *packet, const tbvhi_node *node,
                                                       unsigned child) {
    __m256 near_planes[3], far_planes[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        near_planes[i] = _mm256_set1_ps(tbvhi_row(node, packet->slabs.near_row[packet->axes[i]])[child]);
        far_planes[i] = _mm256_set1_ps(tbvhi_row(node, packet->slabs.far_row[packet->axes[i]])[child]);
    }
    uint64_t rays = 0;
    TBVHI_UNROLL
    for (unsigned group_index = 0; group_index < TBVHI_PACKET_GROUPS; group_index++) {
        const tbvhi_ray_group *group = &packet->groups[group_index];
        __m256 enter = group->from, leave = group->to;
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            enter = _mm256_max_ps(enter, _mm256_fmadd_ps(near_planes[i], group->scale[i], group->near_offset[i]));
            leave = _mm256_min_ps(leave, _mm256_fmadd_ps(far_planes[i], group->scale[i], group->far_offset[i]));
        }
        leave = _mm256_mul_ps(leave, _mm256_set1_ps(TBVHI_SLAB_SLACK));
        rays |= (uint64_t)(unsigned)_mm256_movemask_ps(_mm256_cmp_ps(enter, leave, _CMP_LE_OQ))
                << TBVHI_GROUP_RAYS * group_index;
    }
    return rays;
}

/* Gives the rays of `mask` the hit in `lanes`, where it beats their own. Returns those that took it. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_take_hits(tbvhi_ray_group *group, const tbvhi_lanes *lanes, unsigned mask,
                                                 uint32_t prim, bool any_hit) {
    const __m256 t = _mm256_loadu_ps(lanes->t), prims = _mm256_castsi256_ps(_mm256_set1_epi32((int)prim));
    const __m256 lower_prim = _mm256_castsi256_ps(_mm256_cmpgt_epi32(group->prim, _mm256_castps_si256(prims)));
    /* Each lane gets its bit of the mask as its top bit, which is all that a blend looks at. */
    const __m256 offered = _mm256_castsi256_ps(
        _mm256_sllv_epi32(_mm256_set1_epi32((int)mask), _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24)));
    const __m256 taken = _mm256_and_ps(offered, _mm256_or_ps(_mm256_cmp_ps(t, group->shear.t, _CMP_LT_OQ), lower_prim));
    const __m256 to = any_hit ? _mm256_set1_ps(-1.0f) : tbvhi_group_end(group, t);
    group->to = _mm256_blendv_ps(group->to, to, taken);
    group->shear.t = _mm256_blendv_ps(group->shear.t, t, taken);
    group->u = _mm256_blendv_ps(group->u, _mm256_loadu_ps(lanes->u), taken);
    group->v = _mm256_blendv_ps(group->v, _mm256_loadu_ps(lanes->v), taken);
    group->prim = _mm256_castps_si256(_mm256_blendv_ps(_mm256_castsi256_ps(group->prim), prims, taken));
    return (unsigned)_mm256_movemask_ps(taken);
}

TBVHI_INLINE void tbvhi_read_group_hit(const tbvhi_ray_group *group, size_t lane, tbvh_hit *hit) {
    memcpy(&hit->t, (const char *)&group->shear.t + lane * sizeof(float), sizeof(float));
    memcpy(&hit->u, (const char *)&group->u + lane * sizeof(float), sizeof(float));
    memcpy(&hit->v, (const char *)&group->v + lane * sizeof(float), sizeof(float));
    memcpy(&hit->prim, (const char *)&group->prim + lane * sizeof(uint32_t), sizeof(uint32_t));
    hit->instance = TBVH_NONE;
}

/* Goes through the test's bits one by one, for a query with rules or for undecided lanes. Returns the lanes that have a
 * better hit. */
TBVHI_NOINLINE unsigned tbvhi_offer_lanes(const tbvhi_packet *packet, size_t group_index, tbvhi_lanes *lanes,
                                          unsigned bits, tbvhi_triangles leaf, size_t triangle) {
    unsigned mask = 0;
    for (; bits; bits &= bits - 1) {
        const unsigned bit = tbvhi_lowest_bit(bits), lane = bit % TBVHI_UNDECIDED_SHIFT;
        const size_t index = packet->first + TBVHI_GROUP_RAYS * group_index + lane;
        const tbvh_ray *ray = &packet->batch->rays[index];
        const tbvhi_rules rules = tbvhi_rules_for(packet->batch->query, ray, index);
        tbvh_hit hit;
        tbvhi_read_group_hit(&packet->groups[group_index], lane, &hit);
        const tbvhi_tested tested = {leaf, triangle, ray, packet->axes};
        if (tbvhi_offer_triangle(lanes, bit, tested, packet->batch->bvh, &rules, &hit)) mask |= 1u << lane;
    }
    return mask;
}

/* Tests a leaf against the rays of a group that are in `mask`, and returns those that got a better hit. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_packet_test_leaf(tbvhi_packet *packet, const tbvhi_packet_leaf_data *leaf,
                                                        unsigned group_index, unsigned mask, bool any_hit) {
    tbvhi_ray_group *group = &packet->groups[group_index];
    unsigned closer = 0;
    for (size_t triangle = 0; triangle < leaf->triangles.count; triangle++) {
        const unsigned open = any_hit ? mask & ~closer : mask;
        tbvhi_lanes lanes;
        unsigned bits = tbvhi_packet_test_triangle(leaf, triangle, &group->shear, open, &lanes);
        if (!bits) continue;
        if (TBVHI_RARELY(bits >> TBVHI_UNDECIDED_SHIFT || packet->batch->query))
            bits = tbvhi_offer_lanes(packet, group_index, &lanes, bits, leaf->triangles, triangle);
        closer |= tbvhi_take_hits(group, &lanes, bits, tbvhi_triangle_prim(leaf->triangles, triangle), any_hit);
    }
    return closer;
}

TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_packet_leaf(void *state, uint32_t link) {
    tbvhi_packet *packet = (tbvhi_packet *)state;
    const tbvh_bvh *bvh = packet->batch->bvh;
    const tbvhi_node *parent = tbvhi_cpu_node(bvh, (link & ~TBVHI_LEAF) >> TBVHI_CHILD_BITS);
    const unsigned child = link & TBVHI_CHILD_MASK;
    const tbvhi_triangles triangles = tbvhi_cpu_triangles(bvh->block.slots, parent->links[child]);
    tbvhi_prefetch_lines((const char *)triangles.rows);
    packet->visits++;
    uint64_t rays = tbvhi_packet_test_box(packet, parent, child);
    if (!rays) return tbvhi_pop(&packet->top);
    tbvhi_packet_leaf_data leaf;
    tbvhi_open_packet_leaf(&leaf, triangles, packet->axes, packet->origins_z);
    unsigned closer = 0;
    while (rays) {
        const unsigned group_index = (unsigned)_tzcnt_u64(rays) / TBVHI_GROUP_RAYS;
        closer |= tbvhi_packet_test_leaf(packet, &leaf, group_index,
                                         (unsigned)(rays >> TBVHI_GROUP_RAYS * group_index) & TBVHI_WHOLE_GROUP,
                                         packet->batch->occluded != NULL);
        rays &= ~((uint64_t)TBVHI_WHOLE_GROUP << TBVHI_GROUP_RAYS * group_index);
    }
    if (closer) {
        if (!tbvhi_shorten_packet(packet)) return TBVHI_DONE;
        tbvhi_cull_stack(&packet->stack, &packet->top, packet->slabs.to);
    }
    return tbvhi_pop(&packet->top);
}

TBVHI_AVX2 TBVHI_FLATTEN static bool tbvhi_trace_packet(const tbvhi_batch *batch, size_t first) {
    const tbvh_ray *rays = batch->rays + first;
    if (!tbvhi_directions_agree(&rays[0], &rays[TBVHI_PACKET_SIZE - 1])) return false;
    tbvhi_packet packet;
    tbvhi_set_axes(packet.axes, tbvhi_main_axis(rays->dir));
    for (size_t group_index = 0; group_index < TBVHI_PACKET_GROUPS; group_index++)
        if (!tbvhi_prepare_group(&packet.groups[group_index], rays + TBVHI_GROUP_RAYS * group_index, rays, packet.axes,
                                 batch->bvh->near_limit))
            return false;
    if (!tbvhi_bound_packet(&packet, rays)) return false;

    packet.visits = 0;
    packet.top = tbvhi_stack_start(&packet.stack);
    packet.batch = batch;
    packet.first = first;
    tbvhi_walk(&packet, tbvhi_packet_node, tbvhi_packet_leaf);
    if (packet.visits > TBVHI_PACKET_VISITS) return false;
    for (size_t group_index = 0; group_index < TBVHI_PACKET_GROUPS; group_index++) {
        /* Only TBVH_NONE has its top bit set. */
        const unsigned missed = tbvhi_avx2_signs(packet.groups[group_index].prim);
        if (batch->occluded) {
            for (size_t lane = 0; lane < TBVHI_GROUP_RAYS; lane++)
                batch->occluded[first + TBVHI_GROUP_RAYS * group_index + lane] = (uint8_t)(~missed >> lane & 1u);
            continue;
        }
        tbvh_hit *hits = &batch->hits[first + TBVHI_GROUP_RAYS * group_index];
        TBVHI_UNROLL
        for (size_t lane = 0; lane < TBVHI_GROUP_RAYS; lane++)
            tbvhi_read_group_hit(&packet.groups[group_index], lane, &hits[lane]);
    }
    return true;
}

#endif

#endif
