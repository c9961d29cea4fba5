/* ---- Packets of coherent rays, on AVX2 ----
 *
 * The packet walks the tree as one thick ray, whose slabs bound those of all its rays. At a leaf, each ray tests the
 * leaf's box, and then what it holds. Once some have hits, the rays test the boxes of nodes too, as a single one that
 * goes on would otherwise take the thick ray through all that is hidden from the others. */
#ifndef TBVHI_TRACE_ISA_AVX2_PACKET_WALK_H
#define TBVHI_TRACE_ISA_AVX2_PACKET_WALK_H

#include "../../api.h"
#include "../../../format.h"
#include "../../base/platform.h"
#include "../../base/assertions.h"
#include "../../base/scalar.h"
#include "../../base/simd4.h"
#include "../../tree/node.h"
#include "../../tree/block.h"
#include "../../tree/tree.h"
#include "../walk.h"
#include "../rules.h"
#include "../dispatch.h"
#include "../ray.h"
#include "simd8.h"
#include "avx2_nodes.h"
#include "avx2_packet_boxes.h"
#include "avx2_triangles.h"

#ifdef TBVHI_AVX

#define TBVHI_WHOLE_GROUP ((1u << TBVHI_GROUP_RAYS) - 1)
/* The most that the rays' slopes may differ. */
#define TBVHI_PACKET_SPREAD 0.06f
/* A packet that visits more nodes and leaves than this is wide for the geometry, and its rays are better off alone. */
#define TBVHI_PACKET_VISITS 512u

/* Eight rays and their hits, with axes in the order of the shear. */
typedef struct tbvhi_ray_group {
    tbvhi_avx2_shear shear;
    __m256 u, v;
    __m256i prim;
} tbvhi_ray_group;

/* Up to TBVHI_PACKET_SIZE rays of a batch, in the space of a tree that they are to walk. */
typedef struct tbvhi_bundle {
    const tbvhi_batch *batch;
    const tbvh_bvh *bvh;
    const tbvh_ray *rays; /* copies of the last fill up its pair of groups */
    size_t first;
    const uint8_t *offsets; /* of each ray in the batch, from `first`; NULL = 0, 1, 2 and so on */
    unsigned count;
    uint32_t instance; /* the path to the tree, or TBVH_NONE */
} tbvhi_bundle;

TBVHI_INLINE uint8_t tbvhi_offset_in_batch(const tbvhi_bundle *bundle, size_t ray) {
    return bundle->offsets ? bundle->offsets[ray] : (uint8_t)ray;
}

TBVHI_INLINE tbvhi_rules tbvhi_rules_in_bundle(const tbvhi_bundle *bundle, size_t ray) {
    const size_t index = bundle->first + tbvhi_offset_in_batch(bundle, ray);
    tbvhi_rules rules = tbvhi_rules_for(bundle->batch->query, &bundle->batch->rays[index], index);
    rules.instance = bundle->instance;
    return rules;
}

typedef struct tbvhi_packet {
    tbvhi_packet_slabs rays;
    tbvhi_ray_group groups[TBVHI_PACKET_GROUPS];
    unsigned group_count; /* even */
    tbvhi_slabs slabs;    /* of the thick ray */
    float far_scale[3];
    float origins_z[2]; /* the lowest and the highest */
    uint32_t axes[3];
    uint32_t visits;
    bool has_hits;
    uint32_t *top;
    tbvhi_bundle bundle;
    tbvh_hit *hits; /* in a scene, the best so far */
    tbvhi_stack stack;
} tbvhi_packet;

typedef struct tbvhi_interval {
    __m256 lo, hi;
} tbvhi_interval;

TBVHI_AVX2 TBVHI_INLINE void tbvhi_interval_add(tbvhi_interval *interval, __m256 values) {
    interval->lo = _mm256_min_ps(interval->lo, values);
    interval->hi = _mm256_max_ps(interval->hi, values);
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

/* As tbvhi_prepare_ray. False unless all eight are ordinary rays with the signs and the main axis of the first. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_prepare_group(tbvhi_packet *packet, size_t index) {
    const tbvh_ray *leader = packet->bundle.rays, *rays = leader + TBVHI_GROUP_RAYS * index;
    const uint32_t *axes = packet->axes;
    tbvhi_ray_group *group = &packet->groups[index];
    tbvhi_packet_slabs *slabs = &packet->rays;
    __m256 origin[4], dir[4];
    tbvhi_load_ray_rows(rays, 0, origin);
    tbvhi_load_ray_rows(rays, offsetof(tbvh_ray, dir), dir);
    const __m256 length = tbvhi_avx2_abs(dir[axes[2]]), limit = _mm256_set1_ps(TBVHI_LARGEST_SCALE);
    const __m256i largest = _mm256_castps_si256(_mm256_set1_ps(FLT_MAX)), length_bits = _mm256_castps_si256(length);
    const __m256i far_out = _mm256_set1_epi32((int)tbvhi_bits(packet->bundle.bvh->near_limit) - 1);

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
        slabs->scale[i][index] = scale;
        slabs->near_offset[i][index] = _mm256_fnmsub_ps(o, scale, slack);
        slabs->far_offset[i][index] = _mm256_fnmadd_ps(o, scale, slack);
    }
    group->shear.dir_z = dir[axes[2]];
    group->shear.tmin = origin[3];
    group->shear.t = dir[3];
    slabs->from[index] = _mm256_mul_ps(_mm256_mul_ps(origin[3], length), _mm256_set1_ps(1.0f - TBVHI_END_SLACK));
    const __m256i unused = _mm256_cmpgt_epi32(
        tbvhi_avx2_lane_indices(), _mm256_set1_epi32((int)packet->bundle.count - 1 - (int)(TBVHI_GROUP_RAYS * index)));
    slabs->to[index] =
        _mm256_blendv_ps(tbvhi_group_end(group, dir[3]), _mm256_set1_ps(-1.0f), _mm256_castsi256_ps(unused));
    group->u = group->v = _mm256_setzero_ps();
    group->prim = _mm256_set1_epi32(-1);
    return !tbvhi_avx2_signs(unfit);
}

/* Ends one ray at its new hit. */
TBVHI_INLINE void tbvhi_shorten_ray(tbvhi_packet *packet, size_t ray, float t) {
    tbvhi_slabs slabs;
    slabs.unit = fabsf(packet->bundle.rays[ray].dir[packet->axes[2]]);
    tbvhi_shorten(&slabs, t);
    if (packet->bundle.batch->occluded) slabs.to = -1.0f;
    tbvhi_write_lane(packet->rays.to, ray, &slabs.to);
}

/* Ends the thick ray where the last of its rays ends. False if all have finished. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_shorten_packet(tbvhi_packet *packet) {
    __m256 to = packet->rays.to[0];
    for (unsigned i = 1; i < packet->group_count; i++) to = _mm256_max_ps(to, packet->rays.to[i]);
    packet->slabs.to = tbvhi_avx2_highest(to);
    return packet->slabs.to > 0.0f;
}

/* Makes the thick ray, or returns false if the rays spread too far. No ray reaches a near plane sooner than the fastest
 * would from the foremost origin, and none leaves a far plane later than the slowest would from the hindmost. A scale
 * is the inverse of a speed along its axis, so the slowest ray has the largest. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_bound_packet(tbvhi_packet *packet, const tbvh_ray *leader) {
    const tbvhi_interval none = {_mm256_set1_ps(FLT_MAX), _mm256_set1_ps(-FLT_MAX)};
    tbvhi_interval origins[3] = {none, none, none}, scales[3] = {none, none, none}, starts = none;
    for (unsigned group = 0; group < packet->group_count; group++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            tbvhi_interval_add(&origins[i], packet->groups[group].shear.origin[i]);
            tbvhi_interval_add(&scales[i], tbvhi_avx2_abs(packet->rays.scale[i][group]));
        }
        tbvhi_interval_add(&starts, packet->rays.from[group]);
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

/* Returns a byte for each group, with a bit for each ray that enters the box of a node's child. */
TBVHI_AVX2 TBVHI_INLINE uint64_t tbvhi_packet_test_box(const tbvhi_packet *packet, const tbvhi_node *node,
                                                       unsigned child) {
    float near_planes[3], far_planes[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        near_planes[i] = tbvhi_row(node, packet->slabs.near_row[packet->axes[i]])[child];
        far_planes[i] = tbvhi_row(node, packet->slabs.far_row[packet->axes[i]])[child];
    }
    return packet->bundle.bvh->isa->name == TBVH_ISA_AVX512
               ? tbvhi_avx512_test_box(&packet->rays, packet->group_count, near_planes, far_planes)
               : tbvhi_avx2_test_box(&packet->rays, packet->group_count, near_planes, far_planes);
}

/* The rays test a child's box, which is stored in its parent. So a child goes on the stack with a link of another form:
 * TBVHI_LEAF, the parent's index, and which child it is. */
TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_packet_node(void *state, uint32_t link) {
    tbvhi_packet *packet = (tbvhi_packet *)state;
    if (++packet->visits > TBVHI_PACKET_VISITS) return TBVHI_DONE;
    TBVHI_ASSERT(tbvhi_has_room(&packet->stack, packet->top));
    const tbvhi_node *node = tbvhi_cpu_node(packet->bundle.bvh, link);
    uint32_t keys[TBVHI_MAX_WIDTH], links[TBVHI_MAX_WIDTH];
    tbvhi_avx2_store(links, _mm256_or_si256(_mm256_set1_epi32((int)(TBVHI_LEAF | link << TBVHI_CHILD_BITS)),
                                            tbvhi_avx2_lane_indices()));
    return tbvhi_avx2_order(links, keys, tbvhi_avx2_test_node(node, &packet->slabs, packet->far_scale, false, keys),
                            &packet->top);
}

/* Returns false if the rays do not belong together. */
TBVHI_AVX2 TBVHI_NOINLINE bool tbvhi_start_packet(tbvhi_packet *packet, const tbvhi_bundle *bundle) {
    packet->bundle = *bundle;
    packet->group_count = 2 * tbvhi_div_up(bundle->count, 2 * TBVHI_GROUP_RAYS);
    tbvhi_set_axes(packet->axes, tbvhi_main_axis(bundle->rays->dir));
    for (size_t i = 0; i < packet->group_count; i++)
        if (!tbvhi_prepare_group(packet, i)) return false;
    packet->has_hits = false;
    packet->visits = 0;
    packet->top = tbvhi_stack_start(&packet->stack);
    return tbvhi_bound_packet(packet, bundle->rays);
}

/* Narrows the search if a leaf had a closer hit for any ray, and returns the next link to visit. */
TBVHI_AVX2 TBVHI_INLINE uint32_t tbvhi_packet_leave_leaf(tbvhi_packet *packet, bool closer) {
    if (closer) {
        packet->has_hits = true;
        if (!tbvhi_shorten_packet(packet)) return TBVHI_DONE;
        tbvhi_cull_stack(&packet->stack, &packet->top, packet->slabs.to);
    }
    return tbvhi_pop(&packet->top);
}

/* Gives the true link for one that tbvhi_packet_node made, and the rays that may enter that child. */
TBVHI_AVX2 TBVHI_INLINE uint64_t tbvhi_packet_reach_child(tbvhi_packet *packet, uint32_t *link, size_t slot_size) {
    const tbvh_bvh *bvh = packet->bundle.bvh;
    const tbvhi_node *parent = tbvhi_cpu_node(bvh, (*link & ~TBVHI_LEAF) >> TBVHI_CHILD_BITS);
    const unsigned child = *link & TBVHI_CHILD_MASK;
    *link = parent->links[child];
    if (!tbvhi_is_leaf(*link)) return packet->has_hits ? tbvhi_packet_test_box(packet, parent, child) : UINT64_MAX;
    tbvhi_prefetch_lines(bvh->block.slots + tbvhi_leaf_first(*link) * slot_size);
    packet->visits++;
    return tbvhi_packet_test_box(packet, parent, child);
}

#endif

#endif
