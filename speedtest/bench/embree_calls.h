/* What the files that call Embree share. */
#ifndef SPEEDTEST_BENCH_EMBREE_CALLS_H
#define SPEEDTEST_BENCH_EMBREE_CALLS_H
#ifdef SPEEDTEST_EMBREE

#include "geometry.h"
#include "options.h"
#include "peer.h"
#include "speedtest/output/report.h"
#include "tiny_bvh.h"
#include <embree4/rtcore.h>
#include <stddef.h>
#include <stdint.h>

/* A level of instances that is user geometry, whose callbacks forward rays to the scene inside. */
typedef struct forwarding {
    RTCScene inner; /* owned */
    struct RTCBounds inner_bounds;
    const tbvh_instance *instances;
    float (*inverses)[12];
    size_t level; /* its index among those that forward */
    uint32_t inner_paths;
} forwarding;

enum { FORWARDING_LEVELS = NESTED_LEVELS - 1, EMBREE_NESTS = RTC_MAX_INSTANCE_LEVEL_COUNT >= NESTED_LEVELS };

struct peer_tree {
    RTCScene scene;
    uint32_t *first_prims; /* with several meshes: 0 for a miss, and then the first triangle of each */
    forwarding outer[FORWARDING_LEVELS];
    const instance_level *levels; /* if Embree nests them itself */
};

static inline peer_tree *new_tree(void) { return (peer_tree *)allocate(1, sizeof(peer_tree)); }

static inline enum RTCBuildQuality matching_quality(tbvh_quality quality) {
    static const enum RTCBuildQuality qualities[QUALITIES] = {RTC_BUILD_QUALITY_MEDIUM, RTC_BUILD_QUALITY_LOW,
                                                              RTC_BUILD_QUALITY_HIGH};
    return qualities[quality];
}

static inline void attach(RTCScene tree, RTCGeometry part) {
    rtcCommitGeometry(part);
    rtcAttachGeometry(tree, part);
    rtcReleaseGeometry(part);
}

static inline void attach_at(RTCScene tree, RTCGeometry part, tbvh_quality quality) {
    rtcSetGeometryBuildQuality(part, matching_quality(quality));
    attach(tree, part);
}

static inline RTCScene commit(RTCScene tree, tbvh_quality quality) {
    rtcSetSceneBuildQuality(tree, matching_quality(quality));
    rtcCommitScene(tree);
    return tree;
}

/* Embree's single rays and its packets have the same field names: `lane` is empty, or an index in brackets. */
#define FILL_RAY(to, lane, from)                                                                                       \
    ((to).org_x lane = (from).origin[0], (to).org_y lane = (from).origin[1], (to).org_z lane = (from).origin[2],       \
     (to).tnear lane = (from).tmin, (to).dir_x lane = (from).dir[0], (to).dir_y lane = (from).dir[1],                  \
     (to).dir_z lane = (from).dir[2], (to).time lane = 0, (to).tfar lane = (from).tmax, (to).mask lane = ~0u,          \
     (to).id lane = 0, (to).flags lane = 0)
#define CLEAR_HIT(to, lane)                                                                                            \
    ((to).u lane = (to).v lane = 0, (to).geomID lane = (to).primID lane = (to).instID[0] lane = RTC_INVALID_GEOMETRY_ID)
#define READ_HIT(to, from, lane)                                                                                       \
    ((to).t = (from).ray.tfar lane, (to).u = (from).hit.u lane, (to).v = (from).hit.v lane,                            \
     (to).prim = (from).hit.primID lane, (to).instance = (from).hit.instID[0] lane)

#endif
#endif
