/* How many rays Embree 4 lets out of a geometry with one mesh, for no_ray_lost.c. It is empty without Embree. */
#if defined(WITH_EMBREE) && !defined(EMBREE_LOSSES_H)
#define EMBREE_LOSSES_H

#include "tests/kit/check.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tiny_bvh.h"

#include <embree4/rtcore.h>
#include <pthread.h>
#include <string.h>

typedef struct embree_share {
    RTCScene scene;
    const tbvh_ray *rays;
    size_t count, lost;
} embree_share;

static void *embree_trace(void *argument) {
    embree_share *share = (embree_share *)argument;
    size_t lost = 0;
    for (const tbvh_ray *ray = share->rays; ray < share->rays + share->count; ray++) {
        const float *o = ray->origin, *d = ray->dir;
        const struct RTCRay converted = {o[0], o[1], o[2], ray->tmin, d[0], d[1], d[2], 0, ray->tmax, ~0u, 0, 0};
        struct RTCRayHit query;
        query.ray = converted;
        query.hit.geomID = query.hit.instID[0] = RTC_INVALID_GEOMETRY_ID;
        rtcIntersect1(share->scene, &query, NULL);
        lost += query.hit.geomID == RTC_INVALID_GEOMETRY_ID;
    }
    share->lost = lost;
    return NULL;
}

static RTCScene embree_scene_of(RTCDevice device, RTCGeometry geom, bool robust) {
    RTCScene scene = rtcNewScene(device);
    rtcSetSceneFlags(scene, robust ? RTC_SCENE_FLAG_ROBUST : RTC_SCENE_FLAG_NONE);
    rtcCommitGeometry(geom);
    rtcAttachGeometry(scene, geom);
    rtcReleaseGeometry(geom);
    rtcCommitScene(scene);
    return scene;
}

static RTCScene embree_scene(RTCDevice device, const geometry *g, bool robust) {
    const mesh *m = &g->objects[0].triangles;
    RTCGeometry triangles = rtcNewGeometry(device, RTC_GEOMETRY_TYPE_TRIANGLE);
    void *vertices = rtcSetNewGeometryBuffer(triangles, RTC_BUFFER_TYPE_VERTEX, 0, RTC_FORMAT_FLOAT3, 12, 3 * m->count);
    unsigned *indices =
        (unsigned *)rtcSetNewGeometryBuffer(triangles, RTC_BUFFER_TYPE_INDEX, 0, RTC_FORMAT_UINT3, 12, m->count);
    REQUIRE(vertices && indices);
    memcpy(vertices, m->floats, 9 * sizeof(float) * m->count);
    for (unsigned i = 0; i < 3 * m->count; i++) indices[i] = i;
    RTCScene part = embree_scene_of(device, triangles, robust);
    if (!g->instanced) return part;
    RTCGeometry instance = rtcNewGeometry(device, RTC_GEOMETRY_TYPE_INSTANCE);
    rtcSetGeometryInstancedScene(instance, part);
    rtcSetGeometryTransform(instance, 0, RTC_FORMAT_FLOAT3X4_ROW_MAJOR, g->instances[0].transform.m);
    rtcReleaseScene(part);
    return embree_scene_of(device, instance, robust);
}

static size_t embree_losses(const geometry *g, bool robust, const tbvh_ray *rays, size_t count) {
    enum { THREADS = 16 };
    static RTCDevice device;
    if (!device) device = rtcNewDevice(NULL);
    RTCScene scene = embree_scene(device, g, robust);
    REQUIRE(rtcGetDeviceError(device) == RTC_ERROR_NONE);
    embree_share shares[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        const embree_share share = {scene, rays + count * i / THREADS, count * (i + 1) / THREADS - count * i / THREADS,
                                    0};
        shares[i] = share;
        REQUIRE(pthread_create(&threads[i], NULL, embree_trace, &shares[i]) == 0);
    }
    size_t lost = 0;
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        lost += shares[i].lost;
    }
    rtcReleaseScene(scene);
    return lost;
}

#endif
