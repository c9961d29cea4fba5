#include "embree.h"
#include "peer.h"
#include "support/scene.h"
#include "tiny_bvh.h"
#include <stddef.h>

#ifndef SPEEDTEST_EMBREE

const peer_library *embree_open(const scene *mesh, unsigned threads, tbvh_isa isa) {
    (void)mesh, (void)threads, (void)isa;
    return NULL;
}

#else

#include "batch.h"
#include "options.h"
#include "embree_calls.h"
#include "embree_geometry.h"
#include "geometry.h"
#include "speedtest/output/report.h"
#include "support/vec3.h"
#include <embree4/rtcore.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    RTCDevice device;
    const scene *mesh;
    vec3 *vertices; /* a copy with padding: Embree reads the last vertex as 16 bytes */
    ssize_t bytes;
} embree;

static void on_error(void *user, enum RTCError code, const char *message) {
    (void)user;
    fail("Embree failed with code %d: %s", (int)code, message ? message : "");
}

static bool on_allocation(void *user, ssize_t bytes, bool afterwards) {
    (void)user, (void)afterwards;
    __atomic_fetch_add(&embree.bytes, bytes, __ATOMIC_RELAXED);
    return true;
}

static size_t held_bytes(void) { return (size_t)__atomic_load_n(&embree.bytes, __ATOMIC_RELAXED); }

static peer_tree *build(tbvh_quality quality) {
    peer_tree *tree = new_tree();
    tree->scene = rtcNewScene(embree.device);
    RTCGeometry triangles = rtcNewGeometry(embree.device, RTC_GEOMETRY_TYPE_TRIANGLE);
    rtcSetSharedGeometryBuffer(triangles, RTC_BUFFER_TYPE_VERTEX, 0, RTC_FORMAT_FLOAT3, embree.vertices, 0,
                               sizeof(vec3), embree.mesh->vertex_count);
    rtcSetSharedGeometryBuffer(triangles, RTC_BUFFER_TYPE_INDEX, 0, RTC_FORMAT_UINT3, embree.mesh->indices, 0,
                               3 * sizeof(uint32_t), embree.mesh->triangle_count);
    attach_at(tree->scene, triangles, quality);
    commit(tree->scene, quality);
    return tree;
}

static peer_tree *build_instances(peer_tree *mesh, const geometry *world, tbvh_quality quality) {
    peer_tree *tree = new_tree();
    tree->scene = embree_instances(embree.device, mesh->scene, world, quality);
    return tree;
}

static peer_tree *build_geometry(const geometry *world, tbvh_quality quality, peer_nesting nesting) {
    return embree_build_geometry(embree.device, world, quality, nesting);
}

static void release(peer_tree *tree) {
    if (!tree) return;
    rtcReleaseScene(tree->scene);
    for (forwarding *f = tree->outer; f < tree->outer + FORWARDING_LEVELS && f->inner; f++) {
        rtcReleaseScene(f->inner);
        free(f->inverses);
    }
    free(tree->first_prims);
    free(tree);
}

/* Ericson, Real-Time Collision Detection, 5.1.5: finds the Voronoi region of the triangle that holds p. */
static vec3 closest_on_triangle(vec3 p, vec3 a, vec3 b, vec3 c) {
    vec3 ab = v3_sub(b, a), ac = v3_sub(c, a), ap = v3_sub(p, a), bp = v3_sub(p, b), cp = v3_sub(p, c);
    float ab_ap = v3_dot(ab, ap), ac_ap = v3_dot(ac, ap);
    if (ab_ap <= 0 && ac_ap <= 0) return a;
    float ab_bp = v3_dot(ab, bp), ac_bp = v3_dot(ac, bp);
    if (ab_bp >= 0 && ac_bp <= ab_bp) return b;
    float ab_cp = v3_dot(ab, cp), ac_cp = v3_dot(ac, cp);
    if (ac_cp >= 0 && ab_cp <= ac_cp) return c;
    float weight_c = ab_ap * ac_bp - ab_bp * ac_ap;
    if (weight_c <= 0 && ab_ap >= 0 && ab_bp <= 0) return v3_step(a, ab, ab_ap / (ab_ap - ab_bp));
    float weight_b = ab_cp * ac_ap - ab_ap * ac_cp;
    if (weight_b <= 0 && ac_ap >= 0 && ac_cp <= 0) return v3_step(a, ac, ac_ap / (ac_ap - ac_cp));
    float weight_a = ab_bp * ac_cp - ab_cp * ac_bp, past_b = ac_bp - ab_bp, before_c = ab_cp - ac_cp;
    if (weight_a <= 0 && past_b >= 0 && before_c >= 0) return v3_mix(b, c, past_b / (past_b + before_c));
    float scale = 1 / (weight_a + weight_b + weight_c);
    return v3_step(v3_step(a, ab, weight_b * scale), ac, weight_c * scale);
}

/* Embree's point query finds the candidates, and leaves the triangles to its user. */
static bool on_candidate(struct RTCPointQueryFunctionArguments *arguments) {
    const scene *mesh = embree.mesh;
    unsigned prim = arguments->primID;
    vec3 p = v3(arguments->query->x, arguments->query->y, arguments->query->z);
    vec3 closest =
        closest_on_triangle(p, scene_vertex(mesh, prim, 0), scene_vertex(mesh, prim, 1), scene_vertex(mesh, prim, 2));
    vec3 gap = v3_sub(closest, p);
    float squared = v3_dot(gap, gap);
    if (!(squared < arguments->query->radius * arguments->query->radius)) return false;
    tbvh_point *point = (tbvh_point *)arguments->userPtr;
    v3_store(point->position, closest);
    point->prim = prim;
    arguments->query->radius = sqrtf(squared);
    return true;
}

static void find_point(RTCScene tree, const tbvh_sphere *sphere, tbvh_point *point) {
    struct RTCPointQuery query = {sphere->center[0], sphere->center[1], sphere->center[2], 0, sphere->radius};
    struct RTCPointQueryContext context;
    rtcInitPointQueryContext(&context);
    point->prim = TBVH_NONE;
    rtcPointQuery(tree, &query, &context, on_candidate, point);
    point->distance = query.radius;
}

static void query(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results) {
    struct RTCRayHit single;
    if (set->kind == QUERY_INTERSECT) {
        for (size_t i = begin; i < end; i++) {
            FILL_RAY(single.ray, , set->rays[i]);
            CLEAR_HIT(single.hit, );
            rtcIntersect1(tree->scene, &single, NULL);
            READ_HIT(((tbvh_hit *)results)[i], single, );
        }
    } else if (set->kind == QUERY_OCCLUDED) {
        for (size_t i = begin; i < end; i++) {
            FILL_RAY(single.ray, , set->rays[i]);
            rtcOccluded1(tree->scene, &single.ray, NULL);
            ((uint8_t *)results)[i] = single.ray.tfar < 0;
        }
    } else {
        for (size_t i = begin; i < end; i++) find_point(tree->scene, &set->spheres[i], (tbvh_point *)results + i);
    }
}

/* The index of the i-th ray to go into packets. A tile is taken as two strips of 4x8 pixels, row by row, so that a
 * packet of 16 covers 4x4 pixels, which are more coherent than two rows of 8. */
static size_t in_packet_order(size_t i) {
    enum { STRIP_WIDTH = 4, STRIP_RAYS = STRIP_WIDTH * TILE };
    const size_t in_tile = i % TILE_RAYS, strip = in_tile / STRIP_RAYS;
    const size_t row = in_tile % STRIP_RAYS / STRIP_WIDTH, column = strip * STRIP_WIDTH + in_tile % STRIP_WIDTH;
    return i - in_tile + row * TILE + column;
}

#define DEFINE_TRACE_PACKETS(WIDTH)                                                                                    \
    static void trace_packets##WIDTH(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results) {     \
        struct RTCIntersectArguments coherent;                                                                         \
        rtcInitIntersectArguments(&coherent);                                                                          \
        coherent.flags = RTC_RAY_QUERY_FLAG_COHERENT;                                                                  \
        RTC_ALIGN(64) int valid[WIDTH];                                                                                \
        memset(valid, 0xff, sizeof valid);                                                                             \
        for (size_t first = begin; first < end; first += (WIDTH)) {                                                    \
            struct RTCRayHit##WIDTH packet;                                                                            \
            for (size_t lane = 0; lane < (WIDTH); lane++) {                                                            \
                const tbvh_ray *ray = &set->rays[in_packet_order(first + lane)];                                       \
                FILL_RAY(packet.ray, [lane], *ray);                                                                    \
                CLEAR_HIT(packet.hit, [lane]);                                                                         \
            }                                                                                                          \
            rtcIntersect##WIDTH(valid, tree->scene, &packet, &coherent);                                               \
            for (size_t lane = 0; lane < (WIDTH); lane++) {                                                            \
                tbvh_hit *hit = (tbvh_hit *)results + in_packet_order(first + lane);                                   \
                READ_HIT(*hit, packet, [lane]);                                                                        \
            }                                                                                                          \
        }                                                                                                              \
    }

DEFINE_TRACE_PACKETS(4)
DEFINE_TRACE_PACKETS(8)
DEFINE_TRACE_PACKETS(16)

static void close_embree(void) {
    rtcReleaseDevice(embree.device);
    free(embree.vertices);
}

static int property(enum RTCDeviceProperty which) { return (int)rtcGetDeviceProperty(embree.device, which); }

const peer_library *embree_open(const scene *mesh, unsigned threads, tbvh_isa isa) {
    static peer_library calls = {"",    EMBREE_NESTS,   build,          build_instances,       release,     held_bytes,
                                 query, trace_packets4, build_geometry, embree_trace_geometry, close_embree};
    static const char *const limits[ISAS] = {"", ",max_isa=sse2", ",max_isa=sse4.2", ",max_isa=avx2", ""};
    char settings[64];
    snprintf(settings, sizeof settings, "threads=%u,start_threads=1%s", threads, limits[isa]);
    embree.device = rtcNewDevice(settings);
    if (!embree.device) on_error(NULL, rtcGetDeviceError(NULL), "it cannot start");
    rtcSetDeviceErrorFunction(embree.device, on_error, NULL);
    rtcSetDeviceMemoryMonitorFunction(embree.device, on_allocation, NULL);
    embree.mesh = mesh;
    embree.vertices = (vec3 *)allocate(mesh->vertex_count + 1, sizeof(vec3));
    memcpy(embree.vertices, mesh->vertices, mesh->vertex_count * sizeof(vec3));

    int width = 4;
    if (property(RTC_DEVICE_PROPERTY_NATIVE_RAY8_SUPPORTED)) width = 8, calls.trace_packets = trace_packets8;
    if (property(RTC_DEVICE_PROPERTY_NATIVE_RAY16_SUPPORTED)) width = 16, calls.trace_packets = trace_packets16;
    snprintf(calls.description, sizeof calls.description, "Embree %d.%d.%d, not robust, packets of %d",
             property(RTC_DEVICE_PROPERTY_VERSION_MAJOR), property(RTC_DEVICE_PROPERTY_VERSION_MINOR),
             property(RTC_DEVICE_PROPERTY_VERSION_PATCH), width);
    return &calls;
}

#endif
