/* ---- A packet's walk through a plain tree ---- */
#ifndef TBVHI_TRACE_ISA_AVX2_PACKET_MESH_H
#define TBVHI_TRACE_ISA_AVX2_PACKET_MESH_H

#include "../../api.h"
#include "../../base/platform.h"
#include "../../tree/node.h"
#include "../../tree/tree.h"
#include "../../tree/triangle_slots.h"
#include "../walk.h"
#include "../rules.h"
#include "../ray.h"
#include "../ray_walk.h"
#include "../triangle.h"
#include "simd8.h"
#include "avx2_leaves.h"
#include "avx2_packet_boxes.h"
#include "avx2_packet_leaf.h"
#include "avx2_packet_walk.h"
#include "avx2_triangles.h"

#ifdef TBVHI_AVX

/* Each lane gets its bit of the mask as its top bit, which is all that a blend looks at. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_spread_mask(unsigned mask) {
    return _mm256_castsi256_ps(
        _mm256_sllv_epi32(_mm256_set1_epi32((int)mask), _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24)));
}

/* Gives the rays of `mask` the hit in `lanes`, where it beats their own. Returns those that took it. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_take_hits(tbvhi_ray_group *group, __m256 *ends, const tbvhi_lanes *lanes,
                                                 unsigned mask, uint32_t prim, bool any_hit) {
    const __m256 t = _mm256_loadu_ps(lanes->t), prims = _mm256_castsi256_ps(_mm256_set1_epi32((int)prim));
    const __m256 lower_prim = _mm256_castsi256_ps(_mm256_cmpgt_epi32(group->prim, _mm256_castps_si256(prims)));
    const __m256 taken =
        _mm256_and_ps(tbvhi_spread_mask(mask), _mm256_or_ps(_mm256_cmp_ps(t, group->shear.t, _CMP_LT_OQ), lower_prim));
    const __m256 to = any_hit ? _mm256_set1_ps(-1.0f) : tbvhi_group_end(group, t);
    *ends = _mm256_blendv_ps(*ends, to, taken);
    group->shear.t = _mm256_blendv_ps(group->shear.t, t, taken);
    group->u = _mm256_blendv_ps(group->u, _mm256_loadu_ps(lanes->u), taken);
    group->v = _mm256_blendv_ps(group->v, _mm256_loadu_ps(lanes->v), taken);
    group->prim = _mm256_castps_si256(_mm256_blendv_ps(_mm256_castsi256_ps(group->prim), prims, taken));
    return (unsigned)_mm256_movemask_ps(taken);
}

TBVHI_INLINE void tbvhi_read_group_hit(const tbvhi_ray_group *group, size_t lane, uint32_t instance, tbvh_hit *hit) {
    hit->t = tbvhi_read_lane(&group->shear.t, lane);
    hit->u = tbvhi_read_lane(&group->u, lane);
    hit->v = tbvhi_read_lane(&group->v, lane);
    memcpy(&hit->prim, (const char *)&group->prim + lane * sizeof(uint32_t), sizeof(uint32_t));
    hit->instance = instance;
}

/* Goes through the test's bits one by one, for a query with rules or for undecided lanes. Returns the lanes that have a
 * better hit. */
TBVHI_NOINLINE unsigned tbvhi_offer_lanes(const tbvhi_packet *packet, size_t group_index, tbvhi_lanes *lanes,
                                          unsigned bits, tbvhi_triangles leaf, size_t triangle) {
    unsigned mask = 0;
    for (; bits; bits &= bits - 1) {
        const unsigned bit = tbvhi_lowest_bit(bits), lane = bit % TBVHI_UNDECIDED_SHIFT;
        const size_t ray = TBVHI_GROUP_RAYS * group_index + lane;
        const tbvhi_rules rules = tbvhi_rules_in_bundle(&packet->bundle, ray);
        tbvh_hit hit;
        tbvhi_read_group_hit(&packet->groups[group_index], lane, rules.instance, &hit);
        const tbvhi_tested tested = {leaf, triangle, &packet->bundle.rays[ray], packet->axes};
        if (tbvhi_offer_triangle(lanes, bit, tested, packet->bundle.bvh, &rules, &hit)) mask |= 1u << lane;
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
        if (TBVHI_RARELY(bits >> TBVHI_UNDECIDED_SHIFT || packet->bundle.batch->query))
            bits = tbvhi_offer_lanes(packet, group_index, &lanes, bits, leaf->triangles, triangle);
        closer |= tbvhi_take_hits(group, &packet->rays.to[group_index], &lanes, bits,
                                  tbvhi_triangle_prim(leaf->triangles, triangle), any_hit);
    }
    return closer;
}

TBVHI_AVX2 TBVHI_INLINE bool tbvhi_test_in_groups(tbvhi_packet *packet, tbvhi_triangles triangles, uint64_t rays) {
    tbvhi_packet_leaf_data leaf;
    tbvhi_open_packet_leaf(&leaf, triangles, packet->axes, packet->origins_z);
    unsigned closer = 0;
    while (rays) {
        const unsigned group_index = (unsigned)_tzcnt_u64(rays) / TBVHI_GROUP_RAYS;
        closer |= tbvhi_packet_test_leaf(packet, &leaf, group_index,
                                         (unsigned)(rays >> TBVHI_GROUP_RAYS * group_index) & TBVHI_WHOLE_GROUP,
                                         packet->bundle.batch->occluded != NULL);
        rays &= ~((uint64_t)TBVHI_WHOLE_GROUP << TBVHI_GROUP_RAYS * group_index);
    }
    return closer != 0;
}

TBVHI_INLINE tbvhi_shear tbvhi_shear_of_lane(const tbvhi_avx2_shear *rays, size_t lane, const uint32_t axes[3]) {
    const tbvhi_shear shear = {{tbvhi_read_lane(&rays->origin[0], lane), tbvhi_read_lane(&rays->origin[1], lane),
                                tbvhi_read_lane(&rays->origin[2], lane)},
                               tbvhi_read_lane(&rays->tmin, lane),
                               {tbvhi_read_lane(&rays->slope[0], lane), tbvhi_read_lane(&rays->slope[1], lane)},
                               tbvhi_read_lane(&rays->dir_z, lane),
                               tbvhi_read_lane(&rays->t, lane),
                               {axes[0], axes[1], axes[2], 0},
                               false};
    return shear;
}

/* Tests all of a leaf's triangles against one ray, as that ray's own walk would. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_test_alone(tbvhi_packet *packet, tbvhi_triangles triangles, size_t ray) {
    tbvhi_ray_group *group = &packet->groups[ray / TBVHI_GROUP_RAYS];
    const size_t lane = ray % TBVHI_GROUP_RAYS;
    const tbvhi_rules rules = tbvhi_rules_in_bundle(&packet->bundle, ray);
    tbvhi_prepared_ray prepared;
    tbvh_hit hit;
    tbvhi_ray_walk walk;
    prepared.shear = tbvhi_shear_of_lane(&group->shear, lane, packet->axes);
    tbvhi_read_group_hit(group, lane, rules.instance, &hit);
    walk.prepared = &prepared;
    walk.bvh = packet->bundle.bvh;
    walk.ray = &packet->bundle.rays[ray];
    walk.rules = &rules;
    walk.hit = &hit;
    if (!tbvhi_trace_triangles(&walk, triangles, ~0u, false, tbvhi_avx2_test_leaf)) return false;
    tbvhi_write_lane(&group->shear.t, lane, &hit.t);
    tbvhi_write_lane(&group->u, lane, &hit.u);
    tbvhi_write_lane(&group->v, lane, &hit.v);
    tbvhi_write_lane(&group->prim, lane, &hit.prim);
    tbvhi_shorten_ray(packet, ray, hit.t);
    return true;
}

/* A leaf takes a test for each of its triangles in each group, or else one for each ray. */
TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_packet_mesh_child(void *state, uint32_t link) {
    tbvhi_packet *packet = (tbvhi_packet *)state;
    uint64_t rays = tbvhi_packet_reach_child(packet, &link, TBVHI_CPU_TRIANGLE_WORDS * sizeof(float));
    if (!rays) return tbvhi_pop(&packet->top);
    if (!tbvhi_is_leaf(link)) return link;
    const tbvhi_triangles triangles = tbvhi_cpu_triangles(packet->bundle.bvh->block.slots, link);
    if ((size_t)_mm_popcnt_u64(rays) > triangles.count)
        return tbvhi_packet_leave_leaf(packet, tbvhi_test_in_groups(packet, triangles, rays));
    bool closer = false;
    for (; rays; rays &= rays - 1) closer |= tbvhi_test_alone(packet, triangles, _tzcnt_u64(rays));
    return tbvhi_packet_leave_leaf(packet, closer);
}

/* Gives each ray's hit, with `instance` as TBVH_NONE. False if the rays are better off alone. */
TBVHI_AVX2 TBVHI_FLATTEN TBVHI_NOINLINE bool tbvhi_trace_bundle_in_mesh(const tbvhi_bundle *bundle, tbvh_hit *hits) {
    tbvhi_packet packet;
    if (!tbvhi_start_packet(&packet, bundle)) return false;
    tbvhi_walk(&packet, tbvhi_packet_node, tbvhi_packet_mesh_child);
    if (packet.visits > TBVHI_PACKET_VISITS) return false;
    for (size_t i = 0; i < packet.group_count; i++, hits += TBVHI_GROUP_RAYS) {
        TBVHI_UNROLL
        for (size_t lane = 0; lane < TBVHI_GROUP_RAYS; lane++)
            tbvhi_read_group_hit(&packet.groups[i], lane, TBVH_NONE, &hits[lane]);
    }
    return true;
}

#endif

#endif
